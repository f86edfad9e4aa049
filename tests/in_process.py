"""Runs a study's steps in this process, which spares each job its seconds of imports."""

from aligned_probing import storage
from aligned_probing.jobs.job import Job
from aligned_probing.jobs.runner import perform
from aligned_probing.planning import config
from aligned_probing.planning.steps import Steps
from aligned_probing.planning.study import Study
from aligned_probing.preflight.inventory import upstream


def plan(settings):
    return Steps(Study(config.resolve(overrides=settings)))


def build(steps, *targets):
    """Run all that the targets need, and return the first one's table if it is one."""
    for step in upstream(*targets):
        perform(Job(steps, step, wants_gpu=False))
    path = targets[0].outputs[0]
    return storage.read_table(path) if path.endswith(".parquet") else None


def build_everything(settings):
    """Run every stage that the config allows, and return them."""
    steps = plan(settings)
    targets = [*steps.targets(everything=True), steps.standin()]
    build(steps, *targets)
    return upstream(*targets)
