"""Corrections of the code that change the results of only some models.

To change a task's result for all, raise its stage's version. To retire just the wrong results, add
a line here: its name enters those models' keys in the store, and their files are made again.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

from aligned_probing.model_spec import ModelSpec
from aligned_probing.stages.sizes import weights_file
from aligned_probing.storage import Record


class Fix(NamedTuple):
    tasks: tuple[str, ...]
    applies: Callable[[Record, ModelSpec], bool]  # to a model with this config.json


FIXES: dict[str, Fix] = {}


def fixes_for(task: str, spec: ModelSpec) -> list[str]:
    """It needs no network: a model that is not downloaded has made no files here."""
    fixes = {name: fix for name, fix in FIXES.items() if task in fix.tasks}
    if not (fixes and (path := weights_file(spec, "config.json"))):
        return []
    config = json.loads(path.read_bytes())
    return [name for name, fix in fixes.items() if fix.applies(config, spec)]
