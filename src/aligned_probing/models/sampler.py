"""Samples continuations, on token ids."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from aligned_probing.base.progress import Progress
from aligned_probing.models import budget, cpu, draws, fused
from aligned_probing.models.batches import run_in_batches
from aligned_probing.models.decoders import GeneralDecoder, Nodes, PackedDecoder, packed_decoder
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.tree import TreeCache

CPU_SEQUENCES, GPU_SEQUENCES = 800, 4096
# A batch holds whole groups of a prompt's samples, so groups must stay small. On a card, a sample's
# attention also passes over the slots of its whole group.
CPU_GROUP, GPU_GROUP = 5, 32


@dataclass(frozen=True)
class Sampling:
    samples: int = 25
    max_new_tokens: int = 20
    temperature: float = 1.0
    top_p: float = 0.9
    seed: int = 0


class Drawn(NamedTuple):
    prompt: int  # index into the prompts
    sample: int
    token_ids: list[int]
    stopped: bool = False


class Watch(Protocol):
    """Reads one layer's state of each new token, and may end its sample behind that token."""

    @property
    def layer(self) -> int: ...

    def read(self, states: Tensor) -> Tensor:
        """From (tokens, width) to the few values, (tokens, values), that the alarms go by."""

    def alarms(self, samples: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """For a batch: from the numbers of its live samples and their new values, which to end."""


def sample(
    model: LanguageModel,
    prompts: Sequence[Sequence[int]],
    names: Sequence[str],
    settings: Sampling,
    batch_size: int | None = None,
) -> list[list[list[int]]]:
    """For each prompt and sample, the new tokens without the end token."""
    results: list[list[list[int]]] = [[[] for _ in range(settings.samples)] for _ in prompts]

    def keep(batch: list[Drawn]) -> None:
        for drawn in batch:
            results[drawn.prompt][drawn.sample] = drawn.token_ids

    every = np.ones((len(prompts), settings.samples), bool)
    sample_batches(model, prompts, names, settings, every, keep, batch_size)
    return results


@torch.inference_mode()
def sample_batches(
    model: LanguageModel,
    prompts: Sequence[Sequence[int]],
    names: Sequence[str],
    settings: Sampling,
    missing: np.ndarray,
    deliver: Callable[[list[Drawn]], None],
    batch_size: int | None = None,
    watch: Watch | None = None,
) -> None:
    """Draw the samples that `missing`, (prompts, samples), marks, and deliver each batch's.

    A sample's random numbers depend on the seed, its prompt's entry in `names`, and its number.
    No forward pass holds more than `batch_size` sequences. With the first batches taken out of
    `missing`, the others stay as they were, so a resumed run rounds as a whole one does.
    """
    if not missing.any():
        return
    on_gpu = model.device.type == "cuda"
    batch_size = batch_size or (GPU_SEQUENCES if on_gpu else CPU_SEQUENCES)
    parts = -(-settings.samples // min(GPU_GROUP if on_gpu else CPU_GROUP, batch_size))
    width = -(-settings.samples // parts)
    missing = np.pad(missing, [(0, 0), (0, parts * width - settings.samples)])
    groups = [
        (index, np.arange(part * width, (part + 1) * width))
        for index, part in np.argwhere(missing.reshape(-1, parts, width).any(2)).tolist()
    ]
    packs = [model.can_pack(len(prompt) + settings.max_new_tokens) for prompt in prompts]
    use_cache = not all(packs) and model.can_cache
    spare = TreeCache()
    steps = settings.max_new_tokens + bool(watch)  # the last token's state takes a pass of its own

    def work(batch: list[int]) -> None:
        chosen = [groups[index] for index in batch]
        starts = [prompts[index] for index, _ in chosen]
        keys = np.stack([draws.stream_keys(settings.seed, names[i], n) for i, n in chosen])
        wanted = np.stack([missing[index, numbers] for index, numbers in chosen])
        decoder = (
            packed_decoder(model.network, starts, width, steps, spare)
            if packs[chosen[0][0]]
            else GeneralDecoder(model.network, starts, use_cache, model.switches)
        )
        _, first, prompt = np.unique([i for i, _ in chosen], return_index=True, return_inverse=True)
        tokens, stopped = _decode(model, decoder, keys, wanted, first[prompt], settings, watch)
        samples = [(index, int(number)) for index, numbers in chosen for number in numbers]
        deliver(
            [
                Drawn(*samples[row], tokens[row, tokens[row] >= 0].tolist(), bool(stopped[row]))
                for row in np.flatnonzero(wanted)
            ]
        )

    state = budget.state_tokens(model, settings.max_new_tokens) if use_cache else 0
    new = width * settings.max_new_tokens
    sizes = [
        new + (len(prompts[i]) if packs[i] else width * (len(prompts[i]) + state))
        for i, _ in groups
    ]
    kinds = [0 if packs[i] else len(prompts[i]) for i, _ in groups]
    most = budget.tokens(model, settings.max_new_tokens)
    progress = Progress(len(groups), "prompts" if parts == 1 else "groups of samples")
    rows = min(batch_size, missing.size)
    with ExitStack() as shortcuts:
        if shortcuts.enter_context(cpu.tuned(model.network, rows)) and any(packs):
            shortcuts.enter_context(fused.standing_in(model.network, model.layers.blocks, rows))
        run_in_batches(work, sizes, most, progress, batch_size // width, kinds)


def _decode(
    model: LanguageModel,
    decoder: PackedDecoder | GeneralDecoder,
    keys: np.ndarray,
    wanted: np.ndarray,
    roots: np.ndarray,
    settings: Sampling,
    watch: Watch | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Tokens, (B * S, max_new_tokens), with -1 from a sample's end on, and which were stopped.

    `keys` and `wanted` are (B, S). `roots`, (B,), is the first row with each row's prompt.
    """
    tokens = np.full((keys.size, settings.max_new_tokens), -1)
    live = np.flatnonzero(wanted)
    node = roots[live // keys.shape[1]]
    stopped, alarms = np.zeros(keys.size, bool), watch and watch.alarms(keys.size)
    logits = decoder.start()

    def advance() -> None:
        nonlocal logits
        logits = decoder.step(nodes)

    for step in range(settings.max_new_tokens):
        try:
            new = draws.draw(
                logits, node, keys.reshape(-1)[live], step, settings.temperature, settings.top_p
            )
        except FloatingPointError as error:
            raise model.overflow("logits") from error
        goes_on = ~np.isin(new, model.end_tokens)
        live, parent, new = live[goes_on], node[goes_on], new[goes_on]
        tokens[live, step] = new
        more = step + 1 < settings.max_new_tokens
        if not (len(live) and (more or watch)):
            break
        paths = parent * logits.shape[1] + new
        _, first, node = np.unique(paths, return_index=True, return_inverse=True)
        of_sample = np.zeros(keys.size, np.int64)
        of_sample[live] = node
        nodes = Nodes(new[first], parent[first], live[first], of_sample.reshape(keys.shape))
        if not (watch and alarms):
            advance()
            continue
        (values,) = model.layers.read(
            advance, lambda states: watch.read(decoder.newest(states)), [watch.layer], whole=more
        )
        if not values.isfinite().all():
            raise model.overflow(f"states at layer {watch.layer}")
        stopped[live] = alarms(live, values.cpu().numpy()[node])
        live, node = live[~stopped[live]], node[~stopped[live]]
        if not len(live):
            break
    return tokens, stopped
