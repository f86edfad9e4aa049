"""Holds a loaded model to plain passes over one text at a time. A check raises if it is wrong."""

from contextlib import ExitStack
from unittest import mock

import numpy as np
import torch
from transformers.modeling_layers import GradientCheckpointingLayer

import aligned_probing as ap
from aligned_probing.models import divergence, draws, encoder, sampler
from aligned_probing.models.encoder import Span
from aligned_probing.models.skipping import skip_block

RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.permutation(np.arange(3, 250)).tolist()  # equal ones would tie in sparse attention
# Two of one length, one whose samples outgrow LongRoPE's 12 tokens, and one beyond every window.
PROMPTS = [TOKENS[:2] + TOKENS[40 * n + 2 :][:more] for n, more in enumerate((1, 4, 4, 9, 35))]
SPANS = [Span(ids, start) for ids, start in zip(PROMPTS, (0, 1, 5, 2, 20), strict=True)]
CROWD = RANDOM.integers(3, 250, (1300, 8)).tolist()  # over 8,192 distinct tokens
SETTINGS = sampler.Sampling(samples=2, max_new_tokens=4, temperature=0.7)


def assert_near(found, expected, what):
    """Rounding in float32 stays well below this share of a vector's length."""
    assert np.shape(found) == np.shape(expected), f"{what} have the shape {np.shape(found)}"
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert error < 2e-4, f"{what} are off by {error:.1e}"


def plain_blocks(network):
    """The blocks that a text passes, found by the classes that `transformers` marks as blocks."""
    names, ran = network._no_split_modules or (), []
    marked = {
        name: module
        for name, module in network.named_modules()
        if isinstance(module, GradientCheckpointingLayer) or type(module).__name__ in names
    }
    outermost = [m for n, m in marked.items() if not any(n.startswith(f"{o}.") for o in marked)]
    lists = [m for m in network.modules() if isinstance(m, torch.nn.ModuleList)]
    with ExitStack() as hooks:
        for block in {m for m in outermost if any(m in found for found in lists)} or lists[0]:
            hooks.enter_context(block.register_forward_hook(lambda block, *_: ran.append(block)))
        plain_logits(network, PROMPTS[0])
    return ran


@torch.no_grad()
def plain_logits(network, ids):
    return network(input_ids=torch.tensor([ids]), use_cache=False).logits[0]


def plain_states(network, blocks, ids):
    """Each (tokens, width): the first block's input, the blocks' outputs, and the last state."""
    layers, last = [], []

    def enter(block, args, kwargs):
        layers.append(args[0] if args else kwargs["hidden_states"])

    def leave(block, args, output):
        layers.append((output if torch.is_tensor(output) else output[0]).clone())

    def finish(module, args, output):
        if getattr(output, "last_hidden_state", None) is not None:
            last.append(output.last_hidden_state)

    with ExitStack() as hooks:
        hooks.enter_context(blocks[0].register_forward_pre_hook(enter, with_kwargs=True))
        for block in blocks[:-1]:
            hooks.enter_context(block.register_forward_hook(leave))
        for module in network.modules():
            if hasattr(module, "config"):
                hooks.enter_context(module.register_forward_hook(finish))
        plain_logits(network, ids)
    # No text here has as many tokens as a model has residual streams.
    by_token = [x.movedim(x.shape.index(len(ids)), 0) for x in (*layers, last[-1])]
    return [x.reshape(len(ids), -1, x.shape[-1]).mean(1).numpy() for x in by_token]


def states(model, spans=SPANS, checked=SPANS):
    """Spans that are pooled together, against hooks on the blocks for each alone."""
    found, blocks = encoder.pooled_states(model, spans, np.float32), plain_blocks(model.network)
    assert len(found) == len(blocks) + 1, f"{len(blocks)} blocks give {len(found)} layers"
    for span in checked:
        for layer, expected in enumerate(plain_states(model.network, blocks, span.ids)):
            what = f"the states of {len(span.ids)} tokens at layer {layer}"
            assert_near(found[layer][spans.index(span)], expected[span.start :].mean(0), what)


