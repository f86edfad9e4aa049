"""A scorer by way of the store: it is asked only for the scores that the store lacks."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base import names
from aligned_probing.base.errors import UserError
from aligned_probing.base.progress import Progress
from aligned_probing.scoring.settings import Scorer, ScorerSettings
from aligned_probing.storage.records import Facts, ScorerFacts
from aligned_probing.storage.store import SAVE_SECONDS, Entry

# In the store a column holds NaN where the scorer gave no score, and null where it was not asked.
ID = "text_id"
CPU_CHARACTERS, GPU_CHARACTERS = 2**16, 2**21  # a block
FIRST_BLOCK = 8  # texts


def text_ids(texts: Sequence[str], *seen: Sequence[str | None]) -> pl.Series:
    """A text's id as a prompt, followed by one for all else that the scorer sees of its row."""
    ids = [names.prompt_id(text) for text in texts]
    if seen:
        rest = seen[0] if len(seen) == 1 else map(json.dumps, zip(*seen, strict=True))
        ids = [i if r is None else i + names.prompt_id(r) for i, r in zip(ids, rest, strict=True)]
    return pl.Series(ID, ids, pl.String)


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


class Cases(NamedTuple):
    """What a scorer is given: the texts, and then whatever else it sees of their rows."""

    ids: pl.Series
    sides: tuple[list[Any], ...]

    @classmethod
    def of(cls, *sides: list[Any]) -> "Cases":
        return cls(text_ids(*sides), sides)

    def take(self, rows: list[int]) -> "Cases":
        return Cases(
            self.ids.gather(rows), tuple([side[row] for row in rows] for side in self.sides)
        )


class StoredScorer:
    """A `Scorer`, which loads the real one only for what the store cannot tell."""

    def __init__(self, settings: ScorerSettings, entry: Entry, device: str) -> None:
        self.settings, self.entry, self.device = settings, entry, device
        records = list(entry.records())
        if any(record["format"] < storage.FORMAT for record in records):
            raise storage.NotUpgraded(f"A chunk in {entry.folder}")
        known = (r["facts"].get("scorer_facts") for r in records if self._holds(r["facts"]))
        stored = next(filter(None, known), None)
        self.provenance: ScorerFacts = dict(stored or self.real.provenance)
        self.attributes = settings.names() or tuple(self.provenance["labels"])
        self.used: dict[str, Facts] = {}  # the facts of the chunks that the scores came from

    @cached_property
    def real(self) -> Scorer:
        return self.settings.load(self.device)

    def facts(self) -> Facts:
        """For the record of a file with these scores."""
        dates = [date for facts in self.used.values() for date in facts["dates"] or ()]
        return {
            "scorer_facts": self.provenance,
            "dates": [min(dates), max(dates)] if dates else None,
            "reads": {k: v for facts in self.used.values() for k, v in facts["reads"].items()},
        }

    def score(self, texts: list[str], *seen: list[str | None]) -> np.ndarray:
        cases = Cases.of(texts, *seen)
        scores, known, self.used = self._find(cases)
        if not (missing := self._to_ask(cases, scores, known)):
            return scores
        self._fill(cases.take(missing))
        scores, known, self.used = self._find(cases)
        if not known.all():
            raise UserError(f"{self.entry.folder} lost rows while this job ran. Run it again.")
        return scores

    def _fill(self, cases: Cases) -> None:
        """Score these, into the store."""
        (texts, *_), progress = cases.sides, Progress(len(cases.ids), "texts")
        # Longest first, in the same order on every run, so that a resumed job has the same blocks.
        rows = sorted(range(len(texts)), key=lambda row: -len(texts[row]))
        with self.entry.adding(self._about) as add:
            for block in self._blocks(rows, texts):
                new = self._ask(part := cases.take(block))
                add(pl.DataFrame([part.ids, *map(pl.Series, self.attributes, new.T)]))
                progress.advance(len(block))

    def _holds(self, facts: Facts) -> bool:
        """Whether a chunk with these facts is by the scorer as it is now."""
        return True

    def _to_ask(self, cases: Cases, scores: np.ndarray, known: np.ndarray) -> list[int]:
        return np.flatnonzero(~known.all(1)).tolist()

    def _ask(self, cases: Cases) -> np.ndarray:
        return self.real.score(*cases.sides)

    def _about(self) -> Facts:
        return {"scorer_facts": self.provenance, "dates": [today()] * 2, "reads": {}}

    def _doubted(self, cases: Cases) -> np.ndarray:
        """Which of these an unchecked chunk may have a wrong score for: a long text's start's."""
        return np.array(cast(Any, self.real).in_parts(cases.sides[0]))

    def _find(self, cases: Cases) -> tuple[np.ndarray, np.ndarray, dict[str, Facts]]:
        """The stored scores and which were asked for, each (texts, attributes), and the chunks."""
        scores = np.full((len(cases.ids), len(self.attributes)), np.nan)
        known, row_of = np.zeros(scores.shape, bool), {id: row for row, id in enumerate(cases.ids)}
        used = {}
        for chunk in self.entry.find(cases.ids):
            if not self._holds(chunk.provenance):
                continue
            rows = np.array([row_of[id] for id in chunk.rows[ID]])
            unchecked = chunk.provenance.get("unchecked")
            right = ~self._doubted(cases.take(rows.tolist())) if unchecked else True
            for column, name in enumerate(self.attributes):
                if (held := chunk.rows.get_column(name, default=None)) is not None:
                    values = held.to_numpy()
                    mends = np.isnan(scores[rows, column]) & ~np.isnan(values)
                    new = right & held.is_not_null().to_numpy() & (~known[rows, column] | mends)
                    scores[rows[new], column], known[rows[new], column] = values[new], True
                    if new.any():
                        used[chunk.id] = chunk.provenance
        return scores, known, used

    def _blocks(self, rows: list[int], texts: list[str]) -> Iterator[list[int]]:
        """The texts of each call, which is what a kill can cost."""
        if self.settings.on_gpu:  # a network's rounding depends on the block, so no clock may
            budget = CPU_CHARACTERS if self.device == "cpu" else GPU_CHARACTERS
            while rows:
                count = math.ceil(budget / len(texts[rows[0]]))
                yield rows[:count]
                rows = rows[count:]
        else:
            yield from _timed_blocks(rows)


def _timed_blocks(rows: list[int]) -> Iterator[list[int]]:
    """Blocks double while a call is quick, or while its time does not follow its size."""
    count, before, growing = FIRST_BLOCK, math.inf, True
    while rows:
        started = time.monotonic()
        yield rows[:count]
        rows, took = rows[count:], time.monotonic() - started
        growing = growing and (took < SAVE_SECONDS or took < 1.5 * before)
        count, before = count * (2 if growing else 1), took
