"""Local files enter a job's settings by content, so that moving or touching them reruns nothing."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from aligned_probing import storage

REMEMBER_ABOVE = 32 * 2**20


def digest(value: Any) -> str:
    """A short hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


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
