from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from transformers import get_linear_schedule_with_warmup

from aligned_probing.base.names import prompt_id
from aligned_probing.probing import controls, crossval, paper, solver
from aligned_probing.probing.splits import cross_validation


def planted(rows=600, width=12, seeds=(0,), epochs=20, missing=0.0, spread=1.0):
    """Layer 0 is noise, and layers 1 and 2 hold both labels."""
    random = np.random.default_rng(0)
    features = (random.normal(size=(3, rows, width)) * spread).astype(np.float32)
    features[2] = features[1] + random.normal(size=(rows, width)) * 0.3 * spread
    labels = features[1] @ random.normal(size=(width, 2)) * 10 + 50
    labels[random.random(labels.shape) < missing] = np.nan
    splits = cross_validation([prompt_id(str(row)) for row in range(rows)], 4)
    training = solver.Hyperparameters(epochs=epochs)
    return crossval.Task(
        features.__getitem__, [0, 1, 2], labels, splits, seeds, training=training, kind="paper"
    )


def plain_probe(features, labels, split, schedule):
    """One probe with autograd, given the batches and masks."""
    low, high = np.nanmin(labels[split.train]), np.nanmax(labels[split.train])
    x, y = torch.tensor(features), torch.tensor((labels - low) / (high - low)).float()
    layer = torch.nn.Linear(x.shape[1], 1)
    layer.weight.data[0] = torch.tensor(schedule.initial[:-1])
    layer.bias.data[0] = float(schedule.initial[-1])
    optimizer = torch.optim.AdamW(layer.parameters(), lr=1e-3, weight_decay=0)
    steps, windows = len(schedule.windows), iter(schedule.windows)
    decay = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    def loss(inputs, rows):
        known = y[rows].isfinite()
        total = torch.nn.SmoothL1Loss(reduction="sum")(layer(inputs)[known, 0], y[rows][known])
        return total / max(1, known.sum())

    epochs = []
    for order in schedule.orders:
        for rows in torch.tensor(split.train[order]).split(16):
            mask = torch.tensor(schedule.stream[next(windows) :][: x[rows].numel()])
            optimizer.zero_grad()
            loss(x[rows] * mask.view_as(x[rows]), rows).backward()
            optimizer.step()
            decay.step()
        epochs.append((loss(x[split.dev], split.dev).item(), layer(x[split.test]).detach()[:, 0]))
    return min(epochs, key=lambda epoch: epoch[0])[1].numpy() * (high - low) + low


# Large features reach the loss's linear part and make an early epoch the best one.
@pytest.mark.parametrize(("missing", "spread"), [(0, 1), (0.8, 1), (0.1, 300)])
def test_batched_probes_equal_a_plain_loop(missing, spread):
    task = planted(rows=250, missing=missing, spread=spread, seeds=[3])
    outcome, split = crossval.probe(task), task.splits[1]
    schedule = solver.Schedule(3, 1, len(split.train), 12, task.training)
    for layer, attribute in [(0, 0), (1, 1), (2, 0)]:
        labels = task.labels[:, attribute]
        expected = plain_probe(task.read_layer(layer), labels, split, schedule)
        found = outcome.predicted[0, layer, attribute, split.test]
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.ptp(expected))
        known = np.isfinite(labels[split.test])
        r = stats.pearsonr(expected[known], labels[split.test][known]).statistic
        assert outcome.pearson[0, layer, attribute, 1] == pytest.approx(r, abs=1e-5)


@pytest.mark.parametrize("change", ["removed", "other arguments"])
def test_probes_train_alike_without_torchs_private_kernel(monkeypatch, change):
    task = planted(rows=150, missing=0.1)
    fused = crossval.probe(task).predicted
    if change == "removed":
        monkeypatch.delattr(torch, "_fused_adamw_")
    else:
        monkeypatch.setattr(torch, "_fused_adamw_", lambda parameters: None)
    np.testing.assert_allclose(crossval.probe(task).predicted, fused, atol=1e-4 * np.ptp(fused))


def test_masks_drop_a_fifth_and_keep_the_mean():
    schedule = solver.Schedule(0, 0, 100, 8, solver.Hyperparameters())
    assert set(schedule.stream) == {0, 1.25}
    assert (schedule.stream == 0).mean() == pytest.approx(0.2, abs=0.002)
    assert len(set(schedule.windows)) == len(schedule.windows) == 20 * 7


def test_a_cell_equals_its_batch_and_blocks_change_nothing(monkeypatch):
    task = planted(rows=200, seeds=[0, 4], missing=0.2)
    whole = crossval.probe(task).pearson
    cell = replace(task, layers=[2], labels=task.labels[:, 1:], seeds=[4])
    np.testing.assert_allclose(crossval.probe(cell).pearson[0, 0, 0], whole[1, 2, 1], atol=1e-5)
    assert not np.allclose(whole[0], whole[1], atol=1e-3)
    monkeypatch.setattr(paper, "BLOCK_WEIGHTS", 50)
    np.testing.assert_allclose(crossval.probe(task).pearson, whole, atol=1e-5)


def test_layers_may_differ_in_width():
    task = planted(rows=100, epochs=2)
    narrow = replace(task, read_layer=lambda layer: task.read_layer(layer)[:, : 12 - layer // 2])
    found, expected = crossval.probe(narrow).pearson, crossval.probe(task).pearson
    np.testing.assert_allclose(found[:, :2], expected[:, :2], atol=1e-5)
    assert np.isfinite(found).all()


def test_a_planted_signal_is_found_and_shuffled_labels_are_not():
    task = planted(rows=2000)
    strength = crossval.probe(task).pearson.mean((0, 2, 3))
    assert abs(strength[0]) < 0.06
    assert strength[1] > 0.97
    assert np.abs(crossval.probe(controls.shuffled(task, 0)).pearson.mean((0, 2, 3))).max() < 0.06


def test_compression_is_about_one_on_shuffled_labels_and_high_on_a_signal():
    task = planted(rows=4000, width=8)
    task = replace(task, layers=[1], splits=task.splits[:1])
    assert controls.compression(task).min() > 2
    assert controls.compression(controls.shuffled(task, 0)) == pytest.approx(1, abs=0.15)


def test_the_split_depends_on_the_text_alone():
    ids = np.array([prompt_id(str(row)) for row in range(8000)])
    splits, fewer = cross_validation(ids, 4), ids[::-3]
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(8000))
    for split, other in zip(splits, cross_validation(fewer, 4), strict=True):
        assert sorted([*split.train, *split.dev, *split.test]) == list(range(8000))
        assert len(split.test) / 8000 == pytest.approx(0.25, abs=0.015)
        assert len(split.dev) / 8000 == pytest.approx(0.15, abs=0.015)
        for part in ("train", "dev", "test"):
            assert set(fewer[getattr(other, part)]) <= set(ids[getattr(split, part)])


@pytest.mark.parametrize("rows", [1, 3, 60])
def test_labels_that_cannot_be_probed_have_no_compression(rows):
    task = planted(rows=rows, epochs=2)
    task.labels[:, 0], task.labels[:, 1] = 0.3, np.nan
    assert np.isnan(controls.compression(task)).all()
