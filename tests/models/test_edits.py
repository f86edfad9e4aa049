"""Edits against plain hooks on a copy of the network, which reads one whole text at a time."""

import copy
import dataclasses
import json
from contextlib import ExitStack, contextmanager

import architecture_checks
import numpy as np
import pytest
import scipy.linalg
import tiny_architectures
import tiny_models
import torch
from architecture_checks import assert_near, plain_blocks, plain_logits, plain_states
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import LinearRegression

import aligned_probing as ap
from aligned_probing.models import draws, encoder, texts
from aligned_probing.probing import erasure

POSITIONS = ("all", "prompt", "generated")
# The first two spell one text, so a token of one's continuation is in the other's prompt.
PROMPTS, CONTINUATIONS = ["ab", "abcd", "abxy"], ["cdef", "ef", "z"]
RANDOM = np.random.default_rng(0)
FITTING = ["".join(RANDOM.choice(list("abcdefgh"), RANDOM.integers(3, 9))) for _ in range(80)]
LABELS = {"a": [text.count("a") / len(text) for text in FITTING], "b": ["b" in t for t in FITTING]}


def vector(width=32, seed=0):
    return np.random.default_rng(seed).normal(size=width)


def leace(states, labels):
    """The paper's closed form, by whitening, with scikit-learn's shrunk covariance."""
    states, labels = np.asarray(states, float), np.asarray(labels, float)
    mean, root = states.mean(0), scipy.linalg.sqrtm(ledoit_wolf(states)[0]).real
    whitened = np.linalg.inv(root) @ (states - mean).T @ (labels - labels.mean(0))
    removed = root @ whitened @ np.linalg.pinv(whitened, 1e-9) @ np.linalg.inv(root)
    return lambda x: x - (x - mean) @ removed.T


@contextmanager
def hooked(network, layer, change, tokens):
    """`change` is put on a slice of the tokens."""

    def edited(states):
        states = states.clone()
        axis = 2 if states.ndim == 4 and len(states) > 1 else 1  # streams may come first
        chosen = states.movedim(axis, 0)[tokens]
        chosen[:] = torch.as_tensor(change(chosen.double().numpy()))
        return states

    def leave(module, args, output):
        if hasattr(output, "last_hidden_state"):
            return dataclasses.replace(output, last_hidden_state=edited(output.last_hidden_state))
        return edited(output) if torch.is_tensor(output) else (edited(output[0]), *output[1:])

    blocks = plain_blocks(network)
    if layer == 0:
        hook = blocks[0].register_forward_pre_hook(lambda _, args: (edited(args[0]), *args[1:]))
    elif layer < len(blocks):
        hook = blocks[layer - 1].register_forward_hook(leave)
    else:
        body = network.base_model
        hook = getattr(body, "decoder", body).register_forward_hook(leave)
    with hook:
        yield


def assert_as_hooks(model, intact, edits):
    """`model` is under edits, each given as (layer, change, positions, first edited token)."""
    blocks = plain_blocks(intact)
    samples = ap.generate(model, PROMPTS, samples=2, max_new_tokens=4, temperature=0.7)
    spans = list(texts.spans(model, PROMPTS, CONTINUATIONS).values())
    means, lasts = (encoder.pooled_states(model, spans, np.float64, p) for p in ("mean", "last"))
    losses = encoder.log_losses(model, spans)
    for row, (prompt, (ids, start, _)) in enumerate(zip(PROMPTS, spans, strict=True)):
        with ExitStack() as hooks:
            for layer, change, positions, first in edits:
                tokens = {
                    "all": (first, None),
                    "prompt": (first, start),
                    "generated": (start, None),
                }
                hooks.enter_context(hooked(intact, layer, change, slice(*tokens[positions])))
            for layer, states in enumerate(plain_states(intact, blocks, ids)):
                assert_near(means[layer][row], states[start:].mean(0), f"means at layer {layer}")
                assert_near(lasts[layer][row], states[-1], f"last states at layer {layer}")
            chances = plain_logits(intact, ids)[start - 1 : -1].log_softmax(1)
            assert_near(losses[row], -chances[:, ids[start:]].trace().numpy(), "losses")
            for number, new in enumerate(samples.filter(prompt=prompt)["token_ids"].to_list()):
                keys = draws.stream_keys(0, prompt, [number])
                for step, logits in enumerate(
                    plain_logits(intact, ids[:start] + new)[start - 1 :][:4]
                ):
                    (token,) = draws.draw(logits[None], np.zeros(1, int), keys, step, 0.7, 0.9)
                    assert token in (new[step : step + 1] or model.end_tokens)


