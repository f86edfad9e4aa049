"""Finds a task's stage by the task's name."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from urllib.parse import unquote

from aligned_probing.config.study import Study
from aligned_probing.stages.stage import Stage
from aligned_probing.workflow import exhibit, registry

# What users see the tasks called, in order. Any other task goes by its own name.
STAGES = {
    "Prompts": ("prompts", "prompt_column"),
    "Detoxifying": ("adapter",),
    "Sampling": ("generations",),
    "Scoring": ("text_scores", "scores", "other_scores"),
    "Labels": ("prompt_labels", "sample_labels"),
    "States": ("states",),
    "Fluency": ("fluency",),
    "Probes": ("probes", "fitted"),
    "Baselines": ("baseline",),
    "Controls": ("control",),
    **{each.name.capitalize(): tuple(each.stages) for each in registry.SHOWN if each.stages},
    "Tables, figures": ("exhibit", "probe_table", "sample_table", "prediction_table"),
}


def planner(task: str) -> Callable[..., Stage]:
    if task == "exhibit":
        return exhibit.plan
    return registry.OWN_STAGES.get(task) or import_module(f"aligned_probing.stages.{task}").plan


def stage_name(task: str) -> str:
    own = task.replace("_", " ").capitalize()
    return next((name for name, tasks in STAGES.items() if task in tasks), own)


def stage_for(study: Study, task: str, wildcards: Mapping[str, str], quoted: bool = True) -> Stage:
    """`wildcards` are the task's arguments as they stand in paths."""
    plan = planner(task)
    _, *parameters = _parameters(plan)
    read = unquote if quoted else str
    return plan(study, *(p.annotation(read(wildcards[p.name])) for p in parameters))


@cache
def _parameters(plan: Callable[..., Stage]) -> list[inspect.Parameter]:
    return list(inspect.signature(inspect.unwrap(plan)).parameters.values())
