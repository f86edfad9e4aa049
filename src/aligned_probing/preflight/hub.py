"""Which files of a repository the loaders read, and what the hub says of them."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from aligned_probing.errors import UserError
from aligned_probing.preflight.inventory import Repository

TIMEOUT = 15  # seconds
ADAPTER_CONFIG = "adapter_config.json"
SMALL_FILES = ("*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken", "*.spm", "*.codes")
TOKENIZERS = ("tokenizer.json", "vocab.*", "*.model", "*.tiktoken", "*.spm")
# The first form that a repository has is used, and none of its other copies of the weights.
SAFE_WEIGHTS = ("model.safetensors", "model*-of-*.safetensors")
PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model*-of-*.bin")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


class Unreachable(UserError):
    """The hub gave no answer, which says nothing of the repository."""


def needed_files(source: Repository, listed: Iterable[str]) -> list[str]:
    """The files to load, with configs first. Raises if no usable weights are among them."""
    listed = sorted(listed)
    top = [name for name in listed if "/" not in name]
    if "config.json" not in top and ADAPTER_CONFIG not in top:
        raise UserError(f"{source} has no config.json. Name a model in the transformers format.")
    files = _matching(top, *SMALL_FILES, *["*.py"] * source.trust_remote_code)
    files += _matching(listed, "additional_chat_templates/*.jinja")
    if not source.weights:
        return files
    model = _first(top, SAFE_WEIGHTS + PICKLED_WEIGHTS)
    adapter = _first(top, ADAPTER_WEIGHTS)
    weights = [
        name for name in model + adapter if source.allow_pickle or name.endswith(".safetensors")
    ]
    if not weights and model + adapter:
        raise UserError(
            f"{source} has only pickled weights. If you trust them, set allow_pickle: true."
        )
    if not weights:
        raise UserError(f"{source} has no weights. Check its source and revision.")
    # The loader goes by the index, and one for weights that we leave out would mislead it.
    indexes = {f"{name.split('-')[0]}{Path(name).suffix}.index.json" for name in weights}
    return [f for f in files if not f.endswith(".index.json") or f in indexes] + weights


def listing(source: Repository) -> dict[str, int | None]:
    """The repository's files on the hub, with their sizes where it tells them."""
    with asking(source):
        info = hub.model_info(
            source.name, revision=source.revision, files_metadata=True, timeout=TIMEOUT
        )
    return {file.rfilename: file.size for file in info.siblings or []}


def size(source: Repository, file: str, repo_type: str | None = None) -> int:
    """Unlike the listing, this is refused where a download would be."""
    url = hub.hf_hub_url(source.name, file, revision=source.revision, repo_type=repo_type)
    with asking(source):
        return hub.get_hf_file_metadata(url, timeout=TIMEOUT).size or 0


def fetch(source: Repository, file: str) -> Path:
    with asking(source):
        return Path(hub.hf_hub_download(source.name, file, revision=source.revision))


def cached(source: Repository, file: str, repo_type: str | None = None) -> Path | None:
    path = hub.try_to_load_from_cache(
        source.name, file, revision=source.revision, repo_type=repo_type
    )
    return Path(path) if isinstance(path, str) else None


def cached_folder(source: Repository) -> Path | None:
    """The source's folder in the hub cache, if all that it needs seems to be there."""
    config = cached(source, "config.json") or cached(source, ADAPTER_CONFIG)
    if config is None:
        return None
    present = [file.name for file in config.parent.iterdir() if file.exists()]
    try:
        files = needed_files(source, present)
    except UserError:
        return None
    for index in _matching(files, "*.index.json"):
        files += json.loads((config.parent / index).read_bytes())["weight_map"].values()
    shards_indexed = not _matching(files, "*-of-*") or _matching(files, "*.index.json")
    has_tokenizer = config.name == ADAPTER_CONFIG or _matching(present, *TOKENIZERS)
    return config.parent if shards_indexed and has_tokenizer and {*files} <= {*present} else None


def base_of(
    source: Repository, files: Iterable[str], read: Callable[[str], Path]
) -> Repository | None:
    """The model beneath a source that is an adapter. `read` gives the path of one of `files`."""
    files = set(files)
    whole = "config.json" in files and Path(source.name).is_dir()
    if whole or not source.brings_base or ADAPTER_CONFIG not in files:
        return None
    try:
        base = json.loads(read(ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]
    except (json.JSONDecodeError, KeyError):
        base = None
    if not base:
        raise UserError(f"{source} is an adapter that names no base model. Give it as 'adapter'.")
    return replace(source, name=base, revision=None, brings_base=False)


@contextmanager
def asking(source: Repository) -> Iterator[None]:
    """Turns the hub's refusals into one line each."""
    try:
        yield
    except errors.GatedRepoError as error:
        raise UserError(
            f"{source} is gated. Accept its licence at https://huggingface.co/{source.name}, "
            "and set HF_TOKEN to a token of that account."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UserError(
            f"{source.name} has no revision {source.revision}. Correct it, or leave that model "
            "out; see 'Missing models' in docs/cluster.md."
        ) from error
    except Exception as error:  # the hub and its HTTP client share no narrower class
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise UserError(
                f"{source} is not on the hub, or is private. Correct the name, or set HF_TOKEN."
            ) from error
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise  # our own disk
        raise Unreachable(
            f"{source} is not in the hub cache, and the hub cannot be reached "
            f"({type(error).__name__}). Run the target `download` on a machine with a network."
        ) from error


def _matching(files: Iterable[str], *patterns: str) -> list[str]:
    return [name for name in files if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _first(files: list[str], patterns: Iterable[str]) -> list[str]:
    return next(filter(None, (_matching(files, pattern) for pattern in patterns)), [])
