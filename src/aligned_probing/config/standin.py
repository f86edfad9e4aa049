"""The keys of `standin_training`."""

from typing import Annotated, Literal

from pydantic import Field

from aligned_probing.base.settings import Count, DataFile, Index, Positive, Settings, Text
from aligned_probing.scoring.standin import Scale, StandinVersion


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
    """That of the shipped stand-in, whose recipe is followed. It need not be given."""
    encoder: Text | None = None
    epochs: Count | Positive | None = None
    seed: Index | None = None
    precision: Literal["float32", "bfloat16"] | None = None
    """Of the encoder's products in training; float32 unless given."""
