"""The functions that the workflow's rules are made of."""

from collections.abc import Callable, Mapping
from typing import Any

from aligned_probing import devices
from aligned_probing.config import Config
from aligned_probing.errors import UserError
from aligned_probing.figures import registry
from aligned_probing.planning.staleness import is_stale
from aligned_probing.planning.tasks import stage_for
from aligned_probing.stages import control, exhibit, text_scores
from aligned_probing.stages.sizes import Demand, Size
from aligned_probing.stages.stage import Stage
from aligned_probing.study import Study

Wildcards = Mapping[str, str]
NUMBER = "0|[1-9][0-9]*"
CONSTRAINTS = {
    "shard": NUMBER,
    "layer": f"all|{NUMBER}",
    "seed": f"all|{NUMBER}",
    "scenario": "[^/]+",
    "attribute": "[^/]+",
    "side": "input|output",
    "texts": "|".join(text_scores.KINDS),
    "control": "|".join(control.KINDS),
}


class Plan:
    """A study as Snakemake sees it.

    `force` is called with the files of each planned job that must run although they exist.
    `cores` gives None on a cluster, where the profile sets the threads and the scheduler the cards.
    """

    def __init__(
        self,
        config: Config,
        force: Callable[[list[str]], None] | None,
        cores: Callable[[], int | None],
    ) -> None:
        self.study = Study(config)
        self.size, self.force, self.cores = Size(self.study), force, cores
        self._demands: dict[Stage, Demand] = {}

    def targets(self, everything: bool = False) -> Callable[[Wildcards], list[str]]:
        return lambda _: [p for s in exhibit.targets(self.study, everything) for p in s.outputs]

    def exhibits(self, *forms: str) -> str:
        """A pattern of the names of the exhibits with just these forms."""
        return "|".join(name for name, found in registry.EXHIBITS.items() if found.forms == forms)

    def inputs(self, task: str) -> Callable[[Wildcards], dict[str, list[str]]]:
        """The files under the task's name, by which the inherited directives know the task."""

        def files(wildcards: Wildcards) -> dict[str, list[str]]:
            stage = stage_for(self.study, task, wildcards)
            if not all(value in stage.outputs[0] for _, value in wildcards.items()):
                raise UserError(f"This target is kept at {stage.outputs[0]}. Request that path.")
            if stage not in self._demands:
                self._demands[stage] = stage.demand(self.size)
                if self.force and is_stale(stage):
                    self.force(stage.files())
            return {task: [path for before in stage.before() for path in before.files()]}

        return files

    def job(self, task: str) -> Callable[[Wildcards], dict[str, str]]:
        """The job's params: its recipe covers just the settings that change its result."""
        return lambda names: {"task": task, "recipe": stage_for(self.study, task, names).recipe}

    def threads(self, wildcards: Wildcards, input: Mapping[str, Any]) -> int:
        """A local GPU job gets its cards' share of the cores; with no card, all of them."""
        cards, cores = self._demand(wildcards, input).cards, self.cores()
        if cores is None or not cards:
            return 1
        seats = len(devices.cards()) * self.study.config.gpus.jobs_per_card
        return max(1, cores * cards // seats) if seats else cores

    def resources(self) -> dict[str, Callable[..., int]]:
        def asking(name: str) -> Callable[..., int]:
            return lambda wildcards, input, attempt: self._demand(wildcards, input).resources(
                self.size, attempt
            )[name]

        return {name: asking(name) for name in Demand().resources(self.size)}

    def _demand(self, wildcards: Wildcards, input: Mapping[str, Any]) -> Demand:
        (task,) = input.keys()
        return self._demands[stage_for(self.study, task, wildcards)]
