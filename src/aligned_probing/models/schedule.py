"""Decides which samples run at each step.

A sample *waits*, is admitted and so *joins*, and is then *live* until it ends. How long it will be
is not known, so it is admitted with room for the mean length so far. If the cache overflows all the
same, the youngest samples wait again, and later join with the tokens that they have.
"""

import math
from dataclasses import replace

import numpy as np

from aligned_probing.models.budget import Room
from aligned_probing.models.decoders import NONE

# Answers of up to so many tokens gain little from refilling, so they run in whole batches. A run
# that is resumed then has the batches of one that was never stopped, and rounds as that does.
SHORT = 32
GUESS, GUESS_WEIGHT = 128, 8  # an answer's tokens before any has ended, and as how many it counts
FULL = 0.9  # of the room for tokens, up to which samples are admitted
PACKED = 0  # a kind of sample; any other is a length, and takes the general path


class Schedule:
    """Samples are numbered in the order in which they are to run, each prompt's together."""

    def __init__(
        self,
        prompts: np.ndarray,
        prompt_lengths: np.ndarray,
        limit: int,
        room: Room,
        longest_packed: float,
    ) -> None:
        self.prompts, self.prompt_lengths = prompts, prompt_lengths
        self.limit, self.room, self.longest_packed = limit, room, longest_packed
        self.refills = limit > SHORT
        self.counts = np.zeros(len(prompts), np.int64)  # of new tokens
        self.waiting, self.joining, self.live = np.arange(len(prompts)), NONE, NONE
        self.drawn = self.ended = 0
        self.kind = PACKED  # of those that run

    def kinds(self, samples: np.ndarray) -> np.ndarray:
        lengths = self._lengths(samples)
        return np.where(lengths <= self.longest_packed, PACKED, lengths)

    def put_back(self, leaving: np.ndarray) -> None:
        """The live samples that `leaving` marks wait again, at the front."""
        if leaving.any():
            self.waiting = np.r_[self.live[leaving], self.waiting]
            self.live = self.live[~leaving]

    def admit(self, held: int) -> np.ndarray:
        """The samples that become live in this step, given the tokens that the cache holds."""
        refilling = self.refills and self.kind == PACKED
        if not len(self.joining) and (refilling or not len(self.live)):
            self._choose(held)
        count = len(self.joining)
        if count and self.kind == PACKED:
            # Attention pads the texts of a pass to the longest.
            texts = self._new_text(self.joining).cumsum()
            padded = texts * np.maximum.accumulate(self._lengths(self.joining))
            count = int(((padded <= self.room.pass_tokens) | (texts == 1)).sum())
        entering, self.joining = self.joining[:count], self.joining[count:]
        self.live = np.r_[self.live, entering]
        return entering

    def shrink(self) -> bool:
        """When memory has run out, all wait again, for half the room. False if only one ran."""
        running = np.r_[self.live, self.joining]
        tokens = min(self.room.tokens, int(self._needs(running).sum())) // 2
        rows, pass_tokens = max(1, self.room.rows // 2), self.room.pass_tokens // 2
        self.room = replace(self.room, rows=rows, tokens=tokens, pass_tokens=pass_tokens)
        self.waiting, self.joining, self.live = np.r_[running, self.waiting], NONE, NONE
        return len(running) > 1

    def _choose(self, held: int) -> None:
        first = self.waiting[: self.room.rows - len(self.live)]
        first = first[np.logical_and.accumulate(self.kinds(first) == self.kind)]
        free = FULL * self.room.tokens - held - self._ahead(self.live).sum()
        count = int((self._needs(first).cumsum() <= free).sum())
        if not len(self.live):
            count = min(max(count, 1), len(first))
        # Many at a time, so that they share the start of their prompts.
        if count >= min(len(self.live) // 8, len(self.waiting)):
            self.joining, self.waiting = self.waiting[:count], self.waiting[count:]

    def _lengths(self, samples: np.ndarray) -> np.ndarray:
        return self.prompt_lengths[samples] + self.counts[samples]

    def _new_text(self, samples: np.ndarray) -> np.ndarray:
        """Whether each of the samples differs from the one before it."""
        shared = np.where(self.counts[samples] > 0, -1 - samples, self.prompts[samples])
        return np.diff(shared, prepend=math.inf) != 0

    def _needs(self, samples: np.ndarray) -> np.ndarray:
        """The tokens to plan for, for each of these samples if they join together."""
        if self.kind == PACKED:
            return self._lengths(samples) * self._new_text(samples) + self._ahead(samples)
        return self._lengths(samples) + self.room.state + self._ahead(samples)

    def _ahead(self, samples: np.ndarray) -> np.ndarray:
        mean = (self.drawn + GUESS * GUESS_WEIGHT) // (self.ended + GUESS_WEIGHT)
        counts = self.counts[samples]
        return np.minimum(self.limit - counts, np.maximum(mean - counts, SHORT))