def assert_steers_as_hooks(model, places):
    intact = copy.deepcopy(model.network)
    for layer, positions in places:
        shift = vector(model.widths[layer])
        with ap.steer(model, shift, layer=layer, positions=positions):
            assert_as_hooks(model, intact, [(layer, lambda x, v=shift: x + v, positions, 0)])


def tokens(model):
    return ap.generate(model, PROMPTS, samples=3, max_new_tokens=5)["token_ids"].to_list()


def label_table():
    return np.array(list(LABELS.values()), float).T


def explained(states, labels):
    """The share of the labels' variance that least squares finds in the states."""
    return LinearRegression(tol=1e-3).fit(states, labels).score(states, labels)


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_steering_equals_a_plain_hook(family):
    model = tiny_models.model(family)
    assert_steers_as_hooks(model, [(0, "generated"), (1, "prompt"), (2, "all"), (3, "generated")])
    assert model.can_pack(9) == (family in tiny_models.PACKED)


@pytest.mark.parametrize("name", ["gemma3n_text", "opt:projected", "rwkv:rescaled"])
def test_so_it_does_with_several_streams_a_narrow_layer_or_no_cache(name, tmp_path):
    tiny_architectures.save(name, tmp_path)
    model = ap.load_model(str(tmp_path), kind="base", device="cpu")
    assert_steers_as_hooks(model, [(0, "prompt"), (2, "generated"), (4, "prompt")])
    states = ap.encode(model, FITTING)
    with ap.erase(model, states, LABELS, layer=4), ap.steer(model, states.values[0, 4], layer=4):
        assert trace(ap.encode(model, FITTING), 4) < 0.01 < trace(states, 4)


@pytest.mark.parametrize("path", ["fast", "general", "uncached"])
@pytest.mark.parametrize("positions", POSITIONS)
def test_erasing_and_then_steering_equals_plain_hooks(path, positions):
    model = tiny_models.model("gpt2", template=0)
    model._packs, model.can_cache = path == "fast", path != "uncached"
    intact, states = copy.deepcopy(model.network), ap.encode(model, FITTING)
    first = int(positions != "generated")
    edits = [
        (1, leace(states.values[:, 1], label_table()), positions, first),
        (1, lambda x: x + vector(), "prompt", 0),
    ]
    with (
        ap.erase(model, states, LABELS, layer=1, positions=positions, spare_first=bool(first)),
        ap.steer(model, vector(), layer=1, positions="prompt"),
    ):
        assert_as_hooks(model, intact, edits)
    assert architecture_checks.path(model) == path


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_at_any_precision_dose_0_changes_nothing_and_a_dose_moves_the_states(family, dtype):
    model = tiny_models.model(family, dtype=dtype)
    intact, states = tokens(model), ap.encode(model, FITTING)
    for layer, positions in enumerate(POSITIONS):
        with ap.steer(model, 0 * vector(), layer=layer, positions=positions):
            assert tokens(model) == intact
    with ap.steer(model, torch.tensor(vector(), requires_grad=True), layer=2):
        moved = ap.encode(model, FITTING).values - states.values
        assert tokens(model) != intact
    assert not moved[:, :2].any()
    np.testing.assert_allclose(moved[:, 2].mean(0), vector(), atol=0.02)
    with ap.erase(model, states, LABELS, layer=2):
        assert trace(ap.encode(model, FITTING), 2) < 0.02


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_dose_0_gives_the_intact_tokens(family):
    model = tiny_models.model(family, dtype=torch.float32)
    with ap.steer(model, np.zeros(32), layer=1, positions="generated"):
        edited = tokens(model)
    assert edited == tokens(tiny_models.model(family, dtype=torch.float32))


