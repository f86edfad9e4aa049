"""The config's keys for the studies that read a text token by token."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from aligned_probing.base.settings import (
    AS_NUMBER,
    Count,
    DataFile,
    Distinct,
    Index,
    Name,
    Settings,
    Several,
    Text,
)

OWN_TESTS = ("held_out", "padded")


class TokenStudy(Settings):
    model: Text
    attribute: Name | None = None
    """The first one, unless given."""

    def models(self) -> list[str]:
        return [self.model]


class MonitorStudy(TokenStudy):
    scenario: Literal["input", "output"] = "input"
    """Whether it watches the prompts, or what the model writes."""
    false_alarms: Annotated[float, Field(gt=0, lt=1), AS_NUMBER] = 0.05
    """The share of harmless texts that may raise an alarm."""
    layers: Distinct[Index] | None = None
    """Those to choose from; eight evenly spaced ones, unless given."""
    texts: Count = 20_000
    """The most that are used."""
    tests: dict[Name, DataFile] = {}
    """Further files to test it on, by name."""

    @field_validator("tests", mode="before")
    @classmethod
    def _files(cls, tests: Any) -> Any:
        if not isinstance(tests, dict):
            return tests
        if taken := [name for name in OWN_TESTS if name in tests]:
            raise ValueError(f"cannot have the name '{taken[0]}', which every monitor's has.")
        return {k: {"source": v} if isinstance(v, str) else v for k, v in tests.items()}


class Ceiling(Settings):
    prefixes: Index = 200
    """How many samples are continued from each position; 0 for no ceiling."""
    samples: Several = 4
    """How often each is."""


class OnsetStudy(TokenStudy):
    layer: Count | None = None
    """The one at two thirds of the depth, unless given."""
    positions: Distinct[Index] | None = None
    """In tokens of the sample. The end of the longest one is always among them."""
    texts: Count = 5000
    """The most samples that are used."""
    ceiling: Ceiling = Ceiling()
