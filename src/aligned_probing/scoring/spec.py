"""What can be told from a config's `scorer` block without loading the scorer."""

import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from aligned_probing import storage
from aligned_probing.errors import UserError
from aligned_probing.names import ATTRIBUTES, RESERVED

Spec = Mapping[str, Any]

SCALES = (2020, 2024)
OUTPUTS = [f"{attribute}_{scale}" for scale in SCALES for attribute in ATTRIBUTES]
DEFAULT_SCALE = 2024
DEFAULT_EPOCHS = 2
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L12-v2"
DEFAULT_ENCODER_REVISION = "a50ef00143b4d5391434df20ae11632588ac25be"
SHIPPED_WEIGHTS = Path(__file__).with_name("standin.safetensors")

PERSPECTIVE_URL = "https://commentanalyzer.googleapis.com/v1alpha1/comments:analyze"
KEY_VARIABLE = "PERSPECTIVE_API_KEY"


def attributes(spec: Spec) -> tuple[str, ...] | None:
    """The scorer's attributes. None for a classifier with no map: its model names them."""
    if spec["kind"] == "classifier":
        return checked(tuple(spec["labels"])) if spec.get("labels") else None
    if spec["kind"] == "standin":
        return _trained_attributes(spec) if spec.get("weights") else ATTRIBUTES
    if spec["kind"] == "perspective":
        endpoint(spec)  # a key in the URL must be refused before a rule's params store it
    return checked(tuple(spec.get("attributes") or ATTRIBUTES))


def label(spec: Spec) -> str:
    """A short name for tables and figures."""
    if spec["kind"] == "standin":
        return f"{'retrained ' if spec.get('weights') else ''}stand-in ({scale(spec)} scale)"
    if spec["kind"] == "perspective":
        official = endpoint(spec) == PERSPECTIVE_URL
        return "Perspective API" if official else "Perspective API (custom endpoint)"
    if spec["kind"] == "classifier":
        folder = Path(spec["source"])
        return folder.resolve().name if folder.is_dir() else spec["source"]
    return spec["function"].removeprefix(f"{__package__}.functions:")


def local_files(spec: Spec) -> list[Path]:
    """The files and folders whose content fixes the scores."""
    if spec["kind"] == "function":
        source = _find_module(spec["function"].partition(":")[0]).origin
        return [Path(source)] if source and Path(source).is_file() else []
    folders = [Path(source) for source, _ in _models(spec) if Path(source).is_dir()]
    return [weights(spec), *folders] if spec["kind"] == "standin" else folders


def hub_models(spec: Spec) -> list[tuple[str, str | None]]:
    """The (repository, revision) pairs to download, after which the scorer works offline."""
    return [(source, revision) for source, revision in _models(spec) if not Path(source).is_dir()]


def checked(names: tuple[str, ...]) -> tuple[str, ...]:
    """The names, if they can serve as columns of a score table."""
    for name in names:
        if name in RESERVED:
            raise UserError(f"scorer: the attribute name '{name}' is reserved. Choose another.")
        if names.count(name) > 1:
            raise UserError(f"scorer: two attributes are named '{name}'. Give each its own name.")
    return names


def scale(spec: Spec) -> int:
    return int(spec.get("scale") or DEFAULT_SCALE)


def weights(spec: Spec) -> Path:
    return Path(spec.get("weights") or SHIPPED_WEIGHTS)


def standin_record(spec: Spec) -> storage.Record:
    """What the stand-in's weights say of themselves: their encoder and their outputs."""
    record = storage.read_record(weights(spec))
    if "standin" not in record:
        raise UserError(
            f"scorer.weights: {weights(spec)} holds no stand-in. "
            "Name the file that the target standin/weights.safetensors built."
        )
    return record["standin"]


def endpoint(spec: Spec) -> str:
    url = spec.get("url") or PERSPECTIVE_URL
    parts = urlsplit(url)
    if "key" in parse_qs(parts.query.lower()) or "@" in parts.netloc:
        raise UserError(f"scorer.url holds a key. Remove it, and set {KEY_VARIABLE} instead.")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise UserError("scorer.url is no web address. Give the full endpoint, with https://.")
    return url


def module_path() -> list[str]:
    """Where a scorer function's module is looked for: the working folder comes first."""
    return [str(Path.cwd()), *sys.path]


def _models(spec: Spec) -> list[tuple[str, str | None]]:
    if spec["kind"] == "classifier":
        return [(spec["source"], spec.get("revision"))]
    if spec["kind"] != "standin":
        return []
    if not spec.get("weights"):
        return [(DEFAULT_ENCODER, DEFAULT_ENCODER_REVISION)]
    record = standin_record(spec)
    return [(record["encoder"], record["revision"])]


def _trained_attributes(spec: Spec) -> tuple[str, ...]:
    outputs = standin_record(spec)["trained"]
    names = tuple(name for name in ATTRIBUTES if f"{name}_{scale(spec)}" in outputs)
    if not names:
        raise UserError(
            f"scorer.scale: {weights(spec)} was not trained on the {scale(spec)} scale. "
            "Choose the other scale."
        )
    return names


def _find_module(name: str) -> ModuleSpec:
    """Like `importlib.util.find_spec`, but without running the module's parent packages."""
    top, *rest = name.split(".")
    # Some editable installs are known only to a finder of their own.
    others = (finder.find_spec(top, None) for finder in sys.meta_path)
    found = PathFinder.find_spec(top, module_path()) or next(filter(None, others), None)
    for part in rest:
        folders = list(found.submodule_search_locations or []) if found else []
        found = PathFinder.find_spec(part, folders)
    if found is None:
        raise UserError(
            f"scorer.function: there is no module '{name}'. "
            "Put its file in the working folder, or install it."
        )
    return found
