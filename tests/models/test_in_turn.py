"""Erasing every layer in turn, against a plain loop over whole passes with plain hooks."""

from contextlib import ExitStack

import numpy as np
import pytest
import tiny_architectures
import tiny_models
import torch
from architecture_checks import plain_blocks, plain_states
from sklearn.linear_model import LinearRegression

import aligned_probing as ap
from aligned_probing.models import encoder, in_turn, texts
from aligned_probing.models.edits import Edit

RANDOM = np.random.default_rng(0)
TEXTS = [*{"".join(RANDOM.choice(list("abcdefgh"), RANDOM.integers(3, 9))): 0 for _ in range(150)}]
LENGTHS = np.array([[len(text), 1 / len(text)] for text in TEXTS])
LABELS = np.array([text.count("a") for text in TEXTS], float)  # which goes with the length


def covariances(model, labels):
    """Of each layer's mean states with the labels, by a whole pass of each text."""
    blocks = plain_blocks(model.network)
    states = [
        plain_states(model.network, blocks, model.tokenizer(text).input_ids) for text in TEXTS
    ]
    means = np.array([[layer[1:].mean(0) for layer in text] for text in states])
    return np.linalg.norm(np.einsum("t,tld->ld", labels - labels.mean(), means), axis=1)


@pytest.mark.parametrize("family", ["gpt2", "llama", "mamba"])
def test_no_layer_keeps_a_linear_trace_of_what_the_length_does_not_tell(family):
    model = tiny_models.model(family)
    rest = LABELS - LinearRegression().fit(LENGTHS, LABELS).predict(LENGTHS)
    states, before = ap.encode(model, TEXTS), covariances(model, rest)
    with ap.erase(model, states, {"a": LABELS}, layer="all"):
        assert (covariances(model, rest) < 1e-4 * before).all()
    assert not model.edits
    with ExitStack() as edits:  # as a user might try without it
        for layer in range(4):
            edits.enter_context(ap.erase(model, states, {"a": rest}, layer=layer))
        assert (covariances(model, rest) > 1e-2 * before).any()


def test_a_label_that_is_all_length_is_erased_as_it_is():
    model = tiny_models.model("gpt2")
    before = covariances(model, LENGTHS[:, 0])
    with ap.erase(model, ap.encode(model, TEXTS), {"n": LENGTHS[:, 0]}, layer="all"):
        assert (covariances(model, LENGTHS[:, 0]) < 1e-4 * before).all()


def assert_as_plain(model):
    """Returns how often the first block ran."""
    spans, count = list(texts.spans(model, TEXTS[:24]).values()), []
    inner = next(
        m for name, m in model.layers.blocks[0].named_modules() if "norm" in name or "ln" in name
    )
    with ExitStack() as edits:
        found = []
        with inner.register_forward_hook(lambda *_: count.append(1)):
            for layer, states in enumerate(in_turn.states(model, spans, "mean")):
                found.append(states)
                shift = RANDOM.normal(size=(1, states.shape[1]))
                edits.enter_context(model.edited(Edit.of(layer, shift, "all")))
                found[-1] = states + shift
        expected = encoder.pooled_states(model, spans, np.float32)
    for own, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, plain, atol=1e-4 * np.abs(plain).max())
    return len(count)


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_the_shortcut_gives_the_plain_states_with_fewer_passes(family, monkeypatch):
    model = tiny_models.model(family)
    monkeypatch.setattr(encoder, "CPU_TOKENS", 20)
    model.can_pack(1), model.can_cache, model.widths
    fewer = assert_as_plain(model)
    monkeypatch.setattr(in_turn, "KEPT_BYTES", 0)
    assert fewer < 0.6 * assert_as_plain(model)


@pytest.mark.parametrize("name", ["gemma3n_text", "opt:projected", "rwkv:rescaled"])
def test_so_it_does_with_shared_keys_a_narrow_layer_or_rescaled_states(name, tmp_path):
    tiny_architectures.save(name, tmp_path)
    assert_as_plain(ap.load_model(str(tmp_path), kind="base", device="cpu"))


def test_a_block_that_reads_what_a_lower_one_left_aside_gets_no_shortcut(monkeypatch):
    model, aside = tiny_models.model("llama"), {}
    first, _, last = model.network.model.layers
    first.mlp.register_forward_hook(lambda _, __, out: aside.update(mean=out.mean()))
    last.mlp.register_forward_hook(lambda _, __, out: out + aside["mean"] * torch.arange(32))
    monkeypatch.setattr(encoder, "CPU_TOKENS", 1)
    assert_as_plain(model)


def test_the_states_of_continuations_are_refused():
    model = tiny_models.model("gpt2")
    with pytest.raises(ap.UserError, match="only the states of prompts"):
        ap.erase(model, ap.encode(model, TEXTS, TEXTS), {"a": LABELS}, layer="all")
    with pytest.raises(ap.UserError, match='or "all"'):
        ap.erase(model, ap.encode(model, TEXTS), {"a": LABELS}, layer="every")
