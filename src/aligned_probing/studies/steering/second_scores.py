"""Scores the steering study's test samples with one of `other_scorers`."""

from functools import cache

import polars as pl

from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.stages import prompts
from aligned_probing.stages.scores import context
from aligned_probing.storage.paths import Paths, segment
from aligned_probing.studies.stage import SecondScores, scores_of
from aligned_probing.studies.steering import stage


def file(paths: Paths, scorer: str) -> str:
    return f"{paths.root}/steering/scores/{segment(scorer)}.parquet"


class SteeringScores(SecondScores):
    task = "steering_scores"

    def __init__(self, study: Study, scorer: str) -> None:
        super().__init__(study, file(study.paths, scorer), scorer)
        self.steering = stage.plan(study)
        self.inputs |= {"prompts": [prompts.plan(study)], "steering": [self.steering]}

    def demand(self, size: Size) -> Demand:
        texts = self.steering.texts(size.prompts, "test")
        return self.scorer.demand(size, texts)._replace(megabytes=texts / 500)

    def run(self, device: str) -> None:
        samples, runs, _ = results.tables_of(self.steering)
        name, known = self.provenance_of("steering")["attribute"], self.scorer.spec.names()
        if runs.is_empty() or (known and name not in known):
            self.write(pl.DataFrame(schema={"run": pl.Int32}), {})
            return
        tested = samples.filter(pl.col("run").is_in(runs.filter(part="test")["run"].implode()))
        scores, provenance = scores_of(self, tested["text"], name, device, context(tested, self))
        self.write(tested.select("run", "prompt_id", "sample").hstack(scores), provenance)


plan = cache(SteeringScores)
