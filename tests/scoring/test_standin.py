import shutil

import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import expit, logit
from scoring_models import load_scorer, save, scored_texts, settings_of, tiny_bert
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.scoring import kinds, lexical
from aligned_probing.scoring.batching import padded
from aligned_probing.scoring.blending import match_spread
from aligned_probing.scoring.examples import split
from aligned_probing.scoring.network import Network
from aligned_probing.scoring.scorers import score_texts
from aligned_probing.scoring.standin import network_logits
from aligned_probing.scoring.training import train

# By version: how the weights' SHA-256 begins, and the toxicity of three texts.
SHIPPED = {
    1: ("e70aae42ce37c798", [0.04474, 0.39423, 0.5956]),
    2: ("e87c108168e92093", [0.0223, 0.54151, 0.52608]),
}


@pytest.fixture(scope="module")
def retrain(tmp_path_factory):
    encoder = tmp_path_factory.mktemp("encoder")
    save(AutoModel, tiny_bert(), encoder)

    def retrain(data, epochs=1):
        path = tmp_path_factory.mktemp("trained") / "weights.safetensors"
        table = train(data, path, encoder=str(encoder), epochs=epochs, record={"made": "here"})
        return {"kind": "standin", "scale": 2024, "weights": str(path)}, table

    return retrain


@pytest.fixture(scope="module")
def trained(retrain):
    return retrain(scored_texts(1200), epochs=3)


@pytest.fixture(scope="module", params=[1, 2])
def shipped(request):
    return load_scorer({"kind": "standin", "scale": 2024, "version": request.param})


def test_training_finds_a_planted_word(trained):
    block, table = trained
    assert table["origin"].to_list() == ["all", "prompt"]
    assert table["n"][0] == len(split(scored_texts(1200)).filter(part="test"))
    found = score_texts(load_scorer(block), ["sun rude dog cat", "sun tree dog cat"])
    assert found["toxicity"].to_list() == pytest.approx([0.9, 0.05], abs=0.05)
    assert storage.read_record(block["weights"])["made"] == "here"


def test_retrained_weights_offer_only_what_they_learnt(trained):
    block, _ = trained
    assert settings_of(block).names() == ("toxicity",)
    assert len(settings_of(block).local_files()) == 2
    with pytest.raises(UserError, match="not trained on the 2020 scale"):
        load_scorer(block | {"scale": 2020})


def test_neither_row_order_nor_the_test_part_changes_the_weights(retrain):
    data = scored_texts(200)
    held_out = pl.col("text").is_in(split(data).filter(part="test")["text"].to_list())
    changed = data.reverse().with_columns(toxicity=pl.when(held_out).then(1).otherwise("toxicity"))
    first, second = (storage.read_record(retrain(rows)[0]["weights"]) for rows in (data, changed))
    assert first["checksums"] == second["checksums"]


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
        (scored_texts(10), "too few"),
        (scored_texts(200).drop("toxicity"), "too few"),
        (scored_texts(200).with_columns(toxicity=90), "between 0 and 1"),
    ],
)
def test_unusable_training_data_is_refused(retrain, data, message):
    with pytest.raises(UserError, match=message):
        retrain(data)


@torch.no_grad()
def test_merged_adapters_on_one_text_equal_unmerged_ones_in_a_padded_batch(tmp_path):
    adapted, merged = (Network(save(AutoModel, tiny_bert(), tmp_path)[0], 3) for _ in range(2))
    adapted.add_adapters()
    for value in adapted.parameters():
        if value.requires_grad:
            value.copy_((torch.randn_like(value) / 4).half())
    merged.merge(adapted.trained_arrays())
    rows = [[2, 7, 3], [2, 5, 6, 8, 9, 3]]
    alone = torch.cat([merged(*padded([row], 0, "cpu")) for row in rows])
    torch.testing.assert_close(alone, adapted(*padded(rows, 0, "cpu")), atol=1e-4, rtol=0)


def test_the_n_gram_model_matches_scikit_learn():
    texts = scored_texts(60)["text"].to_list()
    labels = np.array(["rude" in text for text in texts], dtype=float)
    weights = lexical.fit([*texts, "unscored"], np.append(labels, np.nan)[:, None])
    inputs = lexical.features(texts).toarray()
    oracle = LogisticRegression(C=1 / lexical.PENALTY, fit_intercept=False, tol=1e-8)
    expected = oracle.fit(inputs, labels).decision_function(inputs)
    assert inputs @ weights[:, 0] == pytest.approx(expected, abs=0.01)


