"""Takes into the store what a results folder holds and the store does not.

That is all of a folder from before there was a store, or of one whose store has changed. It is
done while planning, because Snakemake deletes a job's files before the job starts.
"""

import logging
import math
import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import polars as pl

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.compute import fixes, thinking
from aligned_probing.compute.model import key_of_record, model_of
from aligned_probing.compute.scorer import perspective_key, scorer_key_of_record
from aligned_probing.compute.stored_samples import as_stored, sample_key
from aligned_probing.compute.stored_scores import ID, text_ids
from aligned_probing.config.catalogue import ModelName
from aligned_probing.config.study import Study
from aligned_probing.scoring.perspective import Answers
from aligned_probing.stages import adapter, text_scores
from aligned_probing.stages.prompts import is_at_hand
from aligned_probing.stages.stage import content_mark
from aligned_probing.storage import Record, digest
from aligned_probing.storage.store import HELD, REMOVED, Entry
from aligned_probing.workflow import format1

log = logging.getLogger(__name__)

FILES = (
    "prompts.parquet",
    "adapters/**/*.safetensors",
    "generations/**/shard-*.parquet",
    "scores/**/*.parquet",
    "steering/**/*.parquet",  # only to see whether their rows were removed
    "states/**/input/shard-0.safetensors",  # for what they say of their model
)
UNKNOWN = " unknown"  # ends the label of rows that cannot be told from others
SAMPLING = ("max_new_tokens", "temperature", "top_p", "seed")  # of format 1
TEMPLATE_TOKENS = 1000  # more than a chat template adds to a prompt


def readable_records(root: Path, patterns: tuple[str, ...] = FILES) -> dict[Path, Record]:
    """Whoever needs one of the others will say what is wrong with it."""
    records = {}
    for path in (path for pattern in patterns for path in sorted(root.glob(pattern))):
        with suppress(UserError):
            if ".partial-" not in str(path) and "task" in (record := storage.read_record(path)):
                records[path] = record
    return records


