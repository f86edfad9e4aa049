"""A job's log, and the one plain line that says why it failed."""

import errno
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aligned_probing.errors import UserError

ERROR_LINE = re.compile(r"^[\d-]+ [\d:,]+ (Error: .*)$", re.MULTILINE)


@contextmanager
def reporting(label: str, path: Path) -> Iterator[None]:
    """Our own messages go to the terminal and the log; tracebacks and warnings to the log alone."""
    ours, everything = logging.getLogger("aligned_probing"), logging.getLogger()
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter("[%(job)s] %(message)s", defaults={"job": label}))
    ours.addHandler(terminal)
    ours.setLevel(logging.INFO)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk stops the log too
    file: logging.Handler = logging.NullHandler()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = logging.FileHandler(path, "w", encoding="utf-8")
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        everything.addHandler(file)
        yield
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # a panic in polars is no Exception, nor is a scorer's exit()
        everything.addHandler(file)  # with no handler, logging would turn to the terminal
        everything.exception("Traceback:")
        ours.error(f"Error: {_one_line(error)} (log: {path})")
        sys.exit(1)
    finally:
        ours.removeHandler(terminal)
        everything.removeHandler(file)
        with suppress(OSError):
            file.close()


def why_failed(path: Path | str) -> str:
    """A failed job's line, from its log: a cluster job has no terminal of its own."""
    with suppress(OSError):
        if lines := ERROR_LINE.findall(Path(path).read_text("utf-8", errors="replace")):
            return lines[-1]
    return (
        "Error: The job ended without a message: it was killed, or ran out of memory, time or "
        f"disk space. (log: {path})"
    )


def _one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, UserError):
        return text
    if any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT)):
        return "The disk is full. Free some space and run again; finished files are kept."
    if "CUDA out of memory" in text:
        return "The GPU's memory is full. Raise gpus.per_job, or lower gpus.jobs_per_card."
    return f"{type(error).__name__}: {text[:300]}"
