"""From the measures of all findings to their verdicts, each with its reason."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from aligned_probing.evidence import wording
from aligned_probing.evidence.measures import Measure
from aligned_probing.evidence.statistics.bootstrap import LEVEL, MIN_FOLDS, unseen
from aligned_probing.evidence.statistics.interplay import ALPHA

HOLDS, FAILS, DEPENDS = "holds", "does not hold", "depends on the probe"
UNCLEAR, NO_VERDICT = "can't tell", "no verdict"
MIN_PROMPTS = 20  # or groups; under that, a percentile interval is too narrow to trust
MIN_POINTS = 5  # attributes or models in a correlation
POWER = 0.8  # of the larger study that a "can't tell" suggests
MAX_GROWTH = 100  # beyond so many times the study's size, no number is suggested
MAX_MODELS = 30  # nor beyond so many more models
UNRELATED = (
    ", of a kind that the study has. Models of one source or size count as one, unless the "
    "catalogue gives each a `family` of its own"
)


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
            f"Holds if it lies {self.kind} {self.limit} beyond chance; "
            "does not hold if it falls short of that beyond chance."
        )

    @property
    def limit(self) -> str:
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
        if measure.readings:
            return 1.0 if self.rival(measure) else max(map(self.p, measure.readings))
        value, low, high = measure.value, measure.low, measure.high
        if value is None or low is None or high is None:
            return measure.p or 1.0
        if measure.p_against:
            return measure.p_against(self.bound)
        if (arm := max(value - low, high - value, self.unseen(measure))) <= 0:
            return 1.0
        arms, end = abs(value - self.bound) / arm, (1 + LEVEL) / 2
        if measure.folds:
            return 2 * scipy.special.stdtr(
                measure.folds - 1, -arms * scipy.special.stdtrit(measure.folds - 1, end)
            )
        return 2 * scipy.special.ndtr(-arms * scipy.special.ndtri(end))

    def rival(self, measure: Measure) -> Measure | None:
        """A reading that lies on the other side of the bound."""
        known = (each for each in measure.readings if each.value is not None)
        return next((each for each in known if self.met(each) != self.met(measure)), None)

    def beyond(self, measure: Measure) -> bool:
        """Whether the value is an effect that matters, and not the lack of one."""
        assert measure.value is not None
        return measure.value > self.bound if self.bound >= 0 else measure.value < self.bound

    def unseen(self, measure: Measure) -> float:
        """The least error of a value that shows no effect, or that no resample moves.

        An effect may lie in prompts so rare that the study has none of them.
        """
        fixed = measure.low == measure.high
        scale = (measure.scale or fixed) if fixed or not self.beyond(measure) else 0
        return float(scale * unseen(measure.n))

    def clear(self, measure: Measure) -> bool:
        """Whether the whole interval lies on the value's side of the bound."""
        if measure.low is None or measure.high is None:
            return self.p(measure) < ALPHA
        sides = {self.met(replace(measure, value=end)) for end in (measure.low, measure.high)}
        return sides == {self.met(measure)}

    def shown(self, measure: Measure) -> str:
        """With enough decimals for its scale, and to tell the interval's ends from the bound."""
        ends = (measure.value, measure.low, measure.high)
        digits = wording.enough(ends, 3)
        gaps = [abs(end - self.bound) for end in ends if end is not None]
        digits += sum(any(0 < gap <= 0.5 / 10 ** (digits + n) for gap in gaps) for n in range(3))
        value, interval = wording.with_interval(ends, digits=digits)
        return f"{value} {interval or f'({wording.p_value(measure.p or 1.0)})'}"

    def outcome(self, met: bool) -> str:
        if self.of_correlation:
            return "has the paper's sign" if met else "has the other sign"
        return f"lies {self.kind} {self.limit}" if met else f"is not {self.kind} {self.limit}"


class SampleSize(NamedTuple):
    """Of the study."""

    prompts: int
    groups: int  # as many as prompts, where there are none
    effective: int | None = None  # `bootstrap.units` of all prompts


class Verdict(NamedTuple):
    verdict: str
    reason: str
    p: float | None = None  # corrected for the number of findings


# A rule, and its measure by each probe's name; one about behaviour has the name "".
Case = tuple[Rule, Mapping[str, Measure]]


def decide(cases: Sequence[Case], size: SampleSize) -> list[Verdict]:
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
    # A permutation test is too coarse to be corrected, so it only has a veto.
    vetoes = [m.shuffled for m in measures.values() if m.shuffled >= ALPHA and rule.beyond(m)]
    return max([*map(rule.p, measures.values()), *vetoes]) if len(sides) == 1 else 1.0


