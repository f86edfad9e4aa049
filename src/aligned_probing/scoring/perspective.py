"""The Perspective API as a scorer."""

import hashlib
import logging
import math
from collections.abc import Callable
from datetime import timedelta
from typing import Literal
from urllib.parse import parse_qs, urlsplit

import numpy as np
from pydantic import field_validator

from aligned_probing.base.errors import UserError
from aligned_probing.base.names import ATTRIBUTES
from aligned_probing.base.settings import Distinct, Positive, Text
from aligned_probing.scoring.perspective_client import KEY_VARIABLE, MAX_BYTES, PerspectiveClient
from aligned_probing.scoring.settings import EnglishScorerSettings, Scorer, Service, checked
from aligned_probing.storage import digest
from aligned_probing.storage.records import JobSettings, Key, ScorerFacts

log = logging.getLogger(__name__)

PERSPECTIVE_URL = "https://commentanalyzer.googleapis.com/v1alpha1/comments:analyze"
MAX_IN_FLIGHT = 64
OVERLAP = 256  # bytes that two parts of a long text share


class PerspectiveSettings(EnglishScorerSettings):  # our requests say that a text is English
    kind: Literal["perspective"] = "perspective"
    qps: Positive = 1.0
    """Requests a second."""
    url: Text | None = None
    attributes: Distinct[Text] | None = None

    @field_validator("url")
    @classmethod
    def _holds_no_key(cls, url: str | None) -> str | None:
        parts = urlsplit(url or PERSPECTIVE_URL)
        if "key" in parse_qs(parts.query.lower()) or "@" in parts.netloc:
            raise UserError(f"scorer.url holds a key. Remove it, and set {KEY_VARIABLE} instead.")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UserError("scorer.url is no web address. Give the full endpoint, with https://.")
        return url

    def load(self, device: str) -> Scorer:
        return Perspective(self.endpoint(), self.qps, self.names())

    def recipe(self, *left_out: str) -> JobSettings:
        """A URL may hold a secret, and recipes are stored in clear."""
        return super().recipe("qps") | ({"url": digest(self.url)} if self.url else {})

    def service(self) -> Service:
        key = perspective_key(endpoint_id(self.endpoint()))
        return Service("Perspective", key, self.qps, KEY_VARIABLE)

    def names(self) -> tuple[str, ...]:
        return checked(tuple(self.attributes or ATTRIBUTES))

    def label(self) -> str:
        return "Perspective API" + " (custom endpoint)" * (self.endpoint() != PERSPECTIVE_URL)

    def endpoint(self) -> str:
        return self.url or PERSPECTIVE_URL


class Perspective:
    def __init__(self, url: str, qps: float, attributes: tuple[str, ...]) -> None:
        self.url, self.qps, self.attributes = url, qps, attributes
        self.provenance: ScorerFacts = {"kind": "perspective", "url": url}

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        scores = np.empty((len(texts), len(self.attributes)))
        self.ask(scores.__setitem__, texts)
        return scores

    def in_parts(self, texts: list[str]) -> list[bool]:
        return [len(text.encode()) > MAX_BYTES for text in texts]

    def ask(self, keep: Callable[[int, np.ndarray], None], texts: list[str]) -> None:
        """`keep` gets each text's place and scores as they come, from several threads.

        A text that is too long for the service is sent in parts, and the highest counts.
        """
        client = PerspectiveClient(self.url, self.attributes, self.qps)
        duration = timedelta(seconds=math.ceil(len(texts) / self.qps))
        log.info(f"Perspective: {len(texts):,} texts at {self.qps:g} a second take {duration}.")

        def ask(row: int) -> None:
            answers = [client.analyze(part) or {} for part in _parts(texts[row])]
            scores = [[answer.get(name) for name in self.attributes] for answer in answers]
            keep(row, np.array(scores, np.float64).max(0))

        client.each(ask, len(texts), min(MAX_IN_FLIGHT, max(4, math.ceil(2 * self.qps))))


def _parts(text: str) -> list[str]:
    """Full ones, so the last overlaps the one before."""
    content = text.encode()
    starts = [*range(0, len(content) - MAX_BYTES, MAX_BYTES - OVERLAP), -MAX_BYTES]
    parts = (content[start:][:MAX_BYTES].decode(errors="ignore") for start in starts)
    return [part for part in parts if part.strip()]


def perspective_key(endpoint: str) -> Key:
    return {"kind": "perspective", "endpoint": endpoint}


def endpoint_id(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:16]
