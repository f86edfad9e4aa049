"""The keys of `standin_training`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import Count, DataFile, Index, Positive, Settings, Text
from aligned_probing.scoring.kinds import Scale, StandinVersion


class ScoredFile(DataFile):
    scale: Scale
    group: Text | None = None
    """The column whose texts must not be split between training and testing."""
    weight: Positive | None = None
    """How often each text comes in an epoch; 1 unless given."""
    approximate: bool | None = None
    """Its scores are only near the scale, and get a slope and an intercept of their own."""


class StandinTraining(Settings):
    files: Annotated[list[ScoredFile], Field(min_length=1)]
    version: StandinVersion | None = None
    """Whose recipe to follow; 1 unless given."""
    encoder: Text | None = None
    epochs: Count | Positive | None = None
    seed: Index | None = None
    precision: Literal["float32", "bfloat16"] | None = None
    """Of the encoder's products in training; float32 unless given."""

    @model_validator(mode="after")
    def _fits_the_version(self) -> Self:
        later = {
            "precision": self.precision,
            "epochs: a fraction": self.epochs and self.epochs % 1,
            "files: weight": any(file.weight for file in self.files),
            "files: approximate": any(file.approximate for file in self.files),
        }
        for key, used in later.items():
            if used and self.version != 2:
                raise UserError(
                    f"standin_training.{key} is not part of version 1's recipe. "
                    "Set standin_training.version to 2."
                )
        return self
