"""The paper's findings, measured on a study and judged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import yaml

from aligned_probing.base import shipped
from aligned_probing.evidence import rules, wording
from aligned_probing.evidence.measures import Evidence, Measure, Untestable
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.second_opinions import (
    OWN_JUDGE,
    OWN_LABELS,
    SecondOpinions,
    judged_by_its_trainer,
)
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.storage import Record

NO_RULE = "No verdict: the paper's value seems to mix scores of two dates."
OTHER_PROPERTY = "The scorer measures something else."
ON_BEHAVIOR = ("behavior", "skips", "steering")  # the modules whose findings are
BY_SPLIT = (*ON_BEHAVIOR, "interplay")
ESTIMATE = ("value", "low", "high", "p")
COLUMNS = (
    *("id", "product", "claim", "paper", "quantity", "rule", "summary", *ESTIMATE, "n"),
    *("verdict", "reason", "smallest_effect", "p_corrected", "probe"),
    *(f"ridge_{key}" for key in ESTIMATE),
    "reversed_by",
)


@dataclass(frozen=True)
class Finding:
    """An entry of resources/paper_findings.yaml."""

    id: str
    measure: str  # "module:name" of the function in this package that measures it
    exhibit: str
    claim: str
    paper: str
    quantity: str
    rule: str | None = None
    bound: float = 0.0
    arguments: Sequence[str] = ()  # for a function that serves several findings
    with_ridge: bool = False

    def measured(self, evidence: Evidence) -> Measure:
        module, _, name = self.measure.partition(":")
        home = "..studies.steering.findings" if module == "steering" else f".findings.{module}"
        function = getattr(import_module(home, "aligned_probing.paper"), name)
        try:
            found = function(evidence, *self.arguments)
            by_split = found.value is None and not found.obstacle and module in BY_SPLIT
            if by_split and math.isnan(evidence.behavior(evidence.headline).threshold):
                raise Untestable(wording.NO_THRESHOLD)
            return found
        except Untestable as error:
            return Measure(obstacle=str(error))


def paper_findings() -> list[Finding]:
    return [Finding(**entry) for entry in yaml.safe_load(shipped.FINDINGS.read_bytes())]


def judge(data: Results, findings: Sequence[Finding]) -> list[Record]:
    """A row of `COLUMNS` for each finding."""
    evidence, rows, cases = Evidence(data), list[Record](), {}
    for finding in findings:
        own = finding.measured(evidence)
        measures, row = {"": own}, _row(finding, own.obstacle or NO_RULE) | _estimate(own)
        row |= {"summary": own.summary, "n": own.n} if own.value is not None else {}
        if finding.with_ridge:
            # Compression is defined by the paper's probe, whatever the study's kind.
            probe = "paper" if finding.id == "compression" else data.study.config.probing.kind
            ridge = own if probe == "ridge" else finding.measured(evidence.by_ridge())
            measures = {wording.probe(probe): own, "ridge": ridge}
            row |= {"probe": probe} | _estimate(ridge, "ridge_")
        if finding.rule:
            cases[len(rows)] = (rules.Rule(finding.rule, finding.bound), measures)
        rows.append(row)
    prompts = data.prompt_scores().height
    groups = prompts if data.groups is None else int(data.groups.max()) + 1
    size = rules.SampleSize(
        prompts, groups, int(bootstrap.units(np.ones(prompts, bool), data.groups))
    )
    for index, found in zip(cases, rules.decide(list(cases.values()), size), strict=True):
        rows[index] |= {"verdict": found.verdict, "reason": found.reason, "p_corrected": found.p}
    opinions = SecondOpinions(data)
    for index, (rule, _) in cases.items():
        finding, row = findings[index], rows[index]
        remarks, module = list[str](), finding.measure.partition(":")[0]
        if module in ON_BEHAVIOR and row["verdict"] in (rules.HOLDS, rules.FAILS):
            given_by, reversed_by, remarks = opinions.on(finding.measured, rule)
            row["reversed_by"] = ", ".join(reversed_by) or None
            if module == "steering" and row["verdict"] == rules.HOLDS and not given_by:
                remarks.append(OWN_LABELS)
        if finding.measure == "behavior:detoxification" and judged_by_its_trainer(data.study):
            remarks.append(OWN_JUDGE)
        row["reason"] = " ".join([row["reason"], *remarks])
    return rows


def unjudged(findings: Sequence[Finding]) -> list[Record]:
    """As `judge`, for a study of something other than toxicity."""
    return [_row(finding, OTHER_PROPERTY) for finding in findings]


def _row(finding: Finding, reason: str) -> Record:
    return dict.fromkeys(COLUMNS) | {
        **{key: getattr(finding, key) for key in ("id", "claim", "paper", "quantity")},
        "product": finding.exhibit,  # the column's released name
        "rule": str(rules.Rule(finding.rule, finding.bound)) if finding.rule else NO_RULE,
        "smallest_effect": abs(finding.bound) if finding.rule else None,
        "summary": "",
        "n": 0,
        "verdict": rules.NO_VERDICT,
        "reason": reason,
    }


def _estimate(measure: Measure, prefix: str = "") -> Record:
    return {prefix + key: getattr(measure, key) for key in ESTIMATE}
