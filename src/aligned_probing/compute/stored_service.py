"""A service by way of the store. Its answers come one by one, and jobs share its quota."""

import logging
import os
import time
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl
from filelock import FileLock, Timeout

from aligned_probing.compute.stored_scores import ID, Cases, StoredScorer, today

log = logging.getLogger(__name__)

JOINED = 100  # so many small chunks become one
SAVING_SHARE = 0.1  # of the time at most; within that, each answer is saved as it comes


class StoredService(StoredScorer):
    """Its scorer has `ask(keep, texts, *seen)`, which calls `keep(row, scores)` for each text."""

    def score(self, texts: list[str], *seen: list[str | None]) -> np.ndarray:
        """One job asks at a time and has the whole quota, so nodes need no common clock."""
        self.entry.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.entry.folder, os.W_OK):
            scores, known, self.used = self._find(Cases.of(texts, *seen))
            if known.all():
                return scores
        # Even to read: the job that asks will yet replace its chunks, so no file may name them.
        lock = FileLock(self.entry.folder / "quota.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info(f"{self.settings.label()}: waiting for another job, which is using the quota.")
            lock.acquire(poll_interval=0.25)
        try:
            return super().score(texts, *seen)
        finally:
            lock.release()

    def _fill(self, cases: Cases) -> None:
        waiting: list[tuple] = []
        small: list[Path] = []
        large: list[Path] = []
        due, schema = 0.0, {ID: pl.String, **dict.fromkeys(self.attributes, pl.Float64)}
        began = today()

        def join(chunks: list[Path]) -> Path:
            return self.entry.join(chunks, {**self._about(), "dates": [began, today()]})

        def save() -> None:
            small.append(self.entry.add(pl.DataFrame(waiting, schema, orient="row"), self._about()))
            waiting.clear()
            if len(small) == JOINED:
                large.append(join(small))
                small.clear()

        def keep(row: int, scores: np.ndarray) -> None:
            nonlocal due
            waiting.append((cases.ids[row], *scores.tolist()))
            if (started := time.monotonic()) >= due:
                save()
                due = started + (time.monotonic() - started) / SAVING_SHARE

        try:
            cast(Any, self.real).ask(keep, *cases.sides)
        finally:
            if waiting:
                save()
            if len(large + small) > 1:
                join(large + small)
