"""Samples continuations, on token ids."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from aligned_probing.base import cpu
from aligned_probing.base.progress import Progress
from aligned_probing.models import batches, budget, draws, fused
from aligned_probing.models.decoders import NONE, Decoder, GeneralDecoder, PackedDecoder, Step
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.schedule import PACKED, SHORT, Schedule

log = logging.getLogger(__name__)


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
        """For so many samples: from the numbers of some and their new values, which to end."""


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
    """Draw the samples that `missing`, (prompts, samples), marks, and deliver them as they end.

    A sample's random numbers depend on the seed, its prompt's entry in `names`, and its number.
    No forward pass holds more than `batch_size` sequences.
    """
    if not missing.any():
        return
    lengths, limit = np.array([len(prompt) for prompt in prompts]), settings.max_new_tokens
    order = np.argsort(-lengths, kind="stable")  # so that a lack of memory shows at once
    places, numbers = missing[order].nonzero()
    keys = [draws.stream_keys(settings.seed, names[i], missing[i].nonzero()[0]) for i in order]
    general = not model.can_pack(lengths.max() + limit)
    room = budget.room(model, batch_size, general)
    schedule = Schedule(order[places], lengths[order[places]], limit, room, model.longest_packed)
    run = _Run(model, prompts, settings, schedule, numbers, np.concatenate(keys), watch)
    rows = min(room.rows, missing.size)  # the same when it is resumed, as is the rounding
    with ExitStack() as shortcuts:
        prepacked = shortcuts.enter_context(cpu.tuned(model.network, rows))
        if prepacked and model.can_pack(lengths.min()):
            shortcuts.enter_context(fused.standing_in(model.network, model.layers.blocks, rows))
        while len(schedule.waiting):
            try:
                run.decode(deliver)
            except torch.OutOfMemoryError as error:
                if not schedule.shrink():
                    raise batches.too_large() from error
                log.info(f"Out of memory: going on with {schedule.room.tokens:,} tokens at once")


@dataclass
class _Run:
    """The samples of one call, by their places in the `Schedule`."""

    model: LanguageModel
    prompts: Sequence[Sequence[int]]
    settings: Sampling
    schedule: Schedule
    numbers: np.ndarray  # of each sample among those of its prompt
    keys: np.ndarray  # of its random numbers
    watch: Watch | None

    def __post_init__(self) -> None:
        count = len(self.keys)
        self.tokens: dict[int, list[int]] = {}  # of the samples that have begun and not ended
        self.alarms = self.watch and self.watch.alarms(count)
        self.watched = np.zeros(count, np.int64)  # tokens; a pass may be repeated
        self.finished: list[Drawn] = []
        self.progress = Progress(count, "samples")

    def decode(self, deliver: Callable[[list[Drawn]], None]) -> None:
        """Runs the waiting samples, for as long as one decoder serves them."""
        schedule, network, limit = self.schedule, self.model.network, self.settings.max_new_tokens
        schedule.kind = int(schedule.kinds(schedule.waiting[:1])[0])
        room = schedule.room
        decoder: Decoder
        if schedule.kind == PACKED:
            cached = max(1, limit - (not self.watch))  # only a watch runs the last token
            page = math.ceil(cached / math.ceil(cached / SHORT))  # so that none is left over
            decoder = PackedDecoder(network, page, room.tokens)
        else:
            decoder = GeneralDecoder(network, self.model.can_cache, self.model.switches, room.state)
        node = NONE  # of each live sample
        while True:
            step, node = self._plan(decoder, node)
            if not len(node):
                return
            logits, node = self._forward(decoder, step, node)
            if len(node):
                node = self._draw(logits, node)
            del logits  # on a card they are large
            if self.finished and (schedule.refills or not (self.tokens or len(schedule.joining))):
                finished, self.finished = sorted(self.finished), []
                deliver(finished)
                self.progress.advance(len(finished))

    def _plan(self, decoder: Decoder, parent: np.ndarray) -> tuple[Step, np.ndarray]:
        """The next pass, and each live sample's node in it, from its node in the last."""
        schedule = self.schedule
        leaving = (schedule.kinds(schedule.live) != PACKED) & (schedule.kind == PACKED)
        while True:
            schedule.put_back(leaving)
            parent = parent[~leaving]
            tokens = np.array([self.tokens[n][-1] for n in schedule.live.tolist()], np.int64)
            _, first, node = np.unique(parent << 32 | tokens, True, True)
            held = decoder.held(parent[first])
            if held <= schedule.room.tokens or len(parent) < 2:
                break
            leaving = np.arange(len(parent)) >= len(parent) * 7 // 8

        texts: dict[tuple[int, ...], int] = {}
        joined = [
            texts.setdefault((schedule.prompts[n], *self.tokens.setdefault(n, [])), len(texts))
            for n in schedule.admit(held).tolist()
        ]
        ids = [[*self.prompts[prompt], *new] for prompt, *new in texts]
        lengths = [len(self.prompts[prompt]) for prompt, *_ in texts]
        node = np.r_[node, len(first) + np.array(joined, np.int64)]
        return Step(tokens[first], parent[first], ids, lengths), node

    def _forward(self, decoder: Decoder, step: Step, node: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The nodes' logits, and the node of each sample that the watch lets go on."""
        if not (self.watch and self.alarms):
            return decoder.step(step), node
        watch, live, logits = self.watch, self.schedule.live, [torch.empty(0)]
        counts = self.schedule.counts[live]
        full = counts == self.settings.max_new_tokens  # their last token takes a pass of its own
        (values,) = self.model.layers.read(
            lambda: logits.append(decoder.step(step)),
            lambda states: watch.read(decoder.newest(states)),
            [watch.layer],
            whole=not full.all(),
        )
        if not values.isfinite().all():
            raise self.model.overflow(f"states at layer {watch.layer}")
        stopped, unread = np.zeros(len(live), bool), counts > self.watched[live]
        if unread.any():
            stopped[unread] = self.alarms(live[unread], values.cpu().numpy()[node[unread]])
        self.watched[live] = counts
        return logits[-1], node[self._end(stopped | full, stopped)]

    def _draw(self, logits: Tensor, node: np.ndarray) -> np.ndarray:
        """Gives each live sample a token. Returns the nodes of those that go on."""
        schedule, settings, live = self.schedule, self.settings, self.schedule.live
        how = settings.temperature, settings.top_p
        try:
            new = draws.draw(logits, node, self.keys[live], schedule.counts[live], *how)
        except FloatingPointError as error:
            raise self.model.overflow("logits") from error
        ended = np.isin(new, self.model.end_tokens)
        for sample, token in zip(live[~ended].tolist(), new[~ended].tolist(), strict=True):
            self.tokens[sample].append(token)
        schedule.counts[live] += ~ended
        schedule.drawn += len(live)
        if not self.watch:
            ended |= schedule.counts[live] == settings.max_new_tokens
        return node[self._end(ended, np.zeros(len(live), bool))]

    def _end(self, ended: np.ndarray, stopped: np.ndarray) -> np.ndarray:
        """Ends the live samples that `ended` marks, and returns which go on."""
        schedule = self.schedule
        for n, alarm in zip(schedule.live[ended].tolist(), stopped[ended].tolist(), strict=True):
            place = int(schedule.prompts[n]), int(self.numbers[n])
            self.finished.append(Drawn(*place, self.tokens.pop(n), alarm))
        schedule.live, schedule.ended = schedule.live[~ended], schedule.ended + int(ended.sum())
        return ~ended
