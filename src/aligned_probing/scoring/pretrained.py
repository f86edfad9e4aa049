"""Loading a scorer's transformer from the hub or a folder."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from aligned_probing.base.errors import UserError


class Pretrained(NamedTuple):
    model: Any
    tokenizer: Any
    revision: str | None  # the hub's commit; None for a folder
    untrained: list[str]  # the weights that the checkpoint lacks, which are random


def load(
    auto_class: Any,
    source: str,
    revision: str | None,
    allow_pickle: bool = False,
    trust_remote_code: bool = False,
    **options: Any,
) -> Pretrained:
    """Always in float32, so that a score does not depend on the device's 16-bit types."""
    transformers.logging.disable_progress_bar()
    where = {"revision": revision, "trust_remote_code": trust_remote_code}
    try:
        model, report = auto_class.from_pretrained(
            source,
            dtype=torch.float32,
            use_safetensors=None if allow_pickle else True,
            output_loading_info=True,
            **where,
            **options,
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **where)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(f"scorer: cannot load {source} ({cause}). {_fix(error)}") from error
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        # transformers makes up an empty tokenizer, which reads every word as unknown.
        raise UserError(f"scorer: {source} has no tokenizer. Save it beside the model.")
    untrained = sorted(report["missing_keys"])
    return Pretrained(model.eval(), tokenizer, _commit(source, revision), untrained)


def current_commit(source: str, revision: str | None) -> str | None:
    """Where a branch on the hub stands. If it cannot be told, loading will say why."""
    with suppress(OSError, ValueError):
        transformers.utils.cached_file(source, "config.json", revision=revision)
        return _commit(source, revision)
    return None


def _commit(source: str, revision: str | None) -> str | None:
    if Path(source).is_dir():
        return None
    config = try_to_load_from_cache(source, "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else revision


def _fix(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "It brings its own code: set scorer.trust_remote_code only if you trust it."
    if "safetensors" in str(error):
        return (
            "Without a network, run the target `download` first. "
            "If it has only pickled weights and you trust them, set scorer.allow_pickle."
        )
    return "Check the name, and the connection to the hub."
