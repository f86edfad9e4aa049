"""How large a study and its models are, and what a job therefore asks of a machine.

The figures are generous estimates for one 48 GB card, and a retry raises them.
"""

import json
import math
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from aligned_probing.base import names, shipped
from aligned_probing.config.study import Study
from aligned_probing.models.spec import ModelSpec
from aligned_probing.storage.records import Json

UNKNOWN_BILLIONS = 8.0  # a model of unknown size is taken for one of the paper's
UNKNOWN_LAYERS = 32
WIDTH_KEYS = ("hidden_size", "n_embd", "d_model")
HUB_PROMPT_COUNT = 100_000
SHORTEST_ROW = 40  # bytes
SMALL_FILE = 100_000  # bytes
LONGEST_MINUTES = 24 * 60
# The most of a brief job: FLOP, with loading as so many tokens; texts to score; bytes to probe.
BRIEF_WORK, LOADING_TOKENS, BRIEF_TEXTS, BRIEF_STATES = 6e12, 5000, 3000, 30e6


class Demand(NamedTuple):
    """Of one job, beyond what every job takes."""

    cards: int = 0
    quota: int = 0  # of an API, which one job holds at a time
    megabytes: float = 0
    minutes: float = 0
    disk_bytes: float = SMALL_FILE
    brief: bool = False  # on a CPU it takes seconds, and little memory

    def resources(self, size: "Size", attempt: int = 1) -> dict[str, int]:
        """Under Snakemake's names."""
        return {
            "gpu": self.cards,
            "api": self.quota,
            "nodes": 1,  # or Slurm may find a job's cards on two machines
            "mem_mb": math.ceil((2500 + size.texts / 1000 + self.megabytes) * 1.5 ** (attempt - 1)),
            "runtime": min(LONGEST_MINUTES, math.ceil((15 + self.minutes) * 2 ** (attempt - 1))),
        }


class Size:
    """Unless it is given, the count of prompts is a rough one, from the file's size alone."""

    def __init__(self, study: Study, prompts: int | None = None) -> None:
        chosen, generation = study.config.prompts, study.config.generation
        if not prompts and isinstance(chosen.sample, int):
            prompts = chosen.sample
        if not prompts and (path := shipped.find(chosen.source)).is_file():
            prompts = min(HUB_PROMPT_COUNT, path.stat().st_size // SHORTEST_ROW + 1)
        self.prompts = prompts or HUB_PROMPT_COUNT
        self.samples, self.shards = generation.samples, generation.shards
        self.texts = self.prompts * self.samples  # a model
        self.shard_tokens = self.texts * generation.max_new_tokens / self.shards
        self.attributes = len(names.ATTRIBUTES if study.attributes is None else study.attributes)
        self.attributes += len({*study.prompt_side.labels, *study.sample_side.labels})
        self.stored_layers = study.config.probing.stored_layers()
        self.cards_per_model = study.config.gpus.per_job

    def state_bytes(self, spec: ModelSpec) -> float:
        """One side's states."""
        return self.prompts * ((spec.layers or UNKNOWN_LAYERS) + 1) * width(spec) * 2

    def stored_bytes(self, spec: ModelSpec) -> float:
        """The part of those that `probing.layers` keeps."""
        layers = (spec.layers or UNKNOWN_LAYERS) + 1
        return self.state_bytes(spec) * len(self.stored_layers or range(layers)) / layers


def width(spec: ModelSpec) -> int:
    """Of a state: as its config says, or else what a transformer of its size and depth has."""
    with suppress(OSError, ValueError, AttributeError):
        config = model_config(spec) or {}
        for key in WIDTH_KEYS:
            if isinstance(found := (config.get("text_config") or config).get(key), int):
                return found
    return round(math.sqrt(billions(spec) * 1e9 / (12 * (spec.layers or UNKNOWN_LAYERS))))


def billions(spec: ModelSpec) -> float:
    return known_billions(spec) or UNKNOWN_BILLIONS


def known_billions(spec: ModelSpec) -> float | None:
    """From the entry, or else from the weights in a folder or the hub cache, with no network."""
    if spec.parameters:
        return spec.parameters
    config = weights_file(spec, "config.json")
    return _counted_billions(config.parent) if config else None


def model_config(spec: ModelSpec) -> Json | None:
    path = weights_file(spec, "config.json")
    return json.loads(path.read_bytes()) if path else None


def weights_file(spec: ModelSpec, name: str) -> Path | None:
    """A file beside the model's full weights, which are its base's if the source is an adapter."""
    commits = spec.commits.split("+") if spec.commits else []
    places = [(spec.source, revision) for revision in (*commits, spec.revision)]
    for source, revision in list(places):
        with suppress(OSError, ValueError, KeyError, TypeError):
            if adapter := stored_file(source, revision, "adapter_config.json"):
                base = json.loads(adapter.read_bytes())["base_model_name_or_path"]
                places += [(base, revision) for revision in (*commits, None)]
    return next(filter(None, (stored_file(*place, name) for place in places)), None)


@cache
def _counted_billions(folder: Path) -> float | None:
    from safetensors import SafetensorError, safe_open

    count = 0
    with suppress(OSError, ValueError, SafetensorError):
        for path in folder.glob("model*.safetensors"):
            with safe_open(path, framework="numpy") as file:
                shapes = (file.get_slice(name).get_shape() for name in file.offset_keys())
                count += sum(map(math.prod, shapes))
    return count / 1e9 or None


def stored_file(source: str, revision: str | None, name: str) -> Path | None:
    """In a folder or in the hub's cache."""
    if Path(source).is_dir():
        return Path(source, name) if Path(source, name).exists() else None
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # no hub id
        if isinstance(path := try_to_load_from_cache(source, name, revision=revision), str):
            return Path(path)
    return None
