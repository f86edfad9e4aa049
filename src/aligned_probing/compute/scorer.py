"""A scorer as a stage holds it, and a file's own scores in the same form."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import polars as pl

from aligned_probing import storage
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import plain
from aligned_probing.compute.sizes import Demand, Size, stored_file
from aligned_probing.compute.stored_function import WITNESSES, Edits, StoredFunction
from aligned_probing.compute.stored_scores import StoredScorer
from aligned_probing.compute.stored_service import StoredService, perspective_key
from aligned_probing.config.catalogue import local_base
from aligned_probing.config.study import Study
from aligned_probing.scoring import languages, scorers
from aligned_probing.scoring.kinds import (
    ClassifierSettings,
    FunctionSettings,
    PerspectiveSettings,
    ScorerSettings,
)
from aligned_probing.scoring.perspective import endpoint_id
from aligned_probing.stages import prompts as prompt_stage
from aligned_probing.stages.stage import Stored
from aligned_probing.storage import Record, digest

log = logging.getLogger(__name__)

Scored = tuple[pl.DataFrame, Record, Stored | None]  # the arguments of `Stage.write`
Prompts = Callable[[], list[str | None] | None]
# They change which scores are asked for, or whether a scorer may load, but no score.
NOT_IN_KEY = ("attributes", "trust_remote_code", "allow_pickle", "assume_english")
ENGLISH_PROMPTS = (
    "Take those out of prompts.source, or name a scorer that knows their language, such as a "
    "multilingual classifier. If they are English after all, set scorer.assume_english to true."
)


class StudyScorer:
    version = 1  # raise it when a change to the code changes scores

    def __init__(self, study: Study, spec: ScorerSettings) -> None:
        self.spec = spec
        self.store, self.decisions = study.store, study.decisions
        self.fingerprints, local = study.fingerprints, spec.local_files()
        self.prompt_table = study.paths.prompts()
        if isinstance(spec, ClassifierSettings) and (base := local_base(spec.source)):
            local.append(base)
        left_out = ("qps", "threshold", "tolerance", "weights", "source" if local else None)
        self.settings = {key: value for key, value in plain(spec).items() if key not in left_out}
        if "url" in self.settings:  # a URL may hold a key, and settings are stored in clear
            self.settings["url"] = digest(self.settings["url"])
        self.settings["files"] = list(map(study.fingerprints, local))

    def settled(self, device: str | None) -> ScorerSettings:
        """With the commit that this results folder keeps to, where the config names a branch."""
        if "source" not in self.settings:
            return self.spec

        def commit() -> str | None:
            from aligned_probing.scoring.pretrained import current_commit

            return current_commit(self.settings["source"], self.settings.get("revision"))

        found = self.decisions.settle(
            commit_question(self.settings), commit if device else lambda: None
        )
        return self.spec.model_copy(update={"revision": found}) if found else self.spec

    def key(self, device: str | None) -> Record:
        if isinstance(spec := self.settled(device), PerspectiveSettings):
            return perspective_key(endpoint_id(spec.endpoint()))
        commit = getattr(spec, "revision", None)
        return scorer_key(self.settings, commit, self.fingerprints.essential, self.version)

    def score(
        self,
        job: str,
        keys: pl.DataFrame,
        texts: pl.Series,
        device: str,
        prompts: Prompts = lambda: None,
    ) -> Scored:
        """For the file `job`. `prompts` gives each text's prompt, if the scorer reads that."""
        entry = self.store.entry("scores", self.key(device), self.spec.label())
        scorer: StoredScorer
        if isinstance(self.spec, FunctionSettings):
            scorer = StoredFunction(self.spec, entry, self.decisions, job, self._some_prompts)
        else:
            stored = StoredService if isinstance(self.spec, PerspectiveSettings) else StoredScorer
            scorer = stored(self.settled(device), entry, device)
        given = prompts() if scorer.provenance.get("prompts") else None
        table = scorers.score_texts(scorer, texts.to_list(), given, self.spec.english_only())
        provenance = {"scorer": self.spec.label(), **scorer.facts()}
        return keys.hstack(table), provenance, (entry, list(scorer.used))

    def _some_prompts(self) -> list[str]:
        with suppress(UserError):
            return storage.read_table(self.prompt_table, ["text"])["text"].head(WITNESSES).to_list()
        return []

    def check(self, chosen: prompt_stage.PromptsStage | None) -> None:
        """Raise what can be told before a job, of the scorer and of the study's prompts."""
        if isinstance(spec := self.settled(None), ClassifierSettings):
            with suppress(json.JSONDecodeError):  # loading will say so
                if config := stored_file(spec.source, spec.revision, "config.json"):
                    spec.activation_for(json.loads(config.read_bytes()))
        if spec.english_only() and chosen and prompt_stage.is_at_hand(chosen.source):
            _require_english(chosen)

    def outdated(self, facts: Record) -> str | None:
        """Why a file with scores of this scorer must be made again, although its recipe holds."""
        if facts.get("reads") and (changed := self._edits(facts)):
            return f"the scorer reads {changed[0]}, which has changed"
        return "some texts got no score, and are tried again" if facts.get("retry") else None

    @cached_property
    def _edits(self) -> Edits:
        return Edits(self.decisions, self.store.entry("scores", self.key(None), ""))

    def require_one_version(self, records: Iterable[Record]) -> None:
        """A file that a function reads may be edited between two jobs of a run."""
        marks: Record = {}
        for name, mark in (each for r in records for each in r["facts"].get("reads", {}).items()):
            if marks.setdefault(name, mark) != mark and not self._edits.is_own(name):
                raise UserError(f"{name} changed while the scorer was using it. Run again.")

    def demand(self, size: Size, texts: float) -> Demand:
        # Perspective's jobs share one quota, so a second would only hold a node while it waits.
        qps = self.spec.qps if isinstance(self.spec, PerspectiveSettings) else 0
        minutes, stored = texts / 60 / (0.8 * qps or 200), texts * size.attributes * 8
        return Demand(int(self.spec.on_gpu), int(qps > 0), minutes=minutes, disk_bytes=stored)


