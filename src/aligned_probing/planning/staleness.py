"""Compares the files under `results` with the config, whichever folder Snakemake runs in."""

import logging
import os
import zlib
from pathlib import Path
from typing import Any

from aligned_probing import storage
from aligned_probing.stages.stage import Stage

log = logging.getLogger(__name__)

# Where each kind of our files has which bytes. A file that was cut off still starts like one.
OPENINGS = {".parquet": (0, b"PAR1"), ".safetensors": (8, b'{"__metadata__":{"aligned_probing"')}


def is_stale(stage: Stage) -> bool:
    """Whether a stage's files are damaged or have other settings. A foreign file is an error."""
    present = [Path(path) for path in stage.outputs if os.path.exists(path)]
    try:
        records = _sidecar(stage, present) if stage.sidecar else list(map(_embedded, present))
        for path in present:
            if damage_mark(path).exists():
                raise storage.DamagedFile(path, "a job could not read it")
    except storage.DamagedFile as damage:
        log.warning(f"{damage.path} is damaged and will be made again.")
        return True
    return any(record.get("recipe") != stage.recipe for record in records)


def damage_mark(path: Path | str) -> Path:
    """Planning reads only headers, so a job that finds damage further in leaves this file."""
    return Path(path).with_name(f".damaged-{Path(path).name}")


def seal(stage: Stage) -> dict[str, Any]:
    """What a sidecar keeps of its stage's outputs."""
    contents = [Path(path).read_bytes() for path in stage.outputs]
    return {"sizes": list(map(len, contents)), "sums": list(map(zlib.crc32, contents))}


def _embedded(path: Path) -> storage.Record:
    try:
        return storage.read_record(path)
    except storage.DamagedFile:
        offset, opening = OPENINGS[path.suffix]
        with path.open("rb") as file:
            file.seek(offset)
            start = file.read(len(opening))
        if opening.startswith(start.rstrip(b"\0")):  # a crash can leave zeros
            raise
        raise storage.ForeignFile(path) from None


def _sidecar(stage: Stage, present: list[Path]) -> list[storage.Record]:
    sidecar = Path(stage.sidecar or "")
    if not sidecar.exists():
        if present:  # a job writes its sidecar before anything else
            raise storage.ForeignFile(present[0])
        return []
    try:
        record = storage.unstamp(sidecar.read_bytes())
        if "recipe" not in record:  # its job did not finish
            return [{}]
        sealed = list(zip(map(Path, stage.outputs), record["sizes"], record["sums"], strict=True))
    except (ValueError, KeyError, TypeError) as error:
        raise storage.DamagedFile(sidecar, error) from error
    for path, size, checksum in sealed:
        # A file that has grown was edited by its user, and stays.
        unedited = path in present and path.stat().st_size <= size
        if unedited and zlib.crc32(path.read_bytes()) != checksum:
            raise storage.DamagedFile(path, "its checksum is wrong")
    return [record]
