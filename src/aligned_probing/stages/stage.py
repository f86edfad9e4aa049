"""What every task has: inputs, outputs, settings, a recipe, a demand on the machine, and `run`."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from aligned_probing import results, storage
from aligned_probing.fingerprint import digest
from aligned_probing.stages.sizes import Demand, Size
from aligned_probing.storage import Record

if TYPE_CHECKING:
    from aligned_probing.stages.model import Model
    from aligned_probing.stages.scorer import Scorer


class Stage:
    """One job. It takes from the study what its recipe covers, and keeps nothing else of it."""

    task: ClassVar[str]  # as in stored records
    # Raise it when a change to the code changes the result: the job reruns, with all that follows.
    version: ClassVar[int] = 1
    sidecar: str | None = None  # holds the record where the outputs cannot
    # What it loads, for `check` and `download`.
    model: "Model | None" = None
    scorer: "Scorer | None" = None
    source: str | None = None  # a file of prompts, or the hub's

    def __init__(self, outputs: list[str], **arguments: Any) -> None:
        self.outputs, self.arguments = outputs, arguments
        self.inputs: dict[str, list[Stage]] = {}

    def settings(self) -> Record:
        """All that changes the result, beside the arguments and the inputs."""
        return {}

    def demand(self, size: Size) -> Demand:
        return Demand()

    def check(self) -> None:
        """Raise what a user's file would make `run` raise, without doing the work."""

    def run(self, device: str) -> Record | None:
        """Write the outputs. A stage with a sidecar returns what that is to say of them."""
        raise NotImplementedError

    @cached_property
    def recipe(self) -> str:
        """A hash of every setting that reaches this stage, through its inputs too."""
        before = {role: [stage.recipe for stage in found] for role, found in self.inputs.items()}
        return digest([self.task, self.version, self.arguments, self.settings(), before])

    def before(self) -> Iterator["Stage"]:
        return itertools.chain.from_iterable(self.inputs.values())

    def files(self) -> list[str]:
        return [*self.outputs, *filter(None, [self.sidecar])]

    def table(self, role: str) -> pl.DataFrame:
        return results.table_of(self.inputs[role])

    def provenance_of(self, role: str) -> Record:
        return results.record_of(self.inputs[role][0])["facts"]

    def record(self, provenance: Record) -> Record:
        return {
            "task": self.task,
            "arguments": self.arguments,
            "recipe": self.recipe,
            "settings": self.settings(),
            "facts": provenance,
        }

    def write(self, table: pl.DataFrame, provenance: Record) -> None:
        storage.write_table(table, self.outputs[0], self.record(provenance))


def upstream(*targets: Stage) -> list[Stage]:
    """The stages and all before them, in an order in which they can run."""
    found: dict[Stage, None] = {}

    def visit(stage: Stage) -> None:
        if stage not in found:
            for before in stage.before():
                visit(before)
            found[stage] = None

    for target in targets:
        visit(target)
    return list(found)
