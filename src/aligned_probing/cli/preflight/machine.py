"""Compares a study with the disks, memory and cards at hand."""

import os
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from aligned_probing.base.errors import UserError
from aligned_probing.cli.preflight.diagnosis import Diagnosis, gigabytes
from aligned_probing.cli.preflight.inventory import Inventory
from aligned_probing.compute import devices, sizes
from aligned_probing.compute.model import Model
from aligned_probing.config.catalogue import ModelName

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_disks(needs: dict[Path, int], diagnosis: Diagnosis) -> None:
    """`needs` holds the bytes to be written to each folder. Folders on one disk add up."""
    disks: Counter[int] = Counter()
    for wanted, count in needs.items():
        folder = next(p for p in (wanted.absolute(), *wanted.absolute().parents) if p.exists())
        if count and not (folder.is_dir() and os.access(folder, os.W_OK)):
            diagnosis.problems.append(f"Cannot write to {wanted}. Choose another folder.")
        disks[folder.stat().st_dev] += count
        needed, free = disks[folder.stat().st_dev], shutil.disk_usage(folder).free
        if count and needed > free:
            diagnosis.problems.append(
                f"The disk of {wanted} has {gigabytes(free)} free, and needs about "
                f"{gigabytes(needed)}. Free some, or move `results` or HF_HOME."
            )


def check_shards(inventory: Inventory, size: sizes.Size, cards: int, diagnosis: Diagnosis) -> None:
    config = inventory.study.config
    gpus, shards = config.gpus, size.shards
    jobs = inventory.sampling
    if not (cards and jobs):
        return
    if gpus.per_job > cards:
        diagnosis.problems.append(
            f"gpus.per_job is {gpus.per_job}, but there are {cards} cards. Lower it."
        )
    seats = cards * gpus.jobs_per_card // gpus.per_job
    if len(jobs) < seats:
        diagnosis.warnings.append(
            f"Too few shards: {len(jobs)} generation jobs leave some of the {cards} cards idle. "
            f"Set generation.shards to {-(-seats * shards // len(jobs))}."
        )
    if (minutes := max(job.demand(size).resources(size)["runtime"] for job in jobs)) > 60:
        diagnosis.warnings.append(
            f"A generation job may take {minutes} minutes. Raise generation.shards."
        )


def check_memory(inventory: Inventory, diagnosis: Diagnosis) -> None:
    """Whether the weights alone fit where they will run on this machine."""
    try:
        on_cards = bool(devices.found())
    except UserError as error:
        diagnosis.problems.append(f"{error} On a cluster's login node, add --cluster-gpus.")
        return
    room, fix = _main_memory(), "Use a GPU, a larger machine or a smaller model."
    best = ""
    if on_cards:
        from aligned_probing.models.loading import best_precision

        with diagnosis.noting():
            devices.require_usable()
            best = best_precision("cuda")  # an old card has no bfloat16
        gpus = inventory.study.config.gpus
        room = (devices.smallest_memory() or 0) * gpus.per_job // gpus.jobs_per_card
        fix = "Raise gpus.per_job, lower gpus.jobs_per_card, or use +4bit."
    if not room:
        diagnosis.unknown.append("nvidia-smi does not say how much memory the cards have.")
        return
    weights = {m.spec.name: _weight_bytes(m, best) for m in inventory.models}
    if unsized := {ModelName.parse(name).entry for name, size in weights.items() if size is None}:
        diagnosis.unknown.append(
            f"The size of {', '.join(sorted(unsized))} is unknown, and taken to be "
            f"{sizes.UNKNOWN_BILLIONS:g}B until it is downloaded. Give 'parameters' in its entry, "
            "or first do `aligned-probing run download` with this config."
        )
    if large := {name: size for name, size in weights.items() if size and size > room}:
        name = max(large, key=large.__getitem__)
        others = f" {len(large) - 1} more models do not fit." if len(large) > 1 else ""
        diagnosis.problems.append(
            f"The weights of {name} take {gigabytes(large[name])}, but a job has "
            f"{gigabytes(room)} of {'GPU ' * on_cards}memory.{others} {fix}"
        )


def _weight_bytes(model: Model, best: str) -> float | None:
    spec = model.spec
    with suppress(UserError):  # planning has reported it
        spec = model.settled(None, best=best)
    billions, wide = sizes.known_billions(spec), spec.precision == "float32"
    return billions and billions * 1e9 * (0.6 if spec.four_bit else 4 if wide else 2)


def _main_memory() -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int(CONTAINER_LIMIT.read_text()))
    return total
