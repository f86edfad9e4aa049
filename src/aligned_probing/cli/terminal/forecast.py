"""The time left, from this run's own pace. A task that has not been timed gets no guess."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from aligned_probing.cli.terminal.jobs import Job, State
from aligned_probing.evidence.wording import counted

OVERHEAD = 0.05  # of any job, in the unit of `Job.size`


class Forecast(NamedTuple):
    seconds: float  # for the jobs that could be timed
    untimed: int  # the other unfinished jobs

    def __str__(self) -> str:
        if not self.seconds:
            return ""
        more = f", plus {counted(self.untimed, 'job')} not yet timed"
        return f"about {roughly(self.seconds)} left{more * (self.untimed > 0)}"


def forecast(jobs: Sequence[Job], now: float) -> Forecast:
    """Each job takes as long for its size as its task's others, and as many run at once as so far.

    Time in a cluster's queue counts only in that it has lowered the number that ran at once.
    """
    seconds: dict[str, float] = defaultdict(float)
    sizes: dict[str, float] = defaultdict(float)
    for job in jobs:
        if took := _duration(job, now):
            seconds[job.task] += took
            sizes[job.task] += job.size + OVERHEAD
    left, untimed = [], 0
    for job in jobs:
        if job.state in (State.DONE, State.FAILED):
            continue
        if job.task not in sizes:
            untimed += 1
            continue
        expected = _duration(job, now) or seconds[job.task] / sizes[job.task] * (
            job.size + OVERHEAD
        )
        spent = now - job.started if job.state is State.RUNNING else 0
        if expected > spent:
            left.append(expected - spent)
        else:  # it is overdue, and does not say by how much
            untimed += 1
    if untimed > len(left):  # a figure for the lesser part would mislead
        return Forecast(0, untimed + len(left))
    return Forecast(max([sum(left) / _at_once(jobs, now), *left]), untimed)


def roughly(seconds: float) -> str:
    """No finer than a forecast can be."""
    if seconds < 55:
        return f"{max(5, 5 * round(seconds / 5))} s"
    if seconds < 90 * 60:
        return f"{round(seconds / 60)} min"
    hours = seconds / 3600
    return f"{hours:.1f} h" if hours < 10 else f"{hours:,.0f} h"


def _duration(job: Job, now: float) -> float | None:
    """Measured, or as the job itself foresees it."""
    if job.state is State.DONE:
        return job.ended - job.started
    if job.state is State.RUNNING and (left := job.loop_left(now)):
        return now - job.started + left
    return None


def _at_once(jobs: Sequence[Job], now: float) -> float:
    spans = [
        (job.started, now if job.state is State.RUNNING else job.ended)
        for job in jobs
        if job.state in (State.RUNNING, State.DONE)
    ]
    passed = now - min((start for start, _ in spans), default=now)
    busy = sum(end - start for start, end in spans)
    return busy / passed if busy > 0 else 1.0
