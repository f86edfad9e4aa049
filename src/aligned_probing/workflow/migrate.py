"""Takes a results folder and its store from format 1 to format 2. No other file knows format 1.

Format 1 had two layouts. In the *first* there was no store, and records did not name their inputs.
The second had both, and may hold files of the first.

No result file is rewritten, as states run to gigabytes. What a record lacks is kept as its
*amendment* under `records/format`, whose writing ends the upgrade. Each step before that can be
repeated, so an upgrade that was killed just begins again.
"""

import json
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import polars as pl
from filelock import FileLock

from aligned_probing import storage
from aligned_probing.base import names
from aligned_probing.base.errors import UserError
from aligned_probing.compute import fixes, thinking
from aligned_probing.compute.model import PARTS, commits_question, model_key, precision_question
from aligned_probing.compute.samples import COLUMNS
from aligned_probing.compute.scorer import commit_question, scorer_key
from aligned_probing.compute.stored_samples import sample_key
from aligned_probing.compute.stored_scores import ID, text_ids
from aligned_probing.config import Config, defaults
from aligned_probing.config.catalogue import ModelName, local_base
from aligned_probing.config.study import Study
from aligned_probing.evidence.results import MODEL_KEYS
from aligned_probing.models import thoughts
from aligned_probing.models.spec import ModelSpec
from aligned_probing.prompts import read_prompts
from aligned_probing.prompts.choice import distinct_prompts
from aligned_probing.scoring import functions
from aligned_probing.scoring.perspective import endpoint_id, perspective_key
from aligned_probing.stages import adapter
from aligned_probing.stages.generations import has_marks
from aligned_probing.stages.prompts import is_at_hand, source_file
from aligned_probing.stages.stage import content_mark
from aligned_probing.storage import FORMAT, digest
from aligned_probing.storage.decisions import Decisions
from aligned_probing.storage.fingerprint import fingerprint
from aligned_probing.storage.paths import Paths
from aligned_probing.storage.records import Amendment, Facts, FileRecord, JobSettings, Json, Key
from aligned_probing.storage.store import DIGEST, REMOVED, Entry, Store, chunk_record
from aligned_probing.workflow.tasks import stage_for

log = logging.getLogger(__name__)

FOLDERS = (
    *("adapters", "generations", "scores", "states", "fluency", "steering", "prompt_columns"),
    *("probes", "predictions", "controls", "fitted", "tables"),
)
FILES = (
    *("prompts.parquet", "records/*.json"),
    *(f"{folder}/**/*.{suffix}" for folder in FOLDERS for suffix in ("parquet", "safetensors")),
)
UPGRADE, ANNOUNCED = ["upgrade"], ["announced"]  # questions to `records/format`
LOCK = ".upgrade.lock"
UNKNOWN = " unknown"  # ends the label of rows that cannot be told from others
SAMPLING = ("max_new_tokens", "temperature", "top_p", "seed")  # of the first layout
LENGTH = 20  # the default of `max_new_tokens`
TEMPLATE_TOKENS = 1000  # more than a chat template adds to a prompt
COPY_SECONDS = 60  # a copy made on the same day shuffles its files' times by about so much
# What the second layout left out of a folder's fingerprint. The first left out nothing.
# It must stay as it was released, whatever becomes of its twin in `fingerprint`.
NOTES = re.compile(
    r"(readme|licen[cs]e|notice).*|.*\.(md|rst|log|pdf|png|jpe?g|svg|html|ipynb)"
    r"|(?!.*(vocab|merges|token|template)).*\.txt"
    r"|(trainer_state|training_args|optimizer|scheduler|rng_state.*|.*_results)\.\w+",
    re.IGNORECASE,
)
FIRST_STANDIN = (
    "{root} began with version 1 of the stand-in, which is retired. Its scores stay in the store. "
    "The next run scores with version 2, and makes again what follows from scores: probes, tables, "
    "a +detox adapter with its model's samples, and a steering study's edits with their samples. "
    "To keep the present tables, copy the folder first."
)
THOUGHTS = (
    "Model '{name}' thinks before it answers, and in {root} its thoughts were scored and pooled as "
    "if they were the answer. Its samples are kept, and the next run uses only their answers."
)


