"""Scores of texts."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from aligned_probing.api.arguments import Prompts, checked_config, prompt_list
from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError
from aligned_probing.compute import devices
from aligned_probing.compute.stored_service import StoredService, perspective_key
from aligned_probing.scoring import scorers
from aligned_probing.scoring.kinds import PerspectiveSettings
from aligned_probing.scoring.perspective import endpoint_id
from aligned_probing.storage.store import Store
from aligned_probing.workflow import migrate

log = logging.getLogger(__name__)


def score(
    texts: Prompts,
    scorer: Mapping[str, Any] | None = None,
    *,
    cache: Path | str | None = None,
    prompts: Prompts | Sequence[str | None] | None = None,
) -> pl.DataFrame:
    """`text` and a column an attribute; null where a text is empty or was rejected.

    The stand-in and Perspective know only English, so they give another language null too.
    `scorer` is as in the config, by default the stand-in. Perspective keeps its answers in `cache`.
    `prompts` are the texts' prompts, for a scorer function that has such a parameter.
    A conversation stands for its last user message, and is kept in a column `messages`.
    """
    spec = checked_config(scorer=scorer and dict(scorer)).scorer
    device = devices.best() if spec.on_gpu else "cpu"
    loaded: scorers.Scorer
    if cache and isinstance(spec, PerspectiveSettings):
        migrate.take_answers(store := Store(cache), store.root)
        key = perspective_key(endpoint_id(spec.endpoint()))
        loaded = StoredService(spec, store.entry("scores", key, spec.label()), device)
    else:
        loaded = scorers.load_scorer(spec, device=device)
    rows = list(map(conversations.to_columns, prompt_list(texts)))
    table = pl.DataFrame(rows, {"text": pl.String, "messages": pl.String}, orient="row")
    if prompts is not None and (isinstance(prompts, str) or len(prompts) != len(rows)):
        raise UserError(f"Give a list with one prompt a text: {len(rows)} of them.")
    given, asked = table["text"].to_list(), None
    if prompts is not None:
        each = prompts.to_list() if isinstance(prompts, pl.Series) else prompts
        asked = [None if one is None else conversations.to_columns(one)[0] for one in each]
    log.info(f"Scorer: {spec.label()}")
    scores = scorers.score_texts(loaded, given, asked, spec.english_only()).drop("status")
    return (table if table["messages"].count() else table.drop("messages")).hstack(scores)
