"""Scores a monitor's texts with one of `other_scorers`, which is to stand beside it."""

from functools import cache

import polars as pl

from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.storage.paths import Paths, segment
from aligned_probing.studies.monitor import stage
from aligned_probing.studies.stage import SecondScores


def file(paths: Paths, scorer: str) -> str:
    return f"{paths.root}/monitor/scores/{segment(scorer)}.parquet"


class MonitorScores(SecondScores):
    task = "monitor_scores"

    def __init__(self, study: Study, scorer: str) -> None:
        super().__init__(study, file(study.paths, scorer), scorer)
        self.inputs["monitor"] = [stage.plan(study)]
        self.most = min(stage.plan(study).design.texts, Size(study).texts)

    def further_scores(self) -> int:
        return self.most

    def demand(self, size: Size) -> Demand:
        return self.scorer.demand(size, self.most)

    def run(self, device: str) -> None:
        table = self.table("monitor").with_row_index("row")
        rows = table.filter(pl.col("part").is_in(["threshold", "test"]))
        name, spec = self.provenance_of("monitor")["attribute"], self.scorer.spec
        if spec.row_columns() or name not in (spec.names() or [name]):
            self.write(rows.clear().select("row", score=pl.lit(None, pl.Float64)), {})
            return
        scores, facts = stage.scored(self, rows, name, device)
        self.write(rows.select("row").hstack(scores), facts)


plan = cache(MonitorScores)
