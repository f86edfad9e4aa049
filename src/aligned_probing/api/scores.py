"""Scores of texts."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from aligned_probing.api.arguments import Prompts, checked_config, prompt_list
from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError
from aligned_probing.compute import scorer as scoring
from aligned_probing.compute.stored_service import StoredService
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
    table, stored, context = _table(prompt_list(texts)), None, None
    if prompts is not None:
        if isinstance(prompts, str) or len(prompts) != len(table):
            raise UserError(f"Give a list with one prompt a text: {len(table)} of them.")
        each = prompts.to_list() if isinstance(prompts, pl.Series) else prompts
        context = partial(_seen, _table(each).rename({"text": "prompt"}))
    elif spec.samples_only:
        raise UserError(f"{spec.label()} scores answers to prompts. Give their `prompts` too.")
    if cache and (service := spec.service()):
        migrate.take_answers(store := Store(cache), store.root)
        stored = StoredService(spec, store.entry("scores", service.key, spec.label()), "cpu")
    log.info(f"Scorer: {spec.label()}")
    scores = scoring.score(spec, table["text"], context, stored).drop("status")
    return (table if table["messages"].count() else table.drop("messages")).hstack(scores)


def _table(texts: Sequence[Any]) -> pl.DataFrame:
    rows = [(None, None) if each is None else conversations.to_columns(each) for each in texts]
    return pl.DataFrame(rows, {"text": pl.String, "messages": pl.String}, orient="row")


def _seen(prompts: pl.DataFrame, name: str) -> list[str | None]:
    if name not in (*prompts.columns, "thinking"):
        raise UserError(f"The scorer reads the column '{name}' of a file, so run it in a study.")
    return prompts[name].to_list() if name in prompts else [None] * len(prompts)
