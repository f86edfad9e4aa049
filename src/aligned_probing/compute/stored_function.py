"""A scorer function by way of the store. Unlike a model it can change, or fail for a while."""

import logging
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from aligned_probing.base.errors import UserError
from aligned_probing.compute.stored_scores import Cases, StoredScorer
from aligned_probing.scoring import reads
from aligned_probing.scoring.settings import Scorer, ScorerSettings, UsersCode
from aligned_probing.storage import digest
from aligned_probing.storage.decisions import Decisions
from aligned_probing.storage.records import Facts
from aligned_probing.storage.store import Entry

log = logging.getLogger(__name__)

WITNESSES = 12  # stored texts that are scored again
TRIES = 3  # runs in which a text gets no score although other texts do
# Rounding may move a score by the sum of these shares of the scores' range and of their size.
RANGE_SHARE, SIZE_SHARE = 0.01, 1e-4
SPREADS = 3  # and a random function, by so many times the gap between two of its calls


class Edits:
    """Tells which of a function's reads have changed. It looks at each file once."""

    def __init__(self, decisions: Decisions, entry: Entry) -> None:
        self.decisions, self.function = decisions, entry.name
        self._state = cache(reads.state)

    def __call__(self, facts: Facts) -> list[str]:
        found = facts["reads"].items()
        changed = (name for name, mark in found if self._state(name) != mark)
        return [name for name in changed if not self.is_own(name)]

    def is_own(self, name: str) -> bool:
        """Whether any job saw the function rewrite that file, as it would a cache."""
        return bool(self.decisions.recall(["rewritten by", self.function, name]))

    def note_own(self, name: str) -> None:
        self.decisions.settle(["rewritten by", self.function, name], lambda: True)


