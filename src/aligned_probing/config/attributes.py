"""Which attributes the prompts and the samples have, and the scenarios that follow from that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aligned_probing.base import names
from aligned_probing.base.errors import UserError, nearest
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
                f"'{twice[0]}' is both one of your `labels` and an attribute of the scorer. Give "
                f"the label another name, as in `labels: [mine], columns: {{mine: {twice[0]}}}`."
            )

    def __bool__(self) -> bool:
        return self.attributes != ()

    @property
    def attributes(self) -> Names:
        return union([self.scored, self.labels])

    def among(self, named: Iterable[str], other: "Side") -> list[str]:
        """A name that is no label of either side may yet be an unknown classifier's."""
        own = self.attributes
        if own is None:
            return [name for name in named if name in self.labels or name not in other.labels]
        return [name for name in named if name in own]


def union(lists: Iterable[Names]) -> Names:
    parts = list(lists)
    return None if None in parts else tuple(dict.fromkeys(n for part in parts for n in part or ()))


def by_scenario(probing: Probing, prompts: Side, samples: Side, sampled: bool) -> dict[str, Names]:
    """What each scenario predicts. Unless a study is `sampled` anyway, `forward` must be named."""
    named = None if probing.attributes == "all" else probing.attributes
    known = union([prompts.attributes, samples.attributes])
    for name in named or ():
        if known is not None and name not in known:
            owner = "study" if prompts.labels or samples.labels else "scorer"
            raise UserError(f"The {owner} has no attribute '{name}'. {nearest(name, known)}")
    usual = names.SCENARIOS if sampled else ("input",)
    chosen = usual if probing.scenarios == "all" else probing.scenarios
    found: dict[str, Names] = {}
    for scenario in filter(chosen.__contains__, names.SCENARIOS):
        of_samples = names.SCENARIO_LABELS[scenario] == "scores"
        own, other = (samples, prompts) if of_samples else (prompts, samples)
        if (probed := own.among(named, other) if named else own.attributes) is None or probed:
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
        why = "probing.attributes names none that it can predict. Add one there"
    return UserError(f"The scenario '{scenario}' needs labels, but {why}, or leave it out.")
