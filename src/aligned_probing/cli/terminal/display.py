"""Follows one run from its start to its last line."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from aligned_probing.base import job_log
from aligned_probing.base.errors import UserError
from aligned_probing.base.progress import clock
from aligned_probing.cli.terminal import ending, views
from aligned_probing.cli.terminal.jobs import Job, State
from aligned_probing.cli.terminal.views import text
from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.wording import some

TICK = 1.0  # seconds between two looks at the events
QUIETEST = 60.0  # seconds without a line, off a terminal; it grows to a fifth of the time run
LONG_RUN = 600.0  # seconds, after which a warning off a terminal no longer waits for the end
LIVE_WARNINGS = 3


class Display:
    """Its methods may be called from any thread."""

    def __init__(self, console: Console, now: Callable[[], float] = time.monotonic) -> None:
        self.console, self.now = console, now
        self.began = self.spoke = now()
        self.jobs: dict[int, Job] = {}
        self.warnings: dict[str, list[str]] = {}  # each with the models that it came from
        self.errors: list[str] = []
        self.interrupted = False
        self._said: set[str] = set()
        self._live: Live | None = None
        self._lock, self._over = threading.RLock(), threading.Event()

    def watch(self) -> None:
        """Follow the jobs in the background, until `end`."""

        def ticking() -> None:
            while not self._over.wait(TICK):
                self.tick()

        threading.Thread(target=ticking, daemon=True).start()

    def plan(self, jobs: Mapping[int, Job]) -> None:
        with self._lock:
            self.jobs |= jobs

    def say(self, message: str, style: str = "") -> None:
        """Once, however many jobs say it."""
        with self._lock:
            if message not in self._said:
                self._said.add(message)
                self._print(text(message, style))

    def warn(self, message: str, model: str = "") -> None:
        with self._lock:
            self.warnings.setdefault(message, []).extend(filter(None, [model]))

    def queued(self, number: int) -> None:
        with self._lock:
            job = self.jobs[number]
            if job.state is State.FAILED:
                self._print(text(f"{views.title(job)} failed, and runs again. {job.error}"))
            job.state, job.started, job.loop, job.error = State.QUEUED, self.now(), None, None

    def finished(self, number: int) -> None:
        with self._lock:
            job = self._close(number, State.DONE)
            alike = (j for j in self.jobs.values() if (j.stage, j.model) == (job.stage, job.model))
            if not self.console.is_interactive and all(j.state is State.DONE for j in alike):
                self._status(f"{views.part(job, self.jobs.values())} done")

    def failed(self, number: int, scheduler_says: str | None = None) -> None:
        with self._lock:
            if self.jobs[number].state is State.FAILED:
                return
            job = self._close(number, State.FAILED)
            job.error = job.error or " ".join((scheduler_says or job_log.NO_MESSAGE).split())
            job.forget_events()
            if not self.console.is_interactive and not self.interrupted:
                self._status(f"{views.title(job)} failed; see {job.log}")

    def has_failed(self) -> bool:
        failed = any(job.state is State.FAILED for job in self.jobs.values())
        return failed or bool(self.errors) or self.interrupted

    def tick(self) -> None:
        with self._lock:
            if self._over.is_set():
                return
            for job in self.jobs.values():
                if job.state in (State.QUEUED, State.RUNNING):
                    self._follow(job)
            now = self.now()
            if self.jobs and self.console.is_interactive:
                self._redraw(now)
            elif self.jobs and now - self.spoke >= max(QUIETEST, (now - self.began) / 5):
                self._status(views.slowest(list(self.jobs.values()), now))
            if not self.console.is_interactive and now - self.began >= LONG_RUN:
                for warning in self.warnings:
                    self.say(job_log.WARNING + warning)

    def end(self, study: Study | None, made: Sequence[str], full_log: str | None) -> None:
        """`made` are the files that were asked for. With a report among them, give its numbers."""
        with self._lock:
            self._over.set()
            if self._live:
                self._live.stop()
            succeeded = not self.has_failed()
            reports = [path for path in made if path.endswith(".html")]
            if succeeded and study and reports:
                self._numbers(study)
            self._section(self._warning_lines())
            if succeeded:
                self._section(self._success(reports, made))
            else:
                self._failure(full_log)

    def _numbers(self, study: Study) -> None:
        try:
            parts = list(ending.numbers(study, self.console.width))
        except UserError as error:  # as after --touch or --until
            self.warn(f"The results cannot be summed up. {error}")
        else:
            self._section(parts)

    def _success(self, reports: Sequence[str], made: Sequence[str]) -> list[Text]:
        ran = f"{wording.counted(len(self.jobs), 'job')} in {clock(self.now() - self.began)}"
        lines = [text(f"Finished {ran}." if self.jobs else "Nothing to be done.", "green")]
        lines += [text(f"The report is {path}", "bold") for path in reports]
        return lines + [text(f"See {some(made)}")] * (not reports and bool(made))

    def _failure(self, full_log: str | None) -> None:
        failed = [job for job in self.jobs.values() if job.state is State.FAILED]
        if self.interrupted:  # the jobs that it stopped have not failed
            own = ending.failures([job for job in failed if job.error != job_log.NO_MESSAGE])
            self._section([*own, text("Stopped on request.", "bold yellow")])
        else:
            others = [line for error in dict.fromkeys(self.errors) for line in error.splitlines()]
            self._section([*ending.failures(failed), *(text(line, "red") for line in others)])
        lines = [f"Snakemake's log is {full_log}"] * bool(full_log)
        if self.jobs:
            done = sum(job.state is State.DONE for job in self.jobs.values())
            kept = f"{done:,} of {len(self.jobs):,} jobs are done and kept"
            lines.insert(0, f"{kept}; the same command goes on from there.")
        self._section([text(line, "dim") for line in lines])

    def _warning_lines(self) -> list[Text]:
        lines = []
        for warning, models in self.warnings.items():
            unnamed = [model for model in models if model not in warning]
            where = f" ({some(models)})" if unnamed else ""
            lines.append(text(job_log.WARNING + warning + where, "yellow"))
        return lines

    def _close(self, number: int, state: State) -> Job:
        self._follow(job := self.jobs[number])
        job.state, job.ended = state, self.now()
        return job

    def _follow(self, job: Job) -> None:
        for kind, message, _ in job.follow(self.now()):
            if kind == "warning":
                self.warn(message, job.model)
            else:
                self.say(f"{job.model}: {message}" if job.model else message, "dim")

    def _redraw(self, now: float) -> None:
        warnings = [views.clipped(line) for line in self._warning_lines()[-LIVE_WARNINGS:]]
        height = self.console.height - len(warnings) - 1
        view = Group(views.table(list(self.jobs.values()), self.began, now, height), *warnings)
        if not self._live:
            self._live = Live(console=self.console, auto_refresh=False, transient=True)
            self._live.start()
            self.console.show_cursor()  # or kill -9 would leave the terminal without one
        self._live.update(view, refresh=True)

    def _status(self, event: str) -> None:
        now = self.now()
        overall = views.overall(list(self.jobs.values()), now)
        self._print(text(f"[{clock(now - self.began)}] {event} ({overall})"))

    def _section(self, lines: Sequence[RenderableType]) -> None:
        for line in [Text(), *lines] if lines else []:
            self._print(line)

    def _print(self, line: RenderableType) -> None:
        self.spoke = self.now()
        # In a file, a message stays on one line.
        self.console.print(line, soft_wrap=isinstance(line, Text) and not self.console.is_terminal)
