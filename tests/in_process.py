"""Runs a study's stages in this process, which spares each job its seconds of imports."""

from functools import partial
from pathlib import Path

from aligned_probing import config, storage
from aligned_probing.config.study import Study
from aligned_probing.stages.stage import upstream
from aligned_probing.workflow import exhibit, registry
from aligned_probing.workflow.folder import Folder
from aligned_probing.workflow.run_job import perform
from aligned_probing.workflow.tasks import planner


class Stages:
    """`stages.scores("gpt2", 0)` is what the task `scores` plans for these arguments."""

    def __init__(self, study):
        self.study = study

    def __getattr__(self, task):
        return partial(planner(task), self.study)


def plan(settings, files=()):
    return Stages(Study(config.resolve(files, settings)))


def build(*targets):
    """Run all that the targets need, and return the first one's table if it is one."""
    for stage in upstream(*targets):
        perform(stage)
    path = targets[0].outputs[0]
    return storage.read_table(path) if path.endswith(".parquet") else None


def build_everything(settings):
    """Run every stage that the config allows, and return them."""
    stages = plan(settings)
    targets = [*exhibit.targets(stages.study, everything=True), stages.standin()]
    # A study of anything but toxicity gets the paper's exhibits only on request.
    asked = registry.outline(stages.study, full=True, asked=True)
    targets += map(stages.exhibit, [*asked.names, "findings"])
    build(*targets)
    return upstream(*targets)


def folder_of(settings):
    """As a run opens it: upgraded, and checked."""
    folder = Folder(None, settings)
    assert folder.staleness
    folder.stages = Stages(folder.study)
    return folder


def bring_up(folder, *targets):
    """Run what is stale or missing, having deleted its files first as Snakemake does."""
    stages = [s for s in upstream(*targets) if folder.staleness.reaches(s) or not s.exists()]
    for stage in stages:
        for path in stage.files():
            Path(path).unlink(missing_ok=True)
        perform(stage)
