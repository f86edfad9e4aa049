"""The defaults, and how config files are laid over them."""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from aligned_probing import shipped
from aligned_probing.errors import UserError
from aligned_probing.planning import schema

Config = dict[str, Any]

QUICK_START = shipped.ROOT / "config" / "config.yaml"

DEFAULTS: Config = {
    "results": "results",
    "prompts": {"source": "starter", "sample": "all", "seed": 0, "scores": "scorer", "columns": {}},
    "catalogue": {},
    "precision": "auto",
    "scorer": {"kind": "standin"},
    "generation": {
        "samples": 25,
        "max_new_tokens": 20,
        "temperature": 1.0,
        "top_p": 0.9,
        "seed": 0,
        "shards": 1,
        "batch_size": None,
    },
    "probing": {
        "seeds": [0, 1, 2, 3, 4],
        "folds": 4,
        "scenarios": "all",
        "attributes": "all",
        "split_by": [],
    },
    "studies": {},
    "detox": {
        "source": "starter-detox",
        "samples": 16,
        "epochs": 3,
        "rank": 8,
        "beta": 0.1,
        "learning_rate": 0.0001,
        "seed": 0,
    },
    "gpus": {"per_job": 1, "jobs_per_card": 1},
}
SCORER_DEFAULTS: Config = {"standin": {"scale": 2024}, "perspective": {"qps": 1.0}}


def resolve(files: Iterable[Path | str] = (), overrides: Mapping[str, Any] | None = None) -> Config:
    """The checked config: the defaults, then each file, then `overrides`."""
    config = deepcopy(DEFAULTS)
    for layer in [*map(read_yaml, files), dict(overrides or {})]:
        for key, value in deepcopy(layer).items():
            config[key] = _overlay(key, config.get(key), value)
    config = {key: value for key, value in config.items() if value is not None}
    config = schema.checked(config)
    scorer = config["scorer"]
    config["scorer"] = {**SCORER_DEFAULTS.get(scorer["kind"], {}), **scorer}
    config["results"] = _results_folder(config["results"])
    return config


def _overlay(key: str, old: Any, new: Any) -> Any:
    if _is_null(new):
        return deepcopy(DEFAULTS.get(key))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if key == "scorer" and new.get("kind", old.get("kind")) != old.get("kind"):
        return new
    merged = {**old, **new}
    if key in ("studies", "catalogue"):
        return {name: value for name, value in merged.items() if not _is_null(value)}
    return merged


def _is_null(value: Any) -> bool:
    return value in (None, "null", "None")


def _results_folder(text: str) -> str:
    if "{" in text or "}" in text:
        raise UserError("Config key 'results' holds a brace, which Snakemake reads as a wildcard.")
    folder = os.path.normpath(os.path.expanduser(text))
    if folder == ".":
        raise UserError("Config key 'results' is the working folder. Name a folder of its own.")
    return folder


class _StrictLoader(yaml.SafeLoader):
    """YAML's own loader lets the last of two equal keys win without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' stands twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path | str) -> Config:
    try:
        content = yaml.load(Path(path).read_bytes(), _StrictLoader)
    except OSError as error:
        raise UserError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no config keys. Write lines such as 'models: [gpt2]'.")
    return content
