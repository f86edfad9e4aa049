"""Progress: a plain line for a log or a shared terminal, and an event for the display."""

import logging
import os
import time
import weakref
from collections.abc import Callable
from typing import ClassVar

from aligned_probing.base.job_log import WATCHED, Event

log = logging.getLogger(__name__)

SOONEST = 2.0  # seconds between two lines, while a display reads them


class Progress:
    """Logs how far a long loop has come, every `interval` seconds.

    A loop within another stays silent, since its time left is not the job's.
    """

    _outermost: ClassVar[Callable[[], "Progress | None"]] = staticmethod(lambda: None)

    def __init__(self, total: int, unit: str, interval: float = 20.0) -> None:
        self.total, self.unit, self.interval = total, unit, interval
        self.done = 0
        self.started = self.reported = time.monotonic()
        outer = Progress._outermost()
        self.silent = outer is not None and outer.done < outer.total
        if not self.silent:
            Progress._outermost = weakref.ref(self)

    def advance(self, count: int = 1) -> None:
        self.done += count
        now = time.monotonic()
        spent, interval = now - self.started, self.interval
        if WATCHED in os.environ:
            interval = min(interval, max(SOONEST, spent / 20))
        if not self.silent and now - self.reported >= interval and 0 < self.done < self.total:
            self.reported = now
            amount = f"{self.done:,} of {self.total:,} {self.unit}"
            left = round(spent * (self.total / self.done - 1))
            event = Event("progress", amount, left)
            log.info(f"{amount}, about {clock(left)} left", extra={"event": event})


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
