"""The files that a user has a monitor tested on, as tables of `texts`."""

from typing import TYPE_CHECKING

import polars as pl

from aligned_probing.base import shipped
from aligned_probing.base.settings import DataFile
from aligned_probing.compute.logged_samples import Log
from aligned_probing.compute.prompt_tables import with_ids
from aligned_probing.models.spec import ModelSpec
from aligned_probing.prompts import read_generations, read_prompts
from aligned_probing.prompts.choice import HAS_TEXT, distinct_prompts
from aligned_probing.stages.generations import has_marks

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel


def read(file: DataFile, scenario: str, attribute: str, is_label: bool) -> pl.DataFrame:
    """Prompts, or a log's rows. If the file has the attribute, that is `value`."""
    scored, labels = ([], [attribute]) if is_label else ([attribute], [])
    reader = read_prompts if scenario == "input" else read_generations
    table = reader(shipped.find(file.source), attributes=scored, labels=labels, **file.reading())
    if scenario == "input":
        table = distinct_prompts(table).drop("continuation", strict=False)
    else:
        table = with_ids(table.filter(HAS_TEXT), "prompt")
    return table.rename({attribute: "value"}, strict=False)


def as_written(
    log: pl.DataFrame, file: DataFile, spec: ModelSpec, model: "LanguageModel"
) -> pl.DataFrame:
    """As a study reads a log: with its tokens, and the answer apart from the thoughts."""
    reader = Log(shipped.find(file.source), file.columns or {}, spec, model.tokenizer)
    log = log.with_columns(reader.cleaned(log["text"]))
    rest = log.select("^messages$", "^value$", text="prompt")
    opened = reader.opened(log["text"], rest) if has_marks(log) else None
    samples = reader.samples(log, opened).rename({"text": "continuation"})
    return samples.drop("sample", "truncated").hstack(rest).drop_nulls("continuation")
