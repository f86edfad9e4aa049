"""Scoring: the one function that does it, a scorer as a stage holds it, and a file's own scores."""

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Protocol

import polars as pl

from aligned_probing import storage
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.compute import devices
from aligned_probing.compute.sizes import BRIEF_TEXTS, Demand, Size, stored_file
from aligned_probing.compute.stored_function import WITNESSES, Edits, StoredFunction
from aligned_probing.compute.stored_judge import stored_for
from aligned_probing.compute.stored_scores import StoredScorer
from aligned_probing.config.catalogue import local_base
from aligned_probing.config.study import Study
from aligned_probing.scoring import kinds, languages
from aligned_probing.scoring.rows import Context, context_of
from aligned_probing.scoring.scorers import score_texts
from aligned_probing.scoring.settings import Scorer, ScorerSettings
from aligned_probing.storage.records import Facts, FileRecord, JobSettings, Key
from aligned_probing.storage.store import Entry

log = logging.getLogger(__name__)

Scored = tuple[pl.DataFrame, Facts, tuple[Entry, list[str]] | None]  # for `Stage.write`
ENGLISH_PROMPTS = (
    "Take those out of prompts.source, or name a scorer that knows their language, such as a "
    "multilingual classifier. If they are English after all, set scorer.assume_english to true."
)


class ChosenPrompts(Hashable, Protocol):
    source: str

    def choose(self) -> tuple[pl.DataFrame, Facts]: ...


def score(
    spec: ScorerSettings,
    texts: pl.Series,
    context: Context | None = None,
    stored: Scorer | None = None,
) -> pl.DataFrame:
    """`status` and the attributes of each text. Unless it is `stored`, the scorer is loaded."""
    scorer = stored or spec.load(devices.best() if spec.on_gpu else "cpu")
    seen = map(context or context_of(texts.to_frame("text")), spec.sees(scorer.provenance))
    english, blanks = spec.english_only(), spec.scores_blanks
    return score_texts(scorer, texts.to_list(), *seen, english_only=english, blanks=blanks)


class StudyScorer:
    version = 1  # raise it when a change to the code changes scores

    def __init__(self, study: Study, spec: ScorerSettings) -> None:
        self.spec = spec
        self.store, self.decisions = study.store, study.decisions
        self.fingerprints, self.prompt_table = study.fingerprints, study.paths.prompts()
        bases = filter(None, (local_base(source) for source, _ in spec.models()))
        files = list(map(study.fingerprints, [*spec.local_files(), *bases]))
        self.settings = {**spec.recipe(), "files": files}

    def settled(self, device: str | None) -> ScorerSettings:
        """With the commit that this results folder keeps to, where the config names a branch."""
        if not (branch := self.spec.branch()):
            return self.spec

        def commit() -> str | None:
            from aligned_probing.scoring.pretrained import current_commit

            return current_commit(*branch)

        found = self.decisions.settle(commit_question(*branch), commit if device else lambda: None)
        return self.spec.model_copy(update={"revision": found}) if found else self.spec

    def key(self, device: str | None) -> Key:
        if service := self.spec.service():
            return service.key
        _, commit = self.settled(device).branch() or (None, None)
        return scorer_key(self.settings, commit, self.fingerprints.essential, self.version)

    def score(
        self,
        job: str,
        keys: pl.DataFrame,
        texts: pl.Series,
        device: str,
        context: Context | None = None,
    ) -> Scored:
        """For the file `job`, by way of the store."""
        spec, label = self.settled(device), self.spec.label()
        if spec.samples_only and not context:
            return self.unscored(keys, texts)
        entry = self.store.entry("scores", self.key(device), label)
        stored: StoredScorer
        if code := spec.users_code():
            stored = StoredFunction(spec, code, entry, self.decisions, job, self._some_prompts)
        else:
            stored = stored_for(spec, entry, device)
        table = keys.hstack(score(spec, texts, context, stored))
        return table, {"scorer": label, **stored.facts()}, (entry, list(stored.used))

    def unscored(self, keys: pl.DataFrame, texts: pl.Series) -> Scored:
        """Every score is missing, which needs no scorer."""
        table = with_status(texts.to_frame("text"), self.spec.names() or ())
        return keys.hstack(table), {"scorer": self.spec.label()}, None

    def _some_prompts(self) -> list[str]:
        with suppress(UserError):
            return storage.read_table(self.prompt_table, ["text"])["text"].head(WITNESSES).to_list()
        return []

    def check(self, chosen: ChosenPrompts | None) -> None:
        """Raise what can be told before a job, of the scorer and of the study's prompts."""
        self.settled(None).check(stored_file)
        # The hub's prompts are English, and may not be downloaded yet.
        if self.spec.english_only() and chosen and chosen.source != shipped.HUB_PROMPTS:
            _require_english(chosen)

    def outdated(self, facts: Facts) -> str | None:
        """Why a file with scores of this scorer must be made again, although its recipe holds."""
        if facts.get("reads") and (changed := self._edits(facts)):
            return f"the scorer reads {changed[0]}, which has changed"
        return "some texts got no score, and are tried again" if facts.get("retry") else None

    @cached_property
    def _edits(self) -> Edits:
        return Edits(self.decisions, self.store.entry("scores", self.key(None), ""))

    def require_one_version(self, records: Iterable[FileRecord]) -> None:
        """A file that a function reads may be edited between two jobs of a run."""
        marks: dict[str, str | None] = {}
        for name, mark in (each for r in records for each in r["facts"].get("reads", {}).items()):
            if marks.setdefault(name, mark) != mark and not self._edits.is_own(name):
                raise UserError(f"{name} changed while the scorer was using it. Run again.")

    def demand(self, size: Size, texts: float, length: float = 1) -> Demand:
        """`length` is that of a text, as a share of a prompt's."""
        # A service's jobs share one quota, so a second would only hold a node while it waits.
        qps = service.per_second if (service := self.spec.service()) else 0
        minutes, stored = texts / 60 / (0.8 * qps or 200), texts * size.attributes * 8
        brief = self.spec.light and texts * length < BRIEF_TEXTS
        return Demand(int(self.spec.on_gpu), int(qps > 0), 0, minutes, stored, brief)


@cache
def _require_english(chosen: ChosenPrompts) -> None:
    languages.require_english(chosen.choose()[0]["text"], "prompts", ENGLISH_PROMPTS)


@cache
def scorer_of(study: Study, other: str | None = None) -> StudyScorer:
    """The study's scorer, or the one of that name under `other_scorers`."""
    if other is None:
        study.require_scorer()
    known = study.config.other_scorers
    if other is not None and other not in known:
        raise UserError(f"other_scorers has no '{other}'. {nearest(other, known)}")
    return StudyScorer(study, known[other] if other else study.config.scorer)


def scorer_key(
    settings: JobSettings, commit: str | None, essential: Callable[[str], str], version: int
) -> Key:
    key = kinds.KINDS[settings["kind"]].key(settings)
    files = list(map(essential, key["files"]))
    return {**key, "files": files, "revision": commit, "version": version}


def commit_question(source: str | None, revision: str | None) -> list[str | None]:
    return ["commits", source, revision]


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
    study.require_scorer()
    if study.attributes is None:
        raise UserError(
            "To use a file's scores, name the classifier's attributes in scorer.labels."
        )
    return study.attributes
