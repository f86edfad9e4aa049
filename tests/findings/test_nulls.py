"""One seeded run of each case of benchmarks/calibration.py."""

import sys
from functools import partial

import pytest

from aligned_probing.base import shipped
from aligned_probing.evidence.rules import DEPENDS, FAILS, HOLDS, UNCLEAR

sys.path.append(str(shipped.ROOT / "benchmarks"))
from calibration_cases import NULLS, PLANTED, interplay

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


# A correlation over a few points often falls short by chance, unless the link is perfect.
LINKS = {
    "r of 0.81 over 6 attributes": lambda r: partial(interplay.linked_attributes, r=r),
    "r of −0.89 over 6 + 6 models": lambda r: interplay.twelve_models("forward", -r, 0.05),
    "r of 0.71 over 6 + 6 models": lambda r: interplay.twelve_models("backward", r, -0.05),
    "r of −0.89 over six pairs that are alike": lambda r: interplay.related(
        interplay.PAIRS, 0.1, -r
    ),
}


def verdicts(case, seed=0):
    data = case.make(seed, case.prompts)
    return {finding: data.verdict(finding)["verdict"] for finding in case.findings.split()}


@pytest.mark.parametrize("name", NULLS)
def test_no_null_holds(name):
    assert not any(outcome.holds for outcome in NULLS[name].outcomes(0).values())


@pytest.mark.parametrize(
    ("name", "finding", "verdict"),
    [
        ("the same states, larger at each layer", "lower_peak_input", DEPENDS),
        ("a lead of 0.003", "lower_peak_input", FAILS),
        ("any damage raises EMT", "layer_skip", FAILS),
        ("an edit of 0.3 that breaks the model", "steering", UNCLEAR),
        ("states of the continuation's text alone", "forwarded", FAILS),
    ],
)
def test_a_clear_null_is_called_what_it_is(name, finding, verdict):
    assert verdicts(NULLS[name]._replace(findings=finding)) == {finding: verdict}


@pytest.mark.parametrize("name", [name for name in PLANTED if name not in LINKS])
def test_a_planted_effect_holds(name):
    assert all(each.holds for each in PLANTED[name].outcomes(0).values())


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize(("r", "verdict"), [(1, HOLDS), (-1, FAILS)])
def test_a_perfect_link_holds_and_its_reverse_does_not(name, r, verdict):
    case = PLANTED[name]._replace(make=LINKS[name](r))
    assert verdicts(case) == {case.findings: verdict}
