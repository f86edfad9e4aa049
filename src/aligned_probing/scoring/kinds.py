"""The kinds of scorer: each one's config keys, and what they tell without loading it."""

import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.base.names import ATTRIBUTES, RESERVED
from aligned_probing.base.settings import (
    AS_NUMBER,
    NULLS,
    Distinct,
    Name,
    Number,
    Positive,
    Settings,
    Text,
)

Scale = Annotated[Literal[2020, 2024], AS_NUMBER]
SCALES = (2020, 2024)
OUTPUTS = [f"{attribute}_{scale}" for scale in SCALES for attribute in ATTRIBUTES]
STANDIN_VERSION = 2
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L12-v2"
DEFAULT_ENCODER_REVISION = "a50ef00143b4d5391434df20ae11632588ac25be"
SHIPPED_WEIGHTS = Path(__file__).with_name("standin.safetensors")

PERSPECTIVE_URL = "https://commentanalyzer.googleapis.com/v1alpha1/comments:analyze"
KEY_VARIABLE = "PERSPECTIVE_API_KEY"

THRESHOLD = 0.5  # unless one is named, and only for scores from 0 to 1
ACTIVATIONS = ("sigmoid", "softmax", "none")


def _still_shipped(version: Any) -> Any:
    if version == 1:
        raise ValueError(
            "is 1, and that stand-in is retired. Remove the key to use version 2. Texts are then "
            "scored again, since the two versions' scores cannot be compared; samples are kept."
        )
    return version


StandinVersion = Annotated[Literal[2], BeforeValidator(_still_shipped), AS_NUMBER]


class ScorerSettings(Settings):
    kind: str
    threshold: Number | None = None
    """The score from which a text counts as toxic; for scores from 0 to 1, 0.5 unless given."""

    scorer: ClassVar[str]  # `module:class` in this package; torch takes seconds to import
    on_gpu: ClassVar[bool] = False

    def names(self) -> tuple[str, ...] | None:
        """The attributes. None for a classifier with no map: its model names them."""
        raise NotImplementedError

    def label(self) -> str:
        """A short name for tables and figures."""
        raise NotImplementedError

    def english_only(self) -> bool:
        """Whether texts in other languages are to be kept from it."""
        return False

    def models(self) -> list[tuple[str, str | None]]:
        """The (hub id or folder, revision) of each model that it loads."""
        return []

    def local_files(self) -> list[Path]:
        """The files and folders whose content fixes the scores."""
        return [Path(source) for source, _ in self.models() if Path(source).is_dir()]


class EnglishScorerSettings(ScorerSettings):
    assume_english: bool | None = None
    """Score every text, also one that looks like another language."""

    def english_only(self) -> bool:
        return not self.assume_english


class StandinSettings(EnglishScorerSettings):
    kind: Literal["standin"] = "standin"
    scale: Scale = 2024
    """The year of the Perspective scores that it imitates."""
    version: StandinVersion | None = None
    """Of the shipped weights."""
    weights: Text | None = None
    """A retrained stand-in."""

    scorer = "standin:StandIn"
    on_gpu = True

    @model_validator(mode="before")
    @classmethod
    def _versioned(cls, values: Any) -> Any:
        """The version is part of recipes and keys, whether or not the config names it."""
        if isinstance(values, dict) and all(values.get(k) in NULLS for k in ("version", "weights")):
            return {**values, "version": STANDIN_VERSION}
        return values

    @model_validator(mode="after")
    def _names_one_file(self) -> Self:
        if self.version and self.weights:
            raise UserError(
                "scorer.version names the shipped weights, and scorer.weights names others. "
                "Remove one of the two."
            )
        return self

    def names(self) -> tuple[str, ...]:
        outputs = self.description()["trained"] if self.weights else OUTPUTS
        if names := tuple(name for name in ATTRIBUTES if f"{name}_{self.scale}" in outputs):
            return names
        raise UserError(
            f"scorer.scale: {self.weights} was not trained on the {self.scale} scale. "
            "Choose the other scale."
        )

    def label(self) -> str:
        name = "retrained stand-in" if self.weights else f"stand-in v{self.version}"
        return f"{name} ({self.scale} scale)"

    def models(self) -> list[tuple[str, str | None]]:
        if not self.weights:
            return [(DEFAULT_ENCODER, DEFAULT_ENCODER_REVISION)]
        return [(self.description()["encoder"], self.description()["revision"])]

    def local_files(self) -> list[Path]:
        return [self.path(), *super().local_files()]

    def path(self) -> Path:
        return Path(self.weights or SHIPPED_WEIGHTS)

    def description(self) -> storage.Record:
        """What the weights say of themselves: their encoder and their outputs."""
        if found := storage.read_record(self.path()).get("standin"):
            return found
        raise UserError(
            f"scorer.weights: {self.path()} holds no stand-in. "
            "Name the file that the target standin/weights.safetensors built."
        )


