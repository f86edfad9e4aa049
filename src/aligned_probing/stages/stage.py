"""What every task has: inputs, outputs, settings, a recipe, a demand on the machine, and `run`."""

import itertools
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from aligned_probing import storage
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.evidence import results
from aligned_probing.storage import digest
from aligned_probing.storage.records import Facts, FileRecord, JobRecord, JobSettings
from aligned_probing.storage.store import Entry

if TYPE_CHECKING:
    from aligned_probing.compute.model import Model
    from aligned_probing.compute.scorer import ChosenPrompts, StudyScorer


class Stage:
    """One job. It takes from the study what its recipe covers, and keeps nothing else of it."""

    task: ClassVar[str]  # as in stored records
    # Raise it when a change to the code changes the result: the job reruns, with all that follows.
    version: ClassVar[int] = 1
    block: ClassVar[str] = ""  # of the config, where its settings come from
    model_tasks: ClassVar[tuple[str, ...]] = ()  # whose fixes it takes, if not its own task's
    sidecar: str | None = None  # holds the record where the outputs cannot
    # What it loads, for `check` and `download`.
    model: "Model | None" = None
    scorer: "StudyScorer | None" = None
    chosen_prompts: "ChosenPrompts | None" = None  # if its scorer scores them or their samples
    source: str | None = None  # a file of prompts, or the hub's

    def __init__(self, outputs: list[str], **arguments: Any) -> None:
        self.outputs, self.arguments = outputs, arguments
        self.inputs: dict[str, list[Stage]] = {}

    def settings(self) -> JobSettings:
        """All that changes the result, beside the arguments and the inputs."""
        return {}

    def demand(self, size: Size) -> Demand:
        return Demand()

    def further_samples(self) -> int:
        """About the most continuations that it samples by itself, as a study does under edits."""
        return 0

    def further_scores(self) -> int:
        """About the most texts of its own that it gives its scorer."""
        return self.further_samples()

    def remarks(self) -> list[str]:
        """What its user should know before it runs, although it stops nothing."""
        return []

    def check(self) -> None:
        """Raise what a user's file would make `run` raise, without doing the work."""
        self.check_early()

    def check_early(self) -> None:
        """The part of `check` that planning does too, so that a study stops before it samples."""
        if self.scorer:
            self.scorer.check(self.chosen_prompts)

    def outdated(self, record: FileRecord) -> str | None:
        """Why its files, which have this record and the right recipe, must be made again."""
        return self.scorer.outdated(record["facts"]) if self.scorer else None

    def fixes(self) -> list[str]:
        if not self.model:
            return []
        tasks = self.model_tasks or (self.task,)
        return list(dict.fromkeys(fix for task in tasks for fix in self.model.fixes(task)))

    def run(self, device: str) -> Mapping[str, object] | None:
        """Write the outputs. A stage with a sidecar returns what that is to say of them."""
        raise NotImplementedError

    @cached_property
    def recipe(self) -> str:
        """A hash of every setting that reaches this stage, through its inputs too."""
        return self.recipe_at(self.version)

    def recipe_at(self, version: int) -> str:
        before = {role: [stage.recipe for stage in found] for role, found in self.inputs.items()}
        return digest([self.task, version, self.arguments, self.settings(), before])

    def before(self) -> Iterator["Stage"]:
        return itertools.chain.from_iterable(self.inputs.values())

    def files(self) -> list[str]:
        return [*self.outputs, *filter(None, [self.sidecar])]

    def exists(self) -> bool:
        return all(map(os.path.exists, self.files()))

    def table(self, role: str) -> pl.DataFrame:
        return results.table_of(self.inputs[role])

    def provenance_of(self, role: str) -> Facts:
        return results.record_of(self.inputs[role][0])["facts"]

    def record(self, provenance: Facts, stored: "Stored | None" = None) -> JobRecord:
        inputs = [results.record_of(stage) for stage in self.before() if stage.exists()]
        record: JobRecord = {
            "task": self.task,
            "arguments": self.arguments,
            "recipe": self.recipe,
            "settings": self.settings(),
            "facts": provenance,
            "made_from": list(map(content_mark, inputs)),
        }
        if fixes := self.fixes():
            record["fixes"] = fixes
        if stored:
            entry, chunks = stored
            record["store"] = {"kind": entry.folder.parent.name, "key": entry.key, "chunks": chunks}
        return record

    def write(self, table: pl.DataFrame, provenance: Facts, stored: "Stored | None" = None) -> None:
        storage.write_table(table, self.outputs[0], self.record(provenance, stored))


Stored = tuple[Entry, list[str]]  # the chunks that a file's rows come from


def content_mark(record: FileRecord) -> str:
    """Changes with the recipe or the content of the record's files."""
    sums = [record.get("content"), record.get("checksums"), record.get("sums")]
    return digest([record.get("recipe"), sums])[:16]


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
