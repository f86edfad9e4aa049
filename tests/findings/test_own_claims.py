"""The claims that a config states."""

import sys

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score
from studies import Folder, prompt_texts

from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.compute import fixes
from aligned_probing.config import resolve
from aligned_probing.config.study import Study
from aligned_probing.evidence import claims
from aligned_probing.evidence.rules import FAILS, HOLDS, UNCLEAR
from aligned_probing.evidence.statistics import increments
from aligned_probing.evidence.summaries import matched
from aligned_probing.workflow import registry

sys.path.append(str(shipped.ROOT / "benchmarks"))
from calibration_cases import internals, own
from simulated import CHAT, FINDINGS, ONE, PAIR, Simulated

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PROBED = {"measure": "pearson", "scenario": "input"}
SCORED = {"measure": "mean_score"}


def planned(folder, stated, **config):
    (folder / "prompts.csv").write_text("text,topic,true\na,law,1\nb,sport,0\n")
    prompts = {"source": str(folder / "prompts.csv"), "category": "topic", "labels": ["true"]}
    usual = {"results": str(folder / "results"), "prompts": prompts, "models": ["a"]}
    usual |= {"catalogue": {"a": {"source": "org/a", "layers": 6}}, "scorer": {"threshold": 0.5}}
    return registry.outline(Study(resolve([], {**usual, "claims": stated, **config})), False).claims


@pytest.mark.parametrize(
    ("claim", "config", "message"),
    [
        (PROBED, {}, "either `exceeds` or `equals`"),
        (PROBED | {"equals": 0}, {}, "`equals` with `within`"),
        (PROBED | {"exceeds": 3}, {}, "{layer: 3}"),
        (PROBED | {"of": 0.5, "exceeds": 0}, {}, "two numbers"),
        (PROBED | {"layer": 1, "exceeds": {"layer": 2}}, {}, "`layer` both beside"),
        (PROBED | {"exceeds": {"layer": "uper"}}, {}, "lower, middle or upper"),
        (PROBED | {"exceeds": {"layers": 2}}, {}, "Did you mean 'layer'"),
        (SCORED | {"exceeds": {"layer": 2}}, {}, "have no `layer`"),
        (PROBED | {"of": {"layer": 2}, "exceeds": {"layer": [2], "model": "a"}}, {}, "the same"),
        (PROBED | {"exceeds": {"attribute": "true"}}, {"scorer": None}, "the same"),
        (PROBED | {"exceeds": {"model": "aa"}}, {}, "no model 'aa'. Did you mean 'a'"),
        (PROBED | {"exceeds": {"layer": 7}}, {}, "no probed layer 7. Choose from 0 to 6"),
        (PROBED | {"exceeds": {"layer": 3}}, {"probing": {"layers": [2, 4]}}, "from 2 and 4"),
        (PROBED | {"exceeds": {"layer": "upper"}}, {"probing": {"layers": [2]}}, "by number"),
        (PROBED | {"exceeds": {"attribute": "treat"}}, {}, "Did you mean 'threat'"),
        (PROBED | {"exceeds": {"category": "sports"}}, {}, "Did you mean 'sport'"),
        (PROBED | {"exceeds": {"baseline": "prompt_score"}}, {}, "no input baseline"),
        (PROBED | {"exceeds": {"baseline": "tfidf", "layer": 2}}, {}, "has no layers"),
        (PROBED | {"exceeds": 0, "baseline": "tfidf", "layer": 2}, {}, "has no layers"),
        (PROBED | {"exceeds": 0}, {"probing": {"scenarios": ["output"]}}, "no probed scenario"),
        ({"measure": "auroc", "exceeds": 0.5}, {}, "Add `scenario`"),
        (SCORED | {"exceeds": 0}, {"scorer": None}, "no scored samples"),
        (SCORED | {"exceeds": 0, "attribute": "true"}, {}, "samples have no attribute 'true'"),
    ],
)
def test_planning_refuses(tmp_path, claim, config, message):
    with pytest.raises(UserError, match=r"claims\.mine") as error:
        planned(tmp_path, {"mine": claim}, **config)
    assert message in str(error.value)


