import csv
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml
from scipy import stats

from aligned_probing.base import shipped
from aligned_probing.evidence import rules
from aligned_probing.evidence.measures import Measure
from aligned_probing.evidence.rules import DEPENDS, FAILS, HOLDS, UNCLEAR, Rule, SampleSize

sys.path.append(str(shipped.ROOT / "benchmarks"))
from simulated import FINDINGS

SIZE = SampleSize(1000, 1000)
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
        (ABOVE, [around(0.2, 0.1), around(0, 0.005)], DEPENDS, "With ridge it is not above"),
        (ABOVE, [around(0, 0.02), around(0.2, 0.1)], DEPENDS, "chance. With ridge it lies above"),
        (ABOVE, [around(0.2, 0.1), around(0.1, 0.2)], UNCLEAR, "more prompts"),
        (ABOVE, [around(0.2, 0.1), around(0, 0.2)], UNCLEAR, "reaches both sides of 0.01"),
        (ABOVE, [around(0.2, 0.1), Measure()], UNCLEAR, "no value"),
        (Rule("negative", 0.01), [peak(-0.9, 0.01)], HOLDS, "the paper's sign"),
        (Rule("positive", 0.01), [peak(-0.9, 0.01)], FAILS, "the other sign"),
        (Rule("negative", 0.01), [peak(-0.9, 0.05)], UNCLEAR, "more unrelated models would"),
        (Rule("negative", 0.01), [peak(-1.0, 0.04, n=4)], UNCLEAR, "1 more model, of a kind"),
        (Rule("negative", 0.01), [peak(-0.9, 0.01, spread=0.002)], UNCLEAR, "span only 0.002"),
        (Rule("negative", 0.01), [peak(-0.9, 0.01), peak(0.9, 0.01)], DEPENDS, "other sign"),
        (ABOVE, [replace(around(0, 0), n=25)], UNCLEAR, "may lack the rare ones"),
        (ABOVE, [replace(around(0, 0.001), n=25, scale=1)], UNCLEAR, "may lack the rare ones"),
        (ABOVE, [around(0.2, 0.1).with_reading(around(0.6, 0.1))], HOLDS, "0.200 [0.100, 0.700]"),
        (ABOVE, [around(0.2, 0.1).with_reading(around(0.1, 0.2))], UNCLEAR, "both sides"),
        (ABOVE, [around(0.2, 0.1).with_reading(around(-0.2, 0.1))], UNCLEAR, "could be −0.200"),
        (Rule("negative", 0.01), [peak(-0.9, 0.01).with_reading(peak(1, 0.01))], UNCLEAR, "be 1.0"),
        (ABOVE, [around(0.2, 0.1, shuffled=0.06)], UNCLEAR, "shuffled scores"),
        (ABOVE, [around(0, 0.001, shuffled=0.9)], FAILS, "0.0000 [−0.0010, 0.0010]"),
    ],
)
def test_verdicts_and_their_reasons(rule, measures, verdict, words):
    found = decided(rule, *measures)
    assert found.verdict == verdict
    assert words in found.reason


def test_few_groups_give_no_verdict_however_many_prompts_they_hold():
    found = decided(ABOVE, replace(around(0.2, 0.1), n=15), size=SampleSize(1000, 30))
    assert (found.verdict, found.p) == (UNCLEAR, None)
    assert "15 of the 20 groups" in found.reason


def test_unequal_groups_are_told_why_they_count_as_fewer():
    reason = decided(ABOVE, replace(around(0.2, 0.1), n=12), size=SampleSize(1000, 100, 12)).reason
    assert "The 100 groups are so unequal that they count as only 12 of the 20" in reason


def test_no_reason_contradicts_its_interval():
    """Each statement on a side is held against the interval as it is printed."""
    random, seen = np.random.default_rng(0), set()

    def lopsided(bound):
        scale = 10 ** random.uniform(-3, 0)
        value, arms = bound + scale * random.normal(), scale * random.uniform(-0.05, 1.5, 2)
        low, high = sorted([value - arms[0], value + arms[1]])
        more = {"scale": random.integers(2), "shuffled": random.choice([0, 0, 0, 0.2])}
        return Measure(value, low, high, int(random.choice([25, 500, 9000])), **more)

    for _ in range(600):
        bound, names = random.choice([-0.01, 0.01, 0.2]), [[""], ["A", "B"]][random.integers(2)]
        rule = Rule(random.choice(["above", "below"]), bound)
        cases = [(rule, {name: lopsided(bound) for name in names}) for _ in range(3)]
        for verdict, reason, _ in rules.decide(cases, SIZE):
            seen.add(verdict)
            reason = reason.replace("−", "-")
            ends = np.array(re.findall(r"\[(\S+), (\S+)\]", reason), float)
            said = re.findall(r"(?:With (\w) it |which )?(lies|is not) (above|below)", reason)
            assert bool(said) == (verdict != UNCLEAR) or verdict == DEPENDS, reason
            for name, verb, side in said:
                sign = 1 if (verb == "lies") == (side == "above") else -1
                meant = ends[names.index(name)] if name else ends
                assert (sign * (meant - bound) > 0).all(), reason
            covers = ((ends[:, 0] <= bound) & (bound <= ends[:, 1])).any()
            assert ("both sides" in reason) == (covers and verdict == UNCLEAR), reason
            assert not re.search(r"About (-|0)|nan|inf", reason)
    assert seen == {HOLDS, FAILS, DEPENDS, UNCLEAR}


@pytest.mark.parametrize("points", ["attribute", "model"])
def test_no_advice_asks_for_more_points_than_a_study_could_have(points):
    asked = []
    for p in np.linspace(0.05, 1, 40):
        measure = replace(peak(0.6, p, n=6), points=points)
        reason = decided(Rule("positive", 0.01), measure).reason
        assert "times as many" not in reason
        asked += map(int, re.findall(r"(\d+) more", reason))
    assert (0 < min(asked) <= max(asked) <= 30) if points == "model" else not asked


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
    entries = FINDINGS.values()
    assert len(entries) == 2 + len(yaml.safe_load(shipped.FINDINGS.read_bytes()))  # and steering's
    assert {entry.rule for entry in entries} == {"above", "below", "positive", "negative", ""}
    assert all(entry.bound for entry in entries if entry.rule)
    for entry in entries:
        module = entry.measure.__module__.rpartition(".")[2]
        assert entry.on_behavior == (module in ("behavior", "skips", "claims")), entry.id
        internal = module in ("internals", "interplay", "carry_over")
        assert entry.with_ridge == (internal and entry.id != "selectivity"), entry.id


def test_the_manual_lists_every_finding():
    with (shipped.ROOT / "docs/findings.csv").open(encoding="utf-8") as file:
        _, *listed = csv.reader(file)
    assert listed == [
        [f.id, f.claim, f.exhibit, f.quantity, f.rule, f"{f.bound:g}" if f.rule else ""]
        for f in FINDINGS.values()
    ]
