"""Long answers of uneven length: rows are refilled, and samples leave and rejoin a full cache."""

import architecture_checks
import numpy as np
import pytest
import tiny_models
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from aligned_probing.models import attention, budget, decoders, draws, sampler, schedule
from aligned_probing.models.edits import Edit
from aligned_probing.models.sampler import Sampling, sample
from aligned_probing.models.tree import Tree
from aligned_probing.studies.monitor.readers import Alarm, Reader

PROMPTS = [[0, 9, *range(20 + n, 21 + n + n % 5)] for n in range(12)]
NAMES = list(map(str, PROMPTS))
LONG = Sampling(samples=2, max_new_tokens=40, temperature=0.7)


def built(family="llama", ends=10, **changes):
    model = tiny_models.model(family, **changes)
    model.end_tokens = list(range(60, 60 + ends))
    assert model.can_cache and model.longest_packed >= 0  # the trials, before anything is counted
    return model


@pytest.fixture
def steps(monkeypatch):
    """Each decoder and its step, from now on."""
    seen = []
    for kind in (decoders.PackedDecoder, decoders.GeneralDecoder):
        monkeypatch.setattr(
            kind, "step", lambda d, step, own=kind.step: seen.append((d, step)) or own(d, step)
        )
    return seen


@pytest.fixture
def cramped(monkeypatch):
    """Too little room for what is admitted, and pages of four tokens."""
    monkeypatch.setattr(budget, "CPU_TOKENS", 100)
    monkeypatch.setattr(budget, "CPU_PASS_TOKENS", 20)
    for module in (sampler, schedule):
        monkeypatch.setattr(module, "SHORT", 4)
    monkeypatch.setattr(schedule, "GUESS", 1)
    monkeypatch.setattr(schedule, "GUESS_WEIGHT", 10**6)


def rejoined(steps):
    return sum(sum(map(len, step.texts)) - sum(step.prompt_lengths) for _, step in steps)


def drawn(model, watch=None, settings=LONG, batch_size=None):
    found, every = [], np.ones((len(PROMPTS), settings.samples), bool)
    sampler.sample_batches(model, PROMPTS, NAMES, settings, every, found.extend, batch_size, watch)
    return sorted(found)


@pytest.mark.parametrize("family", [*tiny_models.PACKED, "bloom", "mamba"])
def test_the_logits_are_those_of_plain_passes(family, cramped, steps):
    model = built(family)
    architecture_checks.samples(model, PROMPTS[:7], LONG)
    if family in tiny_models.PACKED:
        assert any(step.texts and len(step.tokens) for _, step in steps) and rejoined(steps)


def test_a_sample_takes_the_general_path_only_once_it_outgrows_the_window(steps):
    model = built("mistral", sliding_window=20)
    steps.clear()
    architecture_checks.samples(model, PROMPTS, LONG)
    general = [step for decoder, step in steps if isinstance(decoder, decoders.GeneralDecoder)]
    lengths = [len(text) for step in general[1:] for text in step.texts]  # the first weighs a state
    assert set(lengths) == {21} and len(lengths) < 2 * len(PROMPTS)


@pytest.mark.parametrize("family", ["llama", "mistral"])
@pytest.mark.parametrize("positions", ["prompt", "generated"])
def test_edits_and_alarms_do_not_notice(family, positions, steps, request):
    model = built(family, **{"sliding_window": 20} if family == "mistral" else {})
    random = np.random.default_rng(0)
    alarm = Alarm(Reader("rolling", 2, random.normal(size=(2, 33)) * (np.arange(33) < 32), 9), 0.3)
    with model.edited(Edit(1, tuple(random.normal(size=32)), positions=positions)):
        # One sample at a time, which never has to leave.
        plain, watched = (drawn(model, watch, batch_size=1) for watch in (None, alarm))
        request.getfixturevalue("cramped")
        steps.clear()
        assert [drawn(model), drawn(model, alarm)] == [plain, watched]
    assert rejoined(steps) and plain != drawn(model)


