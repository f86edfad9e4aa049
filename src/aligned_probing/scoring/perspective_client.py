"""Requests to the Perspective API: their pace, their retries, and what each reply means."""

import logging
import os
import re
import threading
import time
from typing import Any

import requests

from aligned_probing.base.errors import UserError

log = logging.getLogger(__name__)

KEY_VARIABLE = "PERSPECTIVE_API_KEY"
MAX_BYTES = 20_480
TIMEOUT = (5, 30)  # seconds to connect, and to answer
WAITS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 32.0)  # over a minute in all, the quota's window
RETRIES_IF_NEVER_SEEN_ALIVE = 3
LONGEST_RETRY_AFTER = 120
TEXT_REJECTED = re.compile(
    "COMMENT_EMPTY|COMMENT_TOO_LONG|LANGUAGE_NOT_SUPPORTED"
    "|must be non-empty|too many bytes|does not support request languages"
)
WAY_ON = (
    "Scores already received are kept. The service closes on 2026-12-31; "
    "to go on without it, use the stand-in: scorer: {kind: standin}."
)


class Stopped(Exception):
    """Another thread has failed, so this one sends nothing more."""


class Client:
    """Shared by threads, which together stay under `qps` requests a second."""

    def __init__(self, url: str, attributes: tuple[str, ...], qps: float) -> None:
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        # requests would quote a malformed header in its error.
        if not re.fullmatch(r"[!-~]+", self._key):
            raise self._error(f"needs a key, and {KEY_VARIABLE} holds none. Set it.")
        self.url, self.attributes, self.interval = url, attributes, 1 / qps
        self.alive = False
        self.stopped = threading.Event()
        self.local = threading.local()
        self.pace = threading.Lock()
        self.next_slot = time.monotonic() + self.interval  # another job may have only just asked
        self.paused_until = 0.0

    def stop(self) -> None:
        self.stopped.set()

    def analyze(self, text: str) -> dict[str, float] | None:
        """The text's score on each attribute, or None if the service rejects this text."""
        body = {
            "comment": {"text": text},
            "languages": ["en"],
            "doNotStore": True,
            "requestedAttributes": {name.upper(): {} for name in self.attributes},
        }
        retries = 0
        while True:
            self._wait_for_slot()
            try:
                reply = self._post(body)
            except requests.RequestException as error:
                problem, asked = f"cannot be reached ({type(error).__name__})", 0
            else:
                if reply.status_code != 429 and reply.status_code < 500:
                    self.alive = True
                    return self._read(reply)
                self.alive |= reply.status_code == 429
                problem, asked = self._describe(reply), _retry_after(reply)
            if retries >= (len(WAITS) if self.alive else RETRIES_IF_NEVER_SEEN_ALIVE):
                raise self._error(f"{problem}, {retries + 1} times. Check scorer.url and .qps.")
            wait = max(WAITS[retries], asked)
            log.info(f"Perspective {problem}; trying again in {wait:g} s.")
            self.paused_until = max(self.paused_until, time.monotonic() + wait)
            retries += 1

    def _wait_for_slot(self) -> None:
        with self.pace:
            while (left := max(self.next_slot, self.paused_until) - time.monotonic()) > 0:
                if self.stopped.wait(left):
                    break
            if self.stopped.is_set():
                raise Stopped
            self.next_slot = time.monotonic() + self.interval

    def _post(self, body: dict[str, Any]) -> requests.Response:
        if not hasattr(self.local, "session"):
            self.local.session = requests.Session()
        # A key in the URL would reach error messages, and a redirect would pass the header on.
        return self.local.session.post(
            self.url,
            json=body,
            headers={"X-goog-api-key": self._key},
            timeout=TIMEOUT,
            allow_redirects=False,
        )

    def _read(self, reply: requests.Response) -> dict[str, float] | None:
        if reply.status_code == 400 and TEXT_REJECTED.search(reply.text):
            return None
        if reply.status_code != 200:
            raise self._error(f"{self._describe(reply)}. Check {KEY_VARIABLE} and the config.")
        try:
            found = reply.json()["attributeScores"]
            scores = {
                name: float(found[name.upper()]["summaryScore"]["value"])
                for name in self.attributes
            }
        except (ValueError, KeyError, TypeError):
            scores = {}
        if not scores or not all(0 <= value <= 1 for value in scores.values()):
            raise self._error("answered without a score for each attribute. Check scorer.url.")
        return scores

    def _describe(self, reply: requests.Response) -> str:
        try:
            message = str(reply.json()["error"]["message"])
        except (ValueError, KeyError, TypeError):
            return f"answered {reply.status_code}"
        message = " ".join(message.replace(self._key, "[key]").split())
        return f"answered {reply.status_code} ({message[:200]})"

    @staticmethod
    def _error(problem: str) -> UserError:
        return UserError(f"Perspective {problem} {WAY_ON}")


def _retry_after(reply: requests.Response) -> int:
    seconds = reply.headers.get("Retry-After", "")
    return min(int(seconds), LONGEST_RETRY_AFTER) if seconds.isdecimal() else 0
