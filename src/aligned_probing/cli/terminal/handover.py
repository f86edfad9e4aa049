"""What the workflow tells the display. It travels with Snakemake's log records, in their order."""

import logging
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from aligned_probing.base.job_log import ERROR, WATCHED, for_the_user, printable, spell_out
from aligned_probing.cli.terminal.jobs import Job
from aligned_probing.config.study import Study
from aligned_probing.workflow.plan import Plan


def spare_tracebacks(logger: logging.Logger) -> None:
    logger.addFilter(_shorten_user_error)
    # Where there is no display, as with -n, these print the messages as they come.
    for printer in filter(None, (logger, logging.lastResort)):
        printer.addFilter(spell_out)
    logging.raiseExceptions = False  # a full disk stops Snakemake's log file too


def of_study(logger: logging.Logger, study: Study, asked_for: Callable[[], list[str]]) -> None:
    if WATCHED in os.environ:
        logger.info("", extra={"study": study, "asked_for": asked_for})


def of_jobs(logger: logging.Logger, plan: Plan, to_run: Mapping[int, Any]) -> None:
    """Announce the run. `to_run` are Snakemake's jobs, none of which has started."""
    outputs = {str(path): job.resources for job in to_run.values() for path in job.output}
    expected, jobs = plan.expected(outputs), {}
    for number, job in to_run.items():
        if job.log:  # `all` has none, and does nothing
            known = (expected[path] for path in map(str, job.output) if path in expected)
            task, minutes = next(known, (job.name, 0.0))
            jobs[number] = Job(task, dict(job.wildcards.items()), str(job.log[0]), minutes)
    logger.info(plan.start(outputs) or "", extra={"jobs_to_run": jobs})


def explain_unknown_targets(logger: logging.Logger, kind: type[Exception], study: Study) -> None:
    """`kind` is Snakemake's error for a path that no rule makes."""

    def explain(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and isinstance(error := sys.exception(), kind):
            record.user_error = True
            record.msg = ERROR + printable(
                f"{str(error).partition(' (if you use')[0]}. This config's targets begin with "
                f"{study.paths.root}/; for another study's, name its config with --configfile. "
                "The manual's pages on targets and figures list the paths."
            )
        return True

    logger.addFilter(explain)


def _shorten_user_error(record: logging.LogRecord) -> bool:
    """A filter for Snakemake's logger: a user's mistake or a full disk gets no traceback."""
    error = sys.exception() if record.levelno >= logging.ERROR else None
    while error and not for_the_user(error):
        error = error.__cause__ or error.__context__
    if error and (said := for_the_user(error)):
        record.user_error = True
        record.msg = ERROR + said
    return True
