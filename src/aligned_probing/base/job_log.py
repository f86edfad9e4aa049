"""A job's log: how it is written, how it is read back, and the line that says why a job failed."""

import errno
import logging
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from aligned_probing.base.errors import UserError

# Set while the terminal's display reads the logs. Jobs then print nothing themselves.
WATCHED = "ALIGNED_PROBING_WATCHED"
# It may begin within a line, which a progress bar or a scorer has left open.
LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} (.*)")
LIBRARY = "[library "
STARTED, WARNING, ERROR = "Started on ", "Warning: ", "Error: "
NO_MESSAGE = (
    "The job ended without a message: it was killed, or ran out of memory, time or disk space."
)
# C0 and C1, separators of lines, what reorders text, and lone surrogates.
CONTROL = re.compile(r"\r\n|[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class _Lines(logging.Formatter):
    """One line for each of our messages, whatever text it quotes."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        if record.name.partition(".")[0] != "aligned_probing":
            record.message = f"{LIBRARY}{record.name}] {record.message}"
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
            path.write_bytes(b"")
            file = logging.FileHandler(path, "a", encoding="utf-8", errors="backslashreplace")
            file.setFormatter(_Lines("%(asctime)s %(message)s"))
            stack.enter_context(_handled(everything, file))
            ours.info(f"{STARTED}{socket.gethostname()}.")
            with _printing_to(path) if watched else _handled(ours, terminal):
                yield
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # a panic in polars is no Exception, nor a scorer's exit()
            everything.exception("Traceback:")
            ours.error(line := f"{ERROR}{_one_line(error)} (log: {path})")
            if not watched or why_failed(path) != printable(line):
                print(printable(f"[{label}] {line}"), file=sys.stderr)
            sys.exit(1)


def messages(log: str) -> list[str]:
    """Our own, from some whole lines of a log."""
    return [line for line in LINE.findall(log) if not line.startswith(LIBRARY)]


def why_failed(path: Path | str) -> str:
    """A failed job's line, from its log: a cluster job has no terminal of its own."""
    with suppress(OSError):
        said = messages(Path(path).read_text("utf-8", errors="replace"))
        if lines := [line for line in said if line.startswith(ERROR)]:
            return lines[-1]
    return f"{ERROR}{NO_MESSAGE} (log: {path})"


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
