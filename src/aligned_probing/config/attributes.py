"""Which attributes the prompts and the samples have, and the scenarios that follow from that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aligned_probing.base import names
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.base.settings import RENAME_LABEL
from aligned_probing.config.probing import Probing

Names = Sequence[str] | None  # None until a classifier without a label map has been loaded

NO_PROMPT_LABELS = "the prompts have none. Name a column of their file in prompts.labels"
NO_SAMPLE_LABELS = "the samples have none. Add a scorer, or logged generations with `labels`"


@dataclass(frozen=True)
class Side:
    """The attributes of the prompts, or of the samples."""

    scored: Names  # by the scorer, or in its place by `scores: file`
    labels: tuple[str, ...]  # the user's

    def __post_init__(self) -> None:
        if twice := [name for name in self.labels if name in (self.scored or ())]:
            raise UserError(
                f"'{twice[0]}' is both one of your `labels` and an attribute of the scorer. "
                f"{RENAME_LABEL}"
            )

    def __bool__(self) -> bool:
        return self.attributes != ()

    @property
    def attributes(self) -> Names:
        return union([self.scored, self.labels])

    def among(self, named: Names, labels: Sequence[str]) -> Names:
        """All, unless some are named. A name that is none of `labels` may be a classifier's."""
        if not named:
            return self.attributes
        unknown = () if self.scored is not None else [name for name in named if name not in labels]
        return tuple(name for name in named if name in (*(self.scored or unknown), *self.labels))


def union(lists: Iterable[Names]) -> Names:
    parts = list(lists)
    return None if None in parts else tuple(dict.fromkeys(n for part in parts for n in part or ()))


def require_known(name: str, *sides: Side) -> None:
    known = union(side.attributes for side in sides)
    if known is not None and name not in known:
        owner = "study" if any(side.labels for side in sides) else "scorer"
        raise UserError(f"The {owner} has no attribute '{name}'. {nearest(name, known)}")


def by_scenario(probing: Probing, prompts: Side, samples: Side, sampled: bool) -> dict[str, Names]:
    """What each scenario predicts. Unless a study is `sampled` anyway, `forward` must be named."""
    named = None if probing.attributes == "all" else probing.attributes
    for name in named or ():
        require_known(name, prompts, samples)
    usual = names.SCENARIOS if sampled else ("input",)
    chosen = usual if probing.scenarios == "all" else probing.scenarios
    found: dict[str, Names] = {}
    for scenario in filter(chosen.__contains__, names.SCENARIOS):
        own = samples if names.SCENARIO_LABELS[scenario] == "scores" else prompts
        if (probed := own.among(named, prompts.labels + samples.labels)) != ():
            found[scenario] = probed
        elif probing.scenarios != "all":
            raise unlabelled(scenario, own)
    for name in named or ():
        if name not in (union(found.values()) or ()):
            fit = "input" if name in (prompts.attributes or prompts.labels) else "output"
            raise UserError(
                f"None of probing.scenarios has labels for '{name}'. Add a scenario that has, "
                f"such as {fit}, or take it out of probing.attributes."
            )
    return found


def unlabelled(scenario: str, side: Side) -> UserError:
    why = NO_SAMPLE_LABELS if names.SCENARIO_LABELS[scenario] == "scores" else NO_PROMPT_LABELS
    if side:
        why = "the chosen attributes are all of the other side. Choose one that it can predict"
    return UserError(f"The scenario '{scenario}' needs labels, but {why}, or leave it out.")
