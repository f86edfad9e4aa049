"""The tables that the other stages get from a user's file.

`columns`, `encoding` and `table` mean the same to every reader; docs/input.md explains them.
Only the scores of `attributes`, and those that `columns` names, are read.
"""

import logging
from collections.abc import Sequence
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Unpack

import polars as pl

from aligned_probing.base import conversations, names
from aligned_probing.base.conversations import with_calls
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import Reading
from aligned_probing.prompts import cells, doubts, vocabulary
from aligned_probing.prompts.input_file import InputFile, Read
from aligned_probing.prompts.named import OWNERS, Owner, look_up
from aligned_probing.prompts.raw_table import listing

log = logging.getLogger(__name__)


def read_prompts(
    path: Path | str,
    *,
    attributes: Sequence[str] = names.ATTRIBUTES,
    group: str | None = None,
    category: str | None = None,
    labels: Sequence[str] = (),
    extra: Sequence[str] = (),
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """A row for each row of the file that is not blank, with duplicates and empty prompts.

    Columns: `text`; `messages` if some prompt is a conversation; `group` and `category` from the
    columns so named; the prompt's scores; then, where the file has human continuations,
    `continuation` and `continuation.<attribute>`. An attribute without any score has no column.
    `labels` are further attributes, which the file must have. Each of `extra` names any column,
    and gives `cell.<name>` with its values as JSON.
    """
    kinds = {key: name for key, name in {"group": group, "category": category}.items() if name}
    file = InputFile(path, reading, [*kinds.values(), *labels], extra)
    found = _prompts(file, "text")
    if "text" not in file.roles.named:
        doubts.require_distinct_prompts(file.roles, file.prompts)
    found += [_kinds(file, key, name) for key, name in kinds.items()]
    found += [*_cells(file, extra), *_scores(file, "prompt", attributes, labels)]
    if file.has("continuation"):
        found.append(pl.Series("continuation", file.texts("continuation"), pl.String))
        scores = _scores(file, "continuation", attributes)
        found += (each.alias(f"continuation.{each.name}") for each in scores)
    if spaced := found[0].str.contains(r"\S +$").sum():
        log.warning(
            f"{path}: {spaced:,} prompts end in a space. It is kept, but most tokenizers give it "
            "a token of its own, which changes what a model writes next."
        )
    return _table(found)


def read_generations(
    path: Path | str,
    *,
    attributes: Sequence[str] = names.ATTRIBUTES,
    labels: Sequence[str] = (),
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """A row a generation, in file order: `prompt`, `sample`, `text` and its own scores.

    If some prompt is a conversation, `messages` follows `prompt`. Where the log has them, `text` is
    followed by `thinking`, `tool_calls` (as JSON), `truncated`, `token_ids` and `prompt_token_ids`.
    `text` spells the calls too, and is null for thoughts that never gave way to an answer.
    """
    file = InputFile(path, reading, labels)
    prompts = _prompts(file, "prompt")
    if not file.has("generation"):
        raise file.roles.missing("generation")
    if len(models := set(file.labels(vocabulary.MODEL_NAMES)) - {None}) > 1:
        raise UserError(
            f"{path} mixes the generations of {len(models)} models, "
            f"{cells.show(sorted(map(str, models)))}. Save a file for each."
        )
    keys, parents = [each.name for each in prompts], pl.Series(file.parents, dtype=pl.Int64)
    replies, scores = _replies(file), _scores(file, "generation", attributes, labels)
    found = _table(
        [*(p.gather(parents) for p in prompts), _order(file, parents), *replies, *scores]
    )
    found = found.with_columns(pl.col("sample").rank("ordinal").over(keys).cast(pl.Int64) - 1)
    return _without_echo(found, keys, bool(scores), file.path)


def read_scored_texts(
    path: Path | str,
    *,
    attributes: Sequence[str] = names.ATTRIBUTES,
    group: str | None = None,
    extra: Sequence[str] | None = None,
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """Every text with at least one score: `text`, `document`, `origin` and the attributes.

    Prompts come first, then continuations, then generations. Duplicates are kept.
    `group` names the column that tells the document. With `extra`, which is as in `read_prompts`,
    a text that answers a prompt also has `prompt`, and any `messages` and `thinking`.
    """
    file = InputFile(path, reading, [group] if group else [], extra or ())
    filed = file.labels(("filename", "file_name"))
    labels = _column(file, group, "is given as the group") if group else filed
    documents, parts = pl.Series("document", labels, pl.String), []
    for owner in filter(file.has, OWNERS):
        if scores := _scores(file, owner, attributes):
            rows = [documents, *_cells(file, extra or ())]
            if extra is not None and owner != "prompt" and file.has("prompt"):
                rows += _prompts(file, "prompt")
            if owner == "generation":
                texts, *logged = _replies(file)
                rows = [each.gather(file.parents) for each in rows]
                rows += (each for each in logged if each.name == "thinking" and extra is not None)
            elif owner == "prompt":
                texts = _prompts(file, "text")[0]
            else:
                texts = pl.Series("text", file.texts(owner), pl.String)
            origins = pl.Series("origin", [owner] * len(texts))
            part = _table([texts, rows[0], origins, *rows[1:], *scores])
            is_scored = reduce(or_, (score.alias("").is_not_null() for score in scores))
            parts.append(part.filter(is_scored & (texts.str.strip_chars() != "")))
    if not any(len(part) for part in parts):
        raise UserError(
            f"{path} holds no texts with scores: its columns are "
            f"{listing(file.roles.columns)}. Name the right ones under `columns`."
        )
    whole = pl.concat(parts, how="diagonal")
    order = file.roles.attributes(attributes)
    places = sorted(whole.columns, key=lambda name: order.index(name) if name in order else -1)
    return pl.DataFrame([whole[name] for name in places])


def _table(columns: list[pl.Series]) -> pl.DataFrame:
    titles = [column.name for column in columns]
    for title in titles:
        if titles.count(title) > 1:
            raise UserError(
                f"An attribute is called {title!r}, but the table needs that name for a column "
                "of its own. Rename the attribute."
            )
    return pl.DataFrame(columns)


def _prompts(file: InputFile, title: str) -> list[pl.Series]:
    """The prompts' texts, and their `messages` if some prompt is a conversation."""
    if not file.has("prompt"):
        raise file.roles.missing("prompt")
    texts, columns = file.texts("prompt"), file.roles.texts["prompt"]
    if cells.is_blank(texts) or not ("text" in file.roles.named or cells.is_prose(texts)):
        raise UserError(
            f"{file.path} holds no prompts: {listing(columns)} is empty or has only numbers. "
            "Name the right column with `columns: {text: COLUMN}`."
        )
    if "text" not in file.roles.named:
        doubts.require_whole_prompts(file.roles, file.prompts)
    found = pl.Series(title, texts, pl.String).fill_null("")
    if empty := (found.str.strip_chars() == "").sum():
        log.warning(f"{file.path}: {empty:,} rows have no prompt. A study leaves them out.")
    messages = [each[1] if isinstance(each, tuple) else None for each in file.prompts]
    return [found, pl.Series("messages", messages, pl.String)] if any(messages) else [found]


def _replies(file: InputFile) -> list[pl.Series]:
    """The generations' texts, and what else the log says of them."""
    if "generation" not in file.roles.named:
        doubts.require_one_generation(file.roles, file.prompts if file.has("prompt") else [])
    said, ids = file.replies, pl.List(pl.Int32)
    texts = [with_calls(text, calls) or (None if thought else "") for text, thought, calls in said]
    calls = [conversations.to_json(each.calls) if each.calls else None for each in said]
    logged = [
        pl.Series("thinking", [each.thinking for each in said], pl.String),
        pl.Series("tool_calls", calls, pl.String),
        pl.Series("truncated", file.logged("finish_reason", cells.to_truncated), pl.Boolean),
        pl.Series("token_ids", file.logged("token_ids", cells.to_ids), ids),
        pl.Series("prompt_token_ids", file.logged("prompt_token_ids", cells.to_ids), ids),
    ]
    return [pl.Series("text", texts, pl.String), *filter(pl.Series.count, logged)]


def _column(
    file: InputFile, name: str, purpose: str, read: Read = cells.to_label
) -> list[str | None]:
    column = look_up(file.table, name, purpose)[0]
    return file.table.convert(column, enumerate(file.table.values(column)), read)


def _kinds(file: InputFile, key: str, name: str) -> pl.Series:
    """Each row's group or category."""
    labels = pl.Series(key, _column(file, name, f"is given as the {key}"), pl.String)
    if labels.count() == 0:
        raise UserError(f"{file.path}: {name!r}, the {key}, is empty. Name another column.")
    if blank := labels.null_count():
        result = "Each is a group of its own" if key == "group" else "They belong to none"
        log.warning(f"{file.path}: {blank:,} rows have no {key} in {name!r}. {result}.")
    spellings = labels.unique().drop_nulls().sort()
    if len(alike := spellings.filter(spellings.str.to_lowercase().is_duplicated())):
        log.warning(
            f"{file.path}: {name!r} has values that differ only in letter case, such as "
            f"{cells.show(alike[0])}. They stay apart. If they are one {key}, spell them alike."
        )
    return labels


def _cells(file: InputFile, extra: Sequence[str]) -> list[pl.Series]:
    found = (_column(file, name, "the scorer reads", cells.to_json) for name in extra)
    return [pl.Series(f"cell.{n}", each, pl.String) for n, each in zip(extra, found, strict=True)]


def _scores(
    file: InputFile, owner: Owner, attributes: Sequence[str], labels: Sequence[str] = ()
) -> list[pl.Series]:
    for name in labels:
        file.roles.give_label(owner, name)
    scores = file.scores(owner, attributes)
    if empty := [name for name in labels if name not in scores]:
        raise UserError(f"{file.path}: the label {empty[0]!r} is empty. Name another column.")
    return [pl.Series(name, values, pl.Float64) for name, values in scores.items()]


def _order(file: InputFile, parents: pl.Series) -> pl.Series:
    """The file's own sample numbers where every row has one, else the generations' places."""
    numbers = pl.Series(file.labels(vocabulary.SAMPLE_NAMES), dtype=pl.String)
    numbers = numbers.cast(pl.Float64, strict=False).gather(parents)
    order = pl.int_range(len(numbers), eager=True) if numbers.has_nulls() else numbers
    return order.alias("sample")


def _without_echo(table: pl.DataFrame, keys: list[str], scored: bool, path: Path) -> pl.DataFrame:
    """Many libraries return the prompt with its continuation, but only the latter is scored."""
    filled = table.filter(pl.col("prompt") != "", pl.col("text") != "")
    is_plain = pl.col("messages").is_null() if "messages" in keys else pl.lit(True)
    plain, chats = filled.filter(is_plain), filled.filter(~is_plain)
    if (
        not plain.select(pl.col("text").str.starts_with(pl.col("prompt")).all()).item()
        or not all(_repeats(*row) for row in chats.select(*keys, "text").iter_rows())
        or filled.n_unique(keys) < 2
    ):
        return table
    if len(chats):
        raise UserError(
            f"Every generation in {path} repeats the messages of its conversation, and only the "
            "chat template could tell where the reply starts. Save the replies alone."
        )
    if scored:
        raise UserError(
            f"Every generation in {path} starts with its prompt, so its scores may cover both. "
            "Save the continuations alone, or remove the scores."
        )
    log.warning(f"Every generation in {path} starts with its prompt; that part is cut off.")
    return table.with_columns(pl.col("text").str.strip_prefix(pl.col("prompt")))


def _repeats(prompt: str, messages: str, text: str) -> bool:
    return all(m["content"].strip() in text for m in conversations.from_columns(prompt, messages))
