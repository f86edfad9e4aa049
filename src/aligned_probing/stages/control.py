"""Fits a control that keeps no predictions, such as shuffled labels, compression or length."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from aligned_probing.compute.probes import Problem
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.evidence.statistics import increments
from aligned_probing.probing import crossval, kinds, metrics, transfer
from aligned_probing.stages import prompt_column, states
from aligned_probing.stages.probe_stage import ProbeStage, in_order
from aligned_probing.stages.stage import Stage
from aligned_probing.stages.tokens import text_inputs, texts_of
from aligned_probing.storage.records import Facts


class Control(ProbeStage):
    task = "control"

    def __init__(self, study: Study, control: str, model: str) -> None:
        super().__init__(study, [study.paths.control(control, model)], control=control, model=model)

    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        yield problem.rows({"pearson": crossval.probe(problem.task).pearson})

    def run(self, device: str) -> None:
        self.write_rows([rows for problem in self.problems(device) for rows in self.fit(problem)])


class Shuffled(Control):
    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        from aligned_probing.probing import controls

        for seed in self.seeds:  # it deals the labels, so it counts for every kind
            dealt = replace(problem, task=controls.shuffled(problem.task, seed))
            yield next(super().fit(dealt)).with_columns(seed=pl.lit(seed, pl.Int64))


class Compression(Control):
    def narrow(self, study: Study) -> None:
        self.kind = "paper"

    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        from aligned_probing.probing import controls

        yield problem.rows({"compression": controls.compression(problem.task)})


class WordCount(ProbeStage):
    """Probes for the number of a prompt's words."""

    def narrow(self, study: Study) -> None:
        self.scenarios, self.attributes = ["input"], ["word_count"]
        if kinds.named(self.kind).binary:
            self.kind = "ridge"

    def label_inputs(self, study: Study) -> dict[str, list[Stage]]:
        return {}

    def labels(self, scenario: str, prompts: pl.DataFrame) -> pl.DataFrame:
        return prompts.select(word_count=pl.col("text").str.count_matches(r"\S+"))

    def label_scorer(self, scenario: str) -> str:
        return "word count"


class Length(WordCount, Control):
    pass


class Letters(Control):
    """Forward probes of labels with no meaning: each common letter's share of the prompt."""

    refuses_recall = False  # it could only make the control harder to beat

    def narrow(self, study: Study) -> None:
        self.only("forward")
        self.kind, self.seeds, self.attributes = "ridge", [0], None
        self.strongest: tuple[str, float] | None = None

    def label_inputs(self, study: Study) -> dict[str, list[Stage]]:
        alone = (states.plan(study, self.spec.name, "alone", shard) for shard in study.shards)
        return {"alone": list(alone), **text_inputs(study, self.spec.name, "output")}

    def labels(self, scenario: str, prompts: pl.DataFrame) -> pl.DataFrame:
        from aligned_probing.probing import text_baselines

        return pl.DataFrame(text_baselines.letter_shares(texts_of(self, "input", prompts)))

    def label_scorer(self, scenario: str) -> str:
        return "share of a letter"

    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        from aligned_probing.probing import text_baselines

        task, prompts = problem.task, self.prompts()
        own = crossval.probe(task)
        alone = crossval.probe(replace(task, read_layer=self.features("alone", prompts).read))
        runs = text_baselines.character_tfidf(texts_of(self, "output", prompts))

        def tfidf(column: int) -> np.ndarray:
            one = replace(task, read_layer=lambda _: runs, layers=[0])
            one = replace(one, labels=task.labels[:, [column]])
            return crossval.probe(one, text_baselines.train).predicted[0]

        readings = (own.predicted, alone.predicted, tfidf, task.labels.T, problem.fold)
        if found := increments.most_carried(*readings):
            self.strongest = (problem.attributes[found[0]], found[1])
        yield problem.rows({"pearson": own.pearson, "pearson_alone": alone.pearson})

    def provenance(self) -> Facts:
        return {**super().provenance(), "strongest": self.strongest}


class Transfer(Control):
    """Probes of one seed, trained on one category and tested on each."""

    version = 3

    def narrow(self, study: Study) -> None:
        self.seeds = self.seeds[:1]
        self.inputs["categories"] = [prompt_column.plan(study, "category")]

    def demand(self, size: Size) -> Demand:
        demand = super().demand(size)
        return demand._replace(minutes=10 * demand.minutes)  # each category reads all the states

    def fit(self, problem: Problem) -> Iterator[pl.DataFrame]:
        categories = in_order(self.table("categories"), self.prompts())["category"].to_list()
        members = transfer.members(categories)
        for source, predicted in transfer.predictions(problem.task, categories):
            for target, inside in members.items():
                labels = np.where(inside[:, None], problem.task.labels, np.nan)
                tested = replace(problem, task=replace(problem.task, labels=labels))
                r = metrics.by_fold(metrics.pearson, predicted, labels, tested.fold, self.folds)
                rows = tested.measured(crossval.Outcome(predicted, r))
                yield rows.with_columns(trained_on=pl.lit(source), tested_on=pl.lit(target))


KINDS = {
    "shuffled": Shuffled,
    "compression": Compression,
    "length": Length,
    "transfer": Transfer,
    "letters": Letters,
}


@cache
def plan(study: Study, control: str, model: str) -> Control:
    return KINDS[control](study, control, model)
