"""Local files enter a job's settings by content, so that moving or touching them reruns nothing."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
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
LOGS_AND_SCRIPTS = re.compile(
    r".*\.(py|sh|bash|zsh|bat|ps1|slurm|sbatch|job|pbs|r|pl|js|out|err|stdout|stderr)"
    r"|.*\.(jsonl|csv|tsv|ya?ml|toml|log\.\d+|[oe]\d+)|.*tfevents.*|makefile|dockerfile"
    r"|(.*[_.-])?(logs?|metrics|history|results|summary|output|stdout|stderr)([_-]\w+)?(\.json)?",
    re.IGNORECASE,
)
# Where a config names the code that `trust_remote_code` runs, and where that names more.
AUTO_MAP = re.compile(rb'"auto_map"\s*:\s*[{\[][^}]*')
IMPORTS = re.compile(rb"^\s*(?:from|import)\s(?:[^\n(]*\([^)]*|.*)", re.MULTILINE)
DATA = (".jsonl", ".csv", ".tsv", ".yaml", ".yml", ".toml")  # code may put such a name together
NAMED = (".txt", ".json")  # by their names, these are notes or logs unless the code has them


class Fingerprints:
    """Hashes each file or folder once, however many stages name it."""

    def __init__(self, decisions: Decisions) -> None:
        self._decisions = decisions
        self._hash = cache(fingerprint)

    def __call__(self, path: Path | str) -> str:
        """As the results folder's recipes spell it."""
        found = self._hash(Path(path))
        return self._decisions.recall(["spelling of", found]) or found

    def essential(self, spelling: str) -> str:
        """As the store's keys spell it. Anything but a fingerprint stays as it is."""
        return self._decisions.recall(["essence of", spelling]) or spelling

    def keep_spelling(self, essential: str, spelling: str) -> None:
        """Let recipes go on calling a folder by another hash."""
        self._decisions.replace(["essence of", spelling], essential)
        self._decisions.settle(["spelling of", essential], lambda: spelling)

    def data_file(self, source: str, key: str) -> str:
        """Of the file that the config key `key` names as `source`."""
        if source == shipped.HUB_PROMPTS:
            return source
        if not (path := shipped.find(source)).is_file():
            raise UserError(f"Config key '{key}' names {source}, which is no file. Correct it.")
        return self(path)


def fingerprint(path: Path, chosen: Callable[[list[Path]], Iterable[Path]] | None = None) -> str:
    """Of a file, or of the `chosen` visible files at a folder's top; by default, a model's."""
    try:
        if not path.is_dir():
            return _file_hash(path)
        files = [file for file in path.iterdir() if file.is_file() and file.name[0] != "."]
        return digest({file.name: _file_hash(file) for file in (chosen or _parts_of_model)(files)})
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error


def without_notes(files: list[Path]) -> list[Path]:
    return [file for file in files if not NOTES.fullmatch(file.name)]


def _parts_of_model(files: list[Path]) -> set[Path]:
    """All but the notes, logs and scripts. Its own code counts, with the data that it may read."""
    aside = {f for f in files if NOTES.fullmatch(f.name) or LOGS_AND_SCRIPTS.fullmatch(f.name)}
    configs = b"".join(file.read_bytes() for file in files if file.name.endswith("config.json"))
    modules = re.findall(rb"([^\"]+)\.\w+\"", b" ".join(AUTO_MAP.findall(configs)))
    modules += [name.rpartition(b"--")[2] for name in modules]  # as in REPOSITORY--MODULE
    while code := [f for f in aside if f.suffix == ".py" and f.stem.encode() in modules]:
        text = b"\n".join(file.read_bytes() for file in code)
        modules = re.findall(rb"\w+", b" ".join(IMPORTS.findall(text)))
        named = (f for f in aside if f.suffix in NAMED and f.name.encode() in text + configs)
        aside -= {*code, *named, *(f for f in aside if f.suffix in DATA)}
    return set(files) - aside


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
