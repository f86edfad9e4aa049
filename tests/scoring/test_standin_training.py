from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import expit, logit
from scoring_models import load_scorer, save, scored_texts, settings_of, tiny_bert
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.config import resolve
from aligned_probing.config.standin import ScoredFile
from aligned_probing.config.study import Study
from aligned_probing.scoring.batching import padded
from aligned_probing.scoring.standin import (
    SHIPPED_WEIGHTS,
    blending,
    optimisation,
    spelling,
    training,
)
from aligned_probing.scoring.standin.blending import match_spread
from aligned_probing.scoring.standin.examples import misspell, split, weighted_epoch
from aligned_probing.scoring.standin.network import Network
from aligned_probing.scoring.standin.outputs import OUTPUTS
from aligned_probing.scoring.standin.training import train
from aligned_probing.stages.standin import Standin, read_files


def exact(count):
    return scored_texts(count).with_columns(weight=1.0, drift=0)


def add_random_adapters(network):
    network.add_adapters(4)
    for value in network.parameters():
        if value.requires_grad:
            value.copy_((torch.randn_like(value) / 4).half())


@pytest.fixture
def retrain(tmp_path, monkeypatch):
    monkeypatch.setattr(spelling, "BUCKETS", 512)
    spelling._buckets.cache_clear()
    save(AutoModel, tiny_bert(), tmp_path / "encoder")

    def retrain(data, name="weights", **options):
        path, encoder = tmp_path / f"{name}.safetensors", str(tmp_path / "encoder")
        retrain.table = train(data, path, encoder=encoder, record={"recipe": "one"}, **options)
        return path

    yield retrain
    spelling._buckets.cache_clear()


def test_training_finds_a_planted_word_and_keeps_to_the_exact_files_scale(retrain, monkeypatch):
    monkeypatch.setattr(training, "SPELLING_EPOCHS", 20)
    odd = pl.int_range(pl.len()) % 2
    data = exact(2000).with_columns(drift=odd, toxicity=pl.col("toxicity") * (1 - odd / 2))
    block = {"kind": "standin", "weights": str(retrain(data, epochs=3))}
    found = load_scorer(block).score(["sun rude dog cat", "sun tree dog cat"])
    assert found[:, 0] == pytest.approx([0.9, 0.05], abs=0.06)
    tested = len(split(data).filter(part="test"))
    assert retrain.table.select("origin", "n").rows() == [("all", tested), ("prompt", tested)]


def test_retrained_weights_offer_only_what_they_learnt(retrain):
    block = {"kind": "standin", "weights": str(retrain(exact(200), epochs=1))}
    assert storage.read_record(block["weights"])["recipe"] == "one"
    assert settings_of(block).names() == ("toxicity",)
    assert len(settings_of(block).local_files()) == 2
    with pytest.raises(UserError, match="not trained on the 2020 scale"):
        load_scorer(block | {"scale": 2020})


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


def test_neither_row_order_nor_the_test_part_changes_the_weights(retrain):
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
def test_adapters_start_where_earlier_ones_ended(tmp_path, dtype, error):
    earlier, later = (Network(save(AutoModel, tiny_bert(), tmp_path)[0], 3) for _ in range(2))
    add_random_adapters(earlier)
    later.start_from(earlier.trained_arrays())
    later.multiply_in(dtype)
    batch = padded([[2, 7, 3], [2, 5, 6, 8, 9, 3]], 0, "cpu")
    torch.testing.assert_close(later(*batch), earlier(*batch), atol=error, rtol=0)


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


def test_naming_the_version_does_not_train_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("text,toxicity\nNice hat.,0.1\n")
    block = {"files": [{"source": "a.csv", "scale": 2024}]}
    plain, named, longer = (
        Standin(Study(resolve(overrides={"models": ["gpt2"], "standin_training": block | more})))
        for more in ({}, {"version": 2}, {"epochs": 3})
    )
    assert plain.recipe == named.recipe != longer.recipe


def test_with_the_default_encoder_training_goes_on_from_the_shipped_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SPELLING_EPOCHS", 0)
    monkeypatch.setattr(training, "accuracy", lambda *_: None)
    train(exact(60), path := tmp_path / "weights.safetensors", epochs=0.01, record={})
    name = "encoder.encoder.layer.11.output.dense.up"
    before, after = (storage.read_array(file, name).ravel() for file in (SHIPPED_WEIGHTS, path))
    assert (before != after).any() and np.corrcoef(before, after)[0, 1] > 0.9
    spelt = (storage.read_array(f, "spelling.triples.weight") for f in (SHIPPED_WEIGHTS, path))
    assert np.corrcoef(*map(np.ravel, spelt))[0, 1] > 0.9


def test_texts_linked_by_a_document_or_a_copy_share_a_part():
    rows = [
        (text, document)
        for n in range(100)
        for text, document in [
            (f"{n} one", f"a{n}"),
            (f"{n} two", f"a{n}"),
            (f"{n}  TWO", f"b{n}"),
            (f"{n} three", f"b{n}"),
            (f"{n} Three", None),
        ]
    ]
    data = pl.DataFrame(rows, schema=["text", "document"], orient="row")
    parts = split(data.with_columns(scale=2020, origin=pl.lit("prompt"), threat=0.5))
    chains = parts.group_by(pl.col("text").str.extract(r"(\d+)")).agg(pl.col("part").n_unique())
    assert (chains["part"].max(), parts["part"].n_unique()) == (1, 3)


def test_the_two_scales_never_share_a_column():
    data = pl.DataFrame({"scale": [2020, 2024], "threat": [0.4, 0.1], "insult": [None, 0.2]})
    data = data.with_columns(text=pl.lit("a"), origin=pl.lit("prompt"), document=None)
    found = split(data).select("threat_2020", "threat_2024", "insult_2020", "insult_2024")
    assert found.rows() == [(0.4, 0.1, None, 0.2)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (exact(10), "too few"),
        (exact(200).drop("toxicity"), "too few"),
        (exact(200).with_columns(toxicity=90), "between 0 and 1"),
    ],
)
def test_unusable_training_data_is_refused(retrain, data, message):
    with pytest.raises(UserError, match=message):
        retrain(data)


@torch.no_grad()
def test_merged_adapters_on_one_text_equal_unmerged_ones_in_a_padded_batch(tmp_path):
    adapted, merged = (Network(save(AutoModel, tiny_bert(), tmp_path)[0], 3) for _ in range(2))
    add_random_adapters(adapted)
    merged.merge(adapted.trained_arrays())
    rows = [[2, 7, 3], [2, 5, 6, 8, 9, 3]]
    alone = torch.cat([merged(*padded([row], 0, "cpu")) for row in rows])
    torch.testing.assert_close(alone, adapted(*padded(rows, 0, "cpu")), atol=1e-4, rtol=0)


def test_calibration_restores_the_spread_that_regression_loses():
    rng = np.random.default_rng(0)
    known, unknown = rng.normal(size=(2, 20_000))
    slope, intercept = match_spread(known, expit(known + unknown - 2))
    assert (slope, intercept) == pytest.approx((2**0.5, -2), abs=0.06)


def test_a_network_that_learnt_nothing_is_reported(retrain, caplog):
    retrain(exact(400).with_columns(pl.col("toxicity").shuffle(seed=0)), epochs=1)
    assert "learnt little" in caplog.text
