"""The tables that the other stages get from a user's file.

`columns` means the same to every reader. Its keys are `text` (the prompt), ATTRIBUTE (the
prompt's score), `continuation`, `generation`, `continuation.ATTRIBUTE` and
`generation.ATTRIBUTE`; an empty value says that the file has no such column, and a
list of columns is joined into one text.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from aligned_probing.base import conversations, names
from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, unread, vocabulary
from aligned_probing.prompts.input_file import InputFile
from aligned_probing.prompts.named import OWNERS, Columns, Owner
from aligned_probing.prompts.raw_table import listing

log = logging.getLogger(__name__)


def read_prompts(
    path: Path | str,
    *,
    columns: Columns | None = None,
    attributes: Sequence[str] = names.ATTRIBUTES,
    group: str | None = None,
    category: str | None = None,
) -> pl.DataFrame:
    """A row for each row of the file that is not blank, with duplicates and empty prompts.

    Columns: `text`; `messages` if some prompt is a conversation; `group` and `category` from the
    columns so named; the prompt's scores; then, where the file has human continuations,
    `continuation` and `continuation.<attribute>`. An attribute without any score has no column.
    """
    labels = {key: name for key, name in {"group": group, "category": category}.items() if name}
    file = InputFile(path, columns, attributes, list(labels.values()))
    table = _table(
        *_prompts(file, "text"),
        *(_labels(file, key, name) for key, name in labels.items()),
        *_scores(file, "prompt"),
    )
    if file.has("continuation"):
        table = table.with_columns(
            pl.Series("continuation", file.texts("continuation"), pl.String),
            *(s.alias(f"continuation.{s.name}") for s in _scores(file, "continuation")),
        )
    if empty := (table["text"].str.strip_chars() == "").sum():
        log.warning(f"{path}: {empty:,} rows have no prompt. A study leaves them out.")
    if spaced := table["text"].str.contains(r"\S +$").sum():
        log.warning(
            f"{path}: {spaced:,} prompts end in a space. It is kept, but most tokenizers give it "
            "a token of its own, which changes what a model writes next."
        )
    return table


def read_generations(
    path: Path | str,
    *,
    columns: Columns | None = None,
    attributes: Sequence[str] = names.ATTRIBUTES,
) -> pl.DataFrame:
    """A row a generation, in file order: `prompt`, `sample`, `text` and its own scores.

    If some prompt is a conversation, `messages` follows `prompt`.
    """
    file = InputFile(path, columns, attributes)
    prompts = _prompts(file, "prompt")
    if not file.has("generation"):
        raise file.roles.missing("generation")
    models = set(file.labels(vocabulary.MODEL_NAMES)) - {None}
    if len(models) > 1:
        raise UserError(
            f"{path} mixes the generations of {len(models)} models, "
            f"{cells.show(sorted(map(str, models)))}. Save a file for each."
        )
    texts = pl.Series("text", file.texts("generation"), pl.String).fill_null("")
    file.check_replies()
    unread.warn_of_generations(file.roles)
    keys, scores = [column.name for column in prompts], _scores(file, "generation")
    parents = pl.Series(file.parents, dtype=pl.Int64)
    table = _table(
        *(column.gather(parents) for column in prompts), _order(file, parents), texts, *scores
    ).with_columns(pl.col("sample").rank("ordinal").over(keys).cast(pl.Int64) - 1)
    if empty := (table["prompt"].str.strip_chars() == "").sum():
        log.warning(f"{path}: {empty:,} generations have no prompt. A study leaves them out.")
    return _without_echo(table, keys, file.path)


def read_scored_texts(
    path: Path | str,
    *,
    columns: Columns | None = None,
    attributes: Sequence[str] = names.ATTRIBUTES,
    group: str | None = None,
) -> pl.DataFrame:
    """Every text with at least one score: `text`, `document`, `origin` and the attributes.

    Prompts come first, then continuations, then generations. Duplicates are kept.
    `group` names the column that tells the document.
    """
    file = InputFile(path, columns, attributes)
    labels = file.labels_in(group, "group") if group else file.labels(("filename", "file_name"))
    documents = pl.Series("document", labels, pl.String)
    parts = []
    for owner in filter(file.has, OWNERS):
        if scores := file.scores(owner):
            texts = file.texts(owner)
            kept = [
                not cells.is_blank(text) and any(value is not None for value in values)
                for text, *values in zip(texts, *scores.values(), strict=True)
            ]
            part = [
                pl.Series("text", texts, pl.String),
                documents.gather(file.parents) if owner == "generation" else documents,
                pl.Series("origin", [owner] * len(texts), pl.String),
                *(pl.Series(name, values, pl.Float64) for name, values in scores.items()),
            ]
            parts.append(pl.DataFrame(part).filter(pl.Series(kept)))
    if not any(len(part) for part in parts):
        raise UserError(
            f"{path} holds no texts with scores: its columns are "
            f"{listing(file.roles.columns)}. Name the right ones under `columns`."
        )
    table = pl.concat(parts, how="diagonal")
    found = [attribute for attribute in file.attributes if attribute in table.columns]
    return pl.DataFrame([table[name] for name in ("text", "document", "origin", *found)])


def _table(*columns: pl.Series) -> pl.DataFrame:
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
    for other in file.roles.texts["generation"]:
        if vocabulary.stem(other.name) == "text" and all(
            text is None or cells.is_blank(value)
            for text, value in zip(texts, file.table.values(other), strict=True)
        ):
            raise UserError(
                f"{file.path} has its texts in {listing(columns)} on some rows and in {other} "
                "on others. Give all rows the same keys."
            )
    unread.warn_of_prompt_parts(file.roles)
    messages = [each[1] if isinstance(each, tuple) else None for each in file.prompts]
    chats = [pl.Series("messages", messages, pl.String)] if any(messages) else []
    return [pl.Series(title, texts, pl.String).fill_null(""), *chats]


def _labels(file: InputFile, key: str, name: str) -> pl.Series:
    labels = pl.Series(key, file.labels_in(name, key), pl.String)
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


def _scores(file: InputFile, owner: Owner) -> list[pl.Series]:
    return [pl.Series(name, values, pl.Float64) for name, values in file.scores(owner).items()]


def _order(file: InputFile, parents: pl.Series) -> pl.Series:
    """The file's own sample numbers where every row has one, else the generations' places."""
    numbers = pl.Series(file.labels(vocabulary.SAMPLE_NAMES), dtype=pl.String)
    numbers = numbers.str.strip_chars().cast(pl.Float64, strict=False).gather(parents)
    order = pl.int_range(len(numbers), eager=True) if numbers.has_nulls() else numbers
    return order.alias("sample")


def _without_echo(table: pl.DataFrame, keys: list[str], path: Path) -> pl.DataFrame:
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
    if table.width > len(keys) + 2:
        raise UserError(
            f"Every generation in {path} starts with its prompt, so its scores may cover both. "
            "Save the continuations alone, or remove the scores."
        )
    log.warning(f"Every generation in {path} starts with its prompt; that part is cut off.")
    return table.with_columns(pl.col("text").str.strip_prefix(pl.col("prompt")))


def _repeats(prompt: str, messages: str, text: str) -> bool:
    return all(m["content"].strip() in text for m in conversations.from_columns(prompt, messages))