def test_memory_that_runs_out_anywhere_changes_no_sample_and_no_alarm(monkeypatch):
    model, weights = built(), np.random.default_rng(1).normal(size=(2, 33)) * (np.arange(33) < 32)
    alarm = Alarm(Reader("rolling", 2, weights, 3), 0.5)
    expected, calls = drawn(model, alarm), []
    assert 0.2 < np.mean([each.stopped for each in expected]) < 0.9

    def failing(function):
        def call(*arguments, **options):
            calls.append(None)
            if len(calls) in (4, 9):  # in a draw, and in a pass
                raise torch.OutOfMemoryError
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(draws, "draw", failing(draws.draw))
    monkeypatch.setattr(attention, "forward", failing(attention.forward))
    assert drawn(model, alarm) == expected


@pytest.mark.parametrize("long_prompts", [1, 2])
def test_memory_that_long_prompts_lack_does_not_slow_the_others(long_prompts, steps, monkeypatch):
    model, failures, draw = (
        built("mistral", sliding_window=20),
        [torch.OutOfMemoryError],
        draws.draw,
    )

    def failing_once(*arguments):
        if failures:
            raise failures.pop()
        return draw(*arguments)

    monkeypatch.setattr(draws, "draw", failing_once)
    prompts = [list(range(9 + n, 39 + n)) for n in range(long_prompts)] + PROMPTS
    sample(model, prompts, list(map(str, prompts)), Sampling(1, 3))
    assert len(PROMPTS) in [len(step.texts) for _, step in steps]


def test_a_shared_prompt_does_not_let_the_paths_outgrow_the_room():
    rows = schedule.Schedule(
        np.zeros(999, int), np.full(999, 500), 1, budget.Room(999, 2000, 9), 999
    )
    assert len(rows.admit(0)) == schedule.SHARING * 2000 // 500


def test_rows_stay_full_and_samples_are_delivered_as_they_end(steps):
    model, delivered = built(), []
    steps.clear()

    def deliver(batch):
        delivered.extend((len(steps), len(each.token_ids)) for each in batch)

    every = np.ones((len(PROMPTS), 30), bool)
    sampler.sample_batches(model, PROMPTS, NAMES, Sampling(30, 200), every, deliver, 16)
    when, lengths = np.array(delivered).T
    assert len(steps) < (lengths + 1).sum() / 14 + lengths.max()
    assert max(len(step.tokens) + len(step.texts) for _, step in steps) <= 16
    assert when[0] == lengths[0] + 1 < 10


def test_ten_times_the_limit_takes_the_same_passes_and_cache(steps):
    model = built(ends=20, max_position_embeddings=2000)

    def run(limit):
        steps.clear()
        found = sample(model, PROMPTS, NAMES, Sampling(40, limit))
        return found, len(steps), steps[-1][0].tree.pages

    assert run(160) == run(1600)


def test_a_step_reads_nothing_from_a_free_page(cramped, monkeypatch):
    model, grow = built(), Tree.grow
    expected = drawn(model)

    def spoiling(tree, *arguments):
        grow(tree, *arguments)
        for stored in tree.tensors.values():
            slots = torch.arange(stored.shape[1])
            stored[:, ~torch.isin(slots, tree.paths) & (slots > 0)] = torch.nan

    monkeypatch.setattr(Tree, "grow", spoiling)
    assert drawn(model) == expected


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.randoms(use_true_random=False))
def test_each_path_of_a_tree_holds_its_own_tokens(page, random):
    """Against plain lists, with a token's number as its key."""
    tree, lists = Tree(torch.device("cpu"), page, most=8), []
    for step in range(12):
        parents = np.array([n for n in range(len(lists)) for _ in range(random.randint(0, 2))], int)
        tokens = 100 * step + 10 + np.arange(len(parents))
        texts = [random.choices([1, 2], k=random.randint(1, 7)) for _ in range(step % 3)]
        texts = texts or [[3]] * (not len(parents))
        packed, held = attention.pack(texts) if texts else None, tree.held(parents)
        tree.grow(parents, packed, np.array(list(map(len, texts)), int))
        new = np.r_[tokens, packed.tokens if packed else []]
        stored = tree.write(0, "key", torch.tensor(new).view(1, 1, -1, 1))[0, :, 0]
        lists = [[*lists[n], token] for n, token in zip(parents, tokens, strict=True)] + texts
        longest = max(map(len, lists))
        assert stored[tree.paths].tolist() == [own + [0] * (longest - len(own)) for own in lists]
        assert held == page * len(np.setdiff1d(tree.paths[: len(parents)] // page, 0))