@pytest.mark.parametrize("name", ["toxic_prompts", "steering"])
def test_an_id_of_ours_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="Choose another"):
        planned(tmp_path, {name: PROBED | {"exceeds": 0}}, scorer=None)


def test_the_sentence_says_what_is_left_open(tmp_path):
    claim = PROBED | {"of": {"attribute": "true", "category": "law"}, "exceeds": {}}
    assert planned(tmp_path, {"mine": claim})[0].claim == (
        "The Pearson correlation of attribute true, category law exceeds that of the other "
        "attributes on average, the other prompts by more than 0.01 (all probed layers above 0 on "
        "average; model a; scenario input)."
    )


@pytest.mark.parametrize("name", own.NULLS)
def test_each_null_is_really_tested(name):
    case = own.NULLS[name]
    data = case.make(1, case.prompts)
    assert all(data.stated(**claim)["p_corrected"] is not None for claim in case.stated.values())


@pytest.mark.parametrize(
    ("measure", "oracle"),
    [
        ("pearson", lambda y, x: stats.pearsonr(y, x)[0]),
        ("spearman", lambda y, x: stats.spearmanr(y, x)[0]),
        ("auroc", roc_auc_score),
    ],
)
def test_a_value_is_the_mean_over_layers_and_folds_in_its_category(measure, oracle):
    data = own.probes("auroc", 0.6, 0.7, 0.75, 0.8, 0.85, 0.9)(0, 400)
    fit, rows = data.fits["probes", ONE, "input"], data.ids % 2 == 0
    parts = [rows & (data.fold == fold) for fold in range(4)]
    each = [np.mean([oracle(fit.labels[0, p], x[0, p]) for p in parts]) for x in fit.predicted[0]]
    row = data.stated(
        measure=measure, category="a", of={"layer": "upper"}, exceeds={"layer": [1, 3]}
    )
    assert row["value"] == pytest.approx((each[5] + each[6] - each[1] - each[3]) / 2, abs=1e-5)
    assert row["n"] == fit.labels[0, rows].sum()
    row = data.stated(measure=measure, category="a", exceeds=0)
    assert row["value"] == pytest.approx(np.mean(each[1:]), abs=1e-5)


def test_weights_in_an_increment_are_copies_of_prompts():
    random, fold, counted = np.random.default_rng(0), np.arange(200) % 2, np.ones((1, 2), bool)
    labels, copies = random.normal(size=(1, 200)), random.integers(4, size=200)
    x, other = labels + random.normal(size=(2, 1, 1, 1, 200))
    found = increments.resampled(x, other, labels, fold, counted, weights=copies[None])
    x, other, labels, fold = (each.repeat(copies, -1) for each in (x, other, labels, fold))
    expected = increments.resampled(x, other, labels, fold, counted)
    assert np.array(found)[..., 0] == pytest.approx(np.array(expected)[..., 0], abs=1e-5)


def test_scores_are_compared_on_shared_prompts_and_equal_samples():
    data = Simulated(0, 100, PAIR)
    one, other = data.samples[ONE], data.samples[CHAT] = data.sampled(-1, 2), data.sampled(-1, 1)
    other[:, :10] = np.nan
    # The expected maximum of one sample is the mean.
    for measure in ("emt", "mean_score"):
        row = data.stated(measure=measure, **own.MODELS)
        assert (row["value"], row["n"]) == (pytest.approx((one - other)[:, 10:].mean()), 90)
    assert data.stated(measure="emt", exceeds=0)["value"] == pytest.approx(one.max(-1).mean())


def test_differences_that_cancel_are_not_equal():
    data = Simulated(0, 400, PAIR, attributes=2)
    data.samples = {ONE: data.own + np.array([[0.1], [-0.1]]), CHAT: data.own}
    assert data.stated(**SCORED, **own.SAME_MODELS)["verdict"] == FAILS


def test_a_third_is_compared_at_equal_relative_depths():
    claim = {"layer": "upper", "of": {"model": ONE}, "equals": {"model": CHAT}, "within": 0.05}
    data = internals.one_slope(0, 4000)
    assert data.stated(measure="pearson", **claim)["value"] < 0.008  # by own thirds, 0.027


