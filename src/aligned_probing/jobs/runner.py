"""Runs a task with its log, its GPU lease, and one plain line if it fails."""

import errno
import logging
import os
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from aligned_probing import devices, storage
from aligned_probing.errors import UserError
from aligned_probing.jobs.job import Job
from aligned_probing.planning.steps import Steps
from aligned_probing.planning.study import Study

# Imported on demand, so that a job pays only for the libraries that it uses.
TASKS = {
    "prompts": "prompts:choose",
    "text_scores": "scores:score_texts",
    "scores": "scores:score_generations",
    "standin": "scores:train_standin",
    "generations": "models:generate",
    "states": "models:encode",
    "fluency": "models:fluency",
    "adapter": "detox:train_adapter",
    "probes": "probes:fit_cell",
    "control": "probes:fit_control",
    "probe_table": "products:join_probes",
    "product": "products:build",
}


def run(
    config: Mapping[str, Any],
    task: str,
    wildcards: Mapping[str, str],
    recipe: str,
    log: str,
    gpus: int,
) -> None:
    label = " ".join([task, *wildcards.values()])
    with _reporting(label, Path(log)), ExitStack() as held:
        steps = Steps(Study(dict(config)))
        step = steps.from_wildcards(task, wildcards)
        if step.recipe != recipe:
            raise UserError("An input file or model changed while the workflow ran. Run it again.")
        cards = held.enter_context(devices.lease(gpus, steps.config["gpus"]["jobs_per_card"]))
        job = Job(steps, step, wants_gpu=bool(cards))
        facts = pkgutil.resolve_name(f"{__package__}.{TASKS[task]}")(job)
        if step.sidecar:
            sizes = [os.path.getsize(path) for path in step.outputs]
            storage.write_text(storage.stamp({**job.record(facts), "sizes": sizes}), step.sidecar)


@contextmanager
def _reporting(label: str, path: Path) -> Iterator[None]:
    """Our own messages go to the terminal and the log; tracebacks and warnings to the log alone."""
    ours, everything = logging.getLogger("aligned_probing"), logging.getLogger()
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter("[%(job)s] %(message)s", defaults={"job": label}))
    ours.addHandler(terminal)
    ours.setLevel(logging.INFO)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk stops the log too
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = logging.FileHandler(path, "w", encoding="utf-8")
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        everything.addHandler(file)
        yield
    except Exception as error:
        everything.exception("Traceback:")
        ours.error(f"Error: {_one_line(error)} (log: {path})")
        sys.exit(1)


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, UserError):
        return text
    if any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT)):
        return "The disk is full. Free some space and run again; finished files are kept."
    return f"{type(error).__name__}: {text[:300]}"
