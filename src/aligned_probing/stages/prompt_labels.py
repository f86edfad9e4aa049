"""Sets the user's labels of the prompts beside any scores that they have."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import polars as pl

from aligned_probing.base.errors import UserError
from aligned_probing.compute.prompt_tables import with_ids
from aligned_probing.config.attributes import Side
from aligned_probing.config.study import Study
from aligned_probing.probing import metrics
from aligned_probing.prompts import read_prompts
from aligned_probing.prompts.cells import show
from aligned_probing.stages import prompts, text_scores
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import Facts, JobSettings


class Labelled(Stage):
    """A file of its own, so that a change to the labels reruns no scorer."""

    labels: Sequence[str]

    def beside(self, scored: Stage) -> None:
        self.inputs["scores"], self.scorer = [scored], scored.scorer

    def write_labels(self, keys: pl.DataFrame, rows: pl.DataFrame, path: Path, made: Facts) -> None:
        """`rows` has the labels, a row for each of `keys`. Even an empty text keeps its label."""
        facts: Facts = {**made, "scorer": f"the labels in {path.name}"}
        labels = [rows[name] for name in self.labels]
        known = pl.any_horizontal(False, *(label.is_not_null() for label in labels))
        status = pl.when(known).then(pl.lit("scored")).otherwise(pl.lit("missing"))
        table = keys.with_columns(status=status).hstack(labels)
        if "scores" in self.inputs:
            scored, facts = self.table("scores"), self.provenance_of("scores").copy()
            Side(scored.columns, tuple(self.labels))  # a classifier's names are known only now
            table = scored.join(table.drop("status"), keys.columns, "left", maintain_order="left")
        self.write(table, {**facts, "labels": dict.fromkeys(self.labels, path.name)})


class PromptLabels(Labelled):
    task = "prompt_labels"
    block = "prompts"
    source: str

    def __init__(self, study: Study) -> None:
        super().__init__([study.paths.prompt_labels()])
        self.chosen, self.labels = prompts.plan(study), study.prompt_side.labels
        self.source, self.file = self.chosen.source, study.config.prompts
        self.inputs["prompts"] = [self.chosen]
        if study.prompt_side.scored != ():
            self.beside(text_scores.plan(study, "prompts"))

    def settings(self) -> JobSettings:
        return {"labels": self.labels, "source": self.chosen.file, "columns": self.file.columns}

    def read(self, ids: pl.Series) -> pl.DataFrame:
        """The file's rows for these prompts. Averaging a 0 and a 1 would make a third class."""
        path = prompts.source_file(self.source)
        filed = read_prompts(path, attributes=(), labels=self.labels, **self.file.reading())
        rows = with_ids(filed, "text").filter(pl.col("prompt_id").is_in(ids.implode()))
        for name in (name for name in self.labels if metrics.is_binary(filed[name].to_numpy())):
            own = rows.select("prompt_id", "text", label=rows[name]).drop_nulls()
            if len(split := own.filter(pl.col("label").n_unique().over("prompt_id") > 1)):
                raise UserError(
                    f"{path} gives {show(split['text'][0])} both 0 and 1 as {name!r}; "
                    f"{split['prompt_id'].n_unique():,} of the prompts have both. Keep one label "
                    "for each. A label of the answers belongs under `generations`, in `catalogue`."
                )
        return rows.drop("prompt_id")

    def check_early(self) -> None:
        if prompts.is_at_hand(self.source):
            self.read(self.chosen.choose()[0]["prompt_id"])

    def run(self, device: str) -> None:
        rows = prompts.chosen_rows(self.read(self.table("prompts")["prompt_id"]), self)
        path = prompts.source_file(self.source)
        self.write_labels(rows.select("prompt_id"), rows, path, {})


plan = cache(PromptLabels)


def with_scores(study: Study) -> Stage:
    """The stage whose table has every attribute of the prompts."""
    only_scored = study.has_scorer and not study.prompt_side.labels
    return text_scores.plan(study, "prompts") if only_scored else plan(study)
