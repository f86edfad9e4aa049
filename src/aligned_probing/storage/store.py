"""The store: the samples, scores, adapters and edits that studies have paid for.

An *entry* is a folder for one *key*, which holds all that decides its rows' values. Its rows lie in
*chunks*: Parquet files that are written whole and never changed, so any number of jobs can add to
an entry at once with no lock. Where a row occurs twice, the oldest chunk wins.
"""

import logging
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import cast

import polars as pl

from aligned_probing import storage
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.storage import digest
from aligned_probing.storage.records import ChunkRecord, Facts, Key, NewChunk

log = logging.getLogger(__name__)

KINDS = ("samples", "scores", "adapters", "edits")
DIGEST = "[0-9a-f]" * 20  # so that no other folder is ever taken for an entry
SAVE_SECONDS = 15.0
ABANDONED_SECONDS = 24 * 3600  # a temporary file of that age has lost its writer
# A chunk that is removed leaves an empty file, by which studies know to make their files again.
HELD, REMOVED = ".parquet", ".removed"


@dataclass(frozen=True)
class Chunk:
    id: str
    rows: pl.DataFrame
    provenance: Facts


class Entry:
    def __init__(self, folder: Path, key: Key | None = None, label: str = "") -> None:
        self.folder, self.key, self.label = folder, key or {}, label
        self.name = f"{folder.parent.name}/{folder.name}"

    def paths(self) -> list[Path]:
        """Oldest first. A name is `NUMBER-ID-RANDOM`."""
        return sorted(self.folder.glob(f"[0-9]*-*-*{HELD}"))

    def ids(self) -> set[str]:
        return set(map(_id, self.paths()))

    def next_number(self) -> int:
        """After all that can be seen, so that no machine's clock decides which chunk is older."""
        return max((int(path.name.split("-")[0]) for path in self.paths()), default=0) + 1

    def add(self, rows: pl.DataFrame, provenance: Facts, id: str | None = None) -> Path:
        number, random = self.next_number(), uuid.uuid4().hex
        path = self.folder / f"{number:08}-{id or random[:16]}-{random[16:24]}{HELD}"
        record: NewChunk = {
            "key": self.key,
            "label": self.label,
            "rows": len(rows),
            "facts": provenance,
        }
        storage.write_table(rows, path, record)
        return path

    def join(self, paths: list[Path], provenance: Facts) -> Path:
        """Put one chunk in the place of these, which no file may have been made from yet."""
        joined = self.add(pl.concat(map(storage.read_table, paths)), provenance)
        for path in paths:
            path.unlink()
        return joined

    @contextmanager
    def adding(self, provenance: Callable[[], Facts]) -> Iterator[Callable[[pl.DataFrame], None]]:
        """Yields a function that takes finished rows. They are saved often, and on an error too."""
        self._clear_abandoned()
        waiting: list[pl.DataFrame] = []
        saved = time.monotonic()

        def save() -> None:
            nonlocal saved
            if waiting:
                self.add(pl.concat(waiting), provenance())
            waiting.clear()
            saved = time.monotonic()

        def take(rows: pl.DataFrame) -> None:
            waiting.append(rows)
            if time.monotonic() - saved >= SAVE_SECONDS:
                save()

        try:
            yield take
        finally:
            save()

    def find(self, wanted: pl.Series | None = None, *columns: str) -> Iterator[Chunk]:
        """The chunks, oldest first, cut down to the rows whose column `wanted.name` is in `wanted`.

        With `columns`, only those are read. A damaged chunk is named and set aside.
        """
        members = set() if wanted is None else set(wanted.to_list())  # once, not for each chunk
        for path in self.paths():
            try:
                if wanted is None:
                    rows = storage.read_table(path)
                else:
                    # Most chunks of a scorer belong to other jobs, so look at the ids first.
                    ids = storage.read_table(path, [wanted.name]).to_series().to_list()
                    if not any(found := [id in members for id in ids]):
                        continue
                    rows = storage.read_table(path, list(columns) or None).filter(found)
                yield Chunk(_id(path), rows, chunk_record(path)["facts"])
            except (storage.DamagedFile, storage.ForeignFile):
                log.warning(
                    f"{path} is damaged, and is set aside. Its rows will be computed again."
                )
                with suppress(OSError):
                    path.rename(path.with_suffix(".damaged"))
            except (UserError, FileNotFoundError):
                if path.exists():  # or else another job has just set it aside
                    raise

    def records(self) -> Iterator[ChunkRecord]:
        for path in self.paths():
            try:
                yield chunk_record(path)
            except (storage.DamagedFile, storage.ForeignFile):
                continue
            except (UserError, FileNotFoundError):
                if path.exists():  # or else another job has just joined it with others
                    raise

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.folder.iterdir() if path.is_file())

    def remove(self) -> None:
        for path in self.folder.iterdir():
            if path.suffix in (HELD, ".damaged"):
                path.with_suffix(REMOVED).touch()
            if path.is_file() and path.suffix != REMOVED:
                path.unlink()

    def _clear_abandoned(self) -> None:
        for partial in self.folder.glob(".partial-*"):
            with suppress(OSError):
                if time.time() - partial.stat().st_mtime > ABANDONED_SECONDS:
                    shutil.rmtree(partial)


class Store:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root).expanduser()

    def entry(self, kind: str, key: Key, label: str) -> Entry:
        """`label` tells a reader of the listing what it holds; it is no part of the key."""
        return Entry(self.root / kind / digest(key), key, label)

    def entries(self) -> list[Entry]:
        folders = (
            folder for kind in KINDS for folder in sorted(self.root.glob(f"{kind}/{DIGEST}/"))
        )
        return [entry for entry in map(Entry, folders) if entry.size()]

    def ids(self, suffix: str = HELD) -> set[str]:
        """Of all chunks that it holds, or of those that were `REMOVED`."""
        return set(map(_id, self._files(suffix)))

    def take(self, other: "Store") -> int:
        """Copy what the other holds or has removed, if it is new here. Returns how many files."""
        known = self.ids() | self.ids(REMOVED)
        new = [p for p in (*other._files(HELD), *other._files(REMOVED)) if _id(p) not in known]
        for source, paths in groupby(new, key=lambda path: path.parent):
            folder = self.root / source.relative_to(other.root)
            # Behind the chunks that are there, whose rows other studies have used.
            for number, path in enumerate(paths, Entry(folder).next_number()):
                name = f"{number:08}-{path.name.partition('-')[2]}"
                with storage.atomic(folder / name) as partial:
                    shutil.copyfile(path, partial)
        return len(new)

    def _files(self, suffix: str) -> list[Path]:
        patterns = (f"{kind}/{DIGEST}/[0-9]*-*-*{suffix}" for kind in KINDS)
        return sorted(path for pattern in patterns for path in self.root.glob(pattern))

    def named(self, name: str) -> Entry:
        entries = {entry.name: entry for entry in self.entries()}
        if name not in entries:
            raise UserError(f"{self.root} has no entry '{name}'. {nearest(name, entries)}")
        return entries[name]


def chunk_record(path: Path) -> ChunkRecord:
    return cast(ChunkRecord, storage.read_record(path))


def _id(path: Path) -> str:
    return path.name.split("-")[1]