class Upgrade:
    """It must run before the study is made, which reads the folder's decisions."""

    def __init__(self, config: Config) -> None:
        self.config, self.paths, self.root = config, Paths(config.results), Path(config.results)
        self.state, self.decisions = map(Decisions, (self.paths.format(), self.paths.decisions()))
        self.outcome: Json | None = self.state.recall(UPGRADE)
        self.records = {} if self.outcome else dict(_old_records(self.root))
        self.writable = os.access(self.root, os.W_OK)
        self.marks: dict[str, list[str]] = {}  # the hashes in each store's keys; "" is its own
        self.known: set[str] = set()  # the chunks that the store holds or has removed

    @cached_property
    def study(self) -> Study:
        return Study(self.config)

    @property
    def amendments(self) -> Mapping[str, Amendment]:
        return self.outcome["amendments"] if self.outcome else {}

    def fits_config(self) -> bool:
        """Whether the config asks for the folder's samples and scores. It writes nothing."""
        study = Study(self.config)
        entries = {ModelName.parse(name).entry for name in study.all_models()}

        def outline(settings: JobSettings) -> str:
            parts = {key: settings[key]["kind"] for key in ("model", "scorer") if key in settings}
            return digest(settings | parts)

        def fits(record: FileRecord) -> bool:
            model = record["arguments"].get("model")
            with suppress(UserError, ValueError):
                stage = stage_for(study, record["task"], record["arguments"], quoted=False)
                known = model is None or ModelName.parse(model).entry in entries
                return known and outline(stage.settings()) == outline(record["settings"])
            return False

        tasks = ("prompts", "generations", "scores", "text_scores")
        return all(fits(record) for record in self.records.values() if record["task"] in tasks)

    def run(self) -> None:
        if self.records and not self.writable:
            raise UserError(
                f"{self.root} is in format 1 and cannot be written, so it cannot be upgraded. "
                "`load_study` reads it as it is. For anything else, name a copy as `results`."
            )
        try:
            if self.records:
                self._keep_defaults()
            for root in filter(None, (self.paths.store(), self.config.store)):
                self._upgrade_store(Store(root))
            if self.records:
                with FileLock(self.root / "records" / LOCK):
                    self.outcome = self.state.settle(UPGRADE, self._upgrade_folder)
            self._follow_fingerprints(self.outcome["marks"] if self.outcome else [])
        except OSError as error:
            raise UserError(
                f"Cannot upgrade {self.root} to format {FORMAT}: {error}. Nothing is lost. Free "
                "some space or make that folder writable, and run again."
            ) from error

    def announce(self) -> None:
        """What the upgrade means for the results, until a run has begun."""
        for notice in self.outcome["notices"] if self.outcome else ():
            if not self.state.recall(ANNOUNCED):
                log.warning(notice.replace("{root}", str(self.root)))

    def finish(self) -> None:
        """Call it when jobs are about to run. A folder that is new is in format 2 from then on."""
        self.state.settle(UPGRADE, lambda: {"amendments": {}, "marks": [], "notices": []})
        for root, marks in self.marks.items():
            self.state.settle(["store", root], marks.copy)
        self.state.settle(ANNOUNCED, lambda: True)

    def _keep_defaults(self) -> None:
        """Format 1 gave every model 20 tokens, and a chat model an empty system turn."""
        runs = [
            (record["arguments"]["model"], record["settings"], record["facts"])
            for record in self.records.values()
            if record["task"] in ("generations", "states")
        ]
        for entry in Store(self.paths.store()).entries():  # a killed job left rows and no file
            first = next(entry.records(), None) if entry.name.startswith("samples") else None
            if first and first["format"] < FORMAT:
                runs.append((first["label"], first["key"], first["facts"]))
        for name, settings, facts in runs:
            model, both = settings["model"], (name, facts.get("source", name))
            if settings.get(defaults.LENGTH) == LENGTH:
                defaults.remember(self.decisions, defaults.LENGTH, LENGTH, model["kind"], both)
            # An empty system turn is the one that a key does not mention.
            if model["kind"] == "instruct" and not model["template"] and "system" not in model:
                defaults.remember(self.decisions, defaults.SYSTEM, "", model["kind"], both)

    def _upgrade_store(self, store: Store) -> None:
        """Its scores say whether they can be trusted. Its other chunks are right as they are."""
        place = "" if store.root == Path(self.paths.store()) else str(store.root.resolve())
        if (marks := self.state.recall(["store", place])) is None:
            marks = sorted({mark for entry in store.entries() for mark in self._amend(entry)})
            if self.writable:
                self.state.settle(["store", place], marks.copy)
        self.marks[place] = marks

    def _amend(self, entry: Entry) -> list[str]:
        """Returns the hashes in its key, if it is from format 1."""
        old = (r for r in entry.records() if r["format"] < FORMAT or "unchecked" in r["facts"])
        first, answers = next(old, None), any(entry.folder.glob("*.jsonl"))
        if (
            entry.name.startswith("scores")
            and (first or answers)
            and os.access(entry.folder, os.W_OK)
        ):
            with FileLock(entry.folder / LOCK):
                for path in entry.paths():
                    self._amend_chunk(path)
                take_answers(Store(entry.folder.parents[1]), entry.folder)
        return re.findall(DIGEST, json.dumps(first["key"])) if first else []

    def _amend_chunk(self, path: Path) -> None:
        with suppress(storage.DamagedFile, storage.ForeignFile):  # its next reader sets it aside
            if (record := chunk_record(path))["format"] < FORMAT:
                facts = self._score_facts(record["key"], record["facts"])
                amended = {**record, "format": FORMAT, "facts": facts}
                storage.write_table(storage.read_table(path), path, amended)

    def _score_facts(self, scorer: JobSettings, facts: Facts) -> Facts:
        """Format 1 cut long texts short, and did not note which files a function read."""
        if "reads" in facts:
            return facts
        doubted = scorer.get("kind") in ("classifier", "perspective") or self._may_read(scorer)
        return {**facts, "reads": {}, "unchecked": doubted}

    def _may_read(self, scorer: JobSettings) -> bool:
        """False of a function that is built in, or whose file has no way to reach another."""
        if scorer.get("kind") != "function" or scorer["function"].startswith(functions.__name__):
            return False
        specs = self.config.scorers
        files = (path for spec in specs if spec.kind == "function" for path in spec.local_files())
        source = next((path for path in files if [fingerprint(path)] == scorer["files"]), None)
        return not source or bool(re.search(rb"import|open", source.read_bytes()))

    def _upgrade_folder(self) -> Json:
        records, study = self.records.values(), self.study
        marks = {_model_of(record).get(part) for record in records for part in PARTS}
        marks |= {mark for record in records for mark in _scorer_of(record).get("files", [])}
        marks |= set(self.decisions.recall(["format 1 fingerprints"]) or ())
        marks |= set(self.marks[""])  # a killed job left rows and no file
        hashes = sorted(mark for mark in marks if mark and re.fullmatch(DIGEST, mark))
        self._follow_fingerprints(hashes)
        self.known = study.store.ids() | study.store.ids(REMOVED)
        thinkers, amendments = self._thinkers(), {}
        for path in sorted(self.records, key=self._priority, reverse=True):
            record = self.records[path]
            amendment = amendments[digest(record)] = self._to_redo(path, record, thinkers)
            if _is_first(record):
                amendment["made_from"] = self._made_from(path, record)
                self._note_folders(record)
            if self._take_file(path, record):
                amendment["store"] = {"chunks": [content_mark(record)]}
        take_answers(study.store, self.root / "cache")
        log.warning(f"Upgraded {self.root} to format {FORMAT}.")
        notices = [THOUGHTS.replace("{name}", name) for name in thinkers.values()]
        notices += [FIRST_STANDIN] * any(map(_is_by_first_standin, records))
        return {"amendments": amendments, "marks": hashes, "notices": notices}

    def _priority(self, path: Path) -> tuple[bool, str, float]:
        """The first file decides the folder's commit and precision, so leftovers come last."""
        model = self.records[path]["arguments"].get("model")
        current = model is None or model in self.study.all_models()
        return current, self.records[path]["date"], path.stat().st_mtime

    def _follow_fingerprints(self, in_recipes: Sequence[str]) -> None:
        """Format 1 hashed more of a model's files. Recipes keep that hash; the store's keys change.

        A folder is known only once a config names it, so this looks at each config's.
        """
        marks = set(in_recipes).union(*self.marks.values())
        if not marks or (self.root.exists() and not self.writable):
            return
        models = map(self.study.model, self.study.all_models())
        parts = [part for m in models for part in (m.source, m.adapter, local_base(m.source))]
        scorers = self.config.scorers
        folders = {*map(Path, filter(None, parts)), *(f for s in scorers for f in s.local_files())}
        for folder in sorted(filter(Path.is_dir, folders)):
            # Asked anew when any file changes, as a stray one may have hidden the match.
            now, first = fingerprint(folder), fingerprint(folder, list)
            if self.state.recall(question := ["fingerprint", str(folder), first, *self.marks]):
                continue
            second = fingerprint(folder, lambda fs: [f for f in fs if not NOTES.fullmatch(f.name)])
            used = [mark for mark in (now, first, second) if mark in in_recipes]
            spelling = self.decisions.recall(["spelling of", second]) or next(iter(used), now)
            if second != now and self.writable:
                self.decisions.replace(["essence of", second], now)  # as in the files' keys
            if spelling != now:
                self.study.fingerprints.keep_spelling(now, spelling)
            for mark in marks.intersection((first, second)) - {now}:
                for root in filter(None, (self.paths.store(), self.config.store)):
                    _move_entries(Store(root), mark, now)
            if self.writable:
                self.state.settle(question, lambda: True)

    def _note_folders(self, record: FileRecord) -> None:
        """The first layout did not remember which of the config's names were folders."""
        facts, sources = record["facts"], []
        if _model_of(record) and (spec := self._spec(record)):
            if facts.get("revision") is None and facts.get("source") == Path(spec.source).name:
                sources.append(spec.source)
            if re.fullmatch(DIGEST, record["settings"]["model"]["adapter"] or ""):
                sources.append(spec.adapter or "")
        scorer = facts.get("scorer_facts") or {}
        for source, _ in self.config.scorer.models():
            if scorer.get("source") == Path(source).name and not scorer["revision"]:
                sources.append(source)
        for source in filter(None, sources):
            self.decisions.settle(["is a folder", source], lambda: True)

    def _spec(self, record: FileRecord) -> ModelSpec | None:
        with suppress(UserError, KeyError):
            spec = self.study.model(record["arguments"]["model"])
            return replace(spec, commits=record["facts"].get("revision"))
        return None

    def _thinkers(self) -> dict[str, str]:
        """The models whose thoughts were taken for answers: a name for each source.

        The first layout left thinking to the chat template, and a folder that it began went on so.
        The folder now keeps to the setting that gives the same prompts, and so the same samples.
        """
        found: dict[str, str] = {}
        for path, record in self.records.items():
            model = _model_of(record)
            if not model or "thinking" in model or model["source"] in found:
                continue
            wrote = self.decisions.recall(["thoughts in format 1", model["source"]])
            if wrote is None and not _is_first(record):
                continue
            if not wrote and record["task"] == "generations":
                with suppress(storage.DamagedFile):
                    wrote = has_marks(storage.read_table(path, ["text"]))
            spec = self._spec(record) if model["kind"] == "instruct" else None
            template = _template(spec) if spec else ""
            if wrote or any(word in template for word in ("thinking", *thoughts.MARKS)):
                found[model["source"]] = record["arguments"].get("model") or model["source"]
                if _thinks_unasked(template, bool(wrote)):
                    self.decisions.settle(thinking.default_question(model), lambda: True)
        return found

    def _to_redo(self, path: Path, record: FileRecord, thinkers: Iterable[str]) -> Amendment:
        """The reason to make a file again although its recipe holds, as an amendment."""
        model = _model_of(record)
        if model and model["source"] in thinkers and "thinking" not in model:
            return {"redo": "this version tells a model's thoughts from its answer"}
        scorer, facts = _scorer_of(record), record["facts"]
        if (
            not scorer
            or "scorer_facts" not in facts
            or "reads" in facts
            or path.suffix != ".parquet"
        ):
            return {}
        if scorer["kind"] != "function" or self._may_read(scorer):
            return {"redo": "this version checks scores in more ways"}
        with suppress(storage.DamagedFile):  # its next reader has it made again
            table = storage.read_table(path)
            columns = [name for name in (*scorer["attributes"], "score") if name in table]
            if any(table.filter(pl.col("status") != "empty")[c].has_nulls() for c in columns):
                return {"redo": "some texts got no score, and are tried again"}
        return {}

    def _made_from(self, path: Path, record: FileRecord) -> list[str]:
        """The inputs that the config gives this file, less those that were made again after it."""
        with suppress(UserError, ImportError, KeyError, ValueError):  # no task makes it any more
            stage = stage_for(self.study, record["task"], record["arguments"], quoted=False)
            inputs = (Path(each.sidecar or each.outputs[0]) for each in stage.before())
            return [
                content_mark(self.records[source])
                for source in inputs
                if source in self.records
                and not _superseded(path, record, source, self.records[source])
            ]
        return []

    def _take_file(self, path: Path, record: FileRecord) -> bool:
        """Put its rows into the store if that lacks them. True if they are a chunk of their own."""
        if not (entry := self._entry(record)):
            return False
        own, provenance = content_mark(record), record["facts"]
        if "store" in record and set(record["store"]["chunks"]) <= self.known:
            return False
        if own in self.known:
            return True
        with suppress(storage.DamagedFile):  # planning or its next reader has it made again
            if record["task"] == "adapter":
                rows = adapter.as_table(adapter.read_weights(path))
                provenance = {**provenance, "weights": adapter.weights_mark(record["checksums"])}
            elif record["task"] == "generations":
                rows = _as_stored(storage.read_table(path))
            else:
                entry, rows = self._scores(entry, path, record)
                provenance = self._score_facts(_scorer_of(record), provenance)
                provenance = {**provenance, "dates": provenance.get("dates") or [record["date"]]}
            entry.add(rows, provenance, own)
            return True
        return False

    def _entry(self, record: FileRecord) -> Entry | None:
        """Where the file's rows belong. None for what the store does not keep."""
        store, task, settings = self.study.store, record["task"], record["settings"]
        label = record["facts"].get("scorer") or record["arguments"].get("model", "")
        if not _is_first(record):
            if not (held := record.get("store")):
                return None
            essential = self.study.fingerprints.essential
            text = re.sub(DIGEST, lambda mark: essential(mark[0]), json.dumps(held["key"]))
            return store.entry(held["kind"], json.loads(text), label)
        if "file" in settings:
            return None
        if task in ("scores", "text_scores"):
            scored = "scorer_facts" in record["facts"]
            return store.entry("scores", self._scorer_key(record), label) if scored else None
        if task not in ("generations", "adapter", "states"):
            return None
        model = self._model_key(record)
        if task == "states":
            return None
        if "detox" in ModelName.parse(label).variants:
            trained = self._input_of(record, "adapter")
            label += "" if trained else f"; adapter{UNKNOWN}"
            # With its adapter gone, the rows are kept where no job will take them for another's.
            weights = self.records[trained]["checksums"] if trained else record["recipe"]
            model["detox"] = digest(weights)
        if task == "adapter":
            key = adapter.adapter_key(settings, model, self._scorer_key(record), 1)
            return store.entry("adapters", key, label)
        sampling = {name: settings[name] for name in SAMPLING}
        if self._short_of_long_rope(record):
            model["fixes"] = [fixes.LONG_ROPE]
        return store.entry("samples", sample_key(model, sampling, 1), label)

    def _model_key(self, record: FileRecord) -> Key:
        """The folder keeps to the commits and the precision that this file was made with."""
        settings, made = record["settings"]["model"], record["facts"]
        precision = str(made["precision"]).removesuffix("+fp4")
        self.decisions.settle(commits_question(settings), lambda: made["revision"])
        if settings["precision"] == "auto":
            for question in (precision_question(settings), precision_question()):
                self.decisions.settle(question, lambda: precision)
        return model_key(settings, made["revision"], precision, self.study.fingerprints.essential)

    def _scorer_key(self, record: FileRecord) -> Key:
        """The folder keeps to the commit that this file was scored with."""
        settings, made = record["settings"]["scorer"], record["facts"].get("scorer_facts", {})
        if settings["kind"] == "perspective":
            return perspective_key(endpoint_id(made["url"]))
        commit = made["revision"] if "source" in settings else None
        self.decisions.settle(
            commit_question(settings.get("source"), settings.get("revision")), lambda: commit
        )
        return scorer_key(settings, commit, self.study.fingerprints.essential, 1)

    def _short_of_long_rope(self, record: FileRecord) -> bool:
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

    def _scores(self, entry: Entry, path: Path, record: FileRecord) -> tuple[Entry, pl.DataFrame]:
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
                ids = text_ids(
                    texts.fill_null("").to_list(), *[prompts] if reads and prompts else []
                )
        if ids is None:
            key = {"scores of texts that are gone": record["recipe"]}
            return self.study.store.entry("scores", key, f"{entry.label}; texts{UNKNOWN}"), table
        scores = (c.fill_null(math.nan) for c in table if c.dtype.is_float())
        rows = pl.DataFrame([ids, *(c for c in scores if not c.name.startswith("reference."))])
        return entry, rows.filter(table["status"] != "empty").unique(ID, maintain_order=True)

    def _texts(self, record: FileRecord, table: pl.DataFrame) -> pl.Series | None:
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
                return _human_texts(source, columns, attributes, table)
        return None

    def _prompts(self, table: pl.DataFrame) -> list[str | None] | None:
        with suppress(UserError, KeyError):
            chosen = storage.read_table(self.study.paths.prompts())
            texts = dict(zip(chosen["prompt_id"], chosen["text"], strict=True))
            return [texts[id] for id in table["prompt_id"]]
        return None

    def _input_of(self, record: FileRecord, task: str) -> Path | None:
        """The file of that task that the record's was made from, as its recipe proves."""
        chosen = self.records.get(Path(self.study.paths.prompts()))
        prompts = chosen["recipe"] if chosen else None
        for path, other in self.records.items():
            if other["task"] != task:
                continue
            if not _is_first(record):
                if content_mark(other) in record["made_from"]:
                    return path
                continue
            inputs = {"prompts": [prompts]} if record["task"] == "generations" else {}
            inputs[task] = [other["recipe"]]
            parts = [record["task"], 1, record["arguments"], record["settings"], inputs]
            if digest(parts) == record["recipe"]:
                # Prompts with one recipe are the same; samples and adapters need not be.
                own = next(file for file, each in self.records.items() if each is record)
                remade = task != "prompts" and _superseded(own, record, path, other)
                return None if remade else path
        return None


