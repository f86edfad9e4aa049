"""Reads each prompt's group or category.

They stay out of the prompts' own file, so that setting one reruns no model and no scorer.
"""

from functools import cache

import polars as pl

from aligned_probing.base.errors import missing_key
from aligned_probing.config.study import Study
from aligned_probing.prompts import read_prompts
from aligned_probing.stages import prompts
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import JobSettings


class PromptColumn(Stage):
    task = "prompt_column"
    block = "prompts"
    source: str

    def __init__(self, study: Study, column: str) -> None:
        super().__init__([study.paths.prompt_column(column)], column=column)
        self.inputs["prompts"] = [chosen := prompts.plan(study)]
        self.edited = {} if chosen.file == chosen.fingerprint else {"source": chosen.file}
        self.source, self.reading = study.config.prompts.source, study.config.prompts.reading()
        self.column, self.name = column, getattr(study.config.prompts, column)
        if self.name is None:
            raise missing_key(f"prompts.{column}", "probes")

    def settings(self) -> JobSettings:
        return {self.column: self.name, **self.edited}

    def read(self) -> pl.DataFrame:
        path = prompts.source_file(self.source)
        return read_prompts(path, attributes=(), **self.reading, **{self.column: self.name})

    def check(self) -> None:
        self.read()

    def run(self, device: str) -> None:
        self.write(prompts.chosen_rows(self.read(), self).select("prompt_id", self.column), {})


plan = cache(PromptColumn)


def stages(study: Study, *columns: str) -> list[Stage]:
    """Of those columns that the config names."""
    return [plan(study, column) for column in columns if getattr(study.config.prompts, column)]
