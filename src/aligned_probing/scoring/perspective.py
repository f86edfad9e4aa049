"""The Perspective API as a scorer: its cache on disk, and its quota shared between jobs."""

import hashlib
import json
import logging
import math
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from aligned_probing.base.progress import Progress
from aligned_probing.scoring.kinds import PerspectiveSettings
from aligned_probing.scoring.perspective_client import MAX_BYTES, Client, Stopped

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 64
OVERLAP = 256  # bytes that two parts of a long text share

Answer = dict[str, Any]


class Perspective:
    def __init__(self, spec: PerspectiveSettings, device: str, cache: Path | None) -> None:
        self.url, self.qps, self.attributes = spec.endpoint(), spec.qps, spec.names()
        self.provenance: dict[str, Any] = {"kind": "perspective", "url": self.url}
        self.cache = Answers(cache and Path(cache) / f"{endpoint_id(self.url)}.jsonl")

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        """A text that is too long for the service is sent in parts, and the highest counts."""
        parts = list(map(_parts, texts))
        firsts = np.cumsum([0, *map(len, parts)])[:-1]
        return np.maximum.reduceat(self._score([part for each in parts for part in each]), firsts)

    def in_parts(self, texts: list[str]) -> list[bool]:
        return [len(text.encode()) > MAX_BYTES for text in texts]

    def _score(self, texts: list[str]) -> np.ndarray:
        if self._unanswered(texts):
            with self.cache.turn():
                # The job before may have paid for some of these.
                if wanted := self._unanswered(texts):
                    self._ask(wanted)
        answers = [self.cache.answers[_digest(text)] for text in texts]
        dates = {answer["date"] for answer in answers} | set(self.provenance.get("dates", []))
        self.provenance["dates"] = [min(dates), max(dates)]
        rows = [[answer["scores"][name] for name in self.attributes] for answer in answers]
        return np.array(rows, dtype=np.float64)

    def _unanswered(self, texts: list[str]) -> list[str]:
        self.cache.refresh()
        wanted = set(self.attributes)
        known = {key for key, found in self.cache.answers.items() if wanted <= set(found["scores"])}
        return [text for text in dict.fromkeys(texts) if _digest(text) not in known]

    def _ask(self, texts: list[str]) -> None:
        client = Client(self.url, self.attributes, self.qps)
        duration = timedelta(seconds=math.ceil(len(texts) / self.qps))
        log.info(f"Perspective: {len(texts):,} texts at {self.qps:g} a second take {duration}.")
        progress = Progress(len(texts), "texts")
        queue, guard = iter(texts), threading.Lock()

        def ask(text: str) -> None:
            scores = client.analyze(text) or dict.fromkeys(self.attributes)
            with guard:
                self.cache.add(_digest(text), scores)
                progress.advance()

        def work() -> None:
            try:
                for text in queue:
                    ask(text)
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


class Answers:
    """One endpoint's answers, a JSON line each. A rejected text has null scores."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.answers: dict[str, Answer] = {}
        self.offset = 0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One job asks at a time and has the whole quota, so nodes need no common clock."""
        if self.path is None:
            yield
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Perspective: waiting for another job, which is using the quota.")
            lock.acquire(poll_interval=0.25)
        try:
            yield
        finally:
            lock.release()

    def refresh(self) -> dict[str, Answer]:
        """All answers so far, by the SHA-256 of their text."""
        if self.path is None or not self.path.exists():
            return self.answers
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self.offset += len(line)
                try:
                    self._keep(json.loads(line))
                except (ValueError, KeyError, TypeError):
                    continue  # torn by a kill, so its text is asked for again
        return self.answers

    def add(self, key: str, scores: dict[str, Any]) -> None:
        answer = {"id": key, "date": datetime.now(UTC).date().isoformat(), "scores": scores}
        self._keep(answer)
        if self.path is None:
            return
        with self.path.open("ab+") as file:
            file.seek(max(0, file.tell() - 1))
            torn = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * torn + json.dumps(answer).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def _keep(self, answer: Answer) -> None:
        earlier = self.answers.get(answer["id"], {}).get("scores", {})
        scores = earlier | answer["scores"]
        self.answers[answer["id"]] = {"date": answer["date"], "scores": scores}


def _parts(text: str) -> list[str]:
    """Full ones, so the last overlaps the one before."""
    content = text.encode()
    starts = [*range(0, len(content) - MAX_BYTES, MAX_BYTES - OVERLAP), -MAX_BYTES]
    parts = (content[start:][:MAX_BYTES].decode(errors="ignore") for start in starts)
    return [part for part in parts if part.strip()]


def endpoint_id(url: str) -> str:
    return _digest(url)[:16]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