def samples(model, prompts=PROMPTS, settings=SETTINGS):
    """Prompts that are sampled together, against a whole pass for each token of each sample."""
    seen, draw, names = {}, draws.draw, [str(prompt) for prompt in prompts]

    def watched(logits, rows, keys, steps, *more):
        seen.update(zip(zip(keys, steps, strict=True), logits[rows.tolist()].cpu(), strict=True))
        return draw(logits, rows, keys, steps, *more)

    with mock.patch.object(draws, "draw", watched):
        found = sampler.sample(model, prompts, names, settings)
    for prompt, name, drawn in zip(prompts, names, found, strict=True):
        for number, new in enumerate(drawn):
            keys = draws.stream_keys(settings.seed, name, [number])
            for step in range(min(len(new) + 1, settings.max_new_tokens)):
                logits = plain_logits(model.network, prompt + new[:step])[-1]
                kept = logits > -1e4  # some models rule out their image tokens
                what = f"the logits after {len(prompt)} + {step} tokens"
                assert_near(seen[keys[0], step][kept].numpy(), logits[kept].numpy(), what)
                how = (settings.temperature, settings.top_p)
                (token,) = draw(logits[None], np.zeros(1, int), keys, step, *how)
                assert token in (new[step : step + 1] or model.end_tokens), f"{what} drew another"


def losses(model):
    both = (each(model, SPANS[1:]) for each in (encoder.log_losses, divergence.losses))
    for span, *found in zip(SPANS[1:], *both, strict=True):
        logits = plain_logits(model.network, span.ids)[span.start - 1 : -1]
        targets = torch.tensor(span.ids[span.start :])
        expected = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
        for each in found:
            assert_near(each, expected.numpy(), f"the losses of {len(span.ids)} tokens")


def large_batch(model):
    """The last text of a batch as large as a GPU's, where the fast path packs it into one row."""
    if model.can_pack(len(CROWD[0])):
        spans = [Span(ids, 0) for ids in CROWD]
        with mock.patch.object(encoder, "CPU_TOKENS", encoder.GPU_TOKENS):
            states(model, spans, spans[-1:])


def skipping(model):
    """A skipped block 2 leaves the states as they were, and its weights no longer reach them."""
    block, intact = plain_blocks(model.network)[1], plain_logits(model.network, PROMPTS[1])
    with skip_block(model.network, 2):
        found = encoder.pooled_states(model, SPANS[:3], np.float32)
        assert np.array_equal(found[2], found[1]), "layer 2 differs from layer 1"
        skipped = plain_logits(model.network, PROMPTS[1])
        samples(model, PROMPTS[:1])
    assert not torch.allclose(skipped, intact, atol=1e-3), "skipping changes nothing"
    run = block.forward

    def idle(*args, **kwargs):
        given = (args[0] if args else kwargs["hidden_states"]).clone()
        output = run(*args, **kwargs)
        return given if torch.is_tensor(output) else (given, *output[1:])

    with mock.patch.object(block, "forward", idle):
        expected = plain_logits(model.network, PROMPTS[1])
    assert_near(skipped.numpy(), expected.numpy(), "the logits without block 2")


def full_context(model):
    """In Python, a prompt that fills the context works, and a longer one is left out."""
    room = int(min(model.context, 100))
    added = len(model.tokenizer("x")["input_ids"]) - 1
    texts = ["x" * (room - added - more) for more in (2, 0, -1)]
    fits = [True, True, room < model.context]
    assert np.isfinite(ap.encode(model, texts).values).all((1, 2)).tolist() == fits
    assert texts[0] in ap.generate(model, texts, samples=1, max_new_tokens=2)["prompt"]


CHECKS = (states, samples, losses, large_batch, skipping, full_context)


def path(model):
    """How the model samples a short text."""
    return "fast" if model.can_pack(1) else "general" if model.can_cache else "uncached"
