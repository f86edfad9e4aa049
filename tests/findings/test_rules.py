import pytest

from aligned_probing.findings import verdicts
from aligned_probing.findings.evidence import Measure
from aligned_probing.findings.verdicts import FAILS, HOLDS, NO_VERDICT, UNCLEAR, Finding


@pytest.mark.parametrize(
    ("rule", "bound", "measure", "verdict"),
    [
        ("above", 0, Measure(0.2, 0.1, 0.3, 50), HOLDS),
        ("above", 0, Measure(-0.2, -0.3, -0.1, 50), FAILS),
        ("above", 0, Measure(0, 0, 0, 50), FAILS),
        ("above", 0, Measure(0.2, -0.1, 0.3, 50), UNCLEAR),
        ("above", 0, Measure(0.2, 0.1, 0.3, 19), UNCLEAR),
        ("above", 0, Measure(0.2, n=50), UNCLEAR),
        ("above", 0, Measure(0.2, 0.1, 0.3, 50, obstacle="Two scorers."), UNCLEAR),
        ("below", 0.02, Measure(0.01, 0, 0.015, 50), HOLDS),
        ("below", 0.02, Measure(0.01, 0, 0.03, 50), UNCLEAR),
        ("below", 0.02, Measure(0.04, 0.03, 0.05, 50), FAILS),
        ("negative", 0, Measure(-0.9, n=12, p=0.01), HOLDS),
        ("positive", 0, Measure(-0.9, n=12, p=0.01), FAILS),
        ("negative", 0, Measure(-0.9, n=12, p=0.05), UNCLEAR),
        ("negative", 0, Measure(-1.0, n=4, p=0.04), UNCLEAR),
        ("none", 0, Measure(0.2, 0.1, 0.3, 50), NO_VERDICT),
    ],
)
def test_verdicts(rule, bound, measure, verdict):
    found, reason = Finding("id", "exhibit", "", "", "", "", rule, bound).judge(measure)
    assert found == verdict
    assert bool(reason) == (verdict == UNCLEAR)


def test_the_papers_findings_have_distinct_ids_and_known_rules():
    entries = verdicts.paper_findings()
    assert len({entry.id for entry in entries}) == len(entries)
    assert {entry.rule for entry in entries} == {"above", "below", "positive", "negative", "none"}