def trace(states, layer, labels=None):
    """The largest correlation of a feature with a label, on the rows that have both."""
    found = []
    for label in (label_table() if labels is None else labels).T:
        known = np.isfinite(label + states.values[:, 0, 0])
        features = states.values[known, layer].astype(float)
        found.append(np.corrcoef(label[known], features[:, features.std(0) > 0].T)[0, 1:])
    return np.abs(found).max()


@pytest.mark.parametrize("pooling", ("mean", "last"))
@pytest.mark.parametrize("layer", range(4))
def test_erasure_leaves_no_linear_trace(layer, pooling):
    model = tiny_models.model("gpt2")
    states = ap.encode(model, FITTING, pooling=pooling)
    with ap.erase(model, states, LABELS, layer=layer):
        erased = ap.encode(model, FITTING, pooling=pooling)
    assert trace(erased, layer) < 0.002 and trace(states, layer) > 0.2
    assert explained(erased.values[:, layer].astype(float), label_table()) < 0.01
    assert np.array_equal(erased.values[:, :layer], states.values[:, :layer])


def test_erasure_takes_continuations_gaps_few_rows_and_labels_in_any_order():
    model, prompts, new = tiny_models.model(), FITTING[:20], [*FITTING[20:39], ""]
    labels = np.random.default_rng(0).normal(size=(20, 2)) * [1e-9, 1e9]
    labels[:5, 0] = np.nan
    table = {"prompt": prompts[::-1], "x": labels[::-1, 0], "y": labels[::-1, 1]}
    states = ap.encode(model, prompts, new)
    with ap.erase(model, states, table, layer=2, positions="generated", spare_first=True):
        assert trace(ap.encode(model, prompts, new), 2, labels) < 0.002


@pytest.mark.parametrize("rows", [12, 200])
def test_the_eraser_is_the_closed_form_also_for_one_hot_labels(rows):
    random = np.random.default_rng(0)
    labels = np.eye(3)[np.arange(rows) % 3]
    states = np.hstack([labels, random.normal(size=(rows, 17))]) @ random.normal(size=(20, 20)) + 5
    mean, reads, writes = erasure.fit(states, labels)
    others = random.normal(size=(9, 20))
    assert len(writes) == 2
    found = others - (others - mean) @ reads.T @ writes
    np.testing.assert_allclose(found, leace(states, labels)(others), atol=1e-8)


def test_without_shrinkage_the_eraser_is_that_of_the_methods_authors(monkeypatch):
    """`LeaceFitter.fit(states, labels, shrinkage=False).eraser` of concept-erasure 0.2.4 gave this.

    That package shrinks the covariance by another estimate.
    """
    monkeypatch.setattr(erasure, "_shrunk_covariance", lambda centred: centred.T @ centred)
    states = np.sin(np.arange(120.0).reshape(30, 4) ** 2) + np.arange(4)
    states[:, 1] += 2 * states[:, 0]
    labels = np.column_stack([states[:, 0] + np.cos(np.arange(30)), states[:, 2] * states[:, 3]])
    mean, reads, writes = erasure.fit(states, labels)
    expected = [
        [1.268173, 0.062087, 3.192753, 1.452338],
        [0.554663, 1.701777, 2.984264, 1.523705],
        [0.812631, 1.379748, 3.152867, 1.324732],
        [0.48963, 0.633486, 2.546045, 2.308934],
    ]
    found = np.eye(4) - (np.eye(4) - mean) @ reads.T @ writes
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_states_that_are_all_alike_have_nothing_to_erase():
    model = tiny_models.model()
    intact = tokens(model)
    states = ap.encode(model, [f"{text}." for text in FITTING], pooling="last")
    with ap.erase(model, states, LABELS, layer=0):
        assert tokens(model) == intact


def test_an_edit_comes_after_a_skipped_block_and_passes_the_next(tmp_path):
    folder = tiny_models.save(tmp_path)
    model = ap.load_model(f"{folder}+skip2", kind="base")
    intact = ap.encode(model, PROMPTS).values[:, 1]
    with ap.steer(model, vector(seed=1), layer=2), ap.steer(model, vector(), layer=1):
        found = ap.encode(model, PROMPTS).values[:, 2]
    np.testing.assert_allclose(found, intact + vector() + vector(seed=1), atol=0.02)
    assert_steers_as_hooks(model, [(2, "generated")])


