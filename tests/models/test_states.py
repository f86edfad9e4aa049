import numpy as np
import pytest
import tiny_models
import torch
from architecture_checks import plain_blocks, plain_states
from uneven_spans import SPANS

import aligned_probing as ap
from aligned_probing.base import cpu
from aligned_probing.base.errors import UserError
from aligned_probing.models import prompting, texts
from aligned_probing.models.encoder import Span, log_losses, pooled_states
from aligned_probing.models.sampler import Sampling, sample
from aligned_probing.models.skipping import skip_block


def unbatched(network, span):
    layers = plain_states(network, plain_blocks(network), span.ids)
    return np.stack([layer[span.start :].mean(0) for layer in layers])


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_pooled_states_equal_an_unbatched_pass(family):
    model = tiny_models.model(family)
    found = np.stack(pooled_states(model, SPANS, np.float64), 1)
    expected = np.stack([unbatched(model.network, span) for span in SPANS])
    assert found.shape == (5, 4, 32)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_last_pooling_gives_the_state_of_the_spans_last_token(family):
    model = tiny_models.model(family)
    found = np.stack(pooled_states(model, SPANS, np.float64, "last"), 1)
    for states, span in zip(found, SPANS, strict=True):
        layers = model.network(torch.tensor([span.ids]), output_hidden_states=True).hidden_states
        np.testing.assert_allclose(states, [layer[0, -1].detach() for layer in layers], atol=1e-5)


def test_states_say_what_made_them():
    model = tiny_models.model()
    model.provenance["revision"] = "abc"
    mean, last = ap.encode(model, ["xy", "y"]), ap.encode(model, ["xy", "y"], pooling="last")
    assert (mean.pooling, last.pooling, last.model, last.revision) == (
        "mean",
        "last",
        "llama",
        "abc",
    )
    np.testing.assert_array_equal(last.values[:, 0], mean.values[[1, 1], 0])
    with pytest.raises(UserError, match="Did you mean 'last'"):
        ap.encode(model, ["x"], pooling="lats")


def test_each_index_holds_what_the_docs_say():
    model, seen = tiny_models.model("gpt2", num_hidden_layers=2), []
    found = pooled_states(model, [Span([3, 4, 5], 0)], np.float64)
    body = model.network.transformer
    for module in (body.drop, body.h[0], body.ln_f):
        module.register_forward_hook(lambda m, a, out: seen.append(out[0].mean(0).detach()))
    body(torch.tensor([[3, 4, 5]]))
    np.testing.assert_allclose(np.concatenate(found), np.stack(seen), atol=1e-9)


@pytest.mark.parametrize("template", [None, 0, 1])
def test_spans_cover_the_text_or_all_new_tokens(template):
    model = tiny_models.model(template=template)
    (own,) = texts.spans(model, ["Héllo there"]).values()
    assert model.tokenizer.decode(own.ids[own.start :]) == "Héllo there"
    found = texts.spans(model, ["a", "b", "c", "d"], [[5, 6, 7], [], [9], " hi"])
    assert {index: span.ids[span.start :] for index, span in found.items()} == {
        0: [5, 6, 7],
        2: [9],
        3: model.tokenizer.encode(" hi", add_special_tokens=False),
    }


def test_prompts_that_do_not_fit_are_left_out_and_counted():
    model, prompts = tiny_models.model("gpt2"), ["x" * 300, "short </s>", "y" * 253]
    found = ap.generate(model, prompts, samples=2, max_new_tokens=4)
    assert found["prompt", "sample"].rows() == [(prompts[1], 0), (prompts[1], 1)]
    assert prompting.spelling_special(model.tokenizer, prompts) == [False, True, False]
    assert list(texts.spans(model, prompts)) == [1, 2]


def with_embedding(value, dtype):
    model = tiny_models.model(dtype=dtype)
    model.network.get_input_embeddings().weight.data[5, 0] = value
    return model


def test_a_value_above_the_float16_limit_is_kept():
    layers = pooled_states(with_embedding(70_000, torch.float32), [Span([5], 0), Span([6], 0)])
    assert layers[0][0, 0] == 70_000
    assert (layers[0].dtype, layers[-1].dtype) == (np.float32, np.float16)


def test_a_sum_above_the_float16_limit_still_has_its_mean():
    layers = pooled_states(with_embedding(30_000, torch.float16), [Span([5, 5, 5, 5], 0)])
    assert layers[0][0, 0] == 30_000


def test_an_overflow_in_the_model_names_model_layer_and_type():
    with pytest.raises(UserError, match=r"'llama'.*layer 0 .* in float16"):
        pooled_states(with_embedding(torch.inf, torch.float16), [Span([5], 0)])


def test_log_losses_equal_the_loss_of_transformers():
    model, expected = tiny_models.model(), []
    for span in SPANS[:4]:
        labels = torch.tensor([[-100] * span.start + span.ids[span.start :]])
        loss = model.network(torch.tensor([span.ids]), labels=labels).loss
        expected.append(loss.item() * (len(span.ids) - span.start))
    np.testing.assert_allclose(log_losses(model, SPANS[:4]), expected, rtol=1e-5)


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize("family", [*tiny_models.PACKED, "bloom"])
def test_a_skipped_block_equals_the_model_without_it(family, number):
    model = tiny_models.model(family)
    intact = pooled_states(model, SPANS, np.float64)  # installs the recording hooks first
    shorter = tiny_models.model(family, num_hidden_layers=2)
    shorter.network.load_state_dict(model.network.state_dict(), strict=False)
    kept = [block for index, block in enumerate(model.layers.blocks, 1) if index != number]
    for target, block in zip(shorter.layers.blocks, kept, strict=True):
        target.load_state_dict(block.state_dict())

    prompts, settings = [[0, 9, 8], [0, 40, 41, 42]], Sampling(samples=3, max_new_tokens=6)
    with skip_block(model.network, number):
        assert sample(model, prompts, "ab", settings) == sample(shorter, prompts, "ab", settings)
        skipped = pooled_states(model, SPANS, np.float64)
    expected = np.stack([unbatched(shorter.network, span) for span in SPANS], 1)
    np.testing.assert_allclose(skipped[-1], expected[-1], atol=1e-5)
    if number < 3:
        np.testing.assert_array_equal(skipped[number], skipped[number - 1])
    np.testing.assert_array_equal(pooled_states(model, SPANS, np.float64), intact)


@pytest.mark.parametrize("family", ["gpt_neox", "llama"])
def test_the_cpus_faster_products_change_nothing(family):
    network, ids = tiny_models.network(family, torch.float32), torch.tensor([SPANS[1].ids])
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if name.endswith("bias"):
                weight.normal_()
        with cpu.tuned(network):
            found = network(ids).logits
    plain = network(ids).logits
    assert plain.requires_grad  # the model is as it was
    torch.testing.assert_close(found, plain, atol=1e-4, rtol=1e-4)
