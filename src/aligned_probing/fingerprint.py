"""Local files enter a job's settings by content, so that moving or touching them reruns nothing."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from aligned_probing import shipped, storage
from aligned_probing.errors import UserError

REMEMBER_ABOVE = 32 * 2**20


def digest(value: Any) -> str:
    """A short hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


class Fingerprints:
    """Hashes each file or folder once, however many stages name it."""

    def __init__(self) -> None:
        self._known: dict[Path, str] = {}

    def __call__(self, path: Path | str) -> str:
        if (path := Path(path)) not in self._known:
            try:
                self._known[path] = fingerprint(path)
            except OSError as error:
                raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
        return self._known[path]

    def data_file(self, source: str, key: str) -> str:
        """Of the file that the config key `key` names as `source`."""
        if source == shipped.HUB_PROMPTS:
            return source
        if not (path := shipped.find(source)).is_file():
            raise UserError(f"Config key '{key}' names {source}, which is no file. Correct it.")
        return self(path)


def fingerprint(path: Path) -> str:
    """A hash of a file, or of the visible files at the top of a folder."""
    if not path.is_dir():
        return _file_hash(path)
    files = [file for file in path.iterdir() if file.is_file() and not file.name.startswith(".")]
    return digest({file.name: _file_hash(file) for file in files})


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
