"""What a job tells: a log for people, events for the display, and one line on why it failed."""

import errno
import json
import logging
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from aligned_probing.base.errors import UserError

# Set while the terminal's display follows the jobs. Jobs then print nothing themselves.
WATCHED = "ALIGNED_PROBING_WATCHED"
WARNING, ERROR = "Warning: ", "Error: "
NO_MESSAGE = (
    "The job ended without a message: it was killed, or ran out of memory, time or disk space."
)
# C0 and C1, separators of lines, what reorders text, and lone surrogates.
CONTROL = re.compile(r"\r\n|[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Event(NamedTuple):
    """Any message of ours is a note or a warning, unless it has `extra={"event": ...}`."""

    kind: Literal["start", "progress", "note", "warning", "error"]
    text: str = ""  # for progress, as "120 of 300 prompts"
    seconds_left: int = 0


class _Events(logging.Formatter):
    """A line of JSON for each. Its time tells two attempts of a job apart."""

    def format(self, record: logging.LogRecord) -> str:
        warns = record.levelno == logging.WARNING
        usual = Event("warning" if warns else "note", printable(record.getMessage()))
        return json.dumps([record.created, *getattr(record, "event", usual)])


class _Lines(logging.Formatter):
    """One line for each of our messages, whatever text it quotes."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        if record.name.partition(".")[0] != "aligned_probing":
            record.message = f"[library {record.name}] {record.message}"
        else:
            kind = WARNING if record.levelno == logging.WARNING else ""
            record.message = kind + printable(record.message)
        return super().formatMessage(record)


def printable(text: str, layout: bool = False) -> str:
    """With control characters spelled out, so that no text can steer a terminal.

    With `layout`, tabs and the ends of lines stay.
    """
    kept = ("\t", "\n", "\r\n") if layout else ()
    return CONTROL.sub(lambda code: code[0] if code[0] in kept else ascii(code[0])[1:-1], text)


def spell_out(record: logging.LogRecord) -> bool:
    """A filter for whatever logs to a terminal."""
    if isinstance(record.msg, str):
        record.msg, record.args = printable(record.getMessage(), layout=True), ()
    return True


@contextmanager
def reporting(label: str, path: Path) -> Iterator[None]:
    """Our own messages go to the terminal and the log; tracebacks and warnings to the log alone."""
    ours, everything = logging.getLogger("aligned_probing"), logging.getLogger()
    ours.setLevel(logging.INFO)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk stops the log too
    terminal = logging.StreamHandler()
    terminal.setFormatter(_Lines("[%(job)s] %(message)s", defaults={"job": printable(label)}))
    with ExitStack() as stack:
        # With no handler, logging would turn to the terminal.
        stack.enter_context(_handled(everything, logging.NullHandler()))
        watched = WATCHED in os.environ
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_written(everything, path, _Lines("%(asctime)s %(message)s")))
            stack.enter_context(_written(ours, events_path(path), _Events()))
            ours.info(f"Started on {socket.gethostname()}.", extra={"event": Event("start")})
            with _printing_to(path) if watched else _handled(ours, terminal):
                yield
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # a panic in polars is no Exception, nor a scorer's exit()
            everything.exception("Traceback:")
            cause = printable(_one_line(error))
            line = f"{ERROR}{cause} (log: {path})"
            ours.error(line, extra={"event": Event("error", cause)})
            if not watched or why_failed(path) != line:
                print(printable(f"[{label}] {line}"), file=sys.stderr)
            sys.exit(1)


def events_path(log: Path | str) -> Path:
    """A file serves also where the job runs on another machine than the display."""
    return Path(str(log).removesuffix(".log") + ".events")


def read_events(lines: bytes) -> Iterator[Event]:
    for line in lines.splitlines():
        with suppress(ValueError):  # a full disk or a kill has cut it off
            yield Event(*json.loads(line)[1:])


def why_failed(path: Path | str) -> str:
    """A failed job's line: a cluster job has no terminal of its own."""
    causes = [NO_MESSAGE]
    with suppress(OSError):
        # Snakemake removes the log before a job, so events without one are an earlier attempt's.
        events = read_events(events_path(path).read_bytes()) if os.path.exists(path) else ()
        causes += [event.text for event in events if event.kind == "error"]
    return f"{ERROR}{causes[-1]} (log: {path})"


def for_the_user(error: BaseException) -> str | None:
    """The message of an error that the user can mend, be it ours or a disk's."""
    if isinstance(error, UserError):
        return str(error)
    # Libraries in other languages pass on only the text of the system's error.
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return "The disk is full. Free some space and run again; finished files are kept."
    if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.EACCES) and error.filename:
        return (
            f"Cannot use {error.filename}: {error.strerror}. Change its permissions, or work in "
            "a folder that you may write to."
        )
    return None


def _written(
    logger: logging.Logger, path: Path, formatter: logging.Formatter
) -> AbstractContextManager[None]:
    path.write_bytes(b"")
    file = logging.FileHandler(path, "a", encoding="utf-8", errors="backslashreplace")
    file.setFormatter(formatter)
    return _handled(logger, file)


@contextmanager
def _handled(logger: logging.Logger, handler: logging.Handler) -> Iterator[None]:
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def _printing_to(path: Path) -> Iterator[None]:
    """Whatever a library or a user's scorer prints, from Python or not, goes to the log."""
    kept = {stream: os.dup(stream.fileno()) for stream in (sys.stdout, sys.stderr)}
    with path.open("ab") as file:
        for stream in kept:
            os.dup2(file.fileno(), stream.fileno())
    try:
        yield
    finally:
        for stream, original in kept.items():
            with suppress(OSError):
                stream.flush()
            os.dup2(original, stream.fileno())
            os.close(original)


def _one_line(error: BaseException) -> str:
    if said := for_the_user(error):
        return " ".join(said.split())
    text = " ".join(str(error).split())
    if "CUDA out of memory" in text:
        return "The GPU's memory is full. Raise gpus.per_job, or lower gpus.jobs_per_card."
    return f"{type(error).__name__}: {text[:300]}"
