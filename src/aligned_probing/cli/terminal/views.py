"""Draws a run's progress: as a table that redraws itself, or as lines for a file."""

from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from aligned_probing.base.job_log import printable
from aligned_probing.base.progress import clock
from aligned_probing.cli.terminal.forecast import forecast, roughly
from aligned_probing.cli.terminal.jobs import Job, State
from aligned_probing.evidence import wording
from aligned_probing.workflow.tasks import STAGES

MOST_MODELS = 3  # that a stage's row names
STARTING = 30.0  # seconds, within which a job that has not begun is not yet said to wait


def text(words: str, style: str = "") -> Text:
    """All that is shown passes through here: rich reads no markup in a `Text`."""
    return Text(printable(words), style)


def title(job: Job) -> str:
    return f"{job.stage}: {job.subject}" if job.subject else job.stage


def part(job: Job, jobs: Iterable[Job]) -> str:
    """The job's stage and model; where the stage also has jobs without a model, what those do."""
    own = [other for other in jobs if other.stage == job.stage]
    rest = wording.some(other.subject for other in own if not other.model)
    name = job.model or (rest if any(other.model for other in own) else "")
    return f"{job.stage}: {name}" if name else job.stage


def overall(jobs: Sequence[Job], now: float) -> str:
    done = sum(job.state is State.DONE for job in jobs)
    waiting = sum(job.state is State.QUEUED and now - job.started > STARTING for job in jobs)
    parts = [f"{done:,} of {len(jobs):,} jobs", f"{waiting:,} queued" * (waiting > 0)]
    return ", ".join(filter(None, [*parts, str(forecast(jobs, now))]))


def activity(job: Job, now: float) -> str:
    if job.state is State.QUEUED:
        return "queued" if now - job.started > STARTING else "starting"
    if not job.loop:
        return job.bar() or f"for {clock(now - job.started)}"
    left = job.loop_left(now)
    return job.loop.text + (f", about {roughly(left)} left" if left else "")


def slowest(jobs: Sequence[Job], now: float) -> str:
    running = [job for job in jobs if job.state is State.RUNNING]
    job = max(running, key=lambda job: job.loop_left(now) or 0, default=None)
    return f"{title(job)}, {activity(job, now)}" if job else "Waiting"


def table(jobs: Sequence[Job], began: float, now: float, height: int) -> RenderableType:
    """A row a stage, and under it as many of its running and failed jobs as fit the height."""
    stages: dict[str, list[Job]] = {stage: [] for stage in STAGES}
    for job in jobs:
        stages.setdefault(job.stage, []).append(job)
    stages = {stage: own for stage, own in stages.items() if own}
    states = (State.FAILED, State.RUNNING, State.QUEUED)
    active = [job for state in states for job in jobs if job.state is state]
    shown = active[: max(0, height - len(stages) - 3)]
    rows: list[RenderableType] = [Text()]
    for stage, own in stages.items():
        rows.append(_stage_row(stage, own))
        for job in (job for job in shown if job.stage == stage):
            failed = job.state is State.FAILED
            state = f"failed: {job.error}" if failed else activity(job, now)
            line = text(f"  {job.subject or job.task}  ", "red" if failed else "cyan")
            rows.append(clipped(line + text(state, "red" if failed else "default")))
    footer = text(clock(now - began), "bold") + text(f"  {overall(jobs, now)}", "not bold")
    return Group(*rows, Text(), clipped(footer))


def _stage_row(stage: str, jobs: Sequence[Job]) -> Table:
    done = sum(job.state is State.DONE for job in jobs)
    finished = {job.model: True for job in jobs if job.model}
    finished |= {job.model: False for job in jobs if job.model and job.state is not State.DONE}
    if len(finished) <= MOST_MODELS:
        models = Text("  ").join(
            text(f"✓ {name}", "green") if over else text(name, "dim")
            for name, over in sorted(finished.items())
        )
    else:
        models = text(f"{sum(finished.values())} of {len(finished)} models done", "dim")
    columns = (Column(width=15, no_wrap=True), Column(width=10), Column(width=7, justify="right"))
    row = Table.grid(*columns, Column(no_wrap=True, ratio=1), padding=(0, 1), expand=True)
    bar = ProgressBar(len(jobs), done, 10, complete_style="cyan", finished_style="green")
    row.add_row(text(stage, "bold"), bar, text(f"{done}/{len(jobs)}"), models)
    return row


def clipped(line: Text) -> Text:
    line.no_wrap, line.overflow = True, "ellipsis"
    return line
