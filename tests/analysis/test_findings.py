import numpy as np
import pytest
from scipy import stats

from aligned_probing.analysis import findings
from aligned_probing.analysis.findings import FAILS, HOLDS, NO_VERDICT, UNCLEAR, Finding, Measure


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
    found, reason = Finding("id", "product", "", "", "", rule, bound).judge(measure)
    assert found == verdict
    assert bool(reason) == (verdict == UNCLEAR)


def test_interval_over_folds_is_students():
    values = np.array([0.3, 0.5, 0.45, 0.2])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert findings.over_folds(np.append(values, np.nan)) == pytest.approx([0.3625, *expected])
    assert np.isnan(findings.over_folds(values[:2])[1:]).all()


def test_the_papers_findings_have_distinct_ids_and_known_rules():
    entries = findings.paper_findings()
    assert len({entry.id for entry in entries}) == len(entries)
    assert {entry.rule for entry in entries} == {"above", "below", "positive", "negative", "none"}