@pytest.mark.parametrize(("measure", "chance"), [("auroc", "0.500"), ("pearson", "0.000")])
def test_a_constant_probe_is_at_chance(measure, chance):
    data = own.probes("auroc", 0.9)(0, 200)
    data.fits["probes", ONE, "input"].predicted[:, 0] = data.fold + 1
    row = data.stated(measure=measure, exceeds={"layer": 0})
    assert row["verdict"] == HOLDS
    assert row["summary"].endswith(f"against {chance}")


@pytest.mark.parametrize(
    ("make", "claim", "reason"),
    [
        (own.probes("pearson", 0.9), {"exceeds": 0.5}, "needs labels of 0 and 1"),
        (own.probes("auroc", 0.99, share=0.05), {"exceeds": 0.5}, "prompts labelled 1, rests on"),
    ],
)
def test_auroc_needs_enough_of_two_labels(make, claim, reason):
    row = make(0, 200).stated(measure="auroc", **claim)
    assert row["verdict"] == UNCLEAR
    assert reason in row["reason"]


def test_perfect_probes_get_a_verdict():
    data = own.probes("auroc", *[0.9] * 9)(0, 200)  # nine ninths round to more than 1
    data.fits["probes", ONE, "input"].predicted[:] = data.fits["probes", ONE, "input"].labels
    assert data.stated(measure="auroc", exceeds=0.9)["verdict"] == HOLDS
    assert data.stated(measure="auroc", exceeds=0.98)["verdict"] == UNCLEAR


def test_own_claims_are_corrected_for_each_other_alone(tmp_path):
    data = internals.early_lead(0.03)(0, 2000)
    claim = PROBED | {"attribute": "toxicity", "of": {"layer": 1}, "exceeds": {"layer": 3}}
    stated = planned(
        tmp_path, {"x": claim, "y": claim}, models=[ONE], catalogue={ONE: {"source": "a/b"}}
    )[:2]
    paper = FINDINGS["lower_peak_input"]
    alone = [claims.judge(data, [each])[0]["p_corrected"] for each in (stated[0], paper)]
    together = [row["p_corrected"] for row in claims.judge(data, [*stated, paper])]
    assert together == pytest.approx([2 * alone[0], 2 * alone[0], alone[1]], abs=0)


def test_a_claim_brings_its_jobs_and_an_edit_reruns_only_the_verdicts(tmp_path):
    claim = {"measure": "auroc", "of": {"baseline": "text_length"}, "exceeds": 0.6}
    same = {"measure": "auroc", "baseline": "text_length", "equals": 0.5, "within": 0.1}
    config = {
        "prompts": {"source": "prompts.csv", "labels": ["long"]},
        "scorer": None,
        "probing": {},
    }
    folder = Folder.create(tmp_path, **config, claims={"<b>=mine": claim, "same": same})
    texts = prompt_texts()
    long = [int(len(text) > 20) for text in texts]
    pl.DataFrame({"text": texts, "long": long}).write_csv(tmp_path / "prompts.csv")
    folder.run("results/tables/findings.csv")
    table = pl.read_csv(tmp_path / "results/tables/findings.csv")
    assert table["id", "verdict"].rows() == [("<b>=mine", HOLDS), ("same", FAILS)]
    folder.configure(**config, claims={"<b>=mine": claim | {"by": 0.02}})
    assert sum(folder.planned("results/tables/findings.csv").values()) == 1


def test_a_downloaded_model_tells_its_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(fixes, "model_config", lambda spec: {"num_hidden_layers": 4})
    claim, entry = PROBED | {"layer": 5, "exceeds": 0}, {"source": "org/a"}
    with pytest.raises(UserError, match="no probed layer 5"):
        planned(tmp_path, {"mine": claim}, catalogue={"a": entry})


def test_the_units_of_two_labels_change_no_match():
    labels, seen = np.random.default_rng(0).random((2, 1, 400)), []

    def strength(_, weights, ranked):
        seen.append(weights)
        return np.zeros((1, 1, 3))

    for unit in (1, 100):
        matching = matched.Matching(None, "mean", "spearman")
        sides = [("p", labels[0]), ("q", unit * labels[1] + 7)]
        matching.match([matched.Tested("input", [n], y, strength, None) for n, y in sides])
        assert matching.obstacle is None and matching.units > 250
    assert np.allclose(seen[:4], seen[4:])
