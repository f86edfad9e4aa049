"""Joins the probes of all `models`."""

from functools import cache

import polars as pl

from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.stages import probes
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import Facts


class ProbeTable(Stage):
    task = "probe_table"
    version = 2

    def __init__(self, study: Study) -> None:
        super().__init__([study.paths.probe_table()])
        self.cells = {model: probes.cells(study, model) for model in study.models}
        self.inputs["probes"] = [cell for cells in self.cells.values() for cell in cells]
        self.scorer_label, self.kind = study.scorer_label, study.config.probing.kind

    def run(self, device: str) -> None:
        models: dict[str, Facts] = {}
        for model, cells in self.cells.items():
            each = [results.record_of(cell)["facts"] for cell in cells]
            named: dict[str, dict[str, None]] = {}  # split by attribute, a scenario has several
            for scenario, name in (pair for cell in each for pair in cell["label_scorers"].items()):
                named.setdefault(scenario, {})[name] = None
            scorers = {scenario: " and ".join(own) for scenario, own in named.items()}
            models[model] = {**each[0], "label_scorers": scorers}
        table = pl.concat(map(results.table_of, self.cells.values()), how="diagonal")
        self.write(table, {"scorer": self.scorer_label, "kind": self.kind, "models": models})


plan = cache(ProbeTable)
