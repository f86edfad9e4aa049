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


def _of_type(*names: str) -> Callable[[Record, ModelSpec], bool]:
    return lambda config, spec: config.get("model_type") in names


def long_rope_length(config: Record) -> int | None:
    """The length beyond which LongRoPE encodes all positions in another way, if it is used."""
    text = config.get("text_config") or config
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    return (
        {**text, **rope}.get("original_max_position_embeddings") if "long_factor" in rope else None
    )


LONG_ROPE = "LongRoPE by each text's own length"
FIXES = {
    "layers counted from the embeddings": Fix(
        ("states",), _of_type("mamba", "falcon_mamba", "rwkv")
    ),
    "Llama 4's attention scale in large batches": Fix(
        ("generations", "adapter", "states"), _of_type("llama4", "llama4_text")
    ),
    LONG_ROPE: Fix(
        ("generations", "adapter", "states", "fluency"),
        lambda config, spec: bool(long_rope_length(config)),
    ),
    "positions of new tokens": Fix(("generations", "adapter"), _of_type("bamba")),
    "padding with no mask": Fix(("adapter", "states", "fluency"), _of_type("kolibri1_1")),
}


def fixes_for(task: str, spec: ModelSpec) -> list[str]:
    """It needs no network: a model that is not downloaded has made no files here."""
    fixes = {name: fix for name, fix in FIXES.items() if task in fix.tasks}
    config = model_config(spec) if fixes else None
    return [name for name, fix in fixes.items() if config and fix.applies(config, spec)]


def model_config(spec: ModelSpec) -> Record | None:
    path = weights_file(spec, "config.json")
    return json.loads(path.read_bytes()) if path else None
