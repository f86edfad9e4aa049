"""Trains a stand-in scorer on files of scored texts."""

from functools import cache
from pathlib import Path

import polars as pl

from aligned_probing.base.settings import plain
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.standin import ScoredFile
from aligned_probing.config.study import Study
from aligned_probing.prompts import read_scored_texts
from aligned_probing.stages.prompts import source_file
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import Facts, JobSettings
from aligned_probing.storage.spreadsheet import write_csv


class Standin(Stage):
    task = "standin"
    version = 2
    block = "standin_training"

    def __init__(self, study: Study) -> None:
        super().__init__(study.paths.standin())
        self.sidecar, training = study.paths.record("standin"), study.section("standin_training")
        self.scored = training.files
        self.options = training.model_dump(exclude={"files", "version"}, exclude_none=True)
        key = "standin_training.files"
        self.fingerprints = [study.fingerprints.data_file(f.source, key) for f in self.scored]

    def settings(self) -> JobSettings:
        files = zip(plain(self.scored), self.fingerprints, strict=True)
        return {**self.options, "files": [{**file, "source": mark} for file, mark in files]}

    def demand(self, size: Size) -> Demand:
        return Demand(cards=1, minutes=120)

    def run(self, device: str) -> Facts:
        from aligned_probing.scoring.standin.training import train

        data, (weights, accuracy) = read_files(self.scored), map(Path, self.outputs)
        table = train(data, weights, **self.options, device=device, record=self.record({}))
        write_csv(table, accuracy)
        return {"texts": len(data)}


def read_files(files: list[ScoredFile]) -> pl.DataFrame:
    """The scored texts, with `file` (from 1) and `drift` (`file` if it is approximate, or 0)."""
    parts = [
        read_scored_texts(
            source_file(file.source), group=file.group, **file.reading()
        ).with_columns(
            scale=file.scale,
            weight=float(file.weight or 1),
            file=number,
            drift=number if file.approximate else 0,
        )
        for number, file in enumerate(files, start=1)
    ]
    return pl.concat(parts, how="diagonal")


plan = cache(Standin)
