"""The functions of wildcards that the workflow's rules are made of."""

from collections.abc import Callable, Mapping
from typing import Any

from aligned_probing import devices
from aligned_probing.errors import UserError
from aligned_probing.figures import registry
from aligned_probing.planning import resources
from aligned_probing.planning.config import Config
from aligned_probing.planning.layout import Layout
from aligned_probing.planning.staleness import is_stale
from aligned_probing.planning.steps import CONTROLS, TEXTS, Step, Steps
from aligned_probing.planning.study import Study

Wildcards = Mapping[str, str]
NUMBER = "0|[1-9][0-9]*"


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
        self.steps = Steps(self.study)
        self.layout: Layout = self.steps.layout
        self.force, self.cores = force, cores
        self.checked: set[Step] = set()
        self.constraints = {
            "shard": NUMBER,
            "layer": f"all|{NUMBER}",
            "seed": f"all|{NUMBER}",
            "scenario": "[^/]+",
            "attribute": "[^/]+",
            "side": "input|output",
            "texts": "|".join(TEXTS),
            "control": "|".join(CONTROLS),
        }

    def targets(self, everything: bool = False) -> Callable[[Wildcards], list[str]]:
        return lambda _: [path for step in self.steps.targets(everything) for path in step.outputs]

    def products(self, *forms: str) -> str:
        """A pattern of the names of the products with just these forms."""
        return "|".join(name for name, found in registry.PRODUCTS.items() if found.forms == forms)

    def inputs(self, task: str) -> Callable[[Wildcards], list[str]]:
        def files(wildcards: Wildcards) -> list[str]:
            step = self.steps.from_wildcards(task, wildcards)
            if not all(value in step.outputs[0] for _, value in wildcards.items()):
                raise UserError(f"This target is kept at {step.outputs[0]}. Request that path.")
            if self.force and step not in self.checked:
                self.checked.add(step)
                if is_stale(step):
                    self.force(step.files())
            return [path for before in step.before() for path in before.files()]

        return files

    def job(self, task: str) -> Callable[[Wildcards], dict[str, Any]]:
        """The job's params: its recipe covers just the settings that change its result."""
        return lambda wildcards: {
            "task": task,
            "recipe": self.steps.from_wildcards(task, wildcards).recipe,
        }

    def threads(self, task: str) -> Callable[[Wildcards], int]:
        """A local GPU job gets its cards' share of the cores; with no card, all of them."""

        def count(wildcards: Wildcards) -> int:
            cards = resources.gpus(self.study, self.steps.from_wildcards(task, wildcards))
            cores = self.cores()
            if cores is None or not cards:
                return 1
            seats = len(devices.cards()) * self.study.config["gpus"]["jobs_per_card"]
            return max(1, cores * cards // seats) if seats else cores

        return count

    def resources(self, task: str) -> dict[str, Callable[[Wildcards, int], int]]:
        def asking(need: Callable[[Study, Step, int], int]) -> Callable[[Wildcards, int], int]:
            return lambda wildcards, attempt: need(
                self.study, self.steps.from_wildcards(task, wildcards), attempt
            )

        return {
            "gpu": asking(lambda study, step, _: resources.gpus(study, step)),
            "api": asking(lambda study, step, _: resources.api_quota(study, step)),
            "mem_mb": asking(resources.memory_mb),
            "runtime": asking(resources.minutes),
        }
