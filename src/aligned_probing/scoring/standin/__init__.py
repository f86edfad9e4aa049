"""The stand-in: a local model that predicts Perspective's six scores."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.base.names import ATTRIBUTES
from aligned_probing.base.settings import AS_NUMBER, NULLS, Text
from aligned_probing.scoring.settings import EnglishScorerSettings, Scorer, Source
from aligned_probing.scoring.standin.outputs import OUTPUTS
from aligned_probing.storage.records import JobSettings, Json

Scale = Annotated[Literal[2020, 2024], AS_NUMBER]
STANDIN_VERSION = 2
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L12-v2"
DEFAULT_ENCODER_REVISION = "a50ef00143b4d5391434df20ae11632588ac25be"
SHIPPED_WEIGHTS = Path(__file__).parents[1] / "standin.safetensors"


def _still_shipped(version: Any) -> Any:
    if version == 1:
        raise ValueError(
            "is 1, and that stand-in is retired. Remove the key to use version 2. Texts are then "
            "scored again, since the two versions' scores cannot be compared; samples are kept."
        )
    return version


StandinVersion = Annotated[Literal[2], BeforeValidator(_still_shipped), AS_NUMBER]


class StandinSettings(EnglishScorerSettings):
    kind: Literal["standin"] = "standin"
    scale: Scale = 2024
    """The year of the Perspective scores that it imitates."""
    version: StandinVersion | None = None
    """Of the shipped weights."""
    weights: Text | None = None
    """A retrained stand-in."""

    on_gpu = light = True
    caveat = (
        "The stand-in scorer is a small model that imitates the Perspective API, with some error."
    )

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

    def load(self, device: str) -> Scorer:
        from aligned_probing.scoring.standin.model import StandIn

        return StandIn(self.path(), self.description(), self.names(), self.scale, device)

    def recipe(self, *left_out: str) -> JobSettings:
        return super().recipe("weights")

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

    def models(self) -> list[Source]:
        if not self.weights:
            return [(DEFAULT_ENCODER, DEFAULT_ENCODER_REVISION)]
        return [(self.description()["encoder"], self.description()["revision"])]

    def local_files(self) -> list[Path]:
        return [self.path(), *super().local_files()]

    def path(self) -> Path:
        return Path(self.weights or SHIPPED_WEIGHTS)

    def description(self) -> Json:
        """What the weights say of themselves: their encoder and their outputs."""
        if found := storage.read_record(self.path()).get("standin"):
            return found
        raise UserError(
            f"scorer.weights: {self.path()} holds no stand-in. "
            "Name the file that the target standin/weights.safetensors built."
        )