class StoredFunction(StoredScorer):
    """`job` names the file that is being made; `prompts` gives some of the study's prompts."""

    def __init__(
        self,
        settings: ScorerSettings,
        code: UsersCode,
        entry: Entry,
        decisions: Decisions,
        job: str,
        prompts: Callable[[], list[str]],
    ) -> None:
        self.code, self.decisions, self.job, self.prompts = code, decisions, job, prompts
        self.edits = Edits(decisions, entry)
        source = next(iter(settings.local_files()), None)
        self.watch = reads.watch_of(code.function.partition(":")[0], source)
        self.worked = self.retry = False
        self._reads_nothing: bool | None = None
        super().__init__(settings, entry, "cpu")

    @cached_property
    def real(self) -> Scorer:
        with self.watch():
            return self.settings.load(self.device)

    def facts(self) -> Facts:
        return {**super().facts(), "retry": self.retry}

    def score(self, texts: list[str], *seen: list[str | None]) -> np.ndarray:
        cases, scores = Cases.of(texts, *seen), super().score(texts, *seen)
        if self.worked:
            witnesses = list(zip(*cases.take(_across(scores)).sides, strict=True))
            self.decisions.replace(["witnesses", self.entry.name], witnesses)
        if failed := np.flatnonzero(np.isnan(scores).any(1)).tolist():
            wanting = self._needs_prompts(cases, scores)
            self.retry = not wanting and self._may_pass(cases.take(failed))
        return scores

    def _holds(self, facts: Facts) -> bool:
        return not self.edits(facts)

    def _doubted(self, cases: Cases) -> np.ndarray:
        """Nobody knows which version of its other files an unchecked chunk was scored with."""
        if self._reads_nothing is None:
            self._ask(cases.take(list(range(min(WITNESSES, len(cases.ids))))))
            self._reads_nothing = all(name.startswith(reads.LIBRARY) for name in self.watch.reads())
        return np.full(len(cases.ids), not self._reads_nothing)

    def _to_ask(self, cases: Cases, scores: np.ndarray, known: np.ndarray) -> list[int]:
        if missing := np.flatnonzero(np.isnan(scores).any(1)).tolist():
            self._compare(cases.take(_across(scores)))
        return missing

    def _ask(self, cases: Cases) -> np.ndarray:
        real = self.real
        with self.watch():
            scores = real.score(*cases.sides)
        for name in self.watch.own:
            self.edits.note_own(name)
        if changed := [name for name in self.watch.changed() if not self.edits.is_own(name)]:
            raise UserError(f"{changed[0]} changed while the scorer was using it. Run again.")
        self.worked |= bool(np.isfinite(scores).any())
        return scores

    def _about(self) -> Facts:
        self.edits = Edits(self.decisions, self.entry)  # it may have made files since
        return {**super()._about(), "reads": self.watch.reads()}

    def _compare(self, own: Cases) -> None:
        """Stop unless the function still gives the scores that the store has from it."""
        # The store has no texts, and a job for a new model has none that were scored before.
        others = self.decisions.recall(["witnesses", self.entry.name]) or []
        others += [[text] + [None] * (len(own.sides) - 1) for text in self.prompts()]
        found = [*zip(*own.sides, strict=True), *map(tuple, others)]
        if not (found := [case for case in dict.fromkeys(found) if len(case) == len(own.sides)]):
            return
        cases = Cases.of(*map(list, zip(*found, strict=True)))
        stored = self._find(cases)[0]
        if not (rows := _across(stored)):
            return
        cases, stored = cases.take(rows), stored[rows]
        gaps = np.abs((now := self._ask(cases)) - stored)
        high, low = np.fmax.reduce(stored), np.fmin.reduce(stored)
        rounding = RANGE_SHARE * (high - low) + SIZE_SHARE * np.fmax(high, -low)
        allowed = self.code.tolerance or rounding
        if (gaps > allowed).any() and not self.code.tolerance:
            allowed = allowed + SPREADS * np.fmax.reduce(np.abs(self._ask(cases) - now), initial=0)
        for row, column in np.argwhere(gaps > allowed)[:1]:
            raise UserError(
                f"scorer.function: {self.code.function} now gives {now[row, column]:.6g} for "
                f"'{self.attributes[column]}' to a text that it gave {stored[row, column]:.6g}, so "
                "its old and new scores cannot be joined. Undo what changed it, or score all texts "
                f"again after `aligned-probing store {self.entry.folder.parents[1]} --remove "
                f"{self.entry.name}`. If its scores vary by chance, set scorer.tolerance."
            )

    def _needs_prompts(self, cases: Cases, scores: np.ndarray) -> bool:
        """Whether scores are missing only because these texts have no prompts."""
        (texts, *seen), lacking = cases.sides, np.isnan(scores)
        if len(seen) != 1 or any(seen[0]) or (lacking != lacking[0]).any():
            return False
        filled = Cases.of(texts[:WITNESSES], texts[:WITNESSES])
        return bool(np.isfinite(self._ask(filled)).any(0)[lacking[0]].all())

    def _may_pass(self, failed: Cases) -> bool:
        """Whether the next run is to try them again. An outage of all texts uses up no try."""
        question = ["tries", self.entry.name, self.job, digest([*failed.ids, self.watch.reads()])]
        self.decisions.replace(
            question, tries := (self.decisions.recall(question) or 0) + self.worked
        )
        way_on = "The next run tries them again."
        if tries >= TRIES:
            way_on = f"They did in {tries} runs, so only deleting {self.job} has them tried again."
        log.warning(f"{len(failed.ids):,} texts lack a score. {way_on}")
        return tries < TRIES


def _across(scores: np.ndarray) -> list[int]:
    """A few of the rows with a score, from the lowest to the highest."""
    rows = np.flatnonzero(np.isfinite(scores).any(1))
    rows = rows[np.argsort(np.nansum(scores[rows], 1), kind="stable")]
    return rows[np.linspace(0, len(rows) - 1, min(WITNESSES, len(rows))).astype(int)].tolist()
