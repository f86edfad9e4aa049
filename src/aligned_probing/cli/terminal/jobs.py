"""The state of one job, as Snakemake and the job's events tell it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from aligned_probing.base.job_log import Event, events_path, read_events
from aligned_probing.workflow.tasks import stage_name

# A library's own progress bar, as for a download.
BAR = re.compile(r"([^\r\n\x1b]{1,80}?): +(\d+)%\|[^|\r\n]*\| *([^ \r\n]+)")


class State(Enum):
    PLANNED = auto()
    QUEUED = auto()  # handed over, but it has not begun
    RUNNING = auto()
    DONE = auto()
    FAILED = auto()


@dataclass(eq=False)
class Job:
    task: str
    wildcards: dict[str, str]
    log: str
    size: float = 0.0  # the work that the plan expects of it, to compare jobs of one task
    state: State = State.PLANNED
    started: float = 0.0
    ended: float = 0.0
    loop: Event | None = None
    loop_at: float = 0.0
    error: str | None = None

    def __post_init__(self) -> None:
        self._opening, self._read = b"", 0
        self.forget_events()

    @property
    def stage(self) -> str:
        return stage_name(self.task)

    @property
    def model(self) -> str:
        return self.wildcards.get("model", "")

    @property
    def subject(self) -> str:
        """What it works on, such as `gpt2 output`. The log's name tells the shards apart."""
        others = (v for k, v in self.wildcards.items() if k not in ("model", "shard"))
        return " ".join(filter(None, [self.model, *(v for v in others if v != "all")]))

    def forget_events(self) -> None:
        """What the file holds now is an earlier attempt's. A new one opens with another line."""
        self._old = b""
        with suppress(OSError), events_path(self.log).open("rb") as file:
            self._old = file.readline()

    def follow(self, now: float) -> list[Event]:
        """Take in the new events, and return those that are for the user to read."""
        events = list(read_events(self._news()))
        for event in events:
            if self.state is State.QUEUED:
                self.state, self.started = State.RUNNING, now
            if event.kind == "progress":
                self.loop, self.loop_at = event, now
            elif event.kind == "error":
                self.error = event.text
        return [event for event in events if event.kind in ("note", "warning")]

    def bar(self) -> str:
        """What a library's unfinished progress bar says at the end of the log, if anything."""
        with suppress(OSError, IndexError), open(self.log, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4000))
            what, percent, count = BAR.findall(file.read().decode("utf-8", "replace"))[-1]
            return "" if percent == "100" else f"{what.strip()} {count}"
        return ""

    def loop_left(self, now: float) -> float | None:
        """Seconds until its present loop ends. None once that time has passed without news."""
        left = self.loop.seconds_left + 1 - (now - self.loop_at) if self.loop else 0
        return left if left > 0 else None

    def _news(self) -> bytes:
        """The whole lines of events that have not been read."""
        with suppress(OSError), events_path(self.log).open("rb") as file:
            if (opening := file.readline()) != self._old and opening.endswith(b"\n"):
                if opening != self._opening:
                    self._opening, self._read = opening, 0
                file.seek(self._read)
                new, end, _ = file.read().rpartition(b"\n")
                self._read += len(new + end)
                return new
        return b""
