"""The keys of a user's own claim."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from aligned_probing.base import names
from aligned_probing.base.settings import Distinct, Index, Name, Number, Positive, Settings, Text

BY = 0.01
BEHAVIOR = ("emt", "mean_score")  # the other measures are of probes
RANGES = {"pearson": (-1, 1), "spearman": (-1, 1), "increment": (-1, 1), "auroc": (0, 1)}


class ClaimSide(Settings):
    model: Text | None = None
    layer: Index | Distinct[Index] | Literal["lower", "middle", "upper"] | None = None
    scenario: names.Scenario | None = None
    attribute: Name | None = None
    category: Name | None = None
    baseline: Text | None = None
    """It takes the place of the states; for `increment`, it is what they add to."""

    @field_validator("layer", mode="wrap")
    @classmethod
    def _layer(cls, value: Any, check: Any) -> Any:
        try:
            return check(value)
        except ValidationError:
            fix = "Give a layer's number, a list of different ones, or lower, middle or upper."
            raise ValueError(f"cannot be {value!r}. {fix}") from None

    def named(self) -> dict[str, Any]:
        return self.model_dump(include=set(ClaimSide.model_fields), exclude_none=True)


class ClaimSettings(ClaimSide):
    """A key of a side holds for both sides if it stands here."""

    measure: Literal["pearson", "spearman", "auroc", "increment", "emt", "mean_score"]
    of: ClaimSide | Number = ClaimSide()
    exceeds: ClaimSide | Number | None = None
    by: Annotated[Number, Field(ge=0)] = BY
    """The smallest lead that matters."""
    equals: ClaimSide | Number | None = None
    within: Positive | None = None
    """The largest difference that does not matter."""

    @property
    def sides(self) -> list[ClaimSide]:
        """Those that are not a number."""
        return [s for s in (self.of, self.exceeds, self.equals) if isinstance(s, ClaimSide)]

    @property
    def number(self) -> float | None:
        return next((s for s in (self.of, self.exceeds, self.equals) if isinstance(s, float)), None)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        equal = self.equals is not None
        if equal == (self.exceeds is not None):
            raise ValueError("needs either `exceeds` or `equals`. See docs/claims.md.")
        if equal != (self.within is not None) or (equal and self.by != BY):
            raise ValueError("must pair `equals` with `within`, and `exceeds` with `by` if any.")
        if not self.sides:
            raise ValueError("compares two numbers. Let one side name what is measured.")
        for key in (key for side in self.sides for key in side.named() if key in self.named()):
            raise ValueError(f"has `{key}` both beside `measure` and in a side. Keep one of them.")
        unfit = ("layer", "scenario", "baseline") if self.measure in BEHAVIOR else ()
        named = [*self.named(), *(key for side in self.sides for key in side.named())]
        for key in (key for key in named if key in unfit):
            raise ValueError(f"measures the samples' scores, which have no `{key}`. Remove it.")
        if self.number is not None and self.measure in RANGES:
            low, high = RANGES[self.measure]
            if not low <= self.number <= high:
                raise ValueError(
                    f"compares {self.measure} with {self.number:g}, but that runs from {low} to "
                    f"{high}. If you mean a layer, write {{layer: {self.number:g}}}."
                )
        return self
