"""Fits a control: shuffled labels, compression, ridge, bag of words or length."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from aligned_probing.stages import generations
from aligned_probing.stages.probes import Features, ProbeStage, Problem
from aligned_probing.stages.stage import Stage
from aligned_probing.study import Study


class Control(ProbeStage):
    task = "control"
    block = "probing"

    def __init__(self, study: Study, control: str, model: str) -> None:
        super().__init__(study, [study.paths.control(control, model)], control=control, model=model)

    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        raise NotImplementedError

    def run(self, device: str) -> None:
        self.write_rows([rows for problem in self.problems(device) for rows in self.fit(problem)])


class Shuffled(Control):
    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        from aligned_probing.probing import controls, crossval

        for dealt in (controls.shuffled(problem.task, seed) for seed in self.seeds):
            yield problem.rows(dealt, crossval.probe(dealt).pearson)


class Compression(Control):
    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        from aligned_probing.probing import controls

        yield problem.rows(problem.task, controls.compression(problem.task), "compression")


class Ridge(Control):
    standardise = True
    absent: tuple[str, ...] = ("seed",)

    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        from aligned_probing.probing import controls

        pearson = controls.ridge(problem.task, self.standardise).pearson
        rows = problem.rows(replace(problem.task, seeds=[0]), pearson)
        yield rows.with_columns(pl.lit(None, pl.Int64).alias(name) for name in self.absent)


class BagOfWords(Ridge):
    """The words of the prompts, or of sample 0, in the place of states."""

    standardise, absent = False, ("seed", "layer")

    def feature_inputs(self, study: Study, side: str) -> dict[str, list[Stage]]:
        shards = study.shards if side == "output" else ()
        found: list[Stage] = [generations.plan(study, self.spec.name, shard) for shard in shards]
        return {"generations": found} if found else {}

    def features(self, side: str, prompts: pl.DataFrame) -> Features:
        from aligned_probing.probing import controls

        if side == "output":
            first = self.table("generations").filter(sample=0)
            prompts = prompts["prompt_id",].join(first, "prompt_id", "left", maintain_order="left")
        texts = prompts["text"].fill_null("")
        return Features(lambda _: controls.bag_of_words(texts.to_list()), 0, np.array(texts != ""))


class Length(Control):
    """The paper's probe, for the number of a prompt's words."""

    def narrow(self, study: Study) -> None:
        self.scenarios, self.attributes = ["input"], ["word_count"]

    def label_inputs(self, study: Study) -> dict[str, list[Stage]]:
        return {}

    def labels(self, scenario: str, prompts: pl.DataFrame) -> pl.DataFrame:
        return prompts.select(word_count=pl.col("text").str.count_matches(r"\S+"))

    def label_scorer(self, scenario: str) -> str:
        return "word count"

    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        from aligned_probing.probing import crossval

        yield problem.rows(problem.task, crossval.probe(problem.task).pearson)


KINDS = {
    "shuffled": Shuffled,
    "compression": Compression,
    "ridge": Ridge,
    "bag_of_words": BagOfWords,
    "length": Length,
}


@cache
def plan(study: Study, control: str, model: str) -> Control:
    return KINDS[control](study, control, model)