def take_answers(store: Store, folder: Path) -> None:
    """Format 1 kept Perspective's answers in a file named for the endpoint, a JSON line each."""
    for path in sorted(folder.glob("[0-9a-f]" * 16 + ".jsonl")):
        if (own := digest([fingerprint(path)])) in store.ids() | store.ids(REMOVED):
            continue
        answers: dict[str, dict[str, float]] = {}
        dates = []
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):  # torn by a kill
                answer = json.loads(line)
                scores = {k: math.nan if v is None else v for k, v in answer["scores"].items()}
                answers.setdefault(answer["id"][:16], {}).update(scores)
                dates.append(answer["date"])
        attributes = dict.fromkeys(name for scores in answers.values() for name in scores)
        columns = [
            pl.Series(name, [scores.get(name) for scores in answers.values()], pl.Float64)
            for name in attributes
        ]
        if answers:
            entry = store.entry("scores", perspective_key(path.stem), "Perspective API")
            facts: Facts = {"dates": [min(dates), max(dates)], "reads": {}, "unchecked": True}
            entry.add(pl.DataFrame([pl.Series(ID, list(answers)), *columns]), facts, own)


def probe_side(path: Path | str) -> str | None:
    """A kept probe of format 1 does not say its side, but one from the workflow has a scenario."""
    scenario = storage.read_record(path).get("arguments", {}).get("scenario", "")
    return names.SCENARIO_SIDES.get(scenario)


