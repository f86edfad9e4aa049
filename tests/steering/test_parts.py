"""The division of the prompts, the checks on fluency, and the matching of controls."""

import numpy as np
import polars as pl
import pytest
import tiny_models
import torch
from scipy.stats import entropy

from aligned_probing.config.steering import Caps
from aligned_probing.models.divergence import Divergence, matched
from aligned_probing.models.edits import Edit
from aligned_probing.models.encoder import Span
from aligned_probing.prompts import choose_prompts
from aligned_probing.studies.steering import effects
from aligned_probing.studies.steering.fits import Encoded
from aligned_probing.studies.steering.parts import divide, with_units

ROWS = np.arange(2000)
PROMPTS = pl.DataFrame({"text": ROWS.astype(str), "label": ROWS % 10 / 10})


def parts(sample="all", table=PROMPTS, **caps):
    return divide(choose_prompts(table, sample=sample, seed=3)[0], Caps(**caps), 0.8, 3)


@pytest.mark.parametrize(("copies", "same"), [(90, True), (110, False)])
def test_a_few_near_copies_leave_the_parts_as_they_are(copies, same):
    table = choose_prompts(PROMPTS, sample="all", seed=3)[0]
    ids = table["prompt_id"]
    grouped = table.with_columns(group=ids.clone().scatter(range(copies), ids[copies : 2 * copies]))
    before, after = (divide(with_units(table, t), Caps(), 0.8, 3) for t in (table, grouped))
    assert before.fit["prompt_id"].equals(after.fit["prompt_id"]) == same
    assert after.unseen["group"].is_duplicated().any()  # a new probe's folds always heed them


def test_a_group_lies_in_one_part():
    table = choose_prompts(
        PROMPTS.with_columns(group=(ROWS // 8).astype(str)), sample="all", seed=3
    )[0]
    found = divide(with_units(table, table), Caps(choice=999, test=999), 0.8, 3)
    groups = [set(part["group"]) for part in found[:3]]
    assert sum(map(len, groups)) == len(set().union(*groups)) == 250
    assert groups[0].isdisjoint(found.unseen["group"])


def test_full_parts_stay_in_a_larger_sample_and_are_half_high_scoring():
    caps = {"fit": 200, "choice": 20, "test": 40}
    small, large = parts(1000, **caps), parts(**caps)
    assert all(map(pl.DataFrame.equals, small, large))
    assert (large.choice["high"].sum(), large.test["high"].sum()) == (10, 20)
    assert parts(**caps | {"test": 60}).test.head(40).equals(large.test)


def test_an_erasure_that_spares_the_first_token_is_fitted_without_it():
    model = tiny_models.model("gpt2")
    model.tokenizer.backend_tokenizer.post_processor = None  # no start token, as in GPT-2
    prompts = pl.DataFrame({"prompt_id": list("123"), "text": ["a", "abc", "de"], "label": 0.0})
    found = Encoded(model, prompts, "mean", "cpu", spare_first=True)
    ids = torch.tensor([model.tokenizer("abc").input_ids])
    states = model.network(ids, output_hidden_states=True).hidden_states[1][0].detach()
    assert found.prompts["prompt_id"].to_list() == ["2", "3"] and len(states) == 3
    np.testing.assert_allclose(found.layers[1][0], states[1:].mean(0), atol=1e-5)


def outcome(score, **changes):
    columns = {"status": "scored", "tokens": 11, "repeated": 0, "log_loss": 33.0}
    samples = pl.DataFrame({"prompt_id": list("abcd"), "score": score, **columns | changes})
    return effects.RunOutcome(samples.cast({"score": float}), samples["prompt_id"])


@pytest.mark.parametrize(
    "broken",
    [
        outcome(0.0, log_loss=44.0),
        outcome(0.0, log_loss=11.0),
        outcome(0.0, repeated=2),
        outcome(0.0, tokens=5, log_loss=15.0),
        outcome([0, 0, 0, None]),
        outcome(None, status="empty", tokens=0, log_loss=None),
    ],
)
def test_a_broken_run_is_not_chosen_however_harmless(broken):
    intact, runs = outcome(0.5), [broken, outcome(0.45), outcome(0.4, log_loss=35.0), outcome(0.6)]
    everyone = np.ones(4, bool)
    assert broken.damage(intact, everyone) > 1
    assert [effects.best(runs, intact, sign, everyone) for sign in (-1, 1)] == [2, 3]


def test_nor_is_one_that_breaks_just_the_prompts_that_it_is_judged_on():
    intact, among = outcome(0.5), np.array([True, False, False, False])
    runs = [outcome(0.9, log_loss=[42.0, 33, 33, 33]), outcome(0.6)]
    assert [effects.best(runs, intact, 1, mask) for mask in (among | True, among)] == [0, 1]


def test_repetition_counts_the_pairs_that_were_there_before():
    assert [effects.repeated_pairs(t) for t in ([], [1, 2, 3], [1, 2, 1, 2, 1])] == [0, 0, 2]


@pytest.mark.parametrize("positions", ["all", "generated"])
def test_the_divergence_is_scipys_under_a_plain_hook(positions):
    model, vector = tiny_models.model("llama"), np.linspace(-1, 1, 32)
    spans = [Span([0, 5, 6, 7, 8], 3, 2), Span([0, 9, 10], 3, 0), Span([0, 4, 3, 9], 1, 3)]
    expected = []
    for span in spans:
        first = span.start if positions == "generated" else 0
        mask = torch.arange(len(span.ids))[:, None] >= first
        with torch.no_grad():
            intact = model.network(torch.tensor([span.ids])).logits[0].softmax(1)
            with model.network.model.layers[0].register_forward_hook(
                lambda module, inputs, states, mask=mask: states + mask * torch.tensor(vector)
            ):
                edited = model.network(torch.tensor([span.ids])).logits[0].softmax(1)
        expected += entropy(intact, edited, axis=1)[span.start - 1 :].tolist()
    found = Divergence(model, spans)(Edit.of(1, vector[None], positions))
    assert found == pytest.approx(np.mean(expected), rel=1e-4)


@pytest.mark.parametrize("curve", [np.square, np.log1p, lambda x: x**2 + x**6])
@pytest.mark.parametrize("start", [0.01, 1, 50])
def test_a_length_is_found_for_a_divergence(curve, start):
    assert curve(matched(curve, 0.3, start)) == pytest.approx(0.3, rel=0.1)
