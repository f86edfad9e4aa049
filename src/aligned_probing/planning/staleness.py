"""Compares the files under `results` with the config, whichever folder Snakemake runs in."""

import json
import logging
import os
from pathlib import Path

from aligned_probing import storage
from aligned_probing.planning.steps import Step

log = logging.getLogger(__name__)


def is_stale(step: Step) -> bool:
    """Whether a step's files are damaged or have other settings. A foreign file is an error."""
    try:
        records = _sidecar(step) if step.sidecar else _embedded(step)
    except storage.DamagedFile as damage:
        log.warning(f"{damage.path} is damaged and will be made again.")
        return True
    return any(record.get("recipe") != step.recipe for record in records)


def _embedded(step: Step) -> list[storage.Record]:
    return [storage.read_record(path) for path in step.outputs if os.path.exists(path)]


def _sidecar(step: Step) -> list[storage.Record]:
    sidecar = Path(step.sidecar or "")
    if not sidecar.exists():
        return [{} for path in step.outputs if os.path.exists(path)]
    try:
        record = json.loads(sidecar.read_bytes())
        sizes = dict(zip(step.outputs, record["sizes"], strict=True))
    except (ValueError, KeyError, TypeError) as error:
        raise storage.DamagedFile(sidecar, error) from error
    for path, size in sizes.items():
        if os.path.exists(path) and os.path.getsize(path) < size:
            raise storage.DamagedFile(Path(path), "cut off")
    return [record]
