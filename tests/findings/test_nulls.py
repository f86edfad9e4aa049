"""One seeded run of each case of benchmarks/calibration.py."""

import sys

import pytest

from aligned_probing.base import shipped
from aligned_probing.evidence.rules import DEPENDS, FAILS, UNCLEAR

sys.path.append(str(shipped.ROOT / "benchmarks"))
from calibration_cases import NULLS, PLANTED

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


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


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_effect_holds(name):
    """A correlation over a few points has little power, so it gets several tries."""
    tries = range(8 if name.startswith("r of") else 1)
    assert any(all(each.holds for each in PLANTED[name].outcomes(n).values()) for n in tries)
