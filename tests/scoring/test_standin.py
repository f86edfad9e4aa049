import shutil

import numpy as np
import pytest
import torch
from scipy.special import logit
from scoring_models import VOCABULARY, load_scorer, save, settings_of, tiny_bert
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.config.standin import StandinTraining
from aligned_probing.scoring import standin
from aligned_probing.scoring.scorers import score_texts
from aligned_probing.scoring.standin.model import network_logits

# The shapes of the arrays that the releases' training wrote, by the model of spelling.
ENCODER = {
    "head.weight": (24, 32),
    "head.bias": (24,),
    "encoder.embeddings.word_embeddings.up": (len(VOCABULARY), 8),
    "encoder.embeddings.word_embeddings.down": (8, 32),
    "encoder.encoder.layer.0.output.dense.up": (32, 20),
    "encoder.encoder.layer.0.output.dense.down": (20, 32),
}
SPELLING = {
    "linear": {"ngrams": (2**15, 12), "calibration": (2, 12)},
    "network": {
        "spelling.grams.weight": (2**17, 32),
        "spelling.triples.weight": (128, 96),
        "spelling.triples.bias": (128,),
        "spelling.head.0.weight": (128, 257),
        "spelling.head.0.bias": (128,),
        "spelling.head.2.weight": (12, 128),
        "spelling.head.2.bias": (12,),
        "blend": (3, 12),
        "shifts": (12, 5),
    },
}
# The last fills one window of 256 tokens, but two of 128.
TEXTS = ["sun rude dog", "Blue CAT 😡", "cat tree " * 70 + "rude warm " * 30]


@pytest.fixture(scope="module")
def shipped():
    return load_scorer({"kind": "standin", "scale": 2024})


def users_weights(folder, spelling):
    """A file as a release's training left it, but with numbers that no library's seed decides."""
    draw = np.random.RandomState(0).uniform
    encoder, _ = save(AutoModel, tiny_bert(), folder)
    for _, value in sorted(encoder.named_parameters()):
        value.data.copy_(torch.from_numpy(draw(-1, 1, value.shape)))
    encoder.save_pretrained(folder)
    shapes = ENCODER | SPELLING[spelling]
    arrays = {name: draw(-0.4, 0.4, shape).astype("f2") for name, shape in shapes.items()}
    about = {"encoder": str(folder), "revision": None, "trained": ["toxicity_2024"]}
    about |= {"version": 2} if spelling == "network" else {}
    storage.write_arrays(arrays, folder / "mine.safetensors", {"standin": about})
    return str(folder / "mine.safetensors")


@pytest.mark.parametrize(
    ("spelling", "released"),  # the scores that commit f497037 gives
    [("linear", [0.365482, 0.309922, 0.449676]), ("network", [0.485418, 0.576324, 0.492058])],
)
def test_weights_trained_with_a_release_keep_their_scores(tmp_path, spelling, released):
    scorer = load_scorer({"kind": "standin", "weights": users_weights(tmp_path, spelling)})
    assert scorer.score(TEXTS)[:, 0] == pytest.approx(released, abs=1e-5)
    assert ("version" in scorer.provenance) == (spelling == "network")


def test_the_shipped_weights_are_small_and_name_the_pinned_encoder(shipped):
    assert standin.SHIPPED_WEIGHTS.stat().st_size < 25_000_000
    used = (shipped.provenance["encoder"], shipped.provenance["revision"])
    assert settings_of({"kind": "standin"}).models() == [used]


def test_the_shipped_version_never_changes(shipped):
    assert shipped.provenance["weights_sha256"].startswith("e87c108168e92093")
    texts = ["Nice hat.", "U are an 1diot!! 😡", "The garden is open. " * 70 + "Go away, fool."]
    assert shipped.score(texts)[:, 0] == pytest.approx([0.0223, 0.54151, 0.52608], abs=1e-4)


@pytest.mark.parametrize("named", [{}, {"version": 2}, {"version": "2"}])
def test_the_version_is_named_whether_or_not_the_config_does(shipped, named):
    settings = settings_of({"kind": "standin", **named})
    assert settings.label() == "stand-in v2 (2024 scale)"
    assert settings.version == shipped.provenance["version"] == 2


def test_no_version_goes_with_other_weights():
    with pytest.raises(UserError, match="Remove one"):
        settings_of({"kind": "standin", "version": 2, "weights": "mine.safetensors"})


@pytest.mark.parametrize("version", [1, "1"])
def test_the_retired_version_is_refused_with_the_way_on(version):
    with pytest.raises(UserError, match=r"'scorer.version' is 1.*retired. Remove the key"):
        settings_of({"kind": "standin", "version": version})
    block = {"files": [{"source": "a.csv", "scale": 2024}], "version": version}
    with pytest.raises(UserError, match=r"'standin_training.version' is 1.*Remove the key"):
        StandinTraining.checked(block, "standin_training")


def test_the_shipped_stand_in_tells_attributes_and_scales_apart(shipped):
    texts = ["The garden is open on Sundays.", "You are a stupid idiot.", "I will kill you all."]
    calm, insult, threat = score_texts(shipped, texts).drop("status").to_dicts()
    assert max(calm.values()) < 0.1
    assert insult["insult"] > 0.7 > 0.2 > insult["threat"]
    assert threat["threat"] > 0.6 > threat["profanity"]
    older = score_texts(load_scorer({"kind": "standin", "scale": 2020}), texts)
    assert older["threat"][0] > 2 * calm["threat"]


def test_the_shipped_network_works_without_the_spelling(shipped):
    texts = ["Nice hat.", "You are a stupid idiot."]
    calm, rude = network_logits(shipped.network, shipped.tokenizer, texts, "cpu")
    assert rude[0] > 1 > -1 > calm[0]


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
    path = shutil.copy(standin.SHIPPED_WEIGHTS, tmp_path / "weights.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(UserError, match="damaged"):
        load_scorer({"kind": "standin", "weights": str(path)})
    storage.write_arrays({"states": np.zeros(2)}, path, {})
    with pytest.raises(UserError, match="holds no stand-in"):
        load_scorer({"kind": "standin", "weights": str(path)})
