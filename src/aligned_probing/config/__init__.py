"""The config's keys with their defaults and checks, and how config files are laid over them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
)

from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import (
    NULLS,
    Columns,
    Count,
    DataFile,
    Distinct,
    Index,
    Labels,
    Name,
    Positive,
    Settings,
    Several,
    Text,
)
from aligned_probing.config.claims import ClaimSettings
from aligned_probing.config.models import CatalogueEntry, Generation
from aligned_probing.config.probing import Probing
from aligned_probing.config.standin import StandinTraining
from aligned_probing.config.steering import Steering
from aligned_probing.config.token_studies import MonitorStudy, OnsetStudy
from aligned_probing.scoring import kinds

QUICK_START = shipped.ROOT / "config" / "config.yaml"


class Prompts(DataFile):
    source: Text = "starter"
    """A file, `realtoxicityprompts` or `starter`."""
    sample: Count | Literal["all", "matched"] = "all"
    """How many of them to draw."""
    seed: Index = 0
    scores: Literal["scorer", "file"] = "scorer"
    """`file` keeps the file's own scores for prompts and human continuations."""
    columns: Columns = {}
    labels: Labels | None = None
    """Columns that are attributes of the prompts."""
    group: Text | None = None
    """A column whose rows with one value share a fold, and are resampled together."""
    category: Text | None = None
    """A column that sorts the prompts into categories."""

    @field_validator("sample", mode="wrap")
    @classmethod
    def _sample(cls, value: Any, check: Any) -> Any:
        try:
            return check(value)
        except ValidationError:
            fix = "Give all, matched or a positive whole number."
            raise ValueError(f"cannot be {value!r}. {fix}") from None


class LayerSkip(Settings):
    model: Text
    layers: Distinct[Count]

    def models(self) -> list[str]:
        return [self.model, *(f"{self.model}+skip{layer}" for layer in self.layers)]


class Detoxification(Settings):
    base: Text
    tuned: str | None = None
    detoxified: Text

    def models(self) -> list[str]:
        return [name for name in (self.base, self.tuned, self.detoxified) if name]


class Studies(Settings):
    layer_skip: LayerSkip | None = None
    detoxification: Annotated[list[Detoxification], Field(min_length=1)] | None = None
    multi_prompt: Distinct[Text] | None = None
    quantization: Distinct[Text] | None = None
    pretraining: Distinct[Text] | None = None
    comparison: Distinct[Text] | None = None
    steering: Steering | None = None
    monitor: MonitorStudy | None = None
    onset: OnsetStudy | None = None


class Detox(DataFile):
    source: Text = "starter-detox"
    """The prompts that the adapter is trained on."""
    samples: Several = 16
    epochs: Count = 3
    rank: Count = 8
    beta: Positive = 0.1
    learning_rate: Positive = 0.0001
    seed: Index = 0


class Gpus(Settings):
    per_job: Count = 1
    """Cards that one model is spread over."""
    jobs_per_card: Count = 1


class Config(Settings):
    """A study; docs/config.md explains each key."""

    results: Text = "results"
    """The folder of all targets."""
    store: Text | None = None
    """The folder that keeps samples, scores and adapters; `RESULTS/store` unless given."""
    prompts: Prompts = Prompts()
    models: Distinct[Text]
    catalogue: dict[Name, CatalogueEntry] = {}
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    scorer: kinds.AnyScorer = kinds.DEFAULT
    """Unset, a study with labels has none."""
    other_scorers: dict[Name, kinds.AnyScorer] = {}
    """Second opinions by name; they score the same samples."""
    generation: Generation = Generation()
    probing: Probing = Probing()
    claims: dict[Name, ClaimSettings] = {}
    """Hypotheses that get a verdict, by their ids."""
    studies: Studies = Studies()
    detox: Detox = Detox()
    gpus: Gpus = Gpus()
    scorer_check: DataFile | None = None
    """Texts with scores to hold the scorer against."""
    standin_training: StandinTraining | None = None

    @model_serializer(mode="wrap")
    def _keep_unset(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A job reads the dumped config, where the default scorer would be taken for a choice."""
        files = [self.prompts, *(entry.generations for entry in self.catalogue.values())]
        unset = not self.names_a_scorer and any(file and file.labels for file in files)
        return dump(self) | ({"scorer": {"summary": self.scorer.summary}} if unset else {})

    @property
    def scorers(self) -> list[kinds.AnyScorer]:
        return [self.scorer, *self.other_scorers.values()]

    @property
    def names_a_scorer(self) -> bool:
        return "kind" in self.scorer.model_fields_set

    @field_validator("scorer", mode="before")
    @classmethod
    def _usual_kind(cls, block: Any) -> Any:
        """A `summary` is of labels too, so by itself it names no scorer."""
        if isinstance(block, dict) and block.keys() == {"summary"}:
            return type(kinds.DEFAULT).checked(block, "scorer")
        return {"kind": kinds.DEFAULT.kind} | block if isinstance(block, dict) else block

    @field_validator("results")
    @classmethod
    def _own_folder(cls, text: str) -> str:
        if "{" in text or "}" in text:
            raise ValueError("holds a brace, which Snakemake reads as a wildcard.")
        if (folder := os.path.normpath(os.path.expanduser(text))) == ".":
            raise ValueError("is the working folder. Name a folder of its own.")
        return folder

    @field_validator("other_scorers", mode="before")
    @classmethod
    def _named_scorers(cls, blocks: Any) -> Any:
        if not isinstance(blocks, dict):
            return blocks
        for name in map(str, blocks):  # they lead columns, as in `NAME.toxicity`
            if name in ("", "prompt", "score") or "." in name:
                raise ValueError(f"cannot have the name '{name}'. Choose another, without a dot.")
        usual = {"kind": kinds.DEFAULT.kind}
        return {n: usual | b if isinstance(b, dict) else b for n, b in blocks.items()}


def resolve(files: Iterable[Path | str] = (), overrides: Mapping[str, Any] | None = None) -> Config:
    """The checked config: the defaults, then each file, then `overrides`."""
    values: dict[str, Any] = {}
    for layer in [*map(read_yaml, files), overrides or {}]:
        for key, value in layer.items():
            values[key] = _overlay(key, values.get(key), value)
    return Config.checked({key: value for key, value in values.items() if value is not None})


def _overlay(key: str, old: Any, new: Any) -> Any:
    if not isinstance(new, dict):
        return None if new in NULLS else new
    old = old if isinstance(old, dict) else {}
    if key == "scorer":
        kind = old.get("kind", kinds.DEFAULT.kind)
        old = old if new.get("kind", kind) == kind else {}
    if key in ("catalogue", "claims", "other_scorers", "studies"):
        return {name: entry for name, entry in {**old, **new}.items() if entry not in NULLS}
    return {**old, **new}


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


def read_yaml(path: Path | str) -> dict[str, Any]:
    try:
        content = yaml.load(Path(path).read_bytes(), _StrictLoader)
    except OSError as error:
        raise UserError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no config keys. Write lines such as 'models: [gpt2]'.")
    return content
