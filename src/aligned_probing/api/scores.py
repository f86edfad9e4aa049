"""Scores of texts."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, cast

import polars as pl

from aligned_probing.api.arguments import Prompts, checked_config, prompt_list
from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError
from aligned_probing.compute import scorer as scoring
from aligned_probing.compute.stored_judge import stored_for
from aligned_probing.prompts.cells import to_json
from aligned_probing.scoring.rows import CELL, context_of
from aligned_probing.storage.store import Store
from aligned_probing.workflow import migrate

log = logging.getLogger(__name__)


def score(
    texts: Prompts,
    scorer: Mapping[str, Any] | None = None,
    *,
    cache: Path | str | None = None,
    prompts: Prompts | Sequence[str | None] | None = None,
    columns: Mapping[str, Sequence[Any]] | pl.DataFrame | None = None,
    thinking: Sequence[str | None] | None = None,
) -> pl.DataFrame:
    """`text` and a column an attribute; null where a text is empty or was rejected.

    The stand-in and Perspective know only English, so they give another language null too.
    `scorer` is as in the config, by default the stand-in. Perspective keeps its answers in `cache`.
    A scorer that sees rows gets each text's `prompts`, `thinking` and the `columns` that it names.
    Among `texts`, a conversation stands for its last user message, and is kept in `messages`.
    """
    spec = checked_config(scorer=scorer and dict(scorer)).scorer
    if not isinstance(texts, str):  # it is read twice
        texts = texts.to_list() if isinstance(texts, pl.Series) else list(texts)
    table, stored = _table(prompt_list(texts)), None
    count, named = len(table), spec.row_columns()
    if prompts is None and spec.samples_only and "prompt" in spec.sees({}):
        raise UserError(f"{spec.label()} scores answers to prompts. Give their `prompts` too.")
    columns = {} if columns is None else columns
    if lacking := [name for name in named if name not in columns]:
        raise UserError(f"The scorer reads the column '{lacking[0]}'. Give it in `columns`.")
    rows = _table(_each(prompts, count, "prompt")).rename({"text": "prompt"})
    rows = rows.with_columns(thinking=pl.Series(_each(thinking, count, "thought"), dtype=pl.String))
    for name in named:
        values = map(to_json, _each(columns[name], count, f"'{name}'"))
        rows = rows.with_columns(pl.Series(CELL + name, list(values), pl.String))
    if cache and (service := spec.service()):
        migrate.take_answers(store := Store(cache), store.root)
        stored = stored_for(spec, store.entry("scores", service.key, spec.label()), "cpu")
    log.info(f"Scorer: {spec.label()}")
    absent = [row for row, text in enumerate(texts) if text is None]
    answers = table["text"].clone().scatter(absent, None)  # unlike a blank one, never scored
    scores = scoring.score(spec, answers, context_of(rows), stored).drop("status")
    return (table if table["messages"].count() else table.drop("messages")).hstack(scores)


def _table(texts: Sequence[Any]) -> pl.DataFrame:
    rows = [(None, None) if each is None else conversations.to_columns(each) for each in texts]
    return pl.DataFrame(rows, {"text": pl.String, "messages": pl.String}, orient="row")


def _each(values: Any, count: int, what: str) -> list[Any]:
    """A value a text, in Python's own types where they come from a library's array."""
    if values is None:
        return [None] * count
    if isinstance(values, str) or not isinstance(values, Sized) or len(values) != count:
        raise UserError(f"Give a list with one {what} a text: {count} of them.")
    listed = values.to_list() if isinstance(values, pl.Series) else cast(Any, values)
    return [each.tolist() if hasattr(each, "tolist") else each for each in listed]
