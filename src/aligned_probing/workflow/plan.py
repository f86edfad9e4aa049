"""The functions that the workflow's rules are made of."""

import os
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, NamedTuple

from aligned_probing.base.errors import UserError
from aligned_probing.compute import devices
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.stages import baseline, control, text_scores
from aligned_probing.stages.stage import Stage
from aligned_probing.workflow import exhibit, registry
from aligned_probing.workflow.folder import Folder
from aligned_probing.workflow.staleness import Staleness
from aligned_probing.workflow.status import announcement
from aligned_probing.workflow.tasks import stage_for

Wildcards = Mapping[str, str]
NUMBER = "0|[1-9][0-9]*"
CONSTRAINTS = {
    "shard": NUMBER,
    "layer": f"all|{NUMBER}",
    "seed": f"all|{NUMBER}",
    "scenario": "[^/]+",
    "attribute": "[^/]+",
    "side": "alone|(?:input|output)(?:_tokens|_confidence)?",
    "texts": "|".join(text_scores.KINDS),
    "control": "|".join(control.KINDS),
    "baseline": "|".join(baseline.KINDS),
    "column": "group|category",
}


class Snakemake(NamedTuple):
    """What the plan needs of the running workflow."""

    # Makes a job run although these files exist. None inside a job on a cluster.
    force: Callable[[list[str]], None] | None
    ancient: Callable[[str], str]  # marks an input whose time is to be ignored
    # None on a cluster, where the profile sets the threads and the scheduler the cards.
    cores: Callable[[], int | None]
    gres: Callable[[str | None], str]  # that the user has set for a rule, or by default


class Plan:
    """A study as Snakemake sees it."""

    def __init__(self, folder: Folder, snakemake: Snakemake) -> None:
        self.folder, self.study, self.snakemake = folder, folder.study, snakemake
        self.size = Size(self.study)
        self._planned: dict[Stage, None] = {}
        self._demands = cache(lambda stage: stage.demand(self.size))

    def targets(self, everything: bool = False) -> Callable[[Wildcards], list[str]]:
        def files(wildcards: Wildcards) -> list[str]:
            staleness = self._staleness()
            stages = exhibit.targets(self.study, everything)
            # Snakemake passes over an error in planning a file that exists, so raise them here.
            if staleness:
                for stage in stages:
                    staleness.reaches(stage)
            return [path for stage in stages for path in stage.outputs]

        return files

    def start(self, outputs: Mapping[str, Mapping[str, Any]]) -> str | None:
        """Call it with the files that a run is about to make, each with its job's resources.

        Returns what to tell the user.
        """
        if not (to_run := [stage for stage in self._planned if stage.outputs[0] in outputs]):
            return None
        able = (stage for stage in to_run if self._demands(stage).cards)
        cards = {stage: devices.asked_for(outputs[stage.outputs[0]]) for stage in able}
        local = self.snakemake.cores() is not None
        said = announcement(to_run, self.folder.staleness, cards, local)
        self.folder.note_config()
        return said

    def expected(self, outputs: Collection[str]) -> dict[str, tuple[str, float]]:
        """For each job with these files, by its first file: its task and its estimated minutes."""
        stages = (stage for stage in self._planned if stage.outputs[0] in outputs)
        return {stage.outputs[0]: (stage.task, self._demands(stage).minutes) for stage in stages}

    def exhibits(self, *forms: str) -> str:
        """A pattern of the names of the exhibits with just these forms."""
        return "|".join(name for name, found in registry.EXHIBITS.items() if found.forms == forms)

    def inputs(self, task: str) -> Callable[[Wildcards], dict[str, list[str]]]:
        """The files under the task's name, by which `threads` and `resources` know the task."""

        def files(wildcards: Wildcards) -> dict[str, list[str]]:
            staleness = self._staleness()
            stage = stage_for(self.study, task, wildcards)
            if not all(value in stage.outputs[0] for _, value in wildcards.items()):
                raise UserError(f"This target is kept at {stage.outputs[0]}. Request that path.")
            if stage not in self._planned:
                self._planned[stage] = None
                if staleness and self.snakemake.force and staleness.reason(stage):
                    self.snakemake.force(stage.files())
            inputs = [path for before in stage.before() for path in before.files()]
            if staleness and not staleness.reaches(stage) and stage.exists():
                # Copying a folder shuffles its files' times, which are no reason to run.
                made = min(map(os.path.getmtime, stage.files()))
                newer = {p for p in inputs if os.path.exists(p) and os.path.getmtime(p) > made}
                inputs = [self.snakemake.ancient(p) if p in newer else p for p in inputs]
            return {task: inputs}

        return files

    def job(self, task: str) -> Callable[[Wildcards], dict[str, str]]:
        """The job's params: its recipe covers just the settings that change its result."""
        return lambda names: {"task": task, "recipe": stage_for(self.study, task, names).recipe}

    def threads(self, wildcards: Wildcards, input: Mapping[str, Any]) -> int:
        """A local GPU job gets its cards' share of the cores; with no card, all of them.

        Much of a brief job uses one core only, so two of those run side by side.
        """
        demand, cores = self._demand(wildcards, input), self.snakemake.cores()
        if cores is None or not demand.cards:
            return 1
        usable = [] if os.environ.get(devices.CPU_ONLY) else devices.cards()
        seats = len(usable) * self.study.config.gpus.jobs_per_card
        return max(1, cores * demand.cards // seats if seats else cores // (1 + demand.brief))

    def resources(self) -> dict[str, Callable[..., int | str | None]]:
        def asking(name: str) -> Callable[..., int]:
            return lambda wildcards, input, attempt: self._demand(wildcards, input).resources(
                self.size, attempt
            )[name]

        def cards(wildcards: Wildcards, input: Mapping[str, Any]) -> int:
            return 0 if os.environ.get(devices.CPU_ONLY) else self._demand(wildcards, input).cards

        def gpu(wildcards: Wildcards, input: Mapping[str, Any], rulename: str) -> int:
            # `gpu` becomes --gpus, which a cluster that needs --gres refuses.
            by_gres = devices.GRES.fullmatch(self.snakemake.gres(rulename))
            return 0 if by_gres else cards(wildcards, input)

        def gres(wildcards: Wildcards, input: Mapping[str, Any]) -> str | None:
            return devices.as_gres(default, cards(wildcards, input))

        default = self.snakemake.gres(None)
        asked = {name: asking(name) for name in Demand().resources(self.size)}
        # As it stands, the default would also give a card to the jobs that need none.
        return {**asked, "gpu": gpu, **({"gres": gres} if devices.GRES.fullmatch(default) else {})}

    def _staleness(self) -> Staleness | None:
        """Only the main process decides what runs. It must ask before it plans any stage."""
        return self.folder.staleness if self.snakemake.force else None

    def _demand(self, wildcards: Wildcards, input: Mapping[str, Any]) -> Demand:
        (task,) = input.keys()
        return self._demands(stage_for(self.study, task, wildcards))