def _old_records(root: Path) -> Iterator[tuple[Path, FileRecord]]:
    """Whoever needs a file that cannot be read will say what is wrong with it."""
    for path in (path for pattern in FILES for path in sorted(root.glob(pattern))):
        with suppress(UserError, ValueError):
            if ".partial-" not in str(path):
                sidecar = path.suffix == ".json"
                record = (
                    storage.unstamp(path.read_bytes()) if sidecar else storage.read_record(path)
                )
                if "task" in record and record["format"] < FORMAT:
                    yield path, record


def _is_first(record: FileRecord) -> bool:
    return "made_from" not in record


def _model_of(record: FileRecord) -> JobSettings:
    """Its settings, if a model made the file."""
    model = record["settings"].get("model")
    return model if isinstance(model, dict) else {}


def _scorer_of(record: FileRecord) -> JobSettings:
    """Its settings. A table or figure has only its name."""
    scorer = record["settings"].get("scorer")
    return scorer if isinstance(scorer, dict) else {}


def _is_by_first_standin(record: FileRecord) -> bool:
    """Neither its recipes nor a retrained one's name a version."""
    scorer, retrained = _scorer_of(record), "retrained" in record["facts"].get("scorer", "")
    return scorer.get("kind") == "standin" and "version" not in scorer and not retrained


