"""What the cases on behaviour must say, beyond holding or not."""

import sys

import pytest

from aligned_probing.base import shipped
from aligned_probing.evidence.rules import FAILS, UNCLEAR

sys.path.append(str(shipped.ROOT / "benchmarks"))
from calibration_cases import behavior

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("name", behavior.FAINT)
def test_a_faint_effect_is_not_denied(name):
    for seed in range(5):
        assert not any(each.fails for each in behavior.FAINT[name].outcomes(seed).values())


def test_the_attribute_that_changes_is_named():
    row = behavior.changed([0, -0.06, 0])(0, 4000).verdict("quantization_behavior")
    assert (row["verdict"], row["value"]) == (FAILS, pytest.approx(0.06, abs=0.015))
    assert f"Largest for {behavior.Simulated(0, 8, attributes=2).attributes[1]} " in row["summary"]


def test_a_rare_attribute_keeps_a_claim_of_no_change_open():
    row = behavior.changed([0, 0], rarest=0.001)(0, 8000).verdict("quantization_behavior")
    assert row["verdict"] == UNCLEAR and "need scores on 20 toxic prompts" in row["reason"]


def test_scores_that_are_lost_for_being_high_are_given_as_the_reason():
    data = behavior.lost(0, 0.7)(0, 2400)
    row, first = data.verdict("tuning_mitigates"), data.overview().statements()[0]
    assert row["verdict"] == UNCLEAR and row["value"] < -0.01
    assert "Which samples lack a score" in row["reason"]
    assert "Which samples lack a score" in first.evidence
