"""Runs a task with its log, its GPU lease, and one plain line if it fails."""

import gc
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aligned_probing import devices, storage
from aligned_probing.errors import UserError
from aligned_probing.jobs.job import Job
from aligned_probing.jobs.reporting import reporting
from aligned_probing.planning import staleness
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
    # At its default pace, the collector takes a third of the time to import torch and transformers.
    gc.set_threshold(200_000, 10, 100)
    with reporting(" ".join([task, *wildcards.values()]), Path(log)):
        steps = Steps(Study(dict(config)))
        step = steps.from_wildcards(task, wildcards)
        if step.recipe != recipe:
            raise UserError("An input file or model changed while the workflow ran. Run it again.")
        with devices.lease(gpus, steps.config["gpus"]["jobs_per_card"]) as cards:
            perform(Job(steps, step, wants_gpu=bool(cards)))
    gc.freeze()  # the process ends here, and a last sweep would take most of a second


def perform(job: Job) -> None:
    step = job.step
    if step.sidecar:  # says that the outputs are ours, should the job be killed between them
        storage.write_text(storage.stamp({}), step.sidecar)
    try:
        facts = pkgutil.resolve_name(f"{__package__}.{TASKS[step.task]}")(job)
    except storage.DamagedFile as damage:
        if all(damage.path != Path(path) for before in step.before() for path in before.outputs):
            raise  # not a file that the workflow can make again
        staleness.damage_mark(damage.path).touch()
        raise UserError(f"{damage.path} is damaged. Run again to have it made anew.") from damage
    if step.sidecar:
        record = {**job.record(facts), **staleness.seal(step)}
        storage.write_text(storage.stamp(record), step.sidecar)
    for path in step.outputs:
        staleness.damage_mark(path).unlink(missing_ok=True)