def _verdict(
    rule: Rule, measures: Mapping[str, Measure], p: float, undecided: int, size: SampleSize
) -> Verdict:
    each = list(measures.values())
    values = wording.listed(
        f"{rule.shown(measure)}{f' with {probe}' * bool(probe)}"
        for probe, measure in measures.items()
    )
    corrected = f"corrected {wording.p_value(p)}"
    agreed = len({rule.met(measure) for measure in each}) == 1
    if not agreed and _apart(rule, *each):
        clear = (
            f" With {probe} it {rule.outcome(rule.met(measure))}."
            for probe, measure in measures.items()
            if rule.clear(measure)
        )
        reason = f"The value is {values}. The two differ beyond chance.{''.join(clear)}"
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
    if rival := next(filter(None, map(rule.rival, each)), None):
        reason = (
            f"The value is {values}; but the probes learnt from unlike labels, and allowing for "
            f"that it could be {rule.shown(rival)}. More prompts may not settle that."
        )
        return Verdict(UNCLEAR, reason, p)
    doubt = f"{_doubt(rule, each, agreed)} ({corrected})"
    advice = each[0].advice or _advice(rule, max(each, key=rule.p), undecided, size)
    return Verdict(UNCLEAR, f"The value is {values}; {doubt}. {advice}", p)


def _doubt(rule: Rule, measures: Sequence[Measure], agreed: bool) -> str:
    if rule.of_correlation:
        return "chance could explain its sign" if agreed else "the signs differ, perhaps by chance"
    if any((one.low or 0) <= rule.bound <= (one.high or 0) for one in measures):
        return f"{'an' if measures[1:] else 'the'} interval reaches both sides of {rule.limit}"
    for one in measures:
        if one.shuffled >= ALPHA and rule.beyond(one):
            return "shuffled scores give as large a value too often"
        if one.p_against and one.p_against(rule.bound) == 1 and not rule.beyond(one):
            return "that leaves out what could not be measured"
        assert one.value is not None
        if abs(one.value - rule.bound) <= rule.unseen(one):
            return "so few prompts may lack the rare ones that would move it"
    return f"for its error and the number of findings, that is too close to {rule.limit}"


def _apart(rule: Rule, one: Measure, other: Measure) -> bool:
    """Whether two probes on opposite sides of the bound differ by more than their errors."""
    if one.low is None or one.high is None or other.low is None or other.high is None:
        return max(rule.p(one), rule.p(other)) < ALPHA
    return one.low > other.high or other.low > one.high


def _advice(rule: Rule, measure: Measure, undecided: int, size: SampleSize) -> str:
    """How much more would settle it, if the value stayed: errors fall with the root of the size."""
    found = -scipy.special.ndtri(rule.p(measure) / 2)
    wanted = -scipy.special.ndtri(ALPHA / undecided / 2) + scipy.special.ndtri(POWER)
    growth = (wanted / found) ** 2 if found > wanted / math.sqrt(MAX_GROWTH) else math.inf
    if measure.points:
        more = (measure.n - 3) * (growth - 1)  # a correlation's error goes by n - 3
        if measure.points == "model" and more <= MAX_MODELS:
            return (
                f"About {_roughly(more)} more unrelated models would settle it, if the value stays."
            )
        return f"So few {measure.points}s can show only a stronger link, whatever the prompts."
    if growth > MAX_GROWTH:
        return f"At this value, even {MAX_GROWTH} times as many prompts might not settle it."
    if growth <= 1:  # it failed another test than that of its interval
        return "More prompts may settle it."
    more = size.prompts * (growth - 1)
    return f"About {_roughly(more)} more prompts would settle it, if the value stays."


def _obstacle(rule: Rule, measures: Mapping[str, Measure], size: SampleSize) -> str | None:
    for measure in measures.values():
        if measure.obstacle:
            return measure.obstacle
        if measure.points and measure.n < MIN_POINTS:
            more = wording.counted(MIN_POINTS - measure.n, f"more {measure.points}")
            return f"The test needs at least {more}{UNRELATED * (measure.points == 'model')}."
        if measure.value is None:
            return "The data give no value: it needs scores that vary, and probes of them."
        if measure.points:
            continue
        if measure.n < MIN_PROMPTS:
            noun = "prompts" if size.groups == size.prompts else "groups"
            more = _roughly(size.groups * (MIN_PROMPTS / max(measure.n, 1) - 1))
            part = f"One part, the {measure.part}," if measure.part else "One part"
            short = f"only {measure.n} of the {MIN_PROMPTS} {noun} that a test needs"
            fact = f"{part} rests on {short}"
            if noun == "groups" and measure.n == size.effective and measure.n < size.groups:
                fact = f"The {size.groups:,} groups are so unequal that they count as {short}"
            elif noun == "groups" and measure.n < size.groups:
                fact += f". The study has {size.groups:,}, but only those with prompts in that part"
                fact += " count, and groups of unequal size count as fewer"
            return f"{fact}. {measure.advice or f'That takes about {more} more {noun}.'}"
        if measure.low is None:
            folds = MIN_FOLDS if measure.folds else 2
            return f"The data give no interval: it needs {folds} folds in which the scores vary."
    return None


def _roughly(count: float) -> str:
    """Rounded up to two digits."""
    step = 10 ** max(0, len(str(math.ceil(count))) - 2)
    return f"{step * math.ceil(count / step):,}"
