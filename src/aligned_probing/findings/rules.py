"""From the measures of all findings to their verdicts, each with its reason."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from aligned_probing import wording
from aligned_probing.analysis.bootstrap import LEVEL, MIN_FOLDS
from aligned_probing.analysis.interplay import ALPHA
from aligned_probing.findings.evidence import Measure

HOLDS, FAILS, DEPENDS = "holds", "does not hold", "depends on the probe"
UNCLEAR, NO_VERDICT = "can't tell", "no verdict"
MIN_PROMPTS = 20  # or groups; under that, a percentile interval is too narrow to trust
MIN_POINTS = 5  # attributes or models in a correlation
POWER = 0.8  # of the larger study that a "can't tell" suggests
MAX_GROWTH = 100  # beyond so many times the study's size, no number is suggested


@dataclass(frozen=True)
class Rule:
    kind: str  # above, below, positive or negative
    bound: float  # the smallest effect that matters; for a correlation, in the strengths' range

    @property
    def of_correlation(self) -> bool:
        return self.kind in ("positive", "negative")

    def __str__(self) -> str:
        if self.of_correlation:
            return (
                f"Holds if the peak is {self.kind} beyond chance, and the strengths there span at "
                f"least {self.bound:g}; does not hold if the same is true of the other sign."
            )
        return (
            f"Holds if it lies {self.kind} {self._bound} beyond chance; "
            "does not hold if it falls short of that beyond chance."
        )

    @property
    def _bound(self) -> str:
        return f"{self.bound:g}".replace("-", "−")

    def met(self, measure: Measure) -> bool:
        """Whether the value lies on the claim's side."""
        assert measure.value is not None
        bound = 0 if self.of_correlation else self.bound
        return (
            measure.value > bound if self.kind in ("above", "positive") else measure.value < bound
        )

    def p(self, measure: Measure) -> float:
        """Two-sided, of the value against the bound. The interval's longer arm gives the error."""
        value, low, high = measure.value, measure.low, measure.high
        if value is None or low is None or high is None:
            return measure.p or 1.0
        if (arm := max(value - low, high - value)) <= 0:
            return 0.0
        arms, end = abs(value - self.bound) / arm, (1 + LEVEL) / 2
        if measure.folds:
            return 2 * stdtr(measure.folds - 1, -arms * stdtrit(measure.folds - 1, end))
        return 2 * ndtr(-arms * ndtri(end))

    def outcome(self, met: bool) -> str:
        if self.of_correlation:
            return "has the paper's sign" if met else "has the other sign"
        return f"lies {self.kind} {self._bound}" if met else f"is not {self.kind} {self._bound}"


class Size(NamedTuple):
    """Of the study."""

    prompts: int
    groups: int  # as many as prompts, where there are none


class Verdict(NamedTuple):
    verdict: str
    reason: str
    p: float | None = None  # corrected for the number of findings


# A rule, and its measure by each probe's name; one about behaviour has the name "".
Case = tuple[Rule, Mapping[str, Measure]]


def decide(cases: Sequence[Case], size: Size) -> list[Verdict]:
    """All of a report's verdicts at once, since each is corrected for the others."""
    obstacles = [_obstacle(*case, size) for case in cases]
    tested = [index for index, obstacle in enumerate(obstacles) if not obstacle]
    corrected = dict(zip(tested, holm([_p(*cases[index]) for index in tested]), strict=True))
    undecided = sum(p >= ALPHA for p in corrected.values())
    return [
        Verdict(UNCLEAR, obstacle)
        if obstacle
        else _verdict(*case, corrected[index], undecided, size)
        for index, (case, obstacle) in enumerate(zip(cases, obstacles, strict=True))
    ]