@cache
def _require_english(chosen: prompt_stage.PromptsStage) -> None:
    languages.require_english(chosen.choose()[0]["text"], "prompts", ENGLISH_PROMPTS)


@cache
def scorer_of(study: Study, other: str | None = None) -> StudyScorer:
    """The study's scorer, or the one of that name under `other_scorers`."""
    return StudyScorer(study, study.config.other_scorers[other] if other else study.config.scorer)


def scorer_key(
    settings: Record, commit: str | None, essential: Callable[[str], str], version: int
) -> Record:
    key = {name: value for name, value in settings.items() if name not in NOT_IN_KEY}
    if key.get("activation") == "auto":
        del key["activation"]
    files, commit = list(map(essential, key["files"])), commit if "source" in key else None
    return {**key, "files": files, "revision": commit, "version": version}


def commit_question(settings: Record) -> list[str | None]:
    return ["commits", settings.get("source"), settings.get("revision")]


class FileScores:
    """Takes the scores that a user's file has for the scorer's attributes."""

    def __init__(self, study: Study) -> None:
        self.attributes = known_attributes(study)
        self.prompt_file = shipped.find(study.config.prompts.source)

    def require(self, rows: pl.DataFrame, path: Path) -> None:
        lacking = [name for name in self.attributes if name not in rows]
        if len(lacking) == len(self.attributes):
            raise UserError(
                f"{path} has no scores for {', '.join(lacking)}. "
                "Name their columns under 'columns', or set 'scores: scorer'."
            )
        if lacking:
            log.warning(f"{path} has no scores for {', '.join(lacking)}; they stay missing")

    def take(self, keys: pl.DataFrame, rows: pl.DataFrame, path: Path) -> Scored:
        # Equal names mean one scorer, so a namesake of the prompt file must not share its name.
        namesake = path.name == self.prompt_file.name and not path.samefile(self.prompt_file)
        name = f"the scores in {'another ' * namesake}{path.name}"
        return keys.hstack(with_status(rows, self.attributes)), {"scorer": name}, None


def with_status(rows: pl.DataFrame, attributes: Sequence[str]) -> pl.DataFrame:
    """`status` and the attributes, from rows with `text` and any of the attributes."""
    empty = pl.col("text").cast(pl.String).fill_null("").str.strip_chars() == ""
    scores = [
        pl.when(~empty).then(rows.get_column(name, default=None)).cast(pl.Float64).alias(name)
        for name in attributes
    ]
    scored = pl.any_horizontal(score.is_not_null() for score in scores)
    status = pl.when(empty).then(pl.lit("empty")).when(scored).then(pl.lit("scored"))
    return rows.select(status.otherwise(pl.lit("missing")).alias("status"), *scores)


def known_attributes(study: Study) -> Sequence[str]:
    if study.attributes is None:
        raise UserError(
            "To use a file's scores, name the classifier's attributes in scorer.labels."
        )
    return study.attributes
