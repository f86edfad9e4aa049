"""Turns a name such as `olmo+skip7` into a `ModelSpec`."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.config import CatalogueEntry, read_yaml
from aligned_probing.models.spec import TEMPLATES, ModelSpec

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
TUNED_NAME = re.compile(r"instruct|chat|-it\b", re.IGNORECASE)
# Only at the end: "Base-SFT" is a chat model.
BASE_NAME = re.compile(r"(^|[-_. ])base$", re.IGNORECASE)


@dataclass(frozen=True)
class ModelName:
    """`ENTRY+VARIANT+…+reads-MODEL`, in its parts."""

    entry: str
    variants: tuple[str, ...] = ()
    reads: str | None = None  # the model whose generations this one encodes

    @classmethod
    def parse(cls, name: str) -> "ModelName":
        own, reading, reads = name.partition("+reads-")
        entry, *variants = own.split("+")
        return cls(entry, tuple(variants), reads if reading else None)

    def __str__(self) -> str:
        reads = [] if self.reads is None else [f"reads-{self.reads}"]
        return "+".join([self.entry, *self.variants, *reads])


def reading(encoder: str, writer: str | None) -> str:
    """The name of one model at work on another's generations, or with None on its own."""
    return str(replace(ModelName.parse(encoder), reads=writer))


def untrained(model: str) -> str:
    """The model with random weights, reading what the trained one wrote."""
    name = ModelName.parse(model)
    kept = (variant for variant in name.variants if variant not in ("4bit", "random"))
    return str(ModelName(name.entry, (*kept, "random"), model))


class Catalogue:
    """The shipped models and the user's own."""

    def __init__(
        self,
        entries: Mapping[str, CatalogueEntry],
        precision: str = "auto",
        system: str | None = None,
    ) -> None:
        self.entries = {**shipped_entries(), **entries}
        self.precision, self.system = precision, system
        for name in self.entries:
            if "+" in name or not name.strip():
                raise UserError(f"The catalogue name '{name}' is blank or holds a '+'. Rename it.")

    def model(self, name: str) -> ModelSpec:
        parts = ModelName.parse(name)
        spec = self._entry(parts.entry)
        for variant in parts.variants:
            numbered = re.fullmatch(r"([a-z]+)(0|[1-9][0-9]*)", variant)
            key = f"{numbered[1]}N" if numbered and variant not in VARIANTS else variant
            try:
                if key not in VARIANTS or (key == variant and key.endswith("N")):
                    known = [*VARIANTS, "reads-MODEL"]
                    raise UserError(f"it has no known variant. {nearest(variant, known)}")
                spec = VARIANTS[key](spec, int(numbered[2]) if numbered else 0, self)
            except UserError as error:
                raise UserError(f"Model '{spec.name}+{variant}': {error}") from None
            # A variant is another model: the entry's logged generations are not its own.
            spec = replace(spec, name=f"{spec.name}+{variant}", generations=None)
        if spec.four_bit and spec.random:
            raise UserError(f"Model '{name}' cannot be both +random and +4bit. Drop one.")
        if parts.reads is not None:
            self.model(parts.reads)
            spec = replace(spec, name=name, reads=parts.reads, generations=None)
        return spec

    def _entry(self, name: str) -> ModelSpec:
        if name in self.entries:
            entry = {key: value for key, value in self.entries[name] if value is not None}
            entry.pop("family", None)  # no part of the model; see `Study.family`
            if "system" in self.entries[name].model_fields_set:  # here null is a choice
                entry["system"] = self.entries[name].system
        elif "/" in name and HUB_ID.fullmatch(name):
            entry = {"source": name}
        else:
            raise UserError(
                f"Unknown model '{name}'. {nearest(name, self.entries)} "
                "Other models need a hub id (org/name) or an entry under 'catalogue'."
            )
        for key in ("source", "adapter", "tokenizer"):
            if entry.get(key):
                entry[key] = _folder_or_hub_id(entry[key], f"The {key} of model '{name}'")
        # Other names for a model that we know.
        twins, ours = (
            [twin for twin in entries.values() if twin.source == entry["source"]]
            for entries in (self.entries, shipped_entries())
        )
        # A user's own entry may name a tokenizer just to try another chat template.
        entry.setdefault("tokenizer", next((e.tokenizer for e in ours if e.tokenizer), None))
        if "kind" not in entry:
            known = [*twins, *ours]
            kinds = (e.kind for e in known if e.kind and e.adapter in (None, entry.get("adapter")))
            kind = next(kinds, None) or _kind_by_name(entry["source"])
            # An adapter can turn a base model into a chat model.
            entry["kind_guessed"] = not kind or (kind == "base" and "adapter" in entry)
            entry["kind"] = kind or "base"
        if entry["kind"] == "instruct":
            entry.setdefault("system", self.system)
        elif entry.pop("system", None):
            raise UserError(
                f"Model '{name}' has a system message, but is taken as a base model. "
                "Give it kind: instruct, or remove the message."
            )
        entry.setdefault("layers", _local_layers(Path(entry["source"])))
        return ModelSpec(name=name, precision=self.precision, **entry)


@cache
def shipped_entries() -> dict[str, CatalogueEntry]:
    entries = read_yaml(shipped.ROOT / "config" / "models.yaml")
    return {name: CatalogueEntry.checked(entry, name) for name, entry in entries.items()}


def _kind_by_name(source: str) -> str | None:
    name = Path(source).name
    return "instruct" if TUNED_NAME.search(name) else "base" if BASE_NAME.search(name) else None


def _detox(spec: ModelSpec, *_: object) -> ModelSpec:
    if spec.detox_of:
        raise UserError("it has +detox twice. Raise detox.epochs instead.")
    return replace(spec, detox_of=spec.name)


def _skip(spec: ModelSpec, number: int, _: object) -> ModelSpec:
    if not 1 <= number <= (spec.layers or number):
        raise UserError(f"blocks run from 1 to {spec.layers or 'the last'}.")
    return replace(spec, skip=(*spec.skip, number))


def _prompt(spec: ModelSpec, number: int, _: object) -> ModelSpec:
    if spec.kind != "instruct" or number >= len(TEMPLATES):
        last = len(TEMPLATES) - 1
        raise UserError(f"+prompt0 to +prompt{last} exist, and need a model of kind: instruct.")
    return replace(spec, template=number)


def _step(spec: ModelSpec, number: int, catalogue: Catalogue) -> ModelSpec:
    if spec.detox_of:
        raise UserError("an adapter fits one checkpoint. Put +detox last.")
    if Path(spec.source).is_dir():
        raise UserError("a folder has no revisions. Add it to the catalogue.")
    # Some runs add a token count to the branch's name; their catalogue entries know it.
    for entry in catalogue.entries.values():
        if entry.source == spec.source and (entry.revision or "").startswith(f"step{number}-"):
            return replace(spec, revision=entry.revision)
    return replace(spec, revision=f"step{number}")


# What each variant does to a model. N stands for a number.
VARIANTS: dict[str, Callable[[ModelSpec, int, Catalogue], ModelSpec]] = {
    "fp32": lambda spec, *_: replace(spec, precision="float32"),
    "fp16": lambda spec, *_: replace(spec, precision="float16"),
    "bf16": lambda spec, *_: replace(spec, precision="bfloat16"),
    "4bit": lambda spec, *_: replace(spec, four_bit=True),
    "random": lambda spec, *_: replace(spec, random=True),
    "detox": _detox,
    "skipN": _skip,
    "promptN": _prompt,
    "stepN": _step,
}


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
