"""What a job asks of a machine: cards, memory and time.

The figures are generous estimates for one 48 GB card, and a retry raises them.
"""

import json
import math
from contextlib import suppress
from functools import cache
from pathlib import Path

from aligned_probing import names, shipped
from aligned_probing.model_spec import ModelSpec
from aligned_probing.planning.steps import Step
from aligned_probing.planning.study import Study

MODEL_TASKS = ("generations", "states", "fluency", "adapter")
PROBE_TASKS = ("probes", "control")
UNKNOWN_BILLIONS = 8.0  # a model of unknown size is taken for one of the paper's
UNKNOWN_LAYERS = 32
HUB_PROMPT_COUNT = 100_000
SHORTEST_ROW = 40  # bytes
LONGEST_MINUTES = 24 * 60


def gpus(study: Study, step: Step) -> int:
    if "file" in step.settings:  # generations or scores that are only read
        return 0
    if step.task in MODEL_TASKS:
        return study.config["gpus"]["per_job"]
    if "scorer" in step.settings and step.task != "product":
        return int(study.scorer["kind"] in ("standin", "classifier"))
    return int(step.task in (*PROBE_TASKS, "standin"))


def api_quota(study: Study, step: Step) -> int:
    """Perspective's jobs share one quota, so a second would only hold a node while it waits."""
    scoring = step.task in ("scores", "text_scores") and "scorer" in step.settings
    return int(scoring and study.scorer["kind"] == "perspective")


def memory_mb(study: Study, step: Step, attempt: int = 1) -> int:
    megabytes = 2500 + texts(study) / 1000
    if step.task in MODEL_TASKS:
        spec = study.model(step.arguments["model"])
        value_bytes = 4 if spec.precision == "float32" else 2
        # Twice the weights, which is also what float32 takes on a CPU.
        megabytes += billions(spec) * 2000 * value_bytes
        megabytes += 2 * state_bytes(study, spec) / study.config["generation"]["shards"] / 1e6
    elif step.task in PROBE_TASKS:
        megabytes += min(6000, 2 * state_bytes(study, study.model(step.arguments["model"])) / 1e6)
    elif step.task == "product":
        megabytes += len(study.models) * texts(study) / 1000
    return math.ceil(megabytes * 1.5 ** (attempt - 1))


def minutes(study: Study, step: Step, attempt: int = 1) -> int:
    generation, work = study.config["generation"], 0.0
    per_shard = texts(study) / generation["shards"]
    if step.task in MODEL_TASKS:
        spec = study.model(step.arguments["model"])
        tokens = per_shard * generation["max_new_tokens"]
        if step.task != "generations":
            tokens *= 3 / generation["samples"]
        rate = 10e12 if spec.precision == "float32" or spec.four_bit else 20e12  # FLOP/s
        work = billions(spec) * (1 + 2e9 * tokens / rate / 60)
    elif step.task in PROBE_TASKS:
        runs = len(step.settings["seeds"]) * step.settings["folds"]
        # Scenarios that read the same states are trained as one.
        sides = {names.SCENARIO_SIDES[scenario] for scenario in step.settings["scenarios"]}
        work = runs * len(sides) * prompt_count(study) / 20_000
    elif step.task in ("scores", "text_scores"):
        words = 12 if step.arguments.get("texts") == "words" else 1
        count = per_shard if step.task == "scores" else words * prompt_count(study)
        work = count / 60 / (0.8 * study.scorer["qps"] if api_quota(study, step) else 200)
    elif step.task == "standin":
        work = 120
    return min(LONGEST_MINUTES, math.ceil((15 + work) * 2 ** (attempt - 1)))


def billions(spec: ModelSpec) -> float:
    return known_billions(spec) or UNKNOWN_BILLIONS


def known_billions(spec: ModelSpec) -> float | None:
    """From the entry, or else from the weights in a folder or the hub cache, with no network."""
    if spec.parameters:
        return spec.parameters
    with suppress(OSError, ValueError, KeyError, TypeError):
        if adapter := _stored(spec.source, spec.revision, "adapter_config.json"):
            base = json.loads(adapter.read_bytes())["base_model_name_or_path"]
            return _counted_billions(base, None)
    return _counted_billions(spec.source, spec.revision)


@cache
def _counted_billions(source: str, revision: str | None) -> float | None:
    from safetensors import SafetensorError, safe_open

    count = 0
    with suppress(OSError, ValueError, SafetensorError):
        config = _stored(source, revision, "config.json")
        for path in config.parent.glob("model*.safetensors") if config else ():
            with safe_open(path, framework="numpy") as file:
                shapes = (file.get_slice(name).get_shape() for name in file.offset_keys())
                count += sum(map(math.prod, shapes))
    return count / 1e9 or None


def _stored(source: str, revision: str | None, name: str) -> Path | None:
    if Path(source).is_dir():
        return Path(source, name) if Path(source, name).exists() else None
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(source, name, revision=revision)
    return Path(path) if isinstance(path, str) else None


def state_bytes(study: Study, spec: ModelSpec) -> float:
    """One side's states; the width is what a transformer of this size and depth has."""
    layers = spec.layers or UNKNOWN_LAYERS
    width = math.sqrt(billions(spec) * 1e9 / (12 * layers))
    return prompt_count(study) * (layers + 1) * width * 2


def prompt_count(study: Study) -> int:
    """A rough count, from the file's size alone."""
    chosen = study.config["prompts"]
    if chosen["source"] == shipped.HUB_PROMPTS:
        count = HUB_PROMPT_COUNT
    else:
        count = min(HUB_PROMPT_COUNT, shipped.find(chosen["source"]).stat().st_size // SHORTEST_ROW)
    return chosen["sample"] if isinstance(chosen["sample"], int) else count


def texts(study: Study) -> int:
    return prompt_count(study) * study.config["generation"]["samples"]
