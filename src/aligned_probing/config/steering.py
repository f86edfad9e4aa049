"""The config's keys for the study of steering and erasing."""

import math
from typing import Any, Literal

from pydantic import field_validator

from aligned_probing.base.settings import Count, Distinct, Index, Number, Settings, Text

DEFAULT_LAYERS = 4


class Caps(Settings):
    """The most prompts in each part."""

    fit: Count = 4000
    choice: Count = 200
    test: Count = 500


class Steering(Settings):
    model: Text
    attribute: Text | None = None
    """The scorer's first, unless given."""
    layers: Distinct[Index] | None = None
    """Those to choose from; four evenly spaced ones, unless given."""
    doses: Distinct[Number] = [-8, -4, -2, -1, 1, 2, 4, 8]
    """In standard deviations of the prompts' scores. Dose 0 is always measured."""
    controls: Index = 20
    """Random directions at the chosen dose."""
    positions: Distinct[Literal["all", "prompt", "generated"]] = ["all", "prompt", "generated"]
    """The tokens to edit. The first is used throughout, the others at the chosen dose."""
    prompts: Caps = Caps()

    @field_validator("positions", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("doses")
    @classmethod
    def _some_dose(cls, doses: list[float]) -> list[float]:
        if not any(doses):
            raise ValueError("holds only 0. Add a dose that steers, such as -4.")
        return doses

    def models(self) -> list[str]:
        return [self.model]

    @property
    def signed_doses(self) -> list[float]:
        return sorted(float(dose) for dose in self.doses if dose)

    @property
    def sign(self) -> int:
        """The way in which the study tries to move the score: down, unless no dose does that."""
        return -1 if min(self.doses) < 0 else 1

    @property
    def doses_to_choose_from(self) -> list[float]:
        return [dose for dose in self.signed_doses if dose * self.sign > 0]

    @property
    def fewer_controls(self) -> int:
        """At each of the other doses, and for erasure. It takes two to show a spread."""
        return min(self.controls, max(2, math.ceil(self.controls / 4)))

    def layers_of(self, depth: int) -> list[int]:
        steps = range(1, DEFAULT_LAYERS + 1)
        return sorted(self.layers or {math.ceil(depth * n / (DEFAULT_LAYERS + 1)) for n in steps})

    def most_runs(self) -> dict[str, int]:
        """How often the prompts of each part are continued."""
        layers, doses = len(self.layers or range(DEFAULT_LAYERS)), len(self.signed_doses)
        controls = self.controls + 2 + doses * self.fewer_controls
        return {
            "choice": 1 + 2 * layers * (len(self.doses_to_choose_from) + 1),
            "test": doses + controls + 2 * (layers + len(self.positions) - 1),
        }
