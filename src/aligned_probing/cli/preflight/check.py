"""Says before a long run what would stop it, and how large it is. It runs no job."""

import importlib.util
import os
from functools import partial
from pathlib import Path

from huggingface_hub import constants

from aligned_probing.base import shipped
from aligned_probing.cli.preflight import hub, machine
from aligned_probing.cli.preflight.diagnosis import Diagnosis, gigabytes
from aligned_probing.cli.preflight.inventory import Inventory, Repository
from aligned_probing.compute import devices, sizes
from aligned_probing.evidence import wording
from aligned_probing.evidence.wording import some
from aligned_probing.models.tokenizer_files import Files
from aligned_probing.prompts import hub as data_set
from aligned_probing.stages import generations, prompts
from aligned_probing.stages.reference import Reference
from aligned_probing.stages.stage import Stage
from aligned_probing.stages.text_scores import Human
from aligned_probing.workflow.folder import Folder
from aligned_probing.workflow.staleness import Staleness

DATA_SET = Repository(data_set.REPOSITORY)


def check(folder: Folder, everything: bool = True, cluster_gpus: int | None = None) -> Diagnosis:
    """With `cluster_gpus`, the jobs run elsewhere: this machine's memory and cards don't count."""
    diagnosis, config, staleness = Diagnosis(), folder.study.config, Staleness()
    with diagnosis.noting():
        staleness = folder.staleness
    inventory = Inventory(folder.study, everything)
    to_download, count = _check_repositories(inventory, diagnosis), None
    four_bit = [model.spec.name for model in inventory.models if model.spec.four_bit]
    if four_bit and importlib.util.find_spec("bitsandbytes") is None:
        diagnosis.problems.append(f"{four_bit[0]} needs bitsandbytes: pip install bitsandbytes.")
    for stage in inventory.stages:
        with diagnosis.noting():
            staleness.reason(stage)  # for its error on a foreign file or a missing folder
        if prompts.is_at_hand(stage.source):
            with diagnosis.noting():
                stage.check()
                diagnosis.warnings += stage.remarks()
                count = stage.outline[0] if isinstance(stage, prompts.PromptsStage) else count

    size = sizes.Size(inventory.study, count)
    texts = len(inventory.sampling) * size.texts // size.shards
    stored = {stage.outputs[0]: stage.demand(size).disk_bytes for stage in inventory.stages}
    diagnosis.summary += [
        f"Target `{'everything' if everything else 'all'}`: {size.prompts:,} prompts, "
        f"{wording.counted(len(inventory.models), 'model')}, {len(stored):,} jobs",
        f"{texts:,} texts to sample, with at most {texts * config.generation.max_new_tokens:,} "
        "tokens",
        f"About {gigabytes(sum(stored.values()))} under {config.results}, "
        f"and {gigabytes(to_download)} still to download",
    ]
    if added := [m.spec.name for m in inventory.models if m.spec.name not in config.models]:
        diagnosis.summary.append(f"Beside `models`, it needs {some(added)}")
    for stage in inventory.stages:
        if more := stage.further_samples():
            diagnosis.summary.append(
                f"{stage.task.capitalize()} adds up to about {more:,} texts, as one job that asks "
                f"for {stage.demand(size).resources(size)['runtime']:,} minutes"
            )
        texts += stage.further_scores() if stage.scorer else 0
    for scorer in inventory.scorers:
        spec, service = scorer.spec, scorer.spec.service()
        if spec.judges:
            with diagnosis.noting():
                own = (s for s in inventory.stages if s.scorer is scorer)
                calls = len(spec.names() or ()) * sum(_texts_scored(s, size) for s in own)
                diagnosis.summary.append(
                    f"Up to {calls:,} calls to {spec.label()}, less those whose replies are stored"
                )
        elif service:
            hours = texts / service.per_second / 3600
            diagnosis.summary.append(
                f"Up to {hours:,.1f} hours of {service.name} requests for these"
            )
        if service and service.variable and not os.environ.get(service.variable, "").strip():
            diagnosis.problems.append(
                f"The {service.name} API needs a key. Set {service.variable}."
            )

    to_write = round(sum(count for path, count in stored.items() if not os.path.exists(path)))
    needs = {Path(config.results): to_write, Path(constants.HF_HUB_CACHE): to_download}
    machine.check_disks(needs, diagnosis)
    machine.check_shards(inventory, size, cluster_gpus or len(devices.cards()), diagnosis)
    if not cluster_gpus:
        machine.check_memory(inventory, diagnosis)
    return diagnosis


def _texts_scored(stage: Stage, size: sizes.Size) -> int:
    """The most texts that a job gives a scorer of samples."""
    if isinstance(stage, Reference):
        return len(stage.rows())
    writer = next(iter(stage.inputs.get("generations", ())), None)
    if isinstance(writer, generations.Imported):  # a log has any number of samples
        return len(writer.read()) if writer.shard == 0 else 0
    if writer:
        return len(range(writer.arguments["shard"], size.prompts, size.shards)) * size.samples
    if isinstance(stage, Human):
        unread = not prompts.is_at_hand(stage.source)
        return size.prompts * (unread or "continuation" in stage.read()[0])
    return stage.further_scores()


def _check_repositories(inventory: Inventory, diagnosis: Diagnosis) -> int:
    """Returns the bytes that the hub cache lacks."""
    lacking: dict[tuple[str, str], int] = {}

    def look(source: Repository) -> Files:
        folder = Path(source.name) if Path(source.name).is_dir() else hub.cached_folder(source)
        if folder:
            return Files(hub.needed_files(source, os.listdir(folder)), folder.joinpath)
        listed = hub.listing(source)
        files = hub.needed_files(source, listed)
        for file in files[:1]:
            hub.size(source, file)  # a gated repository shows its listing to anyone
        for file in (file for file in files if not hub.cached(source, file)):
            lacking[str(source), file] = listed[file] or hub.size(source, file)
        return Files(files, partial(hub.fetch, source))

    hub.look_through(inventory, look, diagnosis.noting)
    if inventory.uses_hub_prompts and not prompts.is_at_hand(shipped.HUB_PROMPTS):
        with diagnosis.noting():
            lacking[DATA_SET.name, data_set.FILE] = hub.size(DATA_SET, data_set.FILE, "dataset")
    return sum(lacking.values())