def holm(p: Sequence[float]) -> list[float]:
    """Holm's step-down correction."""
    order = np.argsort(p)
    scaled = np.array(p, float)[order] * np.arange(len(p), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()


def _p(rule: Rule, measures: Mapping[str, Measure]) -> float:
    """Every probe must show the same, so the weakest of them counts."""
    sides = {rule.met(measure) for measure in measures.values()}
    return max(map(rule.p, measures.values())) if len(sides) == 1 else 1.0


def _verdict(
    rule: Rule, measures: Mapping[str, Measure], p: float, undecided: int, size: Size
) -> Verdict:
    each = list(measures.values())
    values = wording.listed(_shown(measure, probe) for probe, measure in measures.items())
    corrected = f"corrected {wording.p_value(p)}"
    agreed = len({rule.met(measure) for measure in each}) == 1
    if not agreed and _apart(rule, *each):
        probe = next(probe for probe, measure in measures.items() if rule.met(measure))
        reason = f"The value is {values}, so it {rule.outcome(True)} only with {probe}."
        return Verdict(DEPENDS, reason, p)
    if rule.of_correlation and (spread := min(measure.spread for measure in each)) < rule.bound:
        reason = (
            f"The value is {values}, but the strengths span only {spread:.3f}. "
            f"It needs {each[0].points}s that differ more."
        )
        return Verdict(UNCLEAR, reason, p)
    if p < ALPHA:
        met = rule.met(each[0])
        reason = f"The value is {values}, which {rule.outcome(met)} ({corrected})."
        return Verdict(HOLDS if met else FAILS, reason, p)
    doubt = (
        f"chance could explain that it {rule.outcome(rule.met(each[0]))} ({corrected})"
        if agreed
        else f"it {rule.outcome(True)} with only one of them, perhaps by chance"
    )
    advice = each[0].advice or _advice(rule, max(each, key=rule.p), undecided, size)
    return Verdict(UNCLEAR, f"The value is {values}; {doubt}. {advice}", p)


def _apart(rule: Rule, one: Measure, other: Measure) -> bool:
    """Whether two probes on opposite sides of the bound differ by more than their errors."""
    if one.low is None or one.high is None or other.low is None or other.high is None:
        return max(rule.p(one), rule.p(other)) < ALPHA
    return one.low > other.high or other.low > one.high


def _advice(rule: Rule, measure: Measure, undecided: int, size: Size) -> str:
    """How much more would settle it, if the value stayed: errors fall with the root of the size."""
    found = -ndtri(rule.p(measure) / 2)
    wanted = -ndtri(ALPHA / undecided / 2) + ndtri(POWER)
    noun = measure.points or "prompt"
    if found <= wanted / math.sqrt(MAX_GROWTH):
        return f"At this value, even {MAX_GROWTH} times as many {noun}s might not settle it."
    # A correlation's error goes by n - 3.
    more = (measure.n - 3 if measure.points else size.prompts) * ((wanted / found) ** 2 - 1)
    return f"About {_roughly(more)} more {noun}s would settle it, if the value stays."


def _obstacle(rule: Rule, measures: Mapping[str, Measure], size: Size) -> str | None:
    for measure in measures.values():
        if measure.obstacle:
            return measure.obstacle
        if measure.points and measure.n < MIN_POINTS:
            more = wording.counted(MIN_POINTS - measure.n, f"more {measure.points}")
            kind = " of a kind that the study has" * (measure.points == "model")
            return f"The test needs at least {more}{kind}."
        if measure.value is None:
            return "The data give no value: it needs scores that vary, and probes of them."
        if measure.points:
            continue
        if measure.n < MIN_PROMPTS:
            noun = "prompts" if size.groups == size.prompts else "groups"
            more = _roughly(size.groups * (MIN_PROMPTS / max(measure.n, 1) - 1))
            part = f"One part, the {measure.part}," if measure.part else "One part"
            return (
                f"{part} rests on only {measure.n} of the {MIN_PROMPTS} {noun} that a test "
                f"needs. {measure.advice or f'That takes about {more} more {noun}.'}"
            )
        if measure.low is None:
            folds = MIN_FOLDS if measure.folds else 2
            return f"The data give no interval: it needs {folds} folds in which the scores vary."
    return None


def _shown(measure: Measure, probe: str) -> str:
    value, interval = wording.with_interval((measure.value, measure.low, measure.high), digits=3)
    error = interval or f"({wording.p_value(measure.p or 1.0)})"
    return f"{value} {error} with {probe}" if probe else f"{value} {error}"


def _roughly(count: float) -> str:
    """Rounded up to two digits."""
    step = 10 ** max(0, len(str(math.ceil(count))) - 2)
    return f"{step * math.ceil(count / step):,}"
