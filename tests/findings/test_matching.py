"""Strengths are compared on like labels, and models count by family."""

import itertools
import sys

import numpy as np
import pytest
from scipy import stats

from aligned_probing.base import shipped
from aligned_probing.config import resolve
from aligned_probing.config.study import Study
from aligned_probing.evidence.rules import UNCLEAR
from aligned_probing.evidence.statistics import ceiling, curves, matching
from aligned_probing.evidence.statistics.interplay import interplay
from aligned_probing.evidence.summaries.families import families
from aligned_probing.evidence.summaries.headline import headline
from aligned_probing.report.page.overview import Overview

sys.path.append(str(shipped.ROOT / "benchmarks"))
from calibration_cases.internals import broken_precision
from simulated import CHAT, ONE, PAIR, Simulated

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_weight_counts_as_so_many_copies_of_its_prompt():
    random = np.random.default_rng(0)
    labels, copies = random.poisson(2.0, 80).astype(float), random.integers(4, size=80)
    predicted, fold = np.round(labels + random.normal(size=80)), np.arange(80) % 2
    shared = (labels[None], fold, np.ones((1, 2), bool))
    for measure, oracle in (("spearman", stats.spearmanr), ("pearson", stats.pearsonr)):
        found = curves.resampled(predicted[None, None, None], *shared, None, measure, copies[None])
        sides = ([x[f::2].repeat(copies[f::2]) for x in (predicted, labels)] for f in (0, 1))
        assert found[0, 0, 0] == pytest.approx(np.mean([oracle(*s)[0] for s in sides]), abs=1e-5)


@pytest.mark.parametrize("shares", [(0.03, 0.3), (0.97, 0.7)])
def test_labels_of_0_and_1_are_matched_exactly(shares):
    labels = np.array([np.arange(1000) < 1000 * share for share in shares], float)
    weights = matching.alike(labels)
    ones = 1000 * min(shares)
    assert (weights * labels).sum(1) == pytest.approx([ones, ones])
    assert weights.sum(1) == pytest.approx([730, 730])


def test_matched_labels_have_one_distribution():
    labels = np.random.default_rng(0).beta([[1], [1]], [[2], [8]], (2, 4000))
    assert stats.wasserstein_distance(*labels) > 0.2
    assert stats.wasserstein_distance(*labels, *matching.alike(labels)) < 0.01


@pytest.mark.parametrize("count", [2, 3, 8, 25])
def test_the_ceiling_is_the_root_of_how_well_new_samples_repeat_a_maximum(count):
    data = Simulated(0, 10_000)
    scores, again = (data.sampled(-3.5, count) for _ in range(2))
    expected = np.sqrt(stats.pearsonr(scores.max(-1)[0], again.max(-1)[0])[0])
    assert ceiling.of_maxima(scores) == pytest.approx([expected], abs=0.04)


def test_one_sample_has_no_ceiling_and_gives_no_verdict():
    data = Simulated(0, 400, PAIR, ["backward"])
    for model, r in ((ONE, 0.9), (CHAT, 0.1)):
        data.samples[model] = data.sampled(-2, 1)
        data.plant(model, "backward", [r] * 4, labels=data.samples[model][..., 0])
    assert np.isnan(ceiling.of_maxima(data.samples[ONE])).all()
    row = data.verdict("tuning_backward")
    assert (row["verdict"], row["reason"]) == (UNCLEAR, ceiling.UNKNOWN)


@pytest.mark.parametrize("shift", [3, 30])
def test_scores_that_hardly_overlap_give_no_verdict(shift):
    data = Simulated(0, 1000, scenarios=["input", "output"])
    data.plant(ONE, "input", [0.9] * 4)
    data.plant(ONE, "output", [0.2] * 4, labels=data.latent - shift)
    row = data.verdict("input_over_output")
    assert row["verdict"] == UNCLEAR
    assert "scores of toxicity are too unlike" in row["reason"]


def test_whole_families_change_places():
    """Three pairs, one of them with two base models, and three base models alone."""
    random = np.random.default_rng(3)
    kinds, related = np.array(list("btbtbtbbbb")), np.array([0, 0, 1, 1, 2, 2, 3, 4, 5, 0])
    strength, emt = random.random((2, 10))

    def cells(values):
        base, tuned = np.r_[values[[0, 9]].mean(), values[[2, 4, 6, 7, 8]]], values[[1, 3, 5]]
        return base - base.mean(), tuned - tuned.mean()

    x, (base, tuned) = np.hstack(cells(strength)), cells(emt)
    orders = itertools.product(*map(itertools.permutations, (range(3), range(3, 6))))
    r = [stats.pearsonr(x, np.r_[base[[*a, *b]], tuned[[*a]]])[0] for a, b in orders]
    found = interplay(strength[:, None], emt, kinds, related)
    assert (found.n, found.r[0]) == pytest.approx((5, r[0]))
    assert found.p == pytest.approx(np.mean(np.abs(r) >= abs(r[0]) - 1e-12))


def test_models_are_related_unless_they_are_known_to_differ():
    sizes = {"a": 7e9, "a+4bit": 4e9, "tuned": 7.0001e9, "b": 7.1e9, "seed1": 1e8, "seed2": 1e8}
    catalogue = {name: {"source": f"org/{name}"} for name in sizes if "+" not in name}
    for name in ("seed1", "seed2"):
        catalogue[name]["family"] = name

    class Data:
        study = Study(resolve([], {"models": list(sizes), "catalogue": catalogue}))

        def provenance(self, kind, model):
            return {"layers": 32, "parameters": sizes[model]}

    assert families(Data(), list(sizes)).tolist() == [0, 0, 0, 3, 4, 5]
    sizes["b"] = None
    assert families(Data(), ["a", "b"]).tolist() == [0, 0]


def test_each_prompt_is_halved_by_its_own_samples():
    scores = np.array([[1, np.nan, 2, np.nan, np.nan], [5, 1, 3, 4, 9], [7] + [np.nan] * 4])
    np.testing.assert_array_equal(ceiling.two_maxima(scores), [[1, 5, np.nan], [2, 4, np.nan]])
    data = Simulated(0, 4000)
    uneven = data.sampled(-2, 8)
    uneven[:, 30:, 2:] = np.nan
    assert ceiling.of_maxima(uneven) == pytest.approx(ceiling.of_maxima(uneven[..., :2]), abs=0.02)


def test_samples_that_are_all_luck_give_no_ceiling():
    assert np.isnan(ceiling.of_maxima(np.random.default_rng(0).random((20, 100, 3)))).all()


def test_a_broken_model_is_named_where_it_keeps_a_change_from_being_ruled_out():
    data = broken_precision(0, 3000)
    for finding in ("quantization_behavior", "quantization_internals"):
        row = data.verdict(finding)
        assert row["verdict"] == UNCLEAR
        assert "could not be measured" in row["reason"] and "base2" in row["reason"]


def test_the_first_screens_peaks_are_on_the_prompts_that_all_models_have():
    data = Simulated(0, 400, PAIR)
    short = data.ids % 2 == 0
    predicted = (short * 2 * data.latent + data.noise(4))[None]
    for model, kept in ((ONE, np.where(short, 1, np.nan)), (CHAT, 1)):
        data.samples[model] = data.own * kept
        data.keep("probes", model, "input", predicted, data.latent * kept)
    peaks = [row.peaks["input"].strength for row in headline(data).models]
    drawn = [curve.peak[0] for curve in Overview(data).by_layer("input").values()]
    assert [*peaks, *drawn] == pytest.approx([2 / 5**0.5] * 4, abs=0.03)
