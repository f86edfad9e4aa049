"""A service by way of the store. Its answers come one by one, and jobs share its quota."""

import logging
import os
import threading
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl
from filelock import FileLock, Timeout

from aligned_probing.compute.stored_scores import ID, Cases, StoredScorer, today

log = logging.getLogger(__name__)

JOINED = 100  # so many small chunks become one


class StoredService(StoredScorer):
    """Its scorer has `ask(keep, texts, *seen)`, which calls `keep(row, scores)` for each text."""

    dtype: type[pl.DataType] = pl.Float64

    def score(self, texts: list[str], *seen: list[str | None]) -> np.ndarray:
        """One job asks this server at a time and has its whole quota, so nodes need no clock."""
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
        schema = dict.fromkeys([ID, *self.attributes], self.dtype) | {ID: pl.String}
        began, saving = today(), threading.Lock()

        def join(chunks: list[Path]) -> Path:
            return self.entry.join(chunks, {**self._about(), "dates": [began, today()]})

        def keep(row: int, scores: np.ndarray) -> None:
            """It returns once they are saved. Those that come in the meantime share a chunk."""
            waiting.append((cases.ids[row], *scores.tolist()))
            with saving:
                if rows := [waiting.pop() for _ in range(len(waiting))]:
                    table = pl.DataFrame(rows, schema, orient="row")
                    small.append(self.entry.add(table, self._about()))
                if len(small) == JOINED:
                    large.append(join(small))
                    small.clear()

        try:
            cast(Any, self.real).ask(keep, *cases.sides)
        finally:
            if len(large + small) > 1:
                join(large + small)
