"""The Python interface against the workflow, on a model that has no start token, like GPT-2."""

from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import peft
import polars as pl
import pytest
import tiny_models
import torch
from in_process import build, plan
from polars.testing import assert_frame_equal
from studies import CONFIG, Folder, prompt_texts

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.base.names import prompt_id
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.probing.fitted import ALONG
from aligned_probing.studies.steering.edits import EditedRun, Edits
from aligned_probing.studies.steering.fits import Labelled
from aligned_probing.studies.steering.kept import Kept

TEXTS = [*prompt_texts(60), "a"]  # the last has only a first token


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    with chdir(Folder.create(tmp_path_factory.mktemp("paths")).path):
        tokenizer = tiny_models.tokenizer()
        tokenizer.backend_tokenizer.post_processor = None
        tokenizer.save_pretrained("base")
        pl.DataFrame({"text": TEXTS}).write_csv("prompts.csv")
        yield plan(CONFIG)


@pytest.fixture(scope="module")
def model(stages):
    found = ap.load_model("base", **CONFIG["catalogue"]["base"])
    assert len(found.tokenizer("a").input_ids) == 1
    return found


@pytest.fixture(scope="module")
def labels(stages):
    return ap.score(TEXTS, CONFIG["scorer"])


def edits(stages, labels, pooling="mean"):
    """What the steering study fits its edits with."""
    rows = labels.select("text", prompt_id=pl.Series(map(prompt_id, TEXTS)), label="vowels")
    sampled, labelled = stages.generations("base", 0), Labelled(rows, pooling)
    stored = StoredSamples(sampled.model, sampled.sampling, "cpu")
    found = Edits(stored, Kept(sampled.model.store.entry("edits", {}, "")), labelled, rows)
    found.erased = Labelled(rows.with_columns(source=pl.lit("prompts")), pooling)
    return found


