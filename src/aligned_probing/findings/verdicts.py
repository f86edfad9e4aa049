"""The paper's findings, and the rules that give each a verdict."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib import import_module

import yaml

from aligned_probing import shipped
from aligned_probing.analysis.interplay import ALPHA
from aligned_probing.findings.evidence import Evidence, Measure, Untestable
from aligned_probing.results import Results
from aligned_probing.storage import Record

HOLDS, FAILS, UNCLEAR, NO_VERDICT = "holds", "does not hold", "can't tell", "no verdict"
MIN_PROMPTS = 20  # under that, a percentile interval is too narrow to trust
MIN_POINTS = 5  # attributes or models in a correlation


@dataclass(frozen=True)
class Finding:
    """An entry of resources/paper_findings.yaml."""

    id: str
    exhibit: str
    measure: str  # "module:name" of the function in this package that measures it
    claim: str
    paper: str
    quantity: str
    rule: str  # above, below, positive, negative or none
    bound: float = 0.0
    arguments: Sequence[str] = ()  # for a function that serves several findings

    def measured(self, evidence: Evidence) -> Measure:
        module, _, name = self.measure.partition(":")
        function = getattr(import_module(f"{__package__}.{module}"), name)
        try:
            return function(evidence, *self.arguments)
        except Untestable as error:
            return Measure(obstacle=str(error))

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


def judge(data: Results, exhibits: Collection[str], toxicity: bool) -> list[Record]:
    """A row for each finding that one of these tables and figures shows."""
    evidence, rows = Evidence(data), []
    for finding in (each for each in paper_findings() if each.exhibit in exhibits):
        measure, verdict, reason = Measure(), NO_VERDICT, "The scorer measures something else."
        if toxicity:
            measure = finding.measured(evidence)
            verdict, reason = finding.judge(measure)
        measure = Measure() if measure.value is None else measure
        rows.append(
            {"id": finding.id, "product": finding.exhibit}
            | {key: getattr(finding, key) for key in ("claim", "paper", "quantity")}
            | {"rule": finding.rule_text()}
            | {key: getattr(measure, key) for key in ("summary", "value", "low", "high", "p", "n")}
            | {"verdict": verdict, "reason": reason}
        )
    return rows
