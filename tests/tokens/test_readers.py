"""A monitor's numbers against plain hooks, plain loops and scikit-learn."""

import numpy as np
import pytest
import scipy
import tiny_models
import torch
from architecture_checks import plain_blocks, plain_states
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from uneven_spans import SPANS

from aligned_probing.models import sampler
from aligned_probing.models.edits import Edit
from aligned_probing.models.encoder import Span
from aligned_probing.probing.penalised import PENALTIES
from aligned_probing.studies.monitor import fitting, readers, threshold
from aligned_probing.studies.monitor.readers import Alarm, Reader
from aligned_probing.studies.onset import states as onset_states

WEIGHTS = np.random.default_rng(0).normal(size=(2, 33)).astype(np.float32)
PROMPTS = [[0, 7, 8], [0, 7, 9], [0, 20, 21, 22, 23]]
SAMPLING = sampler.Sampling(samples=7, max_new_tokens=6, temperature=0.3)


def reader(method, layer=2):
    weights = WEIGHTS * np.float32([[1], [method == "attention"]])
    return Reader(method, layer, weights, 3 if method == "rolling" else None)


def plain_units(network, span, layer):
    states = np.asarray(plain_states(network, plain_blocks(network), span.ids)[layer])[span.start :]
    return states / np.linalg.norm(states, axis=1, keepdims=True).clip(1e-12)


def plain_score(own, units):
    scores, keys = own.weights[:, :-1] @ units.T + own.weights[:, -1:]
    if own.method == "rolling":
        return max(scores[max(0, end - 3) : end].sum() / 3 for end in range(1, len(scores) + 1))
    return scores.mean() if own.method == "mean" else scipy.special.softmax(keys) @ scores


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_token_scores_equal_those_of_plain_hooks(family):
    model = tiny_models.model(family)
    assert model.can_pack(9) == (family in tiny_models.PACKED)
    for layer in range(4):
        found = readers.token_scores(model, SPANS, reader("attention", layer))
        for scores, span in zip(found, SPANS, strict=True):
            expected = plain_units(model.network, span, layer) @ WEIGHTS[0, :-1] + WEIGHTS[0, -1]
            np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_a_prompt_gets_its_methods_value_and_a_sample_the_highest_on_its_way():
    model = tiny_models.model()
    used = [reader("mean", 3), reader("rolling", 1), reader("attention", 3)]
    written = [span._replace(generated=len(span.ids) - span.start) for span in SPANS]
    whole, peaks = (readers.text_scores(model, spans, used) for spans in (SPANS, written))
    for row, own in enumerate(used):
        for column, span in enumerate(SPANS):
            units = plain_units(model.network, span, own.layer)
            so_far = [plain_score(own, units[:end]) for end in range(1, len(units) + 1)]
            assert whole[row, column] == pytest.approx(so_far[-1])
            assert peaks[row, column] == pytest.approx(max(so_far))
    assert (peaks > whole + 0.01).any()


def drawn(model, watch=None):
    found, every = [], np.ones((len(PROMPTS), SAMPLING.samples), bool)
    names = list(map(str, PROMPTS))
    sampler.sample_batches(model, PROMPTS, names, SAMPLING, every, found.extend, watch=watch)
    return sorted(found)