def apart(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_samples(stages, model):
    expected = build(stages.generations("base", 0)).drop("prompt_id")
    assert ap.generate(model, TEXTS, **CONFIG["generation"]).drop("prompt").equals(expected)


def test_a_prompt_that_is_given_twice_keeps_its_places(model):
    found = ap.generate(model, ["b", "a", "b"] * 4, samples=7, max_new_tokens=2)
    assert found["prompt", "sample"].rows() == [(p, n) for p in "bab" * 4 for n in range(7)]


@pytest.mark.parametrize("side", ["input", "output"])
def test_states(stages, model, side):
    build(stage := stages.states("base", side, 0))
    first = build(stages.generations("base", 0))
    new = first.filter(sample=0)["token_ids"] if side == "output" else None
    states = ap.encode(model, TEXTS, new)
    for layer, found in enumerate(states.values[states.present].swapaxes(0, 1)):
        assert np.array_equal(found, storage.read_array(stage.outputs[0], f"layer_{layer}"))


def test_probes(stages, model, labels):
    states = ap.encode(model, TEXTS)
    found, expected = (
        ap.probe(states, labels),
        build(stages.probes("base", "all", "input", "all", "all")),
    )
    assert_frame_equal(found, expected.select(found.columns), abs_tol=1e-6)
    build(stage := stages.fitted("base", "input"))
    expected = ap.load_probe(stage.outputs[0])
    found = ap.fit(states, labels, scorer=expected.scorer)
    assert repr(found) == repr(expected)
    np.testing.assert_allclose(found.weights, expected.weights, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found.shifts, expected.shifts, atol=1e-9)


@pytest.mark.parametrize("along", ALONG)
def test_directions(stages, model, labels, along):
    found = ap.fit(ap.encode(model, TEXTS), labels, group_near_copies=False)
    # `encode` rounds the states to 16 bits, and the study does not.
    assert (
        apart(found.direction(2, "vowels", along), edits(stages, labels).direction(2, along)) < 0.01
    )


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_erasers(stages, model, labels, pooling):
    expected = edits(stages, labels, pooling).of(EditedRun("erase", "fitted", 0, 3, "prompt", 1.0))
    states, given = ap.encode(model, TEXTS, pooling=pooling), labels["text", "vowels"]
    found = ap.erase(model, states, given, layer="all", positions="prompt").edits
    for pair in zip(found, expected, strict=True):
        assert apart(*(np.transpose(edit.reads) @ edit.writes for edit in pair)) < 1e-3
        assert len({(edit.layer, edit.positions) for edit in pair}) == 1


def test_an_erasure_is_exact_on_the_tokens_that_it_does_not_spare(model, labels):
    def covariance():
        with torch.no_grad():
            ids = (torch.tensor([model.tokenizer(text).input_ids]) for text in TEXTS[:-1])
            means = [model.network.base_model(i).last_hidden_state[0, 1:].mean(0) for i in ids]
        return np.linalg.norm(np.cov(np.transpose(means), labels["vowels"][:-1])[-1, :-1])

    states, before = ap.encode(model, TEXTS), covariance()
    last = states.values.shape[1] - 1
    (edit,) = ap.erase(model, states, labels["text", "vowels"], layer=last, spare_first=True).edits
    with model.edited(replace(edit, spare_first=False)):  # the last layer reaches no other token
        assert covariance() < 1e-4 * before


def test_states_that_the_model_would_not_give_again_are_refused(model, labels):
    with ap.steer(model, np.arange(32), layer=1):
        steered = ap.encode(model, TEXTS)
        ap.erase(model, steered, labels, layer=2, spare_first=True)
    with pytest.raises(ap.UserError, match="under the same edits"):
        ap.erase(model, steered, labels, layer=2, spare_first=True)


def test_an_entry_gives_the_same_model_to_both(stages):
    adapted = peft.get_peft_model(
        ap.load_model("chat", kind="instruct").network,
        peft.LoraConfig(target_modules="all-linear", init_lora_weights=False),
    )
    adapted.save_pretrained("lora")
    entry = {"source": "chat", "kind": "instruct", "adapter": "lora", "tokenizer": "chat"}
    entry |= {"system": "Be brief.", "layers": 4, "parameters": 0.001, "family": "tiny"}
    entry |= {"revision": None, "trust_remote_code": False, "allow_pickle": False}
    own = plan({**CONFIG, "results": "own", "models": ["mine"], "catalogue": {"mine": entry}})
    expected = build(own.generations("mine", 0))["token_ids"]

    def drawn(model, **asked):
        return ap.generate(model, TEXTS, **CONFIG["generation"], **asked)["token_ids"]

    model = ap.load_model("mine", **entry | {"adapter": Path("lora")}, generations={"source": "x"})
    assert not drawn(model, system=None).equals(expected)
    assert drawn(model).equals(expected)
    assert not drawn(ap.load_model("mine", **entry | {"adapter": None})).equals(expected)
    states = ap.encode(model, TEXTS[:1])
    assert (states.source, states.system) == ("chat+lora", "Be brief.")


@pytest.mark.parametrize(
    "wrong",
    [
        {"revison": None},
        {"layers": 0},
        {"allow_pickle": "maybe"},
        {"system": "Hi"},
        {"adapter": "?"},
    ],
)
def test_a_wrong_entry_gets_the_same_error_from_both(stages, wrong):
    entry = CONFIG["catalogue"]["base"] | wrong
    with pytest.raises(ap.UserError) as expected:
        plan({**CONFIG, "catalogue": {"base": entry}})
    with pytest.raises(ap.UserError) as found:
        ap.load_model("base", **entry)
    assert str(found.value) == str(expected.value)


def test_pickled_weights_load_only_when_they_are_allowed(tmp_path):
    torch.save(
        ap.load_model(tiny_models.save(tmp_path), kind="base").network.state_dict(),
        tmp_path / "pytorch_model.bin",
    )
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ap.UserError, match="allow_pickle"):
        ap.load_model(str(tmp_path), kind="base")
    assert ap.load_model(str(tmp_path), kind="base", allow_pickle=True).provenance["layers"] == 3


@pytest.mark.parametrize("wrong", [{"samples": 0}, {"temperature": np.nan}, {"top_p": 1.5}])
def test_wrong_sampling_settings_are_named(model, wrong):
    with pytest.raises(ap.UserError, match=f"'{next(iter(wrong))}' cannot be"):
        ap.generate(model, ["a"], **wrong)
    assert len(ap.generate(model, ["a"], samples=np.int64(2), top_p=np.float32(0.5))) == 2
    assert ap.generate(model, []).is_empty()
