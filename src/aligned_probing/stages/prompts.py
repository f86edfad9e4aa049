"""Chooses a study's prompts."""

import logging
import os
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from pathlib import Path

import polars as pl

from aligned_probing import prompts, storage
from aligned_probing.base import names, shipped
from aligned_probing.base.errors import UserError
from aligned_probing.compute.prompt_tables import essentials
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.models.spec import ModelSpec, no_conversations
from aligned_probing.prompts import hub
from aligned_probing.prompts.choice import distinct_prompts
from aligned_probing.prompts.named import PROMPT_KEYS
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import Facts, FileRecord, JobSettings

log = logging.getLogger(__name__)

READING_RULES = 2  # raise it when some file comes to give other prompts


class PromptsStage(Stage):
    task = "prompts"
    block = "prompts"
    source: str

    def __init__(self, study: Study) -> None:
        super().__init__([study.paths.prompts()])
        self.chosen = study.config.prompts
        self.source = self.chosen.source
        self.fingerprint = self.file = study.fingerprints.data_file(self.source, "prompts.source")
        if not study.has_scorer and self.source != shipped.HUB_PROMPTS:  # a scorer reads more of it
            self.fingerprint = self._first_alike(study) or self.file

    def _first_alike(self, study: Study) -> str | None:
        """The first file that gave these prompts, so that correcting a label reruns no model.

        A stage that reads other columns must therefore have `file` in its recipe.
        """

        def ask(question: list[object], decide: Callable[[], str]) -> str | None:
            writable = os.access(study.paths.root, os.W_OK)
            return study.decisions.settle(question, decide if writable else lambda: None)

        def content() -> str:
            table, counts = self.choose()
            return storage.digest([essentials(table).rows(), counts])

        found = ask(["prompts of", READING_RULES, self.settings()], content)
        return found and ask(["first file of", found], lambda: self.file)

    def settings(self) -> JobSettings:
        sample = self.chosen.sample
        used = (*PROMPT_KEYS, *(names.ATTRIBUTES if sample == "matched" else ()))
        return {
            "source": self.fingerprint,
            "sample": sample,
            "seed": None if sample == "all" else self.chosen.seed,
            "columns": {key: value for key, value in self.chosen.columns.items() if key in used},
            **self.chosen.opening(),
        }

    def choose(self) -> tuple[pl.DataFrame, Facts]:
        return _chosen(self)

    @cached_property
    def outline(self) -> tuple[int, list[str]]:
        """The count and columns of the prompts. Not the table, as a stage is sent to its jobs."""
        table = essentials(self.choose()[0])
        return len(table), table.columns

    @property
    def has_conversations(self) -> bool:
        """It reads the user's file. The hub's data set has none."""
        return self.source != shipped.HUB_PROMPTS and "messages" in self.outline[1]

    def outdated(self, record: FileRecord) -> str | None:
        """A user's file that older rules have read may now give other prompts, or stop the run."""
        is_ours = self.source in (shipped.HUB_PROMPTS, *shipped.STARTER_PROMPTS)
        if is_ours or record["facts"].get("reading_rules") == READING_RULES:
            return None
        stored = storage.read_table(self.outputs[0], ["prompt_id"])["prompt_id"]
        same = stored.equals(self.choose()[0]["prompt_id"])
        return None if same else "this version reads other prompts from their file"

    def require_readable_by(self, model: ModelSpec) -> None:
        if model.kind == "base" and self.has_conversations:
            raise no_conversations(model.name)

    def run(self, device: str) -> None:
        table, counts = self.choose()
        log.info(
            "Chose {chosen:,} prompts from {rows:,} rows, of which {empty:,} are empty and "
            "{duplicates:,} repeat a prompt.".format(**counts)
        )
        # No scores: they would tie every generation to the scorer.
        self.write(essentials(table), {**counts, "reading_rules": READING_RULES})


plan = cache(PromptsStage)


@lru_cache(maxsize=1)  # planning asks more than once
def _chosen(stage: PromptsStage) -> tuple[pl.DataFrame, Facts]:
    path, reading = source_file(stage.source), stage.chosen.reading()
    try:
        table = prompts.read_prompts(path, **reading)
    except UserError:
        if stage.chosen.sample == "matched":
            raise
        table = prompts.read_prompts(path, attributes=(), **reading)  # scores only describe these
    return prompts.choose_prompts(table, sample=stage.chosen.sample, seed=stage.chosen.seed)


def source_file(source: str) -> Path:
    return prompts.hub_prompts() if source == shipped.HUB_PROMPTS else shipped.find(source)


def is_at_hand(source: str | None) -> bool:
    """False for the hub's data set while it is not downloaded."""
    if source != shipped.HUB_PROMPTS:
        return True
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(hub.REPOSITORY, hub.FILE, repo_type="dataset"), str)


def chosen_rows(table: pl.DataFrame, stage: Stage) -> pl.DataFrame:
    """The rows of `read_prompts` for the prompts that the stage reads, in their order."""
    table, ids = distinct_prompts(table), stage.table("prompts").select("prompt_id")
    path = stage.inputs["prompts"][0].outputs[0]
    results.require_known_prompts(ids["prompt_id"], table["prompt_id"], path)
    return ids.join(table, "prompt_id", maintain_order="left")