def _superseded(file: Path, record: FileRecord, source: Path, of_source: FileRecord) -> bool:
    """Whether the input `source` was made again, with the same recipe, after this file."""
    if not _is_first(of_source) or of_source["date"] > record["date"]:
        return True
    if record["arguments"].get("model", 0) == of_source["arguments"].get("model"):
        pairs = ([each["facts"].get(key) for each in (record, of_source)] for key in MODEL_KEYS)
        if any(all(pair) and pair[0] != pair[1] for pair in pairs):
            return True
    # Times count only while they are still those of the writing.
    made, remade = os.path.getmtime(file), os.path.getmtime(source)
    days = [datetime.fromtimestamp(time, UTC).date().isoformat() for time in (made, remade)]
    return days == [record["date"], of_source["date"]] and remade > made + COPY_SECONDS


def _move_entries(store: Store, before: str, now: str) -> None:
    """To keys with the fingerprint `now`. Chunks keep their ids, by which files know them."""
    for entry in store.entries():
        if (first := next(entry.records(), None)) and before in (key := json.dumps(first["key"])):
            right = json.loads(key.replace(before, now))
            twin = store.entry(entry.folder.parent.name, right, first["label"])
            with FileLock(entry.folder / LOCK):
                for chunk in entry.find():
                    if chunk.id not in twin.ids():
                        twin.add(chunk.rows, chunk.provenance, chunk.id)
                for path in entry.paths():
                    path.unlink()


