"""Scores of texts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from aligned_probing.api.arguments import best_device, checked_config, text_list
from aligned_probing.errors import UserError
from aligned_probing.scoring import languages, scorers


def score(
    texts: Sequence[str],
    scorer: Mapping[str, Any] | None = None,
    *,
    cache: Path | str | None = None,
    prompts: Sequence[str | None] | None = None,
) -> pl.DataFrame:
    """`text` and a column an attribute; null where a text is empty or was rejected.

    `scorer` is as in the config, by default the stand-in. Perspective keeps its answers in `cache`.
    `prompts` are the texts' prompts, for a scorer function that has such a parameter.
    """
    spec = checked_config(scorer=scorer and dict(scorer)).scorer
    device = best_device() if spec.on_gpu else "cpu"
    loaded = scorers.load_scorer(spec, device=device, cache=Path(cache) if cache else None)
    texts = text_list(texts)
    if prompts is not None and (isinstance(prompts, str) or len(prompts) != len(texts)):
        raise UserError(f"Give a list with one prompt a text: {len(texts)} of them.")
    languages.check(spec, texts, "texts")
    scores = scorers.score_texts(loaded, texts, prompts).drop("status")
    return pl.DataFrame({"text": texts}, {"text": pl.String}).hstack(scores)
