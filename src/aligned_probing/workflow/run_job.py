"""Runs a job with its log, its GPU lease, and one plain line if it fails."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.base.job_log import reporting
from aligned_probing.compute import devices
from aligned_probing.config import Config
from aligned_probing.config.study import Study
from aligned_probing.stages.stage import Stage
from aligned_probing.workflow import leases, staleness
from aligned_probing.workflow.folder import note_recipes
from aligned_probing.workflow.tasks import stage_for


def run(
    settings: Mapping[str, Any],
    task: str,
    wildcards: Mapping[str, str],
    recipe: str,
    log: str,
    gpus: int,
) -> bool:
    """True unless the job has imported a user's scorer, which may leave files open."""
    config = Config.checked(settings)
    label = [] if task == "exhibit" else [task]
    with reporting(" ".join([*label, *wildcards.values()]), Path(log)):
        stage = stage_for(study := Study(config), task, wildcards)
        if stage.recipe != recipe:
            raise UserError("An input file or model changed while the workflow ran. Run it again.")
        if task in ("prompts", "probe_table", "exhibit"):  # what `load_study` reads
            note_recipes(study)
        with leases.lease(gpus, config.gpus.jobs_per_card) as cards:
            if cards:
                devices.require_usable()
            perform(stage, "cuda" if cards else "cpu")
    codes = filter(None, (scorer.users_code() for scorer in config.scorers))
    return not any(code.function.partition(":")[0] in sys.modules for code in codes)


def perform(stage: Stage, device: str = "cpu") -> None:
    if stage.sidecar:  # says that the outputs are ours, should the job be killed between them
        storage.write_text(storage.stamp({}), stage.sidecar)
    try:
        provenance = stage.run(device)
    except storage.DamagedFile as damage:
        if all(damage.path != Path(path) for before in stage.before() for path in before.outputs):
            raise  # not a file that the workflow can make again
        staleness.damage_mark(damage.path).touch()
        raise UserError(f"{damage.path} is damaged. Run again to have it made anew.") from damage
    if stage.sidecar:
        record = {**stage.record({}), "facts": provenance or {}, **staleness.seal(stage)}
        storage.write_text(storage.stamp(record), stage.sidecar)
    for path in stage.outputs:
        staleness.damage_mark(path).unlink(missing_ok=True)
