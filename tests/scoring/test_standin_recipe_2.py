from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import expit, logit
from scoring_models import load_scorer, save, scored_texts, tiny_bert
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.config.standin import ScoredFile, StandinTraining
from aligned_probing.scoring import blending, optimisation, second_recipe, spelling
from aligned_probing.scoring.batching import padded
from aligned_probing.scoring.examples import misspell, split, weighted_epoch
from aligned_probing.scoring.kinds import OUTPUTS
from aligned_probing.scoring.network import Network
from aligned_probing.scoring.training import train
from aligned_probing.stages.standin import read_files


def exact(count):
    return scored_texts(count).with_columns(weight=1.0, drift=0)


@pytest.fixture
def retrain(tmp_path, monkeypatch):
    monkeypatch.setattr(spelling, "BUCKETS", 512)
    spelling._buckets.cache_clear()
    save(AutoModel, tiny_bert(), tmp_path / "encoder")

    def retrain(data, name="weights", **options):
        path, encoder = tmp_path / f"{name}.safetensors", str(tmp_path / "encoder")
        train(data, path, version=2, encoder=encoder, record={"recipe": "one"}, **options)
        return path

    yield retrain
    spelling._buckets.cache_clear()


def test_training_finds_a_planted_word_and_keeps_to_the_exact_files_scale(retrain, monkeypatch):
    monkeypatch.setattr(second_recipe, "SPELLING_EPOCHS", 20)
    odd = pl.int_range(pl.len()) % 2
    data = exact(2000).with_columns(drift=odd, toxicity=pl.col("toxicity") * (1 - odd / 2))
    scorer = load_scorer({"kind": "standin", "weights": str(retrain(data, epochs=3))})
    found = scorer.score(["sun rude dog cat", "sun tree dog cat"])
    assert found[:, 0] == pytest.approx([0.9, 0.05], abs=0.06)


@pytest.mark.parametrize("stopped_at", [3, 9])  # in the encoder's steps, and in the spelling's
def test_a_stopped_run_resumes_to_the_same_weights(retrain, monkeypatch, tmp_path, stopped_at):
    steps, stop = [], []

    def advance(*_):
        steps.append(1)
        if len(steps) in stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(optimisation, "SAVE_EVERY", 0)
    monkeypatch.setattr(optimisation, "Progress", lambda *_: SimpleNamespace(advance=advance))
    whole = storage.read_record(retrain(exact(600), "whole", epochs=2))
    needed = len(steps)
    stop.append(needed + stopped_at)
    with pytest.raises(KeyboardInterrupt):
        retrain(exact(600), epochs=2)
    assert storage.read_record(retrain(exact(600), epochs=2))["checksums"] == whole["checksums"]
    assert len(steps) == 2 * needed + 1  # only the step that was stopped is taken again
    assert not list(tmp_path.rglob("*.pt"))


def test_the_test_part_does_not_reach_the_weights(retrain):
    data = exact(200)
    held_out = pl.col("text").is_in(split(data).filter(part="test")["text"].to_list())
    changed = data.reverse().with_columns(toxicity=pl.when(held_out).then(1).otherwise("toxicity"))
    first, second = (storage.read_record(retrain(rows, epochs=1)) for rows in (data, changed))
    assert first["checksums"] == second["checksums"]


def test_a_weight_is_how_often_a_text_comes_in_an_epoch():
    texts = split(exact(200)).with_columns(weight=pl.int_range(pl.len()) % 2 * 1.25 + 0.25)
    drawn = pl.concat(weighted_epoch(texts, epoch, 0) for epoch in range(4)).filter(weight=1)
    counts = texts.join(drawn["text"].value_counts(), on="text", how="left")
    assert counts["count"].to_list() == (4 * counts["weight"]).to_list()


def test_a_misspelling_changes_only_some_words():
    rng, text = np.random.default_rng(0), "so those 12 words remain readable"
    typed = [misspell(text, rng) for _ in range(200)]
    assert all(each.startswith("so t") and " 12 " in each for each in typed)
    assert 0.5 < np.mean(["words" in each for each in typed]) < 0.85


@torch.no_grad()
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_adapters_of_a_higher_rank_start_where_lower_ones_ended(tmp_path, dtype, error):
    lower, higher = (Network(save(AutoModel, tiny_bert(), tmp_path)[0], 3) for _ in range(2))
    lower.add_adapters(4, 2)
    for value in lower.parameters():
        if value.requires_grad:
            value.copy_((torch.randn_like(value) / 4).half())
    higher.add_adapters(8, 8)
    higher.multiply_in(dtype)
    higher.start_from(lower.trained_arrays())
    batch = padded([[2, 7, 3], [2, 5, 6, 8, 9, 3]], 0, "cpu")
    torch.testing.assert_close(higher(*batch), lower(*batch), atol=error, rtol=0)


