"""Requests to a server that scores: their pace, their retries, and the key that they carry."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import requests

from aligned_probing.base.errors import UserError
from aligned_probing.base.progress import Progress

log = logging.getLogger(__name__)

WAITS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 32.0)  # over a minute in all, a quota's window
RETRIES_IF_NEVER_SEEN_ALIVE = 3
LONGEST_WAIT, CONNECT_SECONDS = 120, 5
BUSY = (408, 409, 429)
THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


class Stopped(Exception):
    """Another thread has failed, so this one sends nothing more."""


class Client:
    """Shared by threads, whose requests together lie `interval` seconds apart or more."""

    name: str
    pace_key: str  # of the config
    way_on: str  # ends every error
    key_header = ("Authorization", "Bearer {}")

    def __init__(self, url: str, variable: str | None, timeout: float, interval: float = 0) -> None:
        self._key = os.environ.get(variable, "").strip() if variable else ""
        # requests would quote a malformed header in its error.
        if variable and not re.fullmatch(r"[!-~]+", self._key):
            raise self.error(f"needs a key, and {variable} holds none. Set it.")
        self.url, self.timeout, self.interval = url, timeout, interval
        self.alive = False
        self.stopped, self.local, self.pace = threading.Event(), threading.local(), threading.Lock()
        self.next_slot = time.monotonic() + interval  # another job may have only just asked
        self.paused_until = 0.0

    def each(self, ask: Callable[[int], None], count: int, threads: int) -> None:
        """Calls `ask` with each number below `count`. After an error, those under way finish."""
        queue, progress = iter(range(1, count)), Progress(count, "texts")

        def work() -> None:
            try:
                for row in queue:
                    ask(row)
                    progress.advance()
            except Stopped:
                pass
            except BaseException:
                self.stopped.set()
                raise

        ask(0)  # alone, so that a bad key costs one request
        progress.advance()
        with ThreadPoolExecutor(threads) as pool:
            try:
                for worker in [pool.submit(work) for _ in range(min(threads, count))]:
                    worker.result()
            finally:
                self.stopped.set()

    def post(self, body: dict[str, Any]) -> requests.Response:
        """The first reply that waiting would not change."""
        retries = 0
        while True:
            self._wait_for_slot()
            try:
                reply = self._send(body)
            except requests.RequestException as error:
                problem, asked = f"cannot be reached ({type(error).__name__})", 0.0
            else:
                self.alive |= reply.status_code < 500
                if not self.may_pass(reply):
                    return reply
                problem, asked = self.describe(reply), _retry_after(reply)
            if asked > LONGEST_WAIT:
                raise self.error(f"{problem}, and asks to wait {asked:,.0f} s. Run again then.")
            if retries >= (len(WAITS) if self.alive else RETRIES_IF_NEVER_SEEN_ALIVE):
                raise self.error(
                    f"{problem}, {retries + 1} times. Check scorer.url, or lower {self.pace_key}."
                )
            wait = max(WAITS[retries], asked)
            log.info(f"{self.name} {problem}; trying again in {wait:g} s.")
            self.paused_until = max(self.paused_until, time.monotonic() + wait)
            retries += 1

    def may_pass(self, reply: requests.Response) -> bool:
        usual = reply.status_code in BUSY or reply.status_code >= 500
        told = reply.headers.get("x-should-retry")
        return not reply.ok and (told == "true" if told in ("true", "false") else usual)

    def describe(self, reply: requests.Response) -> str:
        # A server that refuses a key may quote a part of it.
        message = "" if reply.status_code == 401 else str(fault_of(reply).get("message", ""))
        message = message.replace(self._key, "[key]") if self._key else message
        message = "".join(filter(str.isprintable, " ".join(message.split())))
        return f"answered {reply.status_code}" + f" ({message[:200]})" * bool(message)

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.name} {problem} {self.way_on}")

    def _wait_for_slot(self) -> None:
        with self.pace:
            while (left := max(self.next_slot, self.paused_until) - time.monotonic()) > 0:
                if self.stopped.wait(left):
                    break
            if self.stopped.is_set():
                raise Stopped
            self.next_slot = time.monotonic() + self.interval

    def _send(self, body: dict[str, Any]) -> requests.Response:
        if not hasattr(self.local, "session"):
            self.local.session = requests.Session()
            # Or what is meant for this machine would go to a proxy.
            self.local.session.trust_env = urlsplit(self.url).hostname not in THIS_MACHINE
        # A key in the URL would reach error messages, and a redirect would pass the header on.
        timeout = (CONNECT_SECONDS, self.timeout)
        return self.local.session.post(
            self.url, json=body, auth=self._sign, timeout=timeout, allow_redirects=False
        )

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, it also keeps requests from sending a login that it finds in `~/.netrc`."""
        if self._key:
            request.headers[self.key_header[0]] = self.key_header[1].format(self._key)
        return request


def fault_of(reply: requests.Response) -> dict[str, Any]:
    """What an error says of itself, such as its `message`. Servers wrap that in several ways."""
    with suppress(ValueError, AttributeError):
        found = (whole := reply.json()).get("error") or whole.get("detail") or whole
        return found if isinstance(found, dict) else {"message": str(found)}
    return {}


def _retry_after(reply: requests.Response) -> float:
    with suppress(KeyError, ValueError):
        return float(reply.headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(reply.headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(reply.headers["retry-after"]).timestamp() - time.time()
    return 0
