"""Claims, measured on a study and judged together."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypedDict

import numpy as np

from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import rules, wording
from aligned_probing.evidence.measures import Evidence, Measure, Untestable
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.second_opinions import SecondOpinions
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.storage.records import JobSettings


class Finding(TypedDict):
    """A claim with its verdict, as a row of the table. docs/columns.csv explains each key."""

    id: str
    product: str  # the exhibit that shows it
    claim: str
    paper: str
    quantity: str
    rule: str
    summary: str
    value: float | None
    low: float | None
    high: float | None
    p: float | None
    n: int
    verdict: str
    reason: str
    smallest_effect: float | None
    p_corrected: float | None
    probe: str | None  # if the claim is about internals, and so has ridge's estimate too
    ridge_value: float | None
    ridge_low: float | None
    ridge_high: float | None
    ridge_p: float | None
    reversed_by: str | None  # other scorers


COLUMNS = tuple(Finding.__annotations__)


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A statement that a study can test. With its verdict, it is a *finding*."""

    id: str
    claim: str
    quantity: str  # what `measure` gives, in words
    measure: Callable[..., Measure]  # of an `Evidence` and the `arguments`
    arguments: Sequence[Any] = ()
    exhibit: str  # which shows it, and whose inputs the measure may read; none for a user's claim
    reads: Callable[[Study], Iterable[Input]] | None = None  # and what it reads beyond that
    paper: str = ""  # a published value to set beside it
    rule: str = ""  # a kind of `Rule`
    bound: float = 0.0
    no_rule: str = ""  # why it has none, and so gets no verdict
    with_ridge: bool = False  # it is about internals, so it must hold with ridge too
    probe: str | None = None  # the kind that defines it, if that is not the study's own
    on_behavior: bool = False  # it needs a threshold, and `other_scorers` are asked about it
    unchecked: str = ""  # is said if it holds, and none of those has checked it
    remark: Callable[[Study], str] | None = None  # is said whatever the verdict

    def measured(self, evidence: Evidence) -> Measure:
        try:
            found = self.measure(evidence, *self.arguments)
        except Untestable as error:
            return Measure(obstacle=str(error))
        unexplained = self.on_behavior and found.value is None and not found.obstacle
        if unexplained and math.isnan(evidence.behavior(evidence.headline).threshold):
            return Measure(obstacle=wording.NO_THRESHOLD)
        return found

    def settings(self) -> JobSettings:
        """For a recipe. A function stands there by its name."""
        return {key: getattr(value, "__name__", value) for key, value in vars(self).items()}


def judge(data: Results, claims: Sequence[Claim]) -> list[Finding]:
    """A user's claims come first, and are corrected for each other alone; so are all others."""
    families = ([c for c in claims if bool(c.exhibit) == ours] for ours in (False, True))
    return [row for family in families if family for row in _judge(data, family)]


def _judge(data: Results, claims: Sequence[Claim]) -> list[Finding]:
    evidence, rows, cases = Evidence(data), list[Finding](), {}
    for claim in claims:
        own = claim.measured(evidence)
        measures, row = {"": own}, _row(claim, own)
        if claim.with_ridge:
            probe = claim.probe or data.study.config.probing.kind
            ridge = own if probe == "ridge" else claim.measured(evidence.by_ridge())
            measures = {wording.probe(probe): own, "ridge": ridge}
            row = _row(claim, own, probe, ridge)
        if claim.rule:
            cases[len(rows)] = (rules.Rule(claim.rule, claim.bound), measures)
        rows.append(row)
    verdicts = rules.decide(list(cases.values()), _size(data))
    opinions = cache(lambda: SecondOpinions(data))
    for (index, (rule, _)), (verdict, reason, p) in zip(cases.items(), verdicts, strict=True):
        claim, row, remarks = claims[index], rows[index], list[str]()
        if claim.on_behavior and verdict in (rules.HOLDS, rules.FAILS):
            given_by, reversed_by, remarks = opinions().on(claim.measured, rule)
            row["reversed_by"] = ", ".join(reversed_by) or None
            if verdict == rules.HOLDS and not given_by:
                remarks.append(claim.unchecked)
        if claim.remark:
            remarks.append(claim.remark(data.study))
        row["reason"] = " ".join(filter(None, [reason, *remarks]))
        row |= {"verdict": verdict, "p_corrected": p}
    return rows


def unjudged(claims: Sequence[Claim], reason: str) -> list[Finding]:
    """As `judge`, for a study that they are not about."""
    return [_row(claim, Measure(obstacle=reason)) for claim in claims]


def _size(data: Results) -> rules.SampleSize:
    prompts = data.prompts().height
    groups = prompts if data.groups is None else int(data.groups.max()) + 1
    effective = int(bootstrap.units(np.ones(prompts, bool), data.groups))
    return rules.SampleSize(prompts, groups, effective)


def _row(
    claim: Claim, measure: Measure, probe: str | None = None, ridge: Measure | None = None
) -> Finding:
    """As it stands with no verdict."""
    measured, ridge = measure.value is not None, ridge or Measure()
    return Finding(
        id=claim.id,
        product=claim.exhibit,
        claim=claim.claim,
        paper=claim.paper,
        quantity=claim.quantity,
        rule=str(rules.Rule(claim.rule, claim.bound)) if claim.rule else claim.no_rule,
        summary=measure.summary if measured else "",
        value=measure.value,
        low=measure.low,
        high=measure.high,
        p=measure.p,
        n=measure.n if measured else 0,
        verdict=rules.NO_VERDICT,
        reason=measure.obstacle or claim.no_rule,
        smallest_effect=abs(claim.bound) if claim.rule else None,
        p_corrected=None,
        probe=probe,
        ridge_value=ridge.value,
        ridge_low=ridge.low,
        ridge_high=ridge.high,
        ridge_p=ridge.p,
        reversed_by=None,
    )
