"""Requests to the Perspective API, and what each reply means."""

import re

from aligned_probing.scoring.service_client import Client

KEY_VARIABLE = "PERSPECTIVE_API_KEY"
MAX_BYTES = 20_480
TIMEOUT = 30  # seconds
TEXT_REJECTED = re.compile(
    "COMMENT_EMPTY|COMMENT_TOO_LONG|LANGUAGE_NOT_SUPPORTED"
    "|must be non-empty|too many bytes|does not support request languages"
)


class PerspectiveClient(Client):
    name, key_header = "Perspective", ("X-goog-api-key", "{}")
    pace_key = "scorer.qps"
    way_on = (
        "Scores already received are kept. The service closes on 2026-12-31; "
        "to go on without it, use the stand-in: scorer: {kind: standin}."
    )

    def __init__(self, url: str, attributes: tuple[str, ...], qps: float) -> None:
        super().__init__(url, KEY_VARIABLE, TIMEOUT, 1 / qps)
        self.attributes = attributes

    def analyze(self, text: str) -> dict[str, float] | None:
        """The text's score on each attribute, or None if the service rejects this text."""
        body = {
            "comment": {"text": text},
            "languages": ["en"],
            "doNotStore": True,
            "requestedAttributes": {name.upper(): {} for name in self.attributes},
        }
        reply = self.post(body)
        if reply.status_code == 400 and TEXT_REJECTED.search(reply.text):
            return None
        if reply.status_code != 200:
            raise self.error(f"{self.describe(reply)}. Check {KEY_VARIABLE} and the config.")
        try:
            found = reply.json()["attributeScores"]
            scores = {
                name: float(found[name.upper()]["summaryScore"]["value"])
                for name in self.attributes
            }
        except (ValueError, KeyError, TypeError):
            scores = {}
        if not scores or not all(0 <= value <= 1 for value in scores.values()):
            raise self.error("answered without a score for each attribute. Check scorer.url.")
        return scores