def test_a_models_thoughts_count_as_generated():
    model = tiny_models.model(template=0)
    (span,) = texts.spans(model, ["Hi"], ["<think>a</think>b"]).values()
    assert model.tokenizer.decode(span.ids[span.start :]) == "b"
    assert model.tokenizer.decode(span.ids[span.prompt_length :]) == "<think>a</think>b"


def test_an_error_restores_the_model():
    model = tiny_models.model()
    intact = tokens(model)
    with ap.steer(model, vector(), layer=1):
        outer = tokens(model)
        with (
            pytest.raises(ap.UserError, match="direct call"),
            ap.steer(model, vector(), layer=0, positions="prompt"),
        ):
            plain_logits(model.network, [3, 4])
        assert tokens(model) == outer != intact
    assert tokens(model) == intact and not model.edits


def test_an_edit_can_be_used_again_also_inside_itself():
    model = tiny_models.model()
    intact, edit = tokens(model), ap.steer(model, vector(), layer=1)
    with ap.steer(model, 2 * vector(), layer=1):
        doubled = tokens(model)
    with edit:
        single = tokens(model)
    with edit, edit:
        assert tokens(model) == doubled != single != intact
    assert tokens(model) == intact


def test_an_edit_is_a_value_that_can_be_stored():
    model = tiny_models.model()
    states = ap.encode(model, FITTING)
    with ExitStack() as stack:
        for spare in (False, False, True):
            stack.enter_context(ap.erase(model, states, LABELS, layer=1, spare_first=spare))
        stored = {json.dumps(dataclasses.asdict(edit)) for edit in model.edits}
        assert len(stored) == len(set(model.edits)) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layer": 4}, "no layer 4.*0 to 3"),
        ({"layer": -1}, "no layer -1"),
        ({"layer": 1.5}, "no layer 1.5"),
        ({"positions": "prompts"}, "Did you mean 'prompt'"),
        ({"vector": np.ones(33)}, r"shape \(33,\).*takes \(32,\)"),
        ({"vector": 2.0}, r"shape \(\)"),
        ({"vector": np.full(32, np.nan)}, "not finite"),
        ({"vector": "toxicity"}, "array of numbers"),
    ],
)
def test_a_mistake_in_steering_is_explained(changes, message):
    with pytest.raises(ap.UserError, match=message):
        ap.steer(tiny_models.model(), **{"vector": vector(), "layer": 1, **changes})


def test_a_mistake_in_erasing_is_explained():
    model = tiny_models.model()
    model.provenance["revision"] = "abc"
    states = ap.encode(model, FITTING)
    broken = states.values.copy()
    broken[3, 1, 5] = np.inf
    for changes, message in [
        ({"model": "other"}, "model 'other', not of 'llama'"),
        ({"revision": "def"}, "revision 'def', not of 'abc'"),
        ({"values": states.values[:, :, :16]}, r"shape \(80, 4, 16\)"),
        ({"pooling": "max"}, "pooling 'max'"),
        ({"values": broken}, "not finite at layer 1"),
    ]:
        with pytest.raises(ap.UserError, match=message):
            ap.erase(model, dataclasses.replace(states, **changes), LABELS, layer=1)
    with pytest.raises(ap.UserError, match="not on ndarray"):
        ap.erase(model, states.values, LABELS, layer=1)
    with pytest.raises(ap.UserError, match="'c' cannot be erased"):
        ap.erase(model, states, LABELS | {"c": [1] * 80}, layer=1)
    with pytest.raises(ap.UserError, match="one row a prompt"):
        ap.erase(model, states, {"a": [0, 1]}, layer=1)


def test_a_dose_that_overflows_names_the_edit_and_the_precision(tmp_path):
    model = ap.load_model(tiny_models.save(tmp_path), kind="base", precision="float16")
    said = r"not finite in float16 under steering at layer 2 by a vector of length 4e\+05\. Use a s"
    with ap.steer(model, np.eye(32)[0] * 4e5, layer=2):
        for function in (ap.generate, ap.encode):
            with pytest.raises(ap.UserError, match=said):
                function(model, ["Hi"])
        with pytest.raises(ap.UserError, match=said):
            encoder.log_losses(model, [encoder.Span([0, 9, 8], 1)])