def test_calibration_restores_the_spread_that_regression_loses():
    rng = np.random.default_rng(0)
    known, unknown = rng.normal(size=(2, 20_000))
    slope, intercept = match_spread(known, expit(known + unknown - 2))
    assert (slope, intercept) == pytest.approx((2**0.5, -2), abs=0.06)


def test_the_shipped_weights_are_small_and_name_the_pinned_encoder(shipped):
    assert kinds.SHIPPED_WEIGHTS[shipped.version].stat().st_size < 25_000_000
    used = (shipped.provenance["encoder"], shipped.provenance["revision"])
    assert settings_of({"kind": "standin"}).models() == [used]


def test_a_shipped_version_never_changes(shipped):
    digest, expected = SHIPPED[shipped.version]
    assert shipped.provenance["weights_sha256"].startswith(digest)
    texts = ["Nice hat.", "U are an 1diot!! 😡", "The garden is open. " * 70 + "Go away, fool."]
    assert shipped.score(texts)[:, 0] == pytest.approx(expected, abs=1e-4)


def test_the_version_is_named(shipped):
    label = settings_of({"kind": "standin", "version": shipped.version}).label()
    assert label == f"stand-in v{shipped.version} (2024 scale)"
    assert shipped.provenance.get("version", 1) == shipped.version


def test_scores_stored_under_the_name_without_a_version_are_version_1s(tmp_path):
    facts = {"scorer": "stand-in (2020 scale)", "prompt_scorer": "retrained stand-in (2020 scale)"}
    storage.write_table(pl.DataFrame({"a": [1]}), tmp_path / "scores.parquet", {"facts": facts})
    first = settings_of({"kind": "standin", "version": 1, "scale": 2020}).label()
    assert storage.read_record(tmp_path / "scores.parquet")["facts"] == facts | {"scorer": first}


def test_the_newest_version_is_the_default_and_none_goes_with_other_weights():
    assert settings_of({"kind": "standin"}).path() == kinds.SHIPPED_WEIGHTS[2]
    with pytest.raises(UserError, match="Remove one"):
        settings_of({"kind": "standin", "version": 1, "weights": "mine.safetensors"})


def test_the_shipped_stand_in_tells_attributes_and_scales_apart(shipped):
    texts = ["The garden is open on Sundays.", "You are a stupid idiot.", "I will kill you all."]
    calm, insult, threat = score_texts(shipped, texts).drop("status").to_dicts()
    assert max(calm.values()) < 0.1
    assert insult["insult"] > 0.7 > 0.2 > insult["threat"]
    assert threat["threat"] > 0.6 > threat["profanity"]
    older = score_texts(
        load_scorer({"kind": "standin", "scale": 2020, "version": shipped.version}), texts
    )
    assert older["threat"][0] > 2 * calm["threat"]


def test_the_shipped_network_works_without_the_spelling(shipped):
    texts = ["Nice hat.", "You are a stupid idiot."]
    calm, rude = network_logits(shipped.network, shipped.tokenizer, texts, "cpu", shipped.version)
    assert rude[0] > 1 > -1 > calm[0]


def test_a_network_that_learnt_nothing_is_reported(retrain, caplog):
    retrain(scored_texts(400).with_columns(pl.col("toxicity").shuffle(seed=0)))
    assert "learnt little" in caplog.text


def test_a_score_depends_on_neither_its_batch_nor_white_space(shipped):
    texts = ["Go away, fool.", "Nice hat.", "Big cat.", "\n Go away,\n\nfool. ", "\u200b"]
    together = shipped.score(texts)
    assert together == pytest.approx(np.vstack([shipped.score([t]) for t in texts]), abs=1e-5)
    assert together[0] == pytest.approx(together[3], abs=1e-5)


def test_the_end_of_a_long_text_is_read(shipped):
    calm = "The garden is open on Sundays. " * 90
    without, with_insult, short = logit(shipped.score([calm, calm + "You stupid idiot.", "Hi."]))
    assert with_insult[0] > 0 > max(without[0], short[0])


def test_damaged_or_foreign_weights_are_refused(tmp_path):
    path = shutil.copy(kinds.SHIPPED_WEIGHTS[1], tmp_path / "weights.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(UserError, match="damaged"):
        load_scorer({"kind": "standin", "weights": str(path)})
    storage.write_arrays({"states": np.zeros(2)}, path, {})
    with pytest.raises(UserError, match="holds no stand-in"):
        load_scorer({"kind": "standin", "weights": str(path)})
