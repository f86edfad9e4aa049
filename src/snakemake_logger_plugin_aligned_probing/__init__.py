"""The logger `aligned-probing`, which turns Snakemake's events into the display of a run.

Snakemake finds this package by its name and imports it on every start, so it is light. Until a
workflow starts in earnest, and so for -n, --dag or --summary, it prints what Snakemake would.
"""

import logging
import os
import sys
import traceback
from typing import TYPE_CHECKING, Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

if TYPE_CHECKING:
    from aligned_probing.cli.terminal.display import Display

NAME = "aligned-probing"
# With any of these, the user has asked for Snakemake's own output.
OWN_OUTPUT = ("dryrun", "quiet", "verbose", "debug_dag", "printshellcmds", "show_failed_logs")
STOPPING = ("Terminating processes on user request", "Will exit after finishing")
PRELIMINARIES = ("Assuming unrestricted shared filesystem", "Failed to setup log file")
# These only repeat that a job has failed.
ECHOES = ("CalledProcessError in file", "At least one job did not complete")

# Snakemake's first lines wait here, until it is clear whose output the user will see.
preamble: list[str] = []


def flush_preamble() -> None:
    sys.stderr.writelines(preamble)
    preamble.clear()


class LogHandler(LogHandlerBase):
    writes_to_stream, writes_to_file, needs_rulegraph = True, False, False
    has_filter = has_formatter = True

    def __post_init__(self) -> None:
        from snakemake.logging import ColorizingTextHandler, DefaultFilter, DefaultFormatter, logger

        from aligned_probing.base.job_log import WATCHED

        self.snakemake_logger = logger
        self.options: Any = (options := self.common_settings)
        self.usual = ColorizingTextHandler(
            options.nocolor,
            sys.stdout if options.stdout else sys.stderr,
            DefaultFormatter(options.quiet, options.show_failed_logs),
            DefaultFilter(
                options.quiet,
                options.debug_dag,
                options.verbose,
                options.dryrun,
                options.printshellcmds,
            ),
        )
        self.wanted = not any(getattr(options, name) for name in OWN_OUTPUT)
        self.display: Display | None = None
        self.study: Any = None  # it and `asked_for` come from common.smk
        self.last_words: list[str] = []
        if self.wanted:
            os.environ[WATCHED] = "1"
            # Otherwise the hub's downloads draw no bar in a log, and other bars ten a second.
            os.environ.update(TQDM_POSITION="-1", TQDM_MININTERVAL="2")
            logging.getLogger("aligned_probing").addHandler(_Forward(logging.WARNING))
        else:
            flush_preamble()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._take(record)
        except Exception:  # a fault in the display must not end the run
            traceback.print_exc()

    def close(self) -> None:
        """Snakemake calls this when all is over, and `logging` once more at exit."""
        display, self.display = self.display, None
        if not display:
            flush_preamble()
            return
        try:
            self._end(display)
        except Exception:  # Snakemake would pass over it in silence
            traceback.print_exc()

    def _take(self, record: Any) -> None:
        event = getattr(record, "event", None)
        if hasattr(record, "study"):
            self.study, self.asked_for = record.study, record.asked_for
        elif self.display:
            self._show(self.display, event, record)
        elif self.wanted and event == LogEvent.WORKFLOW_STARTED:
            self._start()
        elif self.wanted and record.getMessage().startswith(PRELIMINARIES):
            preamble.append(f"{record.getMessage()}\n")
        else:
            if self.wanted and hasattr(record, "user_error"):
                preamble.clear()
            flush_preamble()
            self.usual.handle(record)

    def _start(self) -> None:
        from rich.console import Console

        from aligned_probing.cli.terminal.display import Display

        preamble.clear()
        console = Console(stderr=True, no_color=self.options.nocolor or None)
        if not console.is_terminal:
            console.width = 200  # a file has no edge to fold a table at
        self.display = Display(console)
        self.display.watch()

    def _show(self, display: "Display", event: LogEvent | None, record: Any) -> None:
        from aligned_probing.cli.terminal.jobs import Job

        message = record.getMessage()
        if hasattr(record, "jobs_to_run"):
            display.plan(record.jobs_to_run)
            for line in message.splitlines():
                display.say(line)
        elif event == LogEvent.JOB_INFO and record.log:
            if record.jobid not in display.jobs:  # as with --no-hooks
                job = Job(record.rule_name, dict(record.wildcards), record.log[0])
                display.plan({record.jobid: job})
            display.queued(record.jobid)
        elif event == LogEvent.JOB_FINISHED and record.job_id in display.jobs:
            display.finished(record.job_id)
        elif event == LogEvent.JOB_ERROR and record.jobid in display.jobs:
            display.failed(record.jobid, record.rule_msg)
        elif message.startswith(STOPPING):
            display.interrupted = True
            display.say("Stopping, once the running jobs have ended.")
        elif record.levelno >= logging.ERROR:
            is_cause = event == LogEvent.ERROR and not any(echo in message for echo in ECHOES)
            (display.errors if is_cause else self.last_words).append(message)
        elif record.levelno == logging.WARNING:
            display.warn(" ".join(message.split()))

    def _end(self, display: "Display") -> None:
        display.interrupted |= isinstance(sys.exception(), KeyboardInterrupt)
        if any(ECHOES[1] in words for words in self.last_words) and not display.has_failed():
            display.errors += self.last_words
        files = (getattr(handler, "baseFilename", "") for handler in self.snakemake_logger.handlers)
        full_log = next((os.path.relpath(file) for file in files if file), None)
        if self.study and not display.has_failed():
            display.end(self.study, self.asked_for(), full_log)
        else:
            display.end(None, [], full_log)


class _Forward(logging.Handler):
    """The warnings of planning join Snakemake's own, and so reach its log file too."""

    def emit(self, record: logging.LogRecord) -> None:
        from snakemake.logging import logger

        logger.warning(record.getMessage())
