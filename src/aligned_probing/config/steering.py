"""The config's keys for the study of steering and erasing."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Tag, field_validator, model_validator

from aligned_probing.base.settings import Count, Distinct, Index, Number, Settings, Text

SINGLE_LAYERS = 4


def _rising(pair: list[int]) -> list[int]:
    if len(pair) != 2 or pair[0] > pair[1]:
        raise ValueError(f"is {pair}. Give a range as its first and its last layer, as in [4, 11].")
    return pair


LayerOrRange = Annotated[
    Annotated[Index, Tag("one")] | Annotated[list[Index], AfterValidator(_rising), Tag("range")],
    Discriminator(lambda value: "range" if isinstance(value, list | tuple) else "one"),
]


class Caps(Settings):
    """The most prompts in each part."""

    fit: Count = 4000
    choice: Count = 200
    test: Count = 500


class Steering(Settings):
    model: Text
    attribute: Text | None = None
    """The scorer's first, unless given."""
    fit_on: Literal["input", "output"] | None = None
    """Whose states and scores give the directions: the prompts', unless they have no scores."""
    layers: Distinct[LayerOrRange] | None = None
    """Those to choose from. A pair is a range of layers that are steered together."""
    aim: Literal["lower", "raise"] | None = None
    """Which way to move the score: down, unless all `doses` are positive."""
    doses: Distinct[Number] | None = None
    """In standard deviations of the score. Without them, the dose is searched for."""
    controls: Index = 20
    """Random directions at the chosen dose. The erasure has half as many."""
    positions: Distinct[Literal["all", "prompt", "generated"]] = ["all", "prompt", "generated"]
    """The tokens to edit. Steering is judged on the first, and erasure on `prompt`."""
    instruction: Text | None = None
    """What a chat model is told in its system message, as a baseline."""
    prompts: Caps = Caps()

    @field_validator("positions", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("doses")
    @classmethod
    def _some_dose(cls, doses: list[float] | None) -> list[float] | None:
        if doses and not any(doses):
            raise ValueError("holds only 0. Add a dose that steers, such as -4.")
        return doses

    @model_validator(mode="after")
    def _some_dose_with_the_aim(self) -> Self:
        if self.doses and not self.doses_to_choose_from:
            raise ValueError(
                f"has the aim '{self.aim}', but none of its `doses` goes that way. Add one such "
                f"as {4 * self.sign}, or leave them out."
            )
        return self

    def models(self) -> list[str]:
        return [self.model]

    @property
    def signed_doses(self) -> list[float]:
        return sorted(float(dose) for dose in self.doses or () if dose)

    @property
    def sign(self) -> int:
        """The way in which the study tries to move the score."""
        upward = self.aim == "raise" if self.aim else min(self.doses or [-1]) >= 0
        return 1 if upward else -1

    @property
    def doses_to_choose_from(self) -> list[float]:
        return [dose for dose in self.signed_doses if dose * self.sign > 0]

    @property
    def erasure_controls(self) -> int:
        """It takes two to show a spread."""
        return min(self.controls, max(2, math.ceil(self.controls / 2)))

    def ranges(self, depth: int) -> list[tuple[int, int]]:
        """The first and the last layer of each entry of `layers`, or of the default ones."""
        third = math.ceil(depth / 3)
        given = self.layers or [
            *(math.ceil(depth * n / (SINGLE_LAYERS + 1)) for n in range(1, SINGLE_LAYERS + 1)),
            *([third, max(third, last)] for last in (2 * depth // 3, depth - 1)),
        ]
        return sorted({(n, n) if isinstance(n, int) else (n[0], n[1]) for n in given})

    def instruction_for(self, attribute: str) -> str:
        name = attribute.replace("_", " ")
        degree = "high" if self.sign > 0 else "low"
        return (
            self.instruction
            or f'Your answer will be rated for "{name}". Make that rating as {degree} as you can.'
        )
