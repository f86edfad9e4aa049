"""What a task is given."""

import logging
from dataclasses import dataclass
from typing import Any

import polars as pl

from aligned_probing import results, storage
from aligned_probing.planning.steps import Step, Steps
from aligned_probing.planning.study import Study

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    steps: Steps
    step: Step
    wants_gpu: bool

    @property
    def study(self) -> Study:
        return self.steps.study

    def device(self) -> str:
        if not self.wants_gpu:
            return "cpu"
        import torch

        if torch.cuda.is_available():
            return "cuda"
        log.warning("This job has a GPU, but torch cannot use it. Running on the CPU.")
        return "cpu"

    def table(self, role: str) -> pl.DataFrame:
        return results.table_of(self.step.inputs[role])

    def prompts(self) -> pl.DataFrame:
        """The study's prompts, or those of this job's shard."""
        prompts = self.table("prompts")
        if "shard" not in self.step.arguments:
            return prompts
        return prompts.gather_every(len(self.steps.shards), self.step.arguments["shard"])

    def facts_of(self, role: str) -> dict[str, Any]:
        return results.record_of(self.step.inputs[role][0])["facts"]

    def record(self, facts: dict[str, Any]) -> storage.Record:
        step = self.step
        return {
            "task": step.task,
            "arguments": step.arguments,
            "recipe": step.recipe,
            "settings": step.settings,
            "facts": facts,
        }

    def write(self, table: pl.DataFrame, facts: dict[str, Any]) -> None:
        storage.write_table(table, self.step.outputs[0], self.record(facts))
