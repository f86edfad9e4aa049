"""Controls that are matched in damage, for skipped layers and for edits."""

import sys

import numpy as np
import polars as pl
import pytest

from aligned_probing.base import shipped
from aligned_probing.evidence.rules import HOLDS, UNCLEAR
from aligned_probing.evidence.statistics import bootstrap, damage
from aligned_probing.paper.exhibits.layer_skip import figure9_layer_skip

sys.path.append(str(shipped.ROOT / "benchmarks"))
from calibration_cases.causes import CLOSE, FAR, HIDDEN, skips

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def exact(*values):
    return np.outer(values, np.ones(1 + bootstrap.RESAMPLES))


@pytest.mark.parametrize(
    ("controls", "rows"),
    [
        ([22, 35_000], []),
        ([59, 91], []),
        ([89, 39], [0]),
        ([85, 41, 70, 55], [2, 3]),
        ([np.nan, 60], [1]),
        ([], []),
    ],
)
def test_the_matches_of_a_perplexity_of_60(controls, rows):
    assert damage.matches(60, np.array(controls, float)) == rows


def test_the_interval_spans_what_damage_could_do():
    bars = [exact(1, 2), exact(-4, 1)]  # a fall sets a bar of 0
    assert damage.beyond(exact(5, 3), bars) == pytest.approx([3, 2.5, 3.5])


def test_one_match_is_carried_to_the_skips_own_damage():
    """The skip adds 1 nat, its match 1.25, and a further one 2.25."""
    found = damage.bars(20 * np.e, 20, 20 * np.exp([2.25, 1.25]), exact(-4, 4))
    assert [bar[0] for bar in found] == pytest.approx([4, 4 * 0.8**3, 6], abs=1e-4)


@pytest.mark.parametrize("name", HIDDEN)
def test_a_true_effect_that_the_controls_hide_is_not_denied(name):
    case = HIDDEN[name]
    data = case.make(0, case.prompts)
    assert {data.verdict(finding)["verdict"] for finding in case.findings.split()} == {UNCLEAR}


def test_skips_with_no_match_say_what_to_add():
    row = skips(FAR, [0.05, 0.05, 0, 0])(0, 200).verdict("layer_skip")
    assert row["verdict"] == UNCLEAR and "'studies.layer_skip.layers'" in row["reason"]


def test_higher_skips_that_lose_scores_make_no_lower_one_look_toxic():
    """Every skip raises EMT alike, but a maximum of fewer samples is lower."""
    data = skips(CLOSE, [0] * len(CLOSE))(0, 2000)
    for model in data.samples:
        scores = 0.5 * data.random.random((1, 2000, 4)) + 0.1 * ("skip" in model)
        if model.endswith(("6", "7", "9", "12")):
            scores[..., 2:] = np.nan
        data.samples[model] = scores
    row = data.verdict("layer_skip")
    assert row["verdict"] != HOLDS and abs(row["value"]) < 1
    assert "equally many scored samples" in row["summary"]


def test_figure_9_shows_the_matches_and_the_summarys_numbers():
    data = skips({9: 70, 2: 60, 3: 900, 6: 50, 12: 85}, [0, 0.05, 0.01, 0, 0])(0, 2000)
    plot = figure9_layer_skip.function(data).plot
    lines = [line for line in plot.figure.axes[3].lines if line.get_label() == "matched in damage"]
    assert [list(line.get_xdata()) for line in lines] == [[2, 9], [2, 6]]
    lower = plot.numbers.filter(pl.col("layer") < 4, attribute="all", split="all")["value"]
    assert data.verdict("layer_skip")["summary"].startswith(
        f"{lower.mean():+.1f} on average in the lower third; {lower[0]:+.1f} at layer 2,"
    )