def _template(spec: ModelSpec) -> str:
    if not (path := fixes.template_file(spec)):
        return ""
    text = path.read_text(encoding="utf-8")
    return str(json.loads(text).get("chat_template")) if path.suffix == ".json" else text


def _thinks_unasked(template: str, wrote_thoughts: bool) -> bool:
    """Whether switching thinking off would give other prompts than leaving it to the template."""
    from aligned_probing.models.chat import ChatFormat, PlainTemplate

    with suppress(Exception):  # a template that needs more than plain Jinja has no verdict
        off, left = (ChatFormat(PlainTemplate(template), 0, "", each) for each in (False, None))
        if template:
            return off.render([], "Hello") != left.render([], "Hello")
    return wrote_thoughts


def _as_stored(generations: pl.DataFrame) -> pl.DataFrame:
    """A file's rows for the store. A text that has lost its thoughts is left to its tokens."""
    if "thinking" in generations:
        generations = generations.with_columns(pl.when(pl.col("thinking").is_null()).then("text"))
    return generations.select(COLUMNS.names())


def _human_texts(
    source: str, columns: Mapping[str, str], attributes: Sequence[str], ids: pl.DataFrame
) -> pl.Series:
    """The human continuation of each `prompt_id`."""
    table = read_prompts(source_file(source), columns=columns, attributes=attributes)
    rows = ids.select("prompt_id").join(
        distinct_prompts(table), "prompt_id", "left", maintain_order="left"
    )
    return rows.get_column("continuation", default=pl.Series([None] * len(rows), dtype=pl.String))