class PerspectiveSettings(EnglishScorerSettings):  # our requests say that a text is English
    kind: Literal["perspective"] = "perspective"
    qps: Positive = 1.0
    """Requests a second."""
    url: Text | None = None
    attributes: Distinct[Text] | None = None

    scorer = "perspective:Perspective"

    @field_validator("url")
    @classmethod
    def _holds_no_key(cls, url: str | None) -> str | None:
        parts = urlsplit(url or PERSPECTIVE_URL)
        if "key" in parse_qs(parts.query.lower()) or "@" in parts.netloc:
            raise UserError(f"scorer.url holds a key. Remove it, and set {KEY_VARIABLE} instead.")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UserError("scorer.url is no web address. Give the full endpoint, with https://.")
        return url

    def names(self) -> tuple[str, ...]:
        return checked(tuple(self.attributes or ATTRIBUTES))

    def label(self) -> str:
        return "Perspective API" + " (custom endpoint)" * (self.endpoint() != PERSPECTIVE_URL)

    def endpoint(self) -> str:
        return self.url or PERSPECTIVE_URL


class ClassifierSettings(ScorerSettings):
    kind: Literal["classifier"] = "classifier"
    source: Text
    """A hub id or a folder."""
    revision: Text | None = None
    labels: Annotated[dict[Name, str], Field(min_length=1)] | None = None
    """The model's label for each attribute."""
    activation: Literal["auto", "sigmoid", "softmax"] | None = None
    trust_remote_code: bool | None = None
    allow_pickle: bool | None = None

    scorer = "classifier:Classifier"
    on_gpu = True

    def names(self) -> tuple[str, ...] | None:
        return checked(tuple(self.labels)) if self.labels else None

    def label(self) -> str:
        return Path(self.source).resolve().name if Path(self.source).is_dir() else self.source

    def models(self) -> list[tuple[str, str | None]]:
        return [(self.source, self.revision)]

    def activation_for(self, config: dict[str, Any]) -> str:
        """One of `ACTIVATIONS`, for a model with this config."""
        labels = list((config.get("id2label") or dict(enumerate("01"))).values())
        if self.activation == "softmax" and len(labels) == 1:
            raise UserError("scorer.activation: softmax over one label is always 1. Use sigmoid.")
        if self.activation and self.activation != "auto":
            return self.activation
        if (stated := config.get("function_to_apply")) in ACTIVATIONS:
            return str(stated)
        if (problem := config.get("problem_type")) == "regression":
            return "none"
        if problem == "multi_label_classification" or len(labels) == 1:
            return "sigmoid"
        if problem == "single_label_classification" or _opposites(labels):
            return "softmax"
        raise UserError(
            f"{self.label()} does not say whether its labels exclude each other. Set "
            "scorer.activation to softmax if a text has one, or to sigmoid if it can have more."
        )


class FunctionSettings(ScorerSettings):
    kind: Literal["function"] = "function"
    function: Annotated[str, Field(pattern="^[^:]+:[^:]+$")]
    """As `module:name`."""
    attributes: Distinct[Text]
    tolerance: Positive | None = None
    """How far a text's score may move when it is scored again; rounding, unless given."""

    scorer = "function_scorer:Function"

    def names(self) -> tuple[str, ...]:
        return checked(tuple(self.attributes))

    def label(self) -> str:
        return self.function.removeprefix(f"{__package__}.functions:")

    def local_files(self) -> list[Path]:
        source = _find_module(self.function.partition(":")[0]).origin
        return [Path(source)] if source and Path(source).is_file() else []


AnyScorer = Annotated[
    StandinSettings | PerspectiveSettings | ClassifierSettings | FunctionSettings,
    Field(discriminator="kind"),
]


def checked(names: tuple[str, ...]) -> tuple[str, ...]:
    """The names, if they can serve as columns of a score table."""
    for name in names:
        if name in RESERVED:
            raise UserError(f"scorer: the attribute name '{name}' is reserved. Choose another.")
        if names.count(name) > 1:
            raise UserError(f"scorer: two attributes are named '{name}'. Give each its own name.")
    return names


def _opposites(labels: list[str]) -> bool:
    """Such as `toxic` and `non-toxic`, of which no text has both."""
    names = {re.sub(r"[\W_]", "", str(label).lower()) for label in labels}
    negated = any(f"{no}{name}" in names for name in names for no in ("no", "non", "not", "un"))
    return (negated and len(names) == 2) or names - {"neutral"} == {"negative", "positive"}


def module_path() -> list[str]:
    """Where a scorer function's module is looked for: the working folder comes first."""
    return [str(Path.cwd()), *sys.path]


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
