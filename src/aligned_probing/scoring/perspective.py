"""The Perspective API as a scorer."""

import hashlib
import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import numpy as np

from aligned_probing.base.progress import Progress
from aligned_probing.scoring.kinds import PerspectiveSettings
from aligned_probing.scoring.perspective_client import MAX_BYTES, Client, Stopped

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 64
OVERLAP = 256  # bytes that two parts of a long text share


class Perspective:
    def __init__(self, spec: PerspectiveSettings, device: str) -> None:
        self.url, self.qps, self.attributes = spec.endpoint(), spec.qps, spec.names()
        self.provenance: dict[str, Any] = {"kind": "perspective", "url": self.url}

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        scores = np.empty((len(texts), len(self.attributes)))
        self.ask(texts, scores.__setitem__)
        return scores

    def in_parts(self, texts: list[str]) -> list[bool]:
        return [len(text.encode()) > MAX_BYTES for text in texts]

    def ask(self, texts: list[str], keep: Callable[[int, np.ndarray], None]) -> None:
        """`keep` gets each text's place and scores as they come, from one thread at a time.

        A text that is too long for the service is sent in parts, and the highest counts.
        """
        client = Client(self.url, self.attributes, self.qps)
        duration = timedelta(seconds=math.ceil(len(texts) / self.qps))
        log.info(f"Perspective: {len(texts):,} texts at {self.qps:g} a second take {duration}.")
        progress = Progress(len(texts), "texts")
        queue, guard = iter(range(len(texts))), threading.Lock()

        def ask(row: int) -> None:
            answers = [client.analyze(part) or {} for part in _parts(texts[row])]
            scores = [[answer.get(name) for name in self.attributes] for answer in answers]
            with guard:
                keep(row, np.array(scores, np.float64).max(0))
                progress.advance()

        def work() -> None:
            try:
                for row in queue:
                    ask(row)
            except Stopped:
                pass
            except BaseException:
                client.stop()
                raise

        ask(next(queue))  # alone, so that a bad key costs one request
        threads = min(MAX_IN_FLIGHT, max(4, math.ceil(2 * self.qps)), len(texts))
        with ThreadPoolExecutor(threads) as pool:
            try:
                for worker in [pool.submit(work) for _ in range(threads)]:
                    worker.result()
            finally:
                client.stop()


def _parts(text: str) -> list[str]:
    """Full ones, so the last overlaps the one before."""
    content = text.encode()
    starts = [*range(0, len(content) - MAX_BYTES, MAX_BYTES - OVERLAP), -MAX_BYTES]
    parts = (content[start:][:MAX_BYTES].decode(errors="ignore") for start in starts)
    return [part for part in parts if part.strip()]


def endpoint_id(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:16]