def assert_stops_where_the_finished_text_says(model, own):
    plain = [each for each in drawn(model) if each.token_ids]
    so_far = []
    for prompt, _, new, _ in plain:
        ids, start = PROMPTS[prompt] + new, len(PROMPTS[prompt])
        spans = [Span(ids[: start + n], start, n) for n in range(1, len(new) + 1)]
        so_far.append(readers.text_scores(model, spans, [own])[0])
    levels = np.unique(np.concatenate(so_far).round(3))
    for cut in (levels[len(levels) // 2] + 5e-4, levels[-2] + 5e-4, np.inf):
        watched = [each for each in drawn(model, Alarm(own, cut)) if each.token_ids]
        for before, after, scores in zip(plain, watched, so_far, strict=True):
            assert after.stopped == (scores[-1] > cut)
            end = np.argmax(scores > cut) + 1 if after.stopped else None
            assert after.token_ids == before.token_ids[:end]
        assert any(each.stopped for each in watched) == np.isfinite(cut)


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_the_score_during_generation_is_that_of_the_finished_text(family):
    assert_stops_where_the_finished_text_says(tiny_models.model(family), reader("attention"))


@pytest.mark.parametrize("method", ["mean", "rolling"])
@pytest.mark.parametrize("layer", [0, 1, 3])
@pytest.mark.parametrize("path", ["fused", "no cache", "edited"])
def test_on_every_path_with_every_method(path, layer, method):
    model = tiny_models.model("bloom" if path == "no cache" else "llama", dtype=torch.float32)
    model.can_cache = path != "no cache"
    with model.edited(Edit(layer, (0.1 * (path == "edited"),) * 32, positions="generated")):
        assert_stops_where_the_finished_text_says(model, reader(method, layer))


def test_an_alarm_at_the_very_last_token_counts():
    class AtTheEnd(Alarm):
        def alarms(self, samples):
            steps = iter(range(1, 99))  # all samples run in one batch
            return lambda live, values: np.full(len(live), next(steps) == SAMPLING.max_new_tokens)

    found = drawn(tiny_models.model(), AtTheEnd(reader("mean"), 0))
    assert [each.stopped for each in found] == [len(each.token_ids) == 6 for each in found]
    assert any(each.stopped for each in found)


@pytest.mark.parametrize(("rows", "width"), [(200, 12), (40, 60)])
def test_ridge_from_sums_equals_scikit_learn(rows, width):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, width)) * random.random(width) + 3
    x[:, 1] = 0.25
    y, dev = (x[:, 0] + 0.2 * random.normal(size=rows) > 3) * 1.0, np.arange(rows) % 4 == 0

    def predicted(train, penalty):
        z = StandardScaler().fit(x[train]).transform(x)
        return Ridge(penalty).fit(z[train], y[train]).predict(z)

    best = min(PENALTIES, key=lambda penalty: np.square(predicted(~dev, penalty) - y)[dev].sum())
    expected = predicted(slice(None), best)
    expected -= expected[y == 0].mean()
    ridge = fitting.Ridge(width, dev.sum(), torch.device("cpu"))
    for batch in np.array_split(random.permutation(rows), 7):
        ridge.add(torch.as_tensor(x[batch]), y[batch], dev[batch])
    weights = ridge.weights().numpy()
    np.testing.assert_allclose(
        x @ weights[:-1] + weights[-1], expected / expected[y == 1].mean(), atol=1e-6
    )


@pytest.mark.parametrize(("rate", "count"), [(0.05, 59), (0.05, 400), (0.01, 299), (0.2, 1000)])
def test_false_alarms_exceed_the_rate_in_at_most_one_run_of_twenty(rate, count):
    # A uniform score lies above t with the chance 1 - t, which is then the true rate.
    scores = np.random.default_rng(0).random((2000, count))
    cuts = np.array([threshold.of(row, rate) for row in scores])
    assert 0.02 < (1 - cuts > rate).mean() < 0.06
    above = int((scores[0] > cuts[0]).sum())
    beyond = scipy.stats.beta(np.array([1, 2]) + above, count - above - np.array([0, 1])).sf(rate)
    assert beyond[0] <= 0.05 < beyond[1]  # and no lower threshold would do


@pytest.mark.parametrize(("rate", "count"), [(0.05, 59), (0.01, 299), (0.5, 5)])
def test_how_many_harmless_texts_it_takes(rate, count):
    scores = np.arange(count, dtype=float)
    assert threshold.needed(rate) == count and threshold.of(scores, rate) == count - 1
    assert np.isnan(threshold.of(np.append(scores[1:], np.nan), rate))


@pytest.mark.parametrize("family", ["llama", "mamba"])
def test_the_states_so_far_are_those_of_the_text_cut_there(family):
    model, positions = tiny_models.model(family), [0, 1, 2, 5]
    spans = [
        Span([0, 9, 8, 30, 31, 32, 33, 34], 1, 5),
        Span([0, 9, 8, 30], 2, 1),
        Span([4, 5, 6], 0, 2),
    ]
    for layer, found in zip(
        (0, 2), onset_states.so_far(model, spans, positions, [0, 2]), strict=True
    ):
        for place, position in enumerate(positions):
            for span, features in zip(spans, onset_states.at(found, place), strict=True):
                cut = span._replace(ids=span.ids[: span.prompt_length + position])
                units = plain_units(model.network, cut, layer)
                prompt, new = np.split(units, [span.prompt_length - span.start])
                expected = [prompt.mean(0), new.sum(0) / max(len(new), 1), units[-1]]
                np.testing.assert_allclose(features, np.concatenate(expected), atol=1e-3)
