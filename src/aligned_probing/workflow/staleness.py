"""Compares the files under `results` with the config, by what their records say."""

import logging
import os
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import cast

from aligned_probing import storage
from aligned_probing.stages.stage import Stage, content_mark
from aligned_probing.storage import FORMAT, digest
from aligned_probing.storage.records import Amendment, FileRecord
from aligned_probing.storage.store import HELD, REMOVED, Store

log = logging.getLogger(__name__)

# Where each kind of our files has which bytes. A file that was cut off still starts like one.
OPENINGS = {".parquet": (0, b"PAR1"), ".safetensors": (8, b'{"__metadata__":{"aligned_probing"')}
DAMAGED = cast(FileRecord, {"recipe": None})  # stands for a record that cannot be read


class Staleness:
    """Reads each stage's record once.

    `amendments` are what an upgrade adds to records, by their digest. Without them, only the files
    themselves and their recipes are checked.
    """

    def __init__(
        self, store: Store | None = None, amendments: Mapping[str, Amendment] | None = None
    ) -> None:
        self.amendments = amendments
        self._records: dict[Stage, FileRecord | None] = {}
        self._reaches: dict[Stage, bool] = {}
        self._outdated: dict[Stage, str | None] = {}
        self._ids = cache(lambda suffix: store.ids(suffix) if store else set())

    def record(self, stage: Stage) -> FileRecord | None:
        """What made the stage's files; None if there are none. A foreign file is an error."""
        if stage not in self._records:
            record = _read(stage)
            if self.amendments is not None and record and record.get("format", FORMAT) < FORMAT:
                if digest(record) not in self.amendments:
                    raise storage.NotUpgraded(stage.outputs[0])
                record |= self.amendments[digest(record)]
            self._records[stage] = record
        return self._records[stage]

    def is_last_copy(self, stage: Stage) -> bool:
        """Whether its files hold rows that have left the store, other than by `--remove`."""
        record = self.record(stage)
        return bool(record and _chunks(record) - self._ids(HELD) - self._ids(REMOVED))

    def reason(self, stage: Stage) -> str | None:
        """Why the stage's files must be made again. None if they are right, or absent."""
        if (reason := self._reason(stage)) or self.record(stage) is None:
            stage.check_early()
        return reason

    def _reason(self, stage: Stage) -> str | None:
        if (record := self.record(stage)) is None:
            return None
        if record is DAMAGED:
            return "a file is damaged, or its job did not finish"
        if record["recipe"] != stage.recipe:
            return SETTINGS
        if self.amendments is None:
            return None
        if "redo" in record:
            return record["redo"]
        if _chunks(record) & self._ids(REMOVED) - self._ids(HELD):
            return "rows were removed from the store"
        if record.get("fixes", []) != (fixes := stage.fixes()):
            return f"this version corrects their results ({', '.join(fixes)})"
        if self._inputs_differ(stage, record):
            return "an input was made again"
        if stage not in self._outdated:
            self._outdated[stage] = stage.outdated(record)
        return self._outdated[stage]

    def reaches(self, stage: Stage) -> bool:
        """Whether this stage or one before it is stale. It raises the errors of them all."""
        if stage not in self._reaches:
            self._reaches[stage] = any([*map(self.reaches, stage.before()), self.reason(stage)])
        return self._reaches[stage]

    def _inputs_differ(self, stage: Stage, record: FileRecord) -> bool:
        inputs = [each for each in map(self.record, stage.before()) if each and each is not DAMAGED]
        return not set(map(content_mark, inputs)) <= set(record["made_from"])


SETTINGS = "its settings have changed"


def _chunks(record: FileRecord) -> set[str]:
    """The store's chunks that a file's rows came from. A study of many entries lists its own."""
    many = record.get("facts", {}).get("chunks", {})
    return set(record.get("store", {}).get("chunks", ())).union(*many.values())


def damage_mark(path: Path | str) -> Path:
    """Planning reads only headers, so a job that finds damage further in leaves this file."""
    return Path(path).with_name(f".damaged-{Path(path).name}")


def seal(stage: Stage) -> dict[str, list[int]]:
    """What a sidecar keeps of its stage's outputs."""
    contents = [Path(path).read_bytes() for path in stage.outputs]
    return {"sizes": list(map(len, contents)), "sums": list(map(zlib.crc32, contents))}


def _read(stage: Stage) -> FileRecord | None:
    present = [Path(path) for path in stage.outputs if os.path.exists(path)]
    try:
        records = _sidecar(stage, present) if stage.sidecar else list(map(_embedded, present))
        for path in present:
            if damage_mark(path).exists():
                raise storage.DamagedFile(path, "a job could not read it")
    except storage.DamagedFile as damage:
        log.warning(f"{damage.path} is damaged and will be made again.")
        return DAMAGED
    if not records:
        return None
    recipes = {record.get("recipe") for record in records}
    return records[0] if len(recipes) == 1 and None not in recipes else DAMAGED


def _embedded(path: Path) -> FileRecord:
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


def _sidecar(stage: Stage, present: list[Path]) -> list[FileRecord]:
    sidecar = Path(stage.sidecar or "")
    if not sidecar.exists():
        if present:  # a job writes its sidecar before anything else
            raise storage.ForeignFile(present[0])
        return []
    try:
        record: FileRecord = storage.require_known_format(
            storage.unstamp(sidecar.read_bytes()), sidecar
        )
        if "recipe" not in record:  # its job did not finish
            return [DAMAGED]
        sealed = list(zip(map(Path, stage.outputs), record["sizes"], record["sums"], strict=True))
    except (ValueError, KeyError, TypeError) as error:
        raise storage.DamagedFile(sidecar, error) from error
    for path, size, checksum in sealed:
        # A file that has grown was edited by its user, and stays.
        unedited = path in present and path.stat().st_size <= size
        if unedited and zlib.crc32(path.read_bytes()) != checksum:
            raise storage.DamagedFile(path, "its checksum is wrong")
    return [record]
