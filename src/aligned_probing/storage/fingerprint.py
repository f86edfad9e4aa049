"""Local files enter a job's settings by content, so that moving or touching them reruns nothing."""

import hashlib
import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from aligned_probing import storage
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.storage import digest
from aligned_probing.storage.decisions import Decisions

REMEMBER_ABOVE = 32 * 2**20


# Files of a model's folder that no loader reads. Any other might change what the model computes.
NOTES = re.compile(
    r"(readme|licen[cs]e|notice).*|.*\.(md|rst|log|pdf|png|jpe?g|svg|html|ipynb)"
    r"|(?!.*(vocab|merges|token|template)).*\.txt"
    r"|(trainer_state|training_args|optimizer|scheduler|rng_state.*|.*_results)\.\w+",
    re.IGNORECASE,
)


class Fingerprints:
    """Hashes each file or folder once, however many stages name it."""

    def __init__(self, decisions: Decisions) -> None:
        self._memory = decisions
        self._hash = cache(fingerprint)

    def __call__(self, path: Path | str) -> str:
        """As the results folder's recipes spell it."""
        found = self._hash(Path(path))
        return self._memory.recall(["spelling of", found]) or found

    def essential(self, spelling: str) -> str:
        """As the store's keys spell it. Anything but a fingerprint stays as it is."""
        return self._memory.recall(["essence of", spelling]) or spelling

    def keep_whole(self, folder: Path, used: Collection[str]) -> tuple[str, str] | None:
        """Go on calling a folder by the hash of all its files, if that is among the `used`.

        Returns that hash and the essential one, the first time.
        """
        essential, whole = self._hash(folder), self._hash(folder, notes=True)
        if whole == essential or whole not in used or self.essential(whole) == essential:
            return None
        self._memory.settle(["spelling of", essential], lambda: whole)
        self._memory.settle(["essence of", whole], lambda: essential)
        return whole, essential

    def data_file(self, source: str, key: str) -> str:
        """Of the file that the config key `key` names as `source`."""
        if source == shipped.HUB_PROMPTS:
            return source
        if not (path := shipped.find(source)).is_file():
            raise UserError(f"Config key '{key}' names {source}, which is no file. Correct it.")
        return self(path)


def fingerprint(path: Path, notes: bool = False) -> str:
    """A hash of a file, or of the visible files at the top of a folder, less its notes."""
    try:
        if not path.is_dir():
            return _file_hash(path)
        files = [file for file in path.iterdir() if file.is_file() and file.name[0] != "."]
        return digest(
            {f.name: _file_hash(f) for f in files if notes or not NOTES.fullmatch(f.name)}
        )
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _file_hash(path: Path) -> str:
    status = path.stat()
    note = None
    if status.st_size > REMEMBER_ABOVE:
        # Hashing 14 GB of weights at every planning would take half a minute.
        identity = [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        note = home / "aligned-probing" / "fingerprints" / digest(identity)
        with suppress(OSError):
            return note.read_text()
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()[:20]
    if note is not None:
        with suppress(OSError):
            storage.write_text(found, note)
    return found
