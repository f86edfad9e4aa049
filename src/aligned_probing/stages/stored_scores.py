"""A scorer by way of the store: a text that it holds is never scored again."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from aligned_probing import names
from aligned_probing.errors import UserError
from aligned_probing.progress import Progress
from aligned_probing.scoring import scorers
from aligned_probing.scoring.kinds import PerspectiveSettings, ScorerSettings
from aligned_probing.storage import Record
from aligned_probing.store import SAVE_SECONDS, Entry

# In the store a column holds NaN where the scorer gave no score, and null where it was not asked.
ID = "text_id"
CPU_CHARACTERS, GPU_CHARACTERS = 2**16, 2**21  # a block
FIRST_BLOCK = 8  # texts


def text_ids(texts: Sequence[str], prompts: Sequence[str | None] | None = None) -> pl.Series:
    """A text's id as a prompt. For a scorer that reads prompts, that of its prompt goes with it."""
    ids = [names.prompt_id(text) for text in texts]
    if prompts is not None:
        ids = [i + names.prompt_id(p) if p else i for i, p in zip(ids, prompts, strict=True)]
    return pl.Series(ID, ids, pl.String)


class StoredScorer:
    """A `scorers.Scorer`, which loads the real one only for what the store cannot tell."""

    def __init__(self, settings: ScorerSettings, entry: Entry, device: str) -> None:
        self.settings, self.entry, self.device = settings, entry, device
        said = (record["facts"].get("scorer_facts") for record in entry.records())
        self.provenance: Record = dict(next(filter(None, said), None) or self.real.provenance)
        self.attributes = settings.names() or tuple(self.provenance["labels"])
        self.chunks: list[str] = []
        self.dates: list[str] = []

    @cached_property
    def real(self) -> scorers.Scorer:
        return scorers.load_scorer(self.settings, device=self.device, cache=self.entry.folder)

    def score(self, texts: list[str], *prompts: list[str | None]) -> np.ndarray:
        ids = text_ids(texts, *prompts)
        scores, missing = self._find(ids)
        if not missing:
            return scores
        # Longest first, in the same order on every run, so that a resumed job has the same blocks.
        missing.sort(key=lambda row: -len(texts[row]))
        progress = Progress(len(missing), "texts")
        with self.entry.adding(self._about) as add:
            for block in self._blocks(missing, lambda row: len(texts[row])):
                before = ([side[row] for row in block] for side in prompts)
                new = self.real.score([texts[row] for row in block], *before)
                add(pl.DataFrame([ids.gather(block), *map(pl.Series, self.attributes, new.T)]))
                progress.advance(len(block))
        scores, missing = self._find(ids)
        if missing:
            raise UserError(f"{self.entry.folder} lost rows while this job ran. Run it again.")
        return scores

    def _about(self) -> Record:
        today = time.strftime("%Y-%m-%d", time.gmtime())
        dates = self.real.provenance.get("dates") or [today, today]
        return {"scorer_facts": self.provenance, "dates": dates}

    def _find(self, ids: pl.Series) -> tuple[np.ndarray, list[int]]:
        """The stored scores, (texts, attributes), and the rows that lack any."""
        scores = np.full((len(ids), len(self.attributes)), np.nan)
        known, row_of = np.zeros(scores.shape, bool), {id: row for row, id in enumerate(ids)}
        self.chunks, self.dates = [], []
        for chunk in self.entry.find(ids):
            rows, count = np.array([row_of[id] for id in chunk.rows[ID]]), known.sum()
            for column, name in enumerate(self.attributes):
                if (held := chunk.rows.get_column(name, default=None)) is not None:
                    new = held.is_not_null().to_numpy() & ~known[rows, column]
                    scores[rows[new], column], known[rows[new], column] = held.to_numpy()[new], True
            if known.sum() > count:
                self.chunks.append(chunk.id)
                self.dates += chunk.provenance["dates"]
        return scores, np.flatnonzero(~known.all(1)).tolist()

    def _blocks(self, rows: list[int], length: Callable[[int], int]) -> Iterator[list[int]]:
        """The texts of each call, which is what a kill can cost."""
        if isinstance(self.settings, PerspectiveSettings):  # it saves each answer by itself
            yield rows
        elif self.settings.on_gpu:  # a network's rounding depends on the block, so no clock may
            budget = CPU_CHARACTERS if self.device == "cpu" else GPU_CHARACTERS
            while rows:
                count = math.ceil(budget / length(rows[0]))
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
