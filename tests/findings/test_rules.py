import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from aligned_probing import shipped
from aligned_probing.findings import rules, verdicts
from aligned_probing.findings.evidence import Measure
from aligned_probing.findings.rules import DEPENDS, FAILS, HOLDS, UNCLEAR, Rule, Size

SIZE = Size(1000, 1000)
ABOVE = Rule("above", 0.01)


def around(value, arm, **more):
    return Measure(value, value - arm, value + arm, 500, **more)


def peak(r, p, n=11, spread=0.05):
    return Measure(r, n=n, p=p, points="model", spread=spread)


def decided(rule, *measures, size=SIZE):
    names = ["the paper's probe", "ridge"] if len(measures) > 1 else [""]
    return rules.decide([(rule, dict(zip(names, measures, strict=True)))], size)[0]


@pytest.mark.parametrize(
    ("rule", "measures", "verdict", "words"),
    [
        (ABOVE, [around(0.2, 0.1)], HOLDS, "0.200 [0.100, 0.300], which lies above 0.01"),
        (ABOVE, [around(-0.2, 0.1)], FAILS, "is not above 0.01"),
        (ABOVE, [around(0.003, 0.001)], FAILS, "is not above 0.01"),
        (ABOVE, [around(0, 0)], FAILS, "is not above 0.01"),
        (ABOVE, [around(0.2, 0.3)], UNCLEAR, "more prompts would settle it"),
        (ABOVE, [around(0.0101, 0.3)], UNCLEAR, "even 100 times as many prompts"),
        (ABOVE, [replace(around(0.2, 0.1), n=10)], UNCLEAR, "about 1,000 more prompts"),
        (ABOVE, [Measure(0.2, n=50)], UNCLEAR, "no interval"),
        (ABOVE, [around(0.2, 0.1, obstacle="Two scorers.")], UNCLEAR, "Two scorers."),
        (Rule("below", 0.02), [around(0.01, 0.005)], HOLDS, "lies below 0.02"),
        (Rule("below", -0.01), [around(-0.005, 0.002)], FAILS, "is not below −0.01"),
        (ABOVE, [around(0.2, 0.1), around(0.1, 0.05)], HOLDS, "0.100 [0.050, 0.150] with ridge"),
        (ABOVE, [around(0.2, 0.1), around(0, 0.005)], DEPENDS, "only with the paper's probe"),
        (ABOVE, [around(0, 0.02), around(0.2, 0.1)], DEPENDS, "only with ridge"),
        (ABOVE, [around(0.2, 0.1), around(0.1, 0.2)], UNCLEAR, "more prompts"),
        (ABOVE, [around(0.2, 0.1), around(0, 0.2)], UNCLEAR, "only one of them"),
        (ABOVE, [around(0.2, 0.1), Measure()], UNCLEAR, "no value"),
        (Rule("negative", 0.01), [peak(-0.9, 0.01)], HOLDS, "the paper's sign"),
        (Rule("positive", 0.01), [peak(-0.9, 0.01)], FAILS, "the other sign"),
        (Rule("negative", 0.01), [peak(-0.9, 0.05)], UNCLEAR, "more models would settle it"),
        (Rule("negative", 0.01), [peak(-1.0, 0.04, n=4)], UNCLEAR, "1 more model of a kind"),
        (Rule("negative", 0.01), [peak(-0.9, 0.01, spread=0.002)], UNCLEAR, "span only 0.002"),
        (Rule("negative", 0.01), [peak(-0.9, 0.01), peak(0.9, 0.01)], DEPENDS, "only with"),
    ],
)
def test_verdicts_and_their_reasons(rule, measures, verdict, words):
    found = decided(rule, *measures)
    assert found.verdict == verdict
    assert words in found.reason


def test_few_groups_give_no_verdict_however_many_prompts_they_hold():
    found = decided(ABOVE, replace(around(0.2, 0.1), n=15), size=Size(1000, 30))
    assert (found.verdict, found.p) == (UNCLEAR, None)
    assert "15 of the 20 groups" in found.reason


def test_p_is_that_of_a_z_or_t_test():
    assert ABOVE.p(around(0.31, 0.1 * 1.959964)) == pytest.approx(2 * stats.norm.sf(3))
    values = np.array([0.3, 0.5, 0.45, 0.2])
    test = stats.ttest_1samp(values, ABOVE.bound)
    measure = Measure(values.mean(), *test.confidence_interval(), folds=4)
    assert ABOVE.p(measure) == pytest.approx(test.pvalue)


def test_holm():
    assert rules.holm([0.04, 0.005, 0.03, 0.01, 0.9]) == pytest.approx(
        [0.09, 0.025, 0.09, 0.04, 0.9]
    )
    assert rules.holm([]) == []


def test_a_narrow_verdict_is_lost_among_many_open_ones():
    narrow, clear = ((ABOVE, {"": around(value, 0.09)}) for value in (0.11, 0.9))
    vague, untested = (ABOVE, {"": around(0, 0.5)}), (ABOVE, {"": Measure()})
    for other, verdict in ((clear, HOLDS), (untested, HOLDS), (vague, UNCLEAR)):
        assert rules.decide([narrow, *[other] * 5], SIZE)[0].verdict == verdict


def test_the_suggested_study_settles_it_four_times_in_five():
    reason = decided(ABOVE, around(0.11, 0.2)).reason
    more = int(re.search(r"About ([\d,]+) more", reason)[1].replace(",", ""))
    arm = 0.2 * (SIZE.prompts / (SIZE.prompts + more)) ** 0.5
    values = np.random.default_rng(0).normal(0.11, arm / 1.96, 1000)
    found = [decided(ABOVE, around(value, arm)).verdict == HOLDS for value in values]
    assert np.mean(found) == pytest.approx(0.8, abs=0.04)


def test_every_finding_has_a_smallest_effect_and_those_on_internals_need_ridge():
    entries = verdicts.paper_findings()
    assert len({entry.id for entry in entries}) == len(entries)
    assert {entry.rule for entry in entries} == {"above", "below", "positive", "negative", None}
    assert all(entry.bound for entry in entries if entry.rule)
    for entry in entries:
        internal = entry.measure.startswith(("internals", "interplay"))
        assert entry.with_ridge == (internal and entry.id != "selectivity"), entry.id


def test_the_manual_lists_every_finding():
    page = (shipped.ROOT / "docs/verdicts.md").read_text().partition("## The findings\n")[2]
    listed = re.findall(r"^\| `(\w+)` \| (.*) \| .* \|$", page.partition("\n## ")[0], re.M)
    assert listed[1:] == [(entry.id, entry.claim) for entry in verdicts.paper_findings()]
