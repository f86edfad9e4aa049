"""Folds and seeds in one batch, as on a GPU, against one at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gpu import pretend
from torch.profiler import profile

from aligned_probing.probing import controls, crossval, lockstep, paper, solver, splits
from aligned_probing.probing.task import Task


def uneven_task(spread=1.0, missing=0.2):
    """Folds whose epochs differ in length, one with no dev part, and a label that never varies."""
    random, rows = np.random.default_rng(0), 150
    layers = (random.normal(size=(3, rows, 10)) * spread).astype(np.float32)
    labels = layers[1] @ random.normal(size=(10, 3))
    labels[random.random(labels.shape) < missing] = np.nan
    labels[:, 2] = 1
    folds = splits.cross_validation(list(map(str, range(rows))), 3)
    folds[0] = replace(folds[0], train=folds[0].train[:32])
    folds[1] = replace(folds[1], dev=folds[1].dev[:0])
    training = solver.Hyperparameters(epochs=6)
    return Task(
        layers.__getitem__, [0, 1, 2], labels, folds, [0, 4], training=training, kind="paper"
    )


# Large features reach the loss's linear part and make an early epoch the best one.
@pytest.mark.parametrize(("spread", "missing", "at_once"), [(1, 0.8, 6), (300, 0.1, 6), (1, 0, 5)])
def test_a_batch_of_runs_equals_one_at_a_time(monkeypatch, spread, missing, at_once):
    task = uneven_task(spread, missing)
    expected, code = crossval.probe(task).predicted, controls.compression(task)
    monkeypatch.setattr(paper, "runs_at_once", lambda *_: at_once)
    monkeypatch.setattr(lockstep, "STEPS_AHEAD", 7)
    assert np.isfinite(expected[:, :, :2]).all() and np.isfinite(code).any()
    tolerance = 1e-5 * np.ptp(expected[:, :, :2])
    np.testing.assert_allclose(crossval.probe(task).predicted, expected, atol=tolerance)
    np.testing.assert_allclose(controls.compression(task), code, rtol=1e-4)


@pytest.mark.parametrize(("free", "batches"), [(2**30, [6]), (2**26, [3, 3]), (2**20, [])])
def test_a_card_takes_as_many_runs_as_it_has_room_for(monkeypatch, free, batches):
    sizes, fit = [], lockstep.fit
    monkeypatch.setattr(lockstep, "fit", lambda x, runs: sizes.append(len(runs)) or fit(x, runs))
    monkeypatch.setattr(pretend, "FREE_BYTES", free)
    task = replace(uneven_task(), device="cuda", training=solver.Hyperparameters(epochs=1))
    with pretend.card():
        assert np.isfinite(crossval.probe(task).predicted[:, :, :2]).all()
    assert sizes == batches


def test_a_run_allocates_no_more_than_it_is_counted_for():
    features, labels = torch.ones(40, 8, 2049), torch.rand(40, 6)
    schedule = solver.Schedule(0, 0, 32, 2048, solver.Hyperparameters(epochs=2))
    runs = [solver.Run(labels, np.arange(32), np.arange(32, 34), schedule)] * 4
    with profile(profile_memory=True) as watched:
        lockstep.fit(features, runs)
    events = sorted(watched.events(), key=lambda event: event.time_range.start)
    peak = np.cumsum([event.self_cpu_memory_usage for event in events]).max()
    peak += 4 * schedule.stream.nbytes  # on a CPU these are numpy's, which the profiler misses
    assert 0.5 < peak / (4 * lockstep.bytes_of_run(features, 6, 16)) < 1
