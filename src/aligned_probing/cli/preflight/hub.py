"""Which files of a repository the loaders read, and what the hub says of them."""

import json
import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub as hub
from huggingface_hub import errors

from aligned_probing.base.errors import RATE_LIMITED, UserError, is_rate_limit
from aligned_probing.cli.preflight.inventory import Inventory, Repository, repositories_of
from aligned_probing.models.tokenizer_files import CONFIG, Files, require_kind, require_tokenizer

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")
TIMEOUT, LONGEST_WAIT, RETRIES = 15, 301, 3  # seconds; the hub counts requests over five minutes
ADAPTER_CONFIG = "adapter_config.json"
SMALL_FILES = ("*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken", "*.spm", "*.codes")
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
    if source.tokenizer != "only" and "config.json" not in top and ADAPTER_CONFIG not in top:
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
    options: Any = {"revision": source.revision, "files_metadata": True, "timeout": TIMEOUT}
    with asking(source):
        info = _patiently(lambda: hub.model_info(source.name, **options))
    return {file.rfilename: file.size for file in info.siblings or []}


def size(source: Repository, file: str, repo_type: str | None = None) -> int:
    """Unlike the listing, this is refused where a download would be."""
    url = hub.hf_hub_url(source.name, file, revision=source.revision, repo_type=repo_type)
    with asking(source):
        return _patiently(lambda: hub.get_hf_file_metadata(url, timeout=TIMEOUT)).size or 0


def fetch(source: Repository, file: str) -> Path:
    with asking(source):
        return Path(hub.hf_hub_download(source.name, file, revision=source.revision))


def cached(source: Repository, file: str) -> Path | None:
    path = hub.try_to_load_from_cache(source.name, file, revision=source.revision)
    return Path(path) if isinstance(path, str) else None


def cached_folder(source: Repository) -> Path | None:
    """The source's folder in the hub cache, if all that it needs seems to be there."""
    first = [CONFIG] if source.tokenizer == "only" else ["config.json", ADAPTER_CONFIG]
    config = next(filter(None, (cached(source, name) for name in first)), None)
    if config is None:
        return None
    present = Files.of(config.parent)
    try:
        files = needed_files(source, present.names)
    except UserError:
        return None
    for index in _matching(files, "*.index.json") if source.weights else ():
        files += json.loads((config.parent / index).read_bytes())["weight_map"].values()
    shards_indexed = not _matching(files, "*-of-*") or _matching(files, "*.index.json")
    has_tokenizer = (
        config.name == ADAPTER_CONFIG or not source.tokenizer or present.has_vocabulary()
    )
    whole = shards_indexed and has_tokenizer and {*files} <= {*present.names}
    return config.parent if whole else None


def look_through(
    inventory: Inventory,
    look: Callable[[Repository], Files],
    noting: Callable[[], AbstractContextManager[None]],
) -> None:
    """Looks at each repository, and at each model's tokenizer. `noting` takes in their errors."""
    queue, seen, bases = inventory.repositories(), {}, {}
    for source in queue:
        with noting():
            files = look(source)
            if base := _base_of(source, files):
                bases[source] = base
                queue += [base] * (base not in queue)
            seen[source] = files
    for model in inventory.models:
        # A model with random weights is listed only if no trained one has the same files.
        own = [r if r in queue else replace(r, weights=True) for r in repositories_of(model)]
        places = [*reversed(own), *filter(None, [bases.get(own[0])])]
        places = places[:1] if model.spec.tokenizer else places
        if all(place in seen for place in places):
            with noting():
                require_tokenizer(model.spec, map(seen.__getitem__, places))
                require_kind(model.spec, map(seen.__getitem__, places))


def _base_of(source: Repository, found: Files) -> Repository | None:
    """The model beneath a source that is an adapter."""
    files, read = found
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


def _patiently(ask: Callable[[], Answer]) -> Answer:
    """Waits out the hub's limit on requests, as its client does only for downloads."""
    for attempt in range(RETRIES):
        try:
            return ask()
        except errors.HfHubHTTPError as error:
            if not is_rate_limit(error):
                raise
            # The hub's header ends in the seconds until its count starts anew.
            said = re.search(r"\bt=(\d+)", error.response.headers.get("RateLimit", ""))
            seconds = min(int(said[1]) + 1 if said else 10 * 3**attempt, LONGEST_WAIT)
            log.warning(f"The hub limits requests for now. Trying again in {seconds} seconds.")
            time.sleep(seconds)
    return ask()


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
        if is_rate_limit(error):
            raise Unreachable(f"{source} is not in the hub cache. {RATE_LIMITED}") from error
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
