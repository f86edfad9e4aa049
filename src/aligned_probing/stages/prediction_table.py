"""Sets a model's out-of-fold predictions beside their labels."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import polars as pl

from aligned_probing.base import names
from aligned_probing.compute.sizes import UNKNOWN_LAYERS, Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.stages import probes, prompts
from aligned_probing.stages.stage import Stage

KEYS = ("prompt_id", "scenario", "layer", "fold")


class PredictionTable(Stage):
    task = "prediction_table"

    def __init__(self, study: Study, model: str) -> None:
        super().__init__([study.paths.prediction_table(model)], model=model)
        cells = probes.cells(study, model)
        self.inputs = {"prompts": [prompts.plan(study)], "probes": [*cells]}
        self.scenarios = [s for s in study.scenarios if any(s in cell.scenarios for cell in cells)]
        self.layers = len(study.layers(model) or range(UNKNOWN_LAYERS + 1))

    def demand(self, size: Size) -> Demand:
        rows = size.prompts * len(self.scenarios) * self.layers
        stored = rows * (30 + 12 * size.attributes)
        return Demand(megabytes=4 * stored / 1e6, disk_bytes=stored)

    def parts(self) -> Iterator[pl.DataFrame]:
        ids = self.table("prompts")["prompt_id"].sort()
        for scenario in self.scenarios:
            found = results.predictions_of(self.inputs["probes"], scenario)
            own = [names.beside(KEYS, attribute) for attribute in found.attributes]
            labels = {f"label.{a}": v for a, v in zip(found.attributes, found.labels, strict=True)}
            # A prompt with no label at all may lack its state too, and then has no prediction.
            known = np.isfinite(found.labels).any(0)
            for layer, predicted in zip(found.layers, found.predicted.mean(0), strict=True):
                table = pl.DataFrame({"prompt_id": ids, "fold": found.fold.astype(int)})
                table = table.with_columns(scenario=pl.lit(scenario), layer=pl.lit(layer, pl.Int64))
                values = pl.DataFrame(dict(zip(own, predicted, strict=True)) | labels)
                yield table.select(KEYS).hstack(values.fill_nan(None)).filter(known)

    def run(self, device: str) -> None:
        table = pl.concat(self.parts(), how="diagonal")  # the scenarios' attributes may differ
        self.write(table, results.shared_provenance(self.inputs["probes"]))


plan = cache(PredictionTable)
