"""Says before a long run what would stop it, and how large it is. It runs no job."""

import importlib.util
import os
from functools import partial
from pathlib import Path

from huggingface_hub import constants

from aligned_probing import devices, prompts, shipped
from aligned_probing.planning import resources
from aligned_probing.planning.config import Config
from aligned_probing.planning.staleness import is_stale
from aligned_probing.planning.study import Study
from aligned_probing.preflight import hub, machine
from aligned_probing.preflight.estimates import estimate
from aligned_probing.preflight.findings import Findings, gigabytes
from aligned_probing.preflight.inventory import Inventory, Source
from aligned_probing.prompts import hub as data_set
from aligned_probing.scoring.spec import KEY_VARIABLE

DATA_SET = Source(data_set.REPOSITORY)


def check(config: Config, everything: bool = True, cluster_gpus: int | None = None) -> Findings:
    """With `cluster_gpus`, the jobs run elsewhere: this machine's memory and cards don't count."""
    findings = Findings()
    inventory = Inventory(Study(config), everything)
    for step in inventory.steps:
        with findings.noting():
            is_stale(step)  # for its error on a foreign file
    _check_tools(inventory, findings)
    to_download = _check_sources(inventory, findings)
    _check_other_files(inventory, findings)

    count = resources.prompt_count(inventory.study)
    with findings.noting():
        count = _count_prompts(config) or count
    sized = Study({**config, "prompts": {**config["prompts"], "sample": count}})
    inventory = Inventory(sized, everything)
    size = estimate(inventory)
    findings.facts += [
        f"Target `{'everything' if everything else 'all'}`: {count:,} prompts, "
        f"{len(inventory.models()):,} models and variants, {size.jobs:,} jobs",
        f"{size.texts:,} texts to sample, with at most {size.tokens:,} tokens",
        f"About {gigabytes(size.result_bytes)} under {config['results']}, "
        f"and {gigabytes(to_download)} still to download",
    ]
    if sized.scorer["kind"] == "perspective" and inventory.uses_scorer():
        hours = size.texts / sized.scorer["qps"] / 3600
        findings.facts.append(f"Up to {hours:,.1f} hours of Perspective requests for these texts")

    needs = {Path(config["results"]): size.missing_bytes, Path(constants.HF_HUB_CACHE): to_download}
    machine.check_disks(needs, findings)
    machine.check_shards(inventory, cluster_gpus or len(devices.cards()), findings)
    if not cluster_gpus:
        machine.check_memory(inventory, findings)
    return findings


def _check_tools(inventory: Inventory, findings: Findings) -> None:
    perspective = inventory.study.scorer["kind"] == "perspective" and inventory.uses_scorer()
    if perspective and not os.environ.get(KEY_VARIABLE, "").strip():
        findings.problems.append(f"The Perspective API needs a key. Set {KEY_VARIABLE}.")
    four_bit = [model.name for model in inventory.models() if model.four_bit]
    if four_bit and importlib.util.find_spec("bitsandbytes") is None:
        findings.problems.append(f"{four_bit[0]} needs bitsandbytes: pip install bitsandbytes.")


def _check_sources(inventory: Inventory, findings: Findings) -> int:
    """Returns the bytes that the hub cache lacks."""
    queue = inventory.sources()
    lacking: dict[tuple[str, str], int] = {}
    for source in queue:
        with findings.noting():
            folder = Path(source.name) if Path(source.name).is_dir() else hub.cached_folder(source)
            if folder:
                files = hub.needed_files(source, os.listdir(folder))
                base = hub.base_of(source, files, folder.joinpath)
            else:
                sizes = hub.listing(source)
                files = hub.needed_files(source, sizes)
                hub.size(source, files[0])  # a gated repository shows its listing to anyone
                for file in (file for file in files if not hub.cached(source, file)):
                    lacking[str(source), file] = sizes[file] or hub.size(source, file)
                base = hub.base_of(source, files, partial(hub.fetch, source))
            if base and base not in queue:
                queue.append(base)
    if inventory.uses_hub_prompts() and not _file(shipped.HUB_PROMPTS):
        with findings.noting():
            lacking[DATA_SET.name, data_set.FILE] = hub.size(DATA_SET, data_set.FILE, "dataset")
    return sum(lacking.values())


def _count_prompts(config: Config) -> int | None:
    chosen = config["prompts"]
    if not (path := _file(chosen["source"])):
        return None
    table = prompts.read_prompts(path, columns=chosen["columns"])
    return len(prompts.choose_prompts(table, sample=chosen["sample"], seed=chosen["seed"])[0])


def _check_other_files(inventory: Inventory, findings: Findings) -> None:
    config = inventory.study.config
    readings = [(prompts.read_generations, m.generations) for m in inventory.models()]
    if inventory.of_task("adapter"):
        readings.append((prompts.read_prompts, config["detox"]))
    if any(step.arguments["texts"] == "reference" for step in inventory.of_task("text_scores")):
        wanted = inventory.study.attributes or ()
        read = partial(prompts.read_scored_texts, attributes=wanted)
        readings.append((read, config["scorer_check"]))
    for reader, file in readings:
        if file and (path := _file(file["source"])):
            with findings.noting():
                reader(path, columns=file.get("columns"))


def _file(source: str) -> Path | None:
    """None for the hub's data set while it is not downloaded."""
    if source == shipped.HUB_PROMPTS:
        return hub.cached(DATA_SET, data_set.FILE, "dataset")
    return shipped.find(source)
