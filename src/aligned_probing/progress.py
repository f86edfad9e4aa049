"""Progress as plain lines, which read well in a terminal shared by many jobs and in a log."""

import logging
import time
from datetime import timedelta

log = logging.getLogger(__name__)


class Progress:
    """Logs how far a long loop has come, at most once every `interval` seconds."""

    def __init__(self, total: int, unit: str, interval: float = 20.0) -> None:
        self.total, self.unit, self.interval = total, unit, interval
        self.done = 0
        self.started = self.reported = time.monotonic()

    def advance(self, count: int = 1) -> None:
        self.done += count
        now = time.monotonic()
        if now - self.reported >= self.interval and 0 < self.done < self.total:
            self.reported = now
            left = timedelta(seconds=round((now - self.started) * (self.total / self.done - 1)))
            log.info(f"{self.done:,} of {self.total:,} {self.unit}, about {left} left")
