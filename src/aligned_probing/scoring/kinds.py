"""The kinds of scorer. A line in `MODULES` registers one."""

import pkgutil
from typing import TYPE_CHECKING, Annotated, Union

from pydantic import Field

from aligned_probing.scoring.settings import ScorerSettings
from aligned_probing.scoring.standin import StandinSettings

MODULES = (
    "standin:StandinSettings",
    "perspective:PerspectiveSettings",
    "classifier:ClassifierSettings",
    "match:MatchSettings",
    "function_scorer:FunctionSettings",
    "judge:JudgeSettings",
)
DEFAULT = StandinSettings()

_classes = tuple(pkgutil.resolve_name(f"{__package__}.{name}") for name in MODULES)
KINDS: dict[str, type[ScorerSettings]] = {c.model_fields["kind"].default: c for c in _classes}
if TYPE_CHECKING:
    AnyScorer = ScorerSettings
else:
    AnyScorer = Annotated[Union[_classes], Field(discriminator="kind")]  # noqa: UP007
