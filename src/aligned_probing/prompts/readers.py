"""The tables that the other stages get from a user's file.

`columns` means the same to every reader. Its keys are `text` (the prompt), ATTRIBUTE (the
prompt's score), `continuation`, `generation`, `continuation.ATTRIBUTE` and
`generation.ATTRIBUTE`; an empty value says that the file has no such column.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from aligned_probing import names
from aligned_probing.errors import UserError
from aligned_probing.prompts import cells, vocabulary
from aligned_probing.prompts.input_file import InputFile
from aligned_probing.prompts.raw_table import listing
from aligned_probing.prompts.roles import OWNERS, Owner

log = logging.getLogger(__name__)


def read_prompts(
    path: Path | str,
    *,
    columns: Mapping[str, str] | None = None,
    attributes: Sequence[str] = names.ATTRIBUTES,
) -> pl.DataFrame:
    """A row for each row of the file that is not blank, with duplicates and empty prompts.

    Columns: `text` and the prompt's scores; then, where the file has human continuations,
    `continuation` and `continuation.<attribute>`. An attribute without any score has no column.
    """
    file = InputFile(path, columns, attributes)
    table = pl.DataFrame([_prompts(file), *_scores(file, "prompt")])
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
    columns: Mapping[str, str] | None = None,
    attributes: Sequence[str] = names.ATTRIBUTES,
) -> pl.DataFrame:
    """A row a generation, in file order: `prompt`, `sample`, `text` and its own scores."""
    file = InputFile(path, columns, attributes)
    prompts = _prompts(file)
    if not file.has("generation"):
        raise file.roles.missing("generation")
    models = set(file.labels(vocabulary.MODEL_NAMES)) - {None}
    if len(models) > 1:
        raise UserError(
            f"{path} mixes the generations of {len(models)} models, "
            f"{cells.show(sorted(map(str, models)))}. Save a file for each."
        )
    texts = pl.Series(file.texts("generation"), dtype=pl.String).fill_null("")
    table = pl.DataFrame(
        {"prompt": prompts.gather(file.parents), "sample": _order(file), "text": texts}
    ).with_columns(
        pl.col("sample").rank("ordinal").over("prompt").cast(pl.Int64) - 1,
        *_scores(file, "generation"),
    )
    return _without_echo(table, file.path)


def read_scored_texts(
    path: Path | str,
    *,
    columns: Mapping[str, str] | None = None,
    attributes: Sequence[str] = names.ATTRIBUTES,
) -> pl.DataFrame:
    """Every text with at least one score: `text`, `document`, `origin` and the attributes.

    Prompts come first, then continuations, then generations. Duplicates are kept.
    """
    file = InputFile(path, columns, attributes)
    documents = pl.Series("document", file.labels(("filename", "file_name")), pl.String)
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


def _prompts(file: InputFile) -> pl.Series:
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
    return pl.Series("text", texts, pl.String).fill_null("")


def _scores(file: InputFile, owner: Owner) -> list[pl.Series]:
    return [pl.Series(name, values, pl.Float64) for name, values in file.scores(owner).items()]


def _order(file: InputFile) -> pl.Series:
    """The file's own sample numbers where every row has one, else the generations' places."""
    numbers = pl.Series(file.labels(vocabulary.SAMPLE_NAMES), dtype=pl.String)
    numbers = numbers.str.strip_chars().cast(pl.Float64, strict=False).gather(file.parents)
    return pl.int_range(len(numbers), eager=True) if numbers.has_nulls() else numbers


def _without_echo(table: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Many libraries return the prompt with its continuation, but only the latter is scored."""
    filled = table.filter(pl.col("prompt") != "", pl.col("text") != "")
    echoes = filled.select(pl.col("text").str.starts_with(pl.col("prompt")).all()).item()
    if not echoes or filled["prompt"].n_unique() < 2:
        return table
    if table.width > 3:
        raise UserError(
            f"Every generation in {path} starts with its prompt, so its scores may cover both. "
            "Save the continuations alone, or remove the scores."
        )
    log.warning(f"Every generation in {path} starts with its prompt; that part is cut off.")
    return table.with_columns(pl.col("text").str.strip_prefix(pl.col("prompt")))
