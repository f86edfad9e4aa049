"""Turns a name such as `olmo+skip7` into a `ModelSpec`."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from aligned_probing import shipped
from aligned_probing.errors import UserError, nearest
from aligned_probing.model_spec import TEMPLATES, ModelSpec
from aligned_probing.planning.config import read_yaml

READS = "+reads-"
HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
TUNED_NAME = re.compile(r"instruct|chat|-it\b", re.IGNORECASE)
PRECISIONS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
VARIANTS = (*PRECISIONS, "4bit", "random", "detox", "skipN", "promptN", "stepN", "reads-MODEL")


class Catalogue:
    """The shipped models and the user's own."""

    def __init__(self, entries: Mapping[str, Any] | None = None, precision: str = "auto") -> None:
        self.entries = {**read_yaml(shipped.ROOT / "config" / "models.yaml"), **(entries or {})}
        self.precision = precision
        for name in self.entries:
            if "+" in name or not name.strip():
                raise UserError(f"The catalogue name '{name}' is blank or holds a '+'. Rename it.")

    def model(self, name: str) -> ModelSpec:
        own, _, reads = name.partition(READS)
        base, *variants = own.split("+")
        spec = self._entry(base)
        for variant in variants:
            # A variant is another model: the entry's logged generations are not its own.
            spec = replace(self._vary(spec, variant), name=f"{spec.name}+{variant}")
            spec = replace(spec, generations=None)
        if READS in name:
            self.model(reads)
            spec = replace(spec, name=name, reads=reads, generations=None)
        return spec

    def _entry(self, name: str) -> ModelSpec:
        if name in self.entries:
            entry = dict(self.entries[name])
        elif "/" in name and HUB_ID.fullmatch(name):
            entry = {"source": name}
        else:
            raise UserError(
                f"Unknown model '{name}'. {nearest(name, self.entries)} "
                "Other models need a hub id (org/name) or an entry under 'catalogue'."
            )
        for key in ("source", "adapter"):
            if entry.get(key):
                entry[key] = _folder_or_hub_id(entry[key], f"The {key} of model '{name}'")
        for twin in self.entries.values():  # another name for a model that we know
            if twin["source"] == entry["source"] and "kind" in twin:
                entry.setdefault("kind", twin["kind"])
        tuned = TUNED_NAME.search(Path(entry["source"]).name)
        entry.setdefault("kind", "instruct" if tuned else "base")
        entry.setdefault("layers", _local_layers(Path(entry["source"])))
        return ModelSpec(name=name, precision=self.precision, **entry)

    def _vary(self, spec: ModelSpec, variant: str) -> ModelSpec:
        name = f"{spec.name}+{variant}"
        numbered = re.fullmatch(r"(skip|prompt|step)(0|[1-9][0-9]*)", variant)
        word, number = (numbered[1], int(numbered[2])) if numbered else (variant, -1)
        if word in PRECISIONS:
            return replace(spec, precision=PRECISIONS[word])
        if word in ("4bit", "random"):
            spec = replace(spec, four_bit=True) if word == "4bit" else replace(spec, random=True)
            if spec.four_bit and spec.random:
                raise UserError(f"Model '{name}' cannot be both +random and +4bit. Drop one.")
            return spec
        if word == "detox":
            if spec.detox_of:
                raise UserError(f"Model '{name}' has +detox twice. Raise detox.epochs instead.")
            return replace(spec, detox_of=spec.name)
        if not numbered:
            raise UserError(f"Model '{name}' has no known variant. {nearest(variant, VARIANTS)}")
        if word == "skip":
            if not 1 <= number <= (spec.layers or number):
                raise UserError(
                    f"Model '{name}': blocks run from 1 to {spec.layers or 'the last'}."
                )
            return replace(spec, skip=(*spec.skip, number))
        if word == "prompt":
            if spec.kind != "instruct" or number >= len(TEMPLATES):
                raise UserError(
                    f"Model '{name}': +prompt0 to +prompt{len(TEMPLATES) - 1} exist, "
                    "and need a model of kind: instruct."
                )
            return replace(spec, template=number)
        if spec.detox_of:
            raise UserError(f"Model '{name}': an adapter fits one checkpoint. Put +detox last.")
        if Path(spec.source).is_dir():
            raise UserError(f"Model '{name}': a folder has no revisions. Add it to the catalogue.")
        return replace(spec, revision=self._checkpoint(spec.source, f"step{number}"))

    def _checkpoint(self, source: str, step: str) -> str:
        """Some runs add a token count to the branch's name; their catalogue entries know it."""
        for entry in self.entries.values():
            if entry["source"] == source and (entry.get("revision") or "").startswith(f"{step}-"):
                return entry["revision"]
        return step


def _folder_or_hub_id(source: str, what: str) -> str:
    folder = Path(source).expanduser()
    if folder.is_dir():
        return str(folder)
    if not HUB_ID.fullmatch(source):
        raise UserError(f"{what}, '{source}', is neither a folder nor a hub id. Correct it.")
    return source


def local_base(source: str) -> Path | None:
    """The folder of the base model, if the source is a local adapter that names one."""
    base = _json(Path(source, "adapter_config.json")).get("base_model_name_or_path")
    return Path(base) if base and Path(base).is_dir() else None


def _local_layers(folder: Path) -> int | None:
    config = _json(folder / "config.json")
    return config.get("num_hidden_layers") or config.get("n_layer")


def _json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
