"""The state of one job, as Snakemake and the job's log tell it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from aligned_probing.base import job_log, progress
from aligned_probing.workflow.tasks import stage_name

# A library's own progress bar, as for a download.
BAR = re.compile(r"([^\r\n\x1b]{1,80}?): +(\d+)%\|[^|\r\n]*\| *([^ \r\n]+)")


class State(Enum):
    PLANNED = auto()
    QUEUED = auto()  # handed over, but its log has not begun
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
    loop: progress.Reported | None = None
    loop_at: float = 0.0
    bar: str = ""
    error: str | None = None

    def __post_init__(self) -> None:
        self._opening, self._read = b"", 0
        self.forget_log()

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

    def forget_log(self) -> None:
        """What the log holds now is an earlier attempt's. A new one opens with another line."""
        self._old = b""
        with suppress(OSError), open(self.log, "rb") as file:
            self._old = file.readline()

    def follow(self, now: float) -> list[str]:
        """Take in the log's new lines, and return those that are for the user."""
        notes, news = [], self._news()
        if bars := BAR.findall(news[-2000:]):
            what, percent, count = bars[-1]
            self.bar = "" if percent == "100" else f"{what.strip()} {count}"
        for message in job_log.messages(news.rpartition("\n")[0]):
            if self.state is State.QUEUED:
                self.state, self.started = State.RUNNING, now
            if loop := progress.reported(message):
                self.loop, self.loop_at = loop, now
            elif message.startswith(job_log.ERROR):
                self.error = message.removeprefix(job_log.ERROR).removesuffix(f" (log: {self.log})")
            elif not message.startswith(job_log.STARTED):
                notes.append(message)
        return notes

    def loop_left(self, now: float) -> float | None:
        """Seconds until its present loop ends. None once that time has passed without news."""
        left = self.loop.seconds_left + 1 - (now - self.loop_at) if self.loop else 0
        return left if left > 0 else None

    def _news(self) -> str:
        """The log from its first unread line on. An unfinished line will be read again."""
        with suppress(OSError), open(self.log, "rb") as file:
            if (opening := file.readline()) != self._old and opening.endswith(b"\n"):
                if opening != self._opening:
                    self._opening, self._read = opening, 0
                file.seek(self._read)
                self._read += (new := file.read()).rfind(b"\n") + 1
                return new.decode("utf-8", "replace")
        return ""
