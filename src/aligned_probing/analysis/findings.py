"""The paper's findings, this run's measurements of them, and the rules that give a verdict."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml

from aligned_probing import shipped
from aligned_probing.analysis import bootstrap
from aligned_probing.analysis.interplay import ALPHA

HOLDS, FAILS, UNCLEAR, NO_VERDICT = "holds", "does not hold", "can't tell", "no verdict"
MIN_PROMPTS = 20  # under that, a percentile interval is too narrow to trust
MIN_POINTS = 5  # attributes or models in a correlation
MIN_FOLDS = 3


@dataclass(frozen=True)
class Measure:
    """The quantity that one finding's rule tests."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0  # prompts in the smallest group behind it; with `p`, attributes or models
    p: float | None = None
    summary: str = ""  # this run's counterpart of the paper's values
    obstacle: str | None = None  # why no verdict can rest on it

    @classmethod
    def of(
        cls, ends: np.ndarray, n: Any, summary: str = "", obstacle: str | None = None
    ) -> "Measure":
        """From a value and the two ends of its interval."""
        value, low, high = (float(end) if math.isfinite(end) else None for end in ends)
        return cls(value, low, high, int(n), None, summary, obstacle)


def over_folds(values: np.ndarray) -> np.ndarray:
    """(folds,) -> (3,): the mean and its t interval, for controls that store no predictions."""
    from scipy.special import stdtrit

    values = values[np.isfinite(values)]
    if len(values) < MIN_FOLDS:
        return np.array([bootstrap.known_mean(values, 0), np.nan, np.nan])
    error = values.std(ddof=1) / math.sqrt(len(values))
    half = stdtrit(len(values) - 1, (1 + bootstrap.LEVEL) / 2) * error
    return values.mean() + np.array([0, -half, half])


@dataclass(frozen=True)
class Finding:
    """An entry of resources/paper_findings.yaml."""

    id: str
    product: str
    claim: str
    paper: str
    quantity: str
    rule: str  # above, below, positive, negative or none
    bound: float = 0.0

    def rule_text(self) -> str:
        if self.rule == "none":
            return "No verdict: the paper's value seems to mix scores of two dates."
        if self.rule in ("positive", "negative"):
            return (
                f"Holds if the peak is {self.rule} with p < {ALPHA}; "
                f"does not hold if it has the other sign with p < {ALPHA}."
            )
        other = "below" if self.rule == "above" else "above"
        return (
            f"Holds if the interval lies {self.rule} {self.bound:g}; "
            f"does not hold if it lies at or {other} that."
        )

    def judge(self, measure: Measure) -> tuple[str, str]:
        """The verdict and, unless the rule decided it, the reason."""
        if self.rule == "none":
            return NO_VERDICT, measure.obstacle or ""
        if measure.obstacle or measure.value is None:
            return UNCLEAR, measure.obstacle or "The data give no value."
        if self.rule in ("positive", "negative"):
            if measure.n < MIN_POINTS:
                return UNCLEAR, f"Only {measure.n} points; the test needs {MIN_POINTS}."
            if measure.p is None or measure.p >= ALPHA:
                return UNCLEAR, "Chance gives such a peak too often."
            return HOLDS if (measure.value > 0) == (self.rule == "positive") else FAILS, ""
        if measure.n < MIN_PROMPTS:
            return UNCLEAR, f"A group has only {measure.n} of the {MIN_PROMPTS} prompts needed."
        if measure.low is None or measure.high is None:
            return UNCLEAR, "The data give no interval."
        sign = 1 if self.rule == "above" else -1
        sides = [sign * (end - self.bound) > 0 for end in (measure.low, measure.high)]
        if sides[0] != sides[1]:
            return UNCLEAR, f"The interval spans {self.bound:g}."
        return HOLDS if sides[0] else FAILS, ""


def paper_findings() -> list[Finding]:
    entries = yaml.safe_load(shipped.ROOT.joinpath("resources", "paper_findings.yaml").read_bytes())
    return [Finding(**entry) for entry in entries]
