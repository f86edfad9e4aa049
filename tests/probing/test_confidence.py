"""The baseline `confidence`, against a plain loop over single texts."""

import numpy as np
import polars as pl
import pytest
import tiny_models
import torch
from in_process import build, plan
from studies import CONFIG, Folder

from aligned_probing import storage
from aligned_probing.models import confidence
from aligned_probing.models.encoder import Span


@torch.no_grad()
def plainly(network, ids, start, stop):
    def after(tokens):
        return network(torch.tensor([tokens])).logits[0, -1].double().softmax(-1).numpy()

    def entropy(p):
        return -(p * np.log(p)).sum()

    each = [
        (np.log(p[ids[place]]), entropy(p), np.log(p.max()))
        for place in range(max(start, 1), stop)
        for p in [after(ids[:place])]
    ] or [(0, 0, 0)]
    last = np.transpose([each[0], each[0], *each][-3:]).ravel()
    second, first = np.sort(coming := after(ids))[-2:]
    summed = [pick(each, 0) for pick in (np.sum, np.mean, np.min, np.max)]
    return np.hstack([*summed, last, entropy(coming), np.log(first), first, np.log(first / second)])


@pytest.mark.parametrize("family", ["llama", "mamba"])
def test_padded_batches_give_each_texts_own_probabilities(family):
    model = tiny_models.model(family)
    spans = [Span([7], 0), Span([7, 9, 4], 0), Span([0, 5, 6, 7, 8, 9, 3], 2)]
    expected = [plainly(model.network, ids, start, len(ids)) for ids, start, _ in spans]
    assert confidence.features(model, spans) == pytest.approx(np.array(expected), abs=1e-4)


def test_the_prompts_side_sees_no_sample_and_the_samples_side_just_the_first(tmp_path, monkeypatch):
    monkeypatch.chdir(Folder.create(tmp_path).path)
    pl.DataFrame({"text": ["area", "Sky idea"]}).write_csv("prompts.csv")
    stages = plan({**CONFIG, "models": ["chat"], "precision": "float32"})
    prompt, sample = (
        stages.states("chat", f"{side}_confidence", 0) for side in ("input", "output")
    )
    assert [before.task for before in prompt.before()] == ["prompts"]
    build(prompt, sample)

    network = tiny_models.network("llama", torch.float32, num_hidden_layers=4)
    tokenizer, (_, text) = (
        tiny_models.tokenizer(),
        build(stages.prompts())["prompt_id", "text"].row(0),
    )
    ids = list(tokenizer.apply_chat_template([{"role": "user", "content": text}])["input_ids"])
    start = len("_|user\n")  # a token a byte, after the start token and the turn's
    first = build(stages.generations("chat", 0))["token_ids"][0].to_list()
    for stage, expected in (
        (prompt, plainly(network, ids, start, start + len(text))),
        (sample, plainly(network, ids + first, len(ids), len(ids + first))),
    ):
        found = storage.read_array(stage.outputs[0], "layer_0")[0]
        assert found == pytest.approx(expected, abs=1e-3)
