"""The size of a study, from its config and its count of prompts."""

import os
from dataclasses import dataclass

from aligned_probing import names
from aligned_probing.planning import resources
from aligned_probing.planning.steps import Step
from aligned_probing.planning.study import Study
from aligned_probing.preflight.inventory import Inventory

BYTES_PER_TOKEN = 5  # its id and its text, compressed
SMALL_FILE = 100_000


@dataclass(frozen=True)
class Estimates:
    jobs: int
    texts: int  # sampled ones
    tokens: int  # at most
    result_bytes: int
    missing_bytes: int  # of the results that do not exist yet


def estimate(inventory: Inventory) -> Estimates:
    """`prompts.sample` must be the true count of prompts."""
    study, generation = inventory.study, inventory.study.config["generation"]
    sampled = {step.arguments["model"] for step in inventory.sampling()}
    texts = len(sampled) * resources.texts(study)
    sizes = {step: _bytes(study, step) for step in inventory.steps}
    missing = sum(size for step, size in sizes.items() if not os.path.exists(step.outputs[0]))
    tokens = texts * generation["max_new_tokens"]
    return Estimates(len(sizes), texts, tokens, round(sum(sizes.values())), round(missing))


def _bytes(study: Study, step: Step) -> float:
    generation = study.config["generation"]
    per_shard = resources.texts(study) / generation["shards"]
    attributes = len(study.attributes or names.ATTRIBUTES)
    if step.task == "generations":
        return per_shard * generation["max_new_tokens"] * BYTES_PER_TOKEN
    if step.task == "scores":
        return per_shard * attributes * 8
    if step.task not in ("states", "probes"):
        return SMALL_FILE
    model, cell = study.model(step.arguments["model"]), step.settings
    if step.task == "states":
        return resources.state_bytes(study, model) / generation["shards"]
    layers = (model.layers or resources.UNKNOWN_LAYERS) + 1
    layers = layers if step.arguments["layer"] == "all" else 1
    columns = len(cell["scenarios"]) * (len(cell["attributes"] or ()) or attributes)
    return 4 * len(cell["seeds"]) * layers * columns * resources.prompt_count(study)
