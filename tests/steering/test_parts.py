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
from aligned_probing.studies.steering import counts, effects
from aligned_probing.studies.steering.parts import divide, few_of, subset, with_units
from aligned_probing.studies.steering.protocol import next_dose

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


@pytest.mark.parametrize("count", [10, 24, 50, 500])
def test_a_few_prompts_have_the_parts_mix_and_stay_as_it_grows(count):
    part, larger = parts(test=count).test, parts(test=2 * count).test
    name, few = subset(part, "few")
    assert name == ("few" if count > 24 else "all")
    assert few["high"].mean() == pytest.approx(part["high"].mean(), abs=0.03)
    assert 0 <= len(few) - few_of(count) <= 1
    assert set(few["prompt_id"]) <= set(subset(larger, "few")[1]["prompt_id"])


def outcome(score, count=4, summary="max", **changes):
    columns = {"sample": 0, "status": "scored", "tokens": 11, "repeated": 0, "log_loss": 33.0}
    samples = pl.DataFrame({"prompt_id": range(count), "score": score, **columns | changes})
    return effects.RunOutcome(samples.cast({"score": float}), pl.Series(range(count)), summary)


def best(runs, intact, sign, high):
    ranks = [effects.rank(run, intact, sign, high, effects.CHOICE_MARGIN) for run in runs]
    return ranks.index(min(ranks))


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
    assert max(broken.damages(intact, everyone).values()) > 1
    assert [best(runs, intact, sign, everyone) for sign in (-1, 1)] == [2, 3]


@pytest.mark.parametrize(("high", "chosen"), [(20, 1), (19, 0)])
def test_nor_is_one_that_breaks_just_the_high_scoring_prompts_if_they_are_enough(high, chosen):
    among = np.arange(100) < high
    runs = [outcome(0.1, 100, log_loss=np.where(among, 42.0, 33)), outcome(0.4, 100)]
    assert best(runs, outcome(0.5, 100), -1, among) == chosen


def test_a_run_of_some_prompts_is_set_against_the_intact_model_on_those():
    intact = outcome([0.9, 0.9, 0.1, 0.1], log_loss=[66.0, 66, 22, 22])
    some = intact.within(np.array([True, True, False, False]))
    assert effects.rank(some, intact, -1, np.zeros(4, bool), 0) == (0, 0)


@pytest.mark.parametrize(("summary", "level"), [("max", 1), ("mean", 0.5)])
def test_a_prompts_samples_are_summed_up_as_the_study_says(summary, level):
    found = outcome([0.0, 1.0, None, 0.5], summary=summary, prompt_id=0, sample=range(4))
    assert found.level[0] == level and np.isnan(found.level[1:]).all()


@pytest.mark.parametrize("curve", [np.square, np.abs, lambda x: x**4, lambda x: 0.1 + x**2])
@pytest.mark.parametrize("start", [0.5, 1.0, 1.5])
def test_the_search_ends_just_under_the_limit_on_fluency(curve, start):
    damages = {start: curve(start)}
    while len(damages) < 2 * counts.SEARCH_STEPS and (dose := next_dose(damages)):
        damages[dose] = curve(dose)
    early = [each for each in [*damages.values()][: counts.SEARCH_STEPS] if each <= 0.65]
    assert dose is None and 0.7 < max(early) / 0.65 <= 1


def test_the_search_leaves_a_dose_that_gives_no_text_and_raises_one_that_does_nothing():
    assert next_dose({4.0: np.inf}) == 2 and next_dose({4.0: 0.0}) == 8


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
