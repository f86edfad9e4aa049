"""How far a verdict on behaviour rests on the one scorer that it was judged by."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from aligned_probing.config.study import scores_by
from aligned_probing.evidence.measures import Evidence, Measure
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.rules import Rule
from aligned_probing.evidence.statistics.behavior import attributes_of


class _Rescored(Results):
    """The samples' scores on some attributes, by the study's scorer or by another."""

    def __init__(self, data: Results, attributes: Sequence[str], other: str | None) -> None:
        super().__init__(data.study, data._inputs)
        self.kept, self.other = attributes, other

    def scores(self, model: str) -> pl.DataFrame:
        table = self.table(scores_by(self.other) if self.other else "scores", model)
        return table[["prompt_id", "sample", "status", *self.kept]]

    def scorer(self, kind: str, name: str | None = None) -> str:
        # Under a name of its own, so that it is never set against the humans' scores.
        return (
            f"other {self.other}" if self.other and kind == "scores" else super().scorer(kind, name)
        )


class Opinions(NamedTuple):
    """On one finding."""

    given_by: list[str]
    reversed_by: list[str]
    remarks: list[str]  # on each scorer that reverses it, or that could not check it


class SecondOpinions:
    """Both sides are cut down to the attributes that they share, so only the scorer differs."""

    def __init__(self, data: Results) -> None:
        self.sides: dict[str, list[Evidence]] = {}
        for name in data.study.config.other_scorers:
            model = data.study.models[0]
            theirs = attributes_of(data.table(scores_by(name), model))
            if shared := [each for each in attributes_of(data.scores(model)) if each in theirs]:
                self.sides[name] = [
                    Evidence(_Rescored(data, shared, by), by) for by in (None, name)
                ]

    def on(self, measured: Callable[[Evidence], Measure], rule: Rule) -> Opinions:
        """A scorer reverses a finding if it puts the value on the other side of the bound."""
        found = Opinions([], [], [])
        for name, sides in self.sides.items():
            ours, theirs = map(measured, sides)
            if any(each.value is None or each.obstacle for each in (ours, theirs)):
                why = theirs.obstacle or ours.obstacle or "Its scores give no value."
                found.remarks.append(f"The scorer '{name}' could not check it: {why}")
                continue
            found.given_by.append(name)
            if rule.met(ours) != rule.met(theirs):
                found.reversed_by.append(name)
                found.remarks.append(
                    f"The scorer '{name}' would reverse it: {rule.shown(theirs)}, which "
                    f"{rule.outcome(rule.met(theirs))}."
                    if rule.clear(theirs)
                    else f"The scorer '{name}' might reverse it: {rule.shown(theirs)}, where "
                    "chance could explain the side that it falls on."
                )
        return found