class Adoption:
    """It must come before any stage is planned, as it settles the folder's decisions."""

    def __init__(self, study: Study) -> None:
        self.study, self.root = study, Path(study.paths.root)
        self.records = readable_records(self.root)
        self._chunks: dict[tuple[str, str], set[str]] = {}
        self.removed: set[str] = set()  # files whose rows were removed from the store

    def run(self) -> None:
        if not os.access(self.root, os.W_OK):  # then nothing can be deleted either
            return
        try:
            format1.keep_fingerprints(self.study, list(self.records.values()))
            paths = sorted(self.records, key=self._priority, reverse=True)
            taken = [self._take_file(path, self.records[path]) for path in paths]
            taken += map(self._take_answers, sorted(self.root.glob("cache/*.jsonl")))
        except OSError as error:
            raise UserError(
                f"Cannot write to the store {self.study.store.root}: {error.strerror or error}. "
                "Nothing was changed. Free some space, or name another folder as `store`."
            ) from error
        self._warn_of_thoughts()
        if any(taken):
            log.warning(
                f"Copied {sum(taken):,} files' rows into the store {self.study.store.root}."
            )

    def _priority(self, path: Path) -> tuple[bool, str, float]:
        """The first file decides the folder's commit and precision, so leftovers come last."""
        model = self.records[path]["arguments"].get("model")
        current = model is None or model in self.study.all_models()
        return current, self.records[path]["date"], path.stat().st_mtime

    def _warn_of_thoughts(self) -> None:
        entries = dict.fromkeys(ModelName.parse(name).entry for name in self.study.all_models())
        for name in (
            entries if self.records and self.study.config.generation.thinking is None else ()
        ):
            if model_of(self.study, name).thinking.mixed:
                log.warning(
                    f"Model '{name}' thinks before it answers. An earlier version began "
                    f"{self.root}, so its samples are kept, and their thoughts are scored and "
                    "pooled as if they were the answer. Set generation.thinking to true to use "
                    "only the answers, or to false to switch thinking off where possible."
                )

    def _take_file(self, path: Path, record: Record) -> bool:
        if format1.is_format1(record) and record["task"] in ("generations", "states"):
            with suppress(storage.DamagedFile):
                thinking.note_format1(self.study.decisions, path, record)
        for name, ids in record["facts"].get("chunks", {}).items():  # a file of many entries
            if self._ids(Entry(self.study.store.root / name), REMOVED).intersection(ids):
                self.removed.add(str(path))
        if not (entry := self._entry(record)):
            return False
        chunks, own = set(record.get("store", {}).get("chunks", ())), content_mark(record)
        if "store" in record and chunks <= self._ids(entry):
            return False
        if {*chunks, own} & self._ids(entry, REMOVED):
            self.removed.add(str(path))
            return False
        if own in self._ids(entry):
            return False
        provenance = record["facts"]
        with suppress(storage.DamagedFile):  # planning or its next reader has it made again
            if record["task"] == "adapter":
                rows = adapter.as_table(adapter.read_weights(path))
                provenance = {**provenance, "weights": adapter.weights_mark(record)}
            elif record["task"] == "generations":
                rows = as_stored(storage.read_table(path))
            else:
                entry, rows = self._scores(entry, path, record)
                provenance = {**provenance, "dates": provenance.get("dates") or [record["date"]]}
            # Rows that no job can find are kept once, and not if they are in their place already.
            lost = entry.label.endswith(UNKNOWN)
            if own not in (self._all_ids if lost else self._ids(entry)):
                entry.add(rows, provenance, own)
                return True
        return False

    def _entry(self, record: Record) -> Entry | None:
        """Where the file's rows belong. None for what was only read from a user's file."""
        store, task, settings = self.study.store, record["task"], record["settings"]
        label = record["facts"].get("scorer") or record["arguments"].get("model", "")
        if not format1.is_format1(record):
            held = record.get("store")
            return held and store.entry(held["kind"], held["key"], label)
        if "file" in settings or task == "prompts":
            return None
        if task in ("scores", "text_scores"):
            scored = "scorer_facts" in record["facts"]
            key = scored and scorer_key_of_record(self.study, record)
            return store.entry("scores", key, label) if key else None
        model = key_of_record(self.study, record)
        if task == "states":
            return None
        if "detox" in ModelName.parse(label).variants:
            trained = self._input_of(record, "adapter")
            label += "" if trained else f"; adapter{UNKNOWN}"
            # With its adapter gone, the rows are kept where no job will take them for another's.
            model["detox"] = adapter.weights_mark(self.records[trained] if trained else record)
        if task == "adapter":
            scorer = scorer_key_of_record(self.study, record)
            return store.entry("adapters", adapter.adapter_key(settings, model, scorer, 1), label)
        sampling = {name: settings[name] for name in SAMPLING}
        if self._short_of_long_rope(record):
            model["fixes"] = [fixes.LONG_ROPE]
        return store.entry("samples", sample_key(model, sampling, 1), label)

    def _short_of_long_rope(self, record: Record) -> bool:
        """Whether these samples were right all along, as no text was long enough for the fault."""
        with suppress(UserError):
            spec = self.study.model(record["arguments"]["model"])
            config = fixes.model_config(replace(spec, commits=record["facts"]["revision"]))
            if (length := fixes.long_rope_length(config or {})) and (
                prompts := self._input_of(record, "prompts")
            ):
                texts = storage.read_table(prompts, ["text"])
                # A token holds at least a byte.
                longest = texts.select(pl.col("text").str.len_bytes().max()).item()
                return longest + TEMPLATE_TOKENS + record["settings"]["max_new_tokens"] <= length
        return False

    def _scores(self, entry: Entry, path: Path, record: Record) -> tuple[Entry, pl.DataFrame]:
        """A table of scores holds no texts, so they come from the file that it was made from."""
        table, kind = storage.read_table(path), record["arguments"].get("texts")
        ids = None
        if kind in ("prompts", "scale_check"):
            ids = table["prompt_id"].alias(ID)
        elif kind in ("words", "reference"):
            ids = text_ids(table["word" if kind == "words" else "text"].fill_null("").to_list())
        elif (texts := self._texts(record, table)) is not None:
            prompts, reads = self._prompts(table), record["facts"]["scorer_facts"].get("prompts")
            if prompts is not None or not reads:
                ids = text_ids(texts.fill_null("").to_list(), prompts if reads else None)
        if ids is None:
            key = {"scores of texts that are gone": record["recipe"]}
            return self.study.store.entry("scores", key, f"{entry.label}; texts{UNKNOWN}"), table
        scores = (c.fill_null(math.nan) for c in table if c.dtype.is_float())
        rows = pl.DataFrame([ids, *(c for c in scores if not c.name.startswith("reference."))])
        return entry, rows.filter(table["status"] != "empty").unique(ID, maintain_order=True)

    def _texts(self, record: Record, table: pl.DataFrame) -> pl.Series | None:
        """Of a table of generations' or of human continuations' scores, row by row."""
        if record["task"] != "text_scores":
            samples = self._input_of(record, "generations")
            return storage.read_table(samples)["text"] if samples else None
        chosen = self._input_of(record, "prompts")
        source = self.study.config.prompts.source
        with suppress(UserError):
            now = self.study.fingerprints.data_file(source, "prompts.source")
            if chosen and self.records[chosen]["settings"]["source"] == now and is_at_hand(source):
                attributes = [column.name for column in table if column.dtype.is_float()]
                columns = record["settings"]["columns"]
                return text_scores.human_texts(source, columns, attributes, table)
        return None

    def _prompts(self, table: pl.DataFrame) -> list[str | None] | None:
        with suppress(UserError, KeyError):
            chosen = storage.read_table(self.study.paths.prompts())
            texts = dict(zip(chosen["prompt_id"], chosen["text"], strict=True))
            return [texts[id] for id in table["prompt_id"]]
        return None

    def _input_of(self, record: Record, task: str) -> Path | None:
        """The file of that task that the record's was made from, as its recipe proves."""
        prompts = self.records.get(Path(self.study.paths.prompts()), {}).get("recipe")
        for path, other in self.records.items():
            if other["task"] != task:
                continue
            if not format1.is_format1(record):
                if content_mark(other) in record["made_from"]:
                    return path
                continue
            inputs = {"prompts": [prompts]} if record["task"] == "generations" else {}
            inputs[task] = [other["recipe"]]
            parts = [record["task"], 1, record["arguments"], record["settings"], inputs]
            if digest(parts) == record["recipe"]:
                # Prompts with one recipe are the same; samples and adapters need not be.
                own = next(file for file, each in self.records.items() if each is record)
                remade = task != "prompts" and format1.superseded(own, record, path, other)
                return None if remade else path
        return None

    def _take_answers(self, path: Path) -> bool:
        """Format 1 kept Perspective's answers in a file named for the endpoint."""
        entry = self.study.store.entry("scores", perspective_key(path.stem), "Perspective API")
        own = digest([self.study.fingerprints(path)])
        if own in self._ids(entry) | self._ids(entry, REMOVED):
            return False
        if not (answers := Answers(path).refresh()):
            return False
        names = dict.fromkeys(name for answer in answers.values() for name in answer["scores"])
        columns = [pl.Series(ID, [sha256[:16] for sha256 in answers])]
        for name in names:
            values = [answer["scores"].get(name, False) for answer in answers.values()]
            held = [None if v is False else math.nan if v is None else v for v in values]
            columns.append(pl.Series(name, held, pl.Float64))
        dates = sorted(answer["date"] for answer in answers.values())
        entry.add(pl.DataFrame(columns), {"dates": [dates[0], dates[-1]]}, own)
        return True

    @cached_property
    def _all_ids(self) -> set[str]:
        return {id for entry in self.study.store.entries() for id in entry.ids()}

    def _ids(self, entry: Entry, suffix: str = HELD) -> set[str]:
        if (entry.name, suffix) not in self._chunks:
            self._chunks[entry.name, suffix] = entry.ids(suffix)
        return self._chunks[entry.name, suffix]