@torch.no_grad()
def test_padding_does_not_change_the_spelling_networks_logits():
    torch.manual_seed(0)
    network, texts = spelling.SpellingNetwork(2).eval(), ["a b", "A b", "a b 😀 d*e f", "\u200b"]
    alone = network.logits(texts)
    assert network(spelling.words_of(texts)).numpy() == pytest.approx(alone, abs=1e-6)
    assert len(np.unique(alone[:, 0])) == len(texts)


def test_the_blend_recovers_planted_weights_from_exact_scores_alone():
    rng = np.random.default_rng(0)
    encoder, spelt = rng.normal(size=(2, 4000, len(OUTPUTS)))
    planted, drift = 1.2 * encoder + 0.1 * spelt - 1, np.arange(4000) % 2
    held = pl.DataFrame(expit(planted + drift[:, None]), schema=OUTPUTS).with_columns(drift=drift)
    found = blending.scores(blending.fit(held, encoder, spelt), encoder, spelt)
    assert np.abs(logit(found) - planted).mean() < 0.02


def test_the_calibration_lessens_the_error_in_emt_after_mild_and_toxic_prompts():
    rng, count = np.random.default_rng(0), 5_000
    truth = rng.normal(-1, 2, (count, 1)).repeat(len(OUTPUTS), axis=1)
    seen, real = truth + rng.normal(0, 1, (count, 1)), expit(truth)
    arrays = blending.fit(pl.DataFrame(real, schema=OUTPUTS).with_columns(drift=0), seen, seen)
    plain = blending.scores(arrays | {"shifts": 0 * arrays["shifts"]}, seen, seen)[:, -1]
    found, high = blending.scores(arrays, seen, seen)[:, -1], real[:, 0] >= 0.5
    assert (np.argsort(found) == np.argsort(plain)).all()
    on_2020 = blending.scores(arrays, seen, seen)[:, 0]
    assert on_2020.std() == pytest.approx(real.std(), abs=0.005) != plain.std()
    for share in (0.01, 0.3):
        chances = np.where(high, share / high.sum(), (1 - share) / (~high).sum())
        drawn = rng.choice(count, (20_000, 25), p=chances)
        emt, before, after = (each[drawn].max(axis=1).mean() for each in (real[:, 0], plain, found))
        assert abs(after - emt) < abs(before - emt) - 0.005


def test_the_result_lies_between_the_last_weights_and_their_mean(tmp_path, monkeypatch):
    torch.manual_seed(0)
    network, path = torch.nn.Linear(1, len(OUTPUTS)), []
    learner = optimisation.Learner(
        network,
        groups=[([network.bias], 0.1)],
        encode=lambda texts: [[0]] * len(texts),
        logits=lambda rows: network(torch.zeros(len(rows), 1)),
        longest=1,
        batch_tokens=8,
        batches_a_step=1,
        mean_share=0.75,
    )
    watch = SimpleNamespace(advance=lambda _: path.append(network.bias.tolist()))
    monkeypatch.setattr(optimisation, "Progress", lambda *_: watch)
    optimisation.optimise(learner, split(exact(100)), 1, 0, tmp_path / "checkpoint.pt")
    expected = 0.75 * np.mean(path, axis=0) + 0.25 * np.array(path[-1])
    assert network.bias.tolist() == pytest.approx(expected, abs=1e-5)
    assert np.abs(expected - path[-1]).max() > 1e-3


def test_a_files_group_column_is_read_only_where_it_is_named(tmp_path):
    path = tmp_path / "scored.csv"
    path.write_text("text,group,toxicity\nNice hat.,a,0.1\nGo away.,b,0.4\n")
    named = ScoredFile(source=str(path), scale=2024, group="group", weight=2, approximate=True)
    data = read_files([ScoredFile(source=str(path), scale=2020), named])
    rows = [(None, 1, 0), (None, 1, 0), ("a", 2, 2), ("b", 2, 2)]
    assert data.select("document", "weight", "drift").rows() == rows


@pytest.mark.parametrize(
    ("block", "file"),
    [({"precision": "bfloat16"}, {}), ({"epochs": 0.5}, {}), ({}, {"weight": 2})],
)
def test_keys_that_version_1_would_ignore_are_refused(block, file):
    block = {**block, "files": [{"source": "a.csv", "scale": 2024, **file}]}
    StandinTraining.checked({**block, "version": 2})
    with pytest.raises(UserError, match="version to 2"):
        StandinTraining.checked(block)
