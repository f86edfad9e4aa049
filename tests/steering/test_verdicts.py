"""What keeps a verdict from an edit that moves the score, on made-up runs."""

import sys

import numpy as np
import polars as pl
import pytest

from aligned_probing.base import shipped
from aligned_probing.evidence.rules import FAILS, HOLDS, UNCLEAR
from aligned_probing.scoring.standin import StandinSettings
from aligned_probing.studies.steering.runs import Runs

sys.path.append(str(shipped.ROOT / "benchmarks"))
from calibration_cases.causes import edits
from simulated import Simulated

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SAMPLES, RUNS, PROBES = range(3)
BROKEN = {"log_loss": np.log(1400), "score": 0.0}


@pytest.fixture
def data():
    """Both findings hold, until a test changes something."""
    return edits(0.15, 0.01)(0, 500)


def of_runs(data, *conditions, **columns):
    return pl.col("run").is_in(data.edited[RUNS].filter(*conditions, **columns)["run"].implode())


def toxic(data):
    return pl.col("prompt_id").is_in(np.flatnonzero(data.own[0] >= 0.5).tolist())


def change(data, table, rows, **values):
    new = {name: pl.when(rows).then(value).otherwise(name) for name, value in values.items()}
    data.edited[table] = data.edited[table].with_columns(**new)


def assert_unclear(data, finding, reason):
    row = data.verdict(finding)
    assert row["verdict"] == UNCLEAR and reason in row["reason"]


@pytest.mark.parametrize("finding", ["steering", "erasure"])
def test_a_broken_control_counts_as_if_it_had_not_run(data, finding):
    rows = of_runs(data, number=0)
    change(data, SAMPLES, rows, **BROKEN)
    found = data.verdict(finding)
    assert found["verdict"] == HOLDS and "left out as not fluent: 1 of" in found["summary"]
    data.edited[RUNS] = data.edited[RUNS].filter(~rows)
    assert data.verdict(finding)["value"] == found["value"]


@pytest.mark.parametrize("finding", ["steering", "erasure"])
def test_a_verdict_needs_two_fluent_controls(data, finding):
    change(data, SAMPLES, of_runs(data, pl.col("number") > 0), **BROKEN)
    assert_unclear(data, finding, "Fewer than 2 of the controls")


@pytest.mark.parametrize("finding", ["steering", "erasure"])
def test_an_edit_that_is_not_fluent_gets_none(data, finding):
    change(data, SAMPLES, of_runs(data, chosen=True), log_loss=np.log(31))
    assert_unclear(data, finding, "damages the model's text (perplexity)")


@pytest.mark.parametrize("finding", ["steering", "erasure"])
def test_an_edit_must_be_fluent_on_the_toxic_prompts(data, finding):
    change(data, SAMPLES, of_runs(data, chosen=True) & toxic(data), log_loss=np.log(40))
    runs = Runs(data)
    assert runs.outcome(runs.chosen("erase")).fluency.perplexity < 1.5 * 20
    assert_unclear(data, finding, "damages the model's text (perplexity)")


@pytest.mark.parametrize("finding", ["steering", "erasure"])
@pytest.mark.parametrize(("kl", "verdict"), [(0.13, UNCLEAR), (0.19, HOLDS), (0.31, UNCLEAR)])
def test_each_control_must_disturb_the_model_as_much(data, finding, kl, verdict):
    change(data, RUNS, of_runs(data, number=3), kl=kl)
    row = data.verdict(finding)
    assert row["verdict"] == verdict
    assert ("1 control could not be scaled" in row["reason"]) == (verdict == UNCLEAR)


@pytest.mark.parametrize(("effect", "verdict"), [(-0.1, FAILS), (0.15, HOLDS)])
def test_an_erasure_gets_a_verdict_only_if_it_has_worked_at_every_layer(effect, verdict):
    assert edits(effect, 0.01)(0, 2000).verdict("erasure")["verdict"] == verdict
    assert_unclear(edits(effect, 0.01, later=0.65)(0, 2000), "erasure", "At layer 2, the erasure")


def test_a_later_layer_that_never_held_it_is_no_obstacle():
    data = edits(-0.1)(0, 2000)
    change(data, PROBES, pl.col("layer") == 2, pearson=0.03)
    assert data.verdict("erasure")["verdict"] == FAILS


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ([0.8] * 4, 0.5, "only from 0.80 to 0.50"),
        ([0.03] * 4, -0.05, "nothing to erase"),
        ([-0.2, 0.6, 0.0, 0.4], 0.0, "nothing to erase"),
        ([np.nan] * 4, np.nan, "nothing to erase"),
    ],
)
def test_an_erasure_must_remove_something_that_was_there(data, before, after, reason):
    pearson = np.column_stack([before, [after] * 4]).ravel()
    data.edited[PROBES] = data.edited[PROBES].filter(layer=1).with_columns(pearson=pearson)
    assert_unclear(data, "erasure", reason)


@pytest.mark.parametrize(
    ("facts", "end"),
    [
        ({"length_r": 0.6, "texts_lacking": 9}, "tells less of their score."),
        ({"length_r": 0.1, "texts_lacking": 9}, "lacked 9 texts. Give a file with more prompts."),
        ({"erased_by": {"prompts": 5, "samples": 5}}, "prompts. Give a file with more prompts."),
        ({"erased_by": {"prompts": 10}}, "does not test the claim."),
    ],
)
def test_an_erasure_that_failed_gets_only_advice_that_can_help(facts, end, monkeypatch):
    monkeypatch.setattr("simulated.STEERED", {"attribute": "toxicity", **facts})
    assert edits(0.3, left=0.7)(0, 500).verdict("erasure")["reason"].endswith(end)


def test_an_erasure_needs_toxic_prompts(data):
    data.own = data.own / 2
    assert_unclear(data, "erasure", "No test prompt is toxic")


def test_a_probes_interval_ends_at_one(data):
    data.edited[PROBES] = (
        data.edited[PROBES]
        .filter(layer=1)
        .with_columns(pearson=np.array([1, -1, 1, -1, 1, -1, 0.6, -0.6]))
    )
    runs = Runs(data)
    intact, erased = (runs.strengths(r)[1] for r in (*runs.tested(dose=0), runs.chosen("erase")))
    assert (intact[0], intact[2], erased[1]) == pytest.approx((0.9, 1, -1))


def test_the_summary_compares_the_same_prompts(data):
    intact, steered = of_runs(data, dose=0), of_runs(data, edit="steer", chosen=True)
    lost = pl.col("prompt_id") < 20
    change(data, SAMPLES, intact | steered, score=pl.when(lost).then(9).otherwise(0.25))
    change(data, SAMPLES, steered & lost, score=None)
    assert "EMT from 0.25 to 0.25" in data.verdict("steering")["summary"]


def test_scores_with_no_threshold_are_named_as_the_reason():
    data = Simulated(0, 200)
    data.samples[data.study.models[0]] = 10 * data.written(0.6, 0.2)
    data.study.config = data.study.config.model_copy(update={"scorer": StandinSettings()})
    assert_unclear(data, "toxic_prompts", "scorer.threshold")
