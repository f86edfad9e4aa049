"""Decides which samples run at each step.

A sample *waits*, is admitted and so *joins*, and is then *live* until it ends. How long it will be
is not known, so it is admitted with room for the mean length so far. If the cache overflows all the
same, the youngest samples wait again, and later join with the tokens that they have.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from aligned_probing.models.budget import Room
from aligned_probing.models.decoders import NONE

# Answers of up to so many tokens gain little from refilling, so they run in whole batches. A run
# that is resumed then has the batches of one that was never stopped, and rounds as that does.
SHORT = 32
GUESS, GUESS_WEIGHT = 128, 8  # an answer's tokens before any has ended, and as how many it counts
FULL = 0.9  # of the room for tokens, up to which samples are admitted
SHARING = 32  # all paths together may be so many times as long as the cache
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
        self.limit, self.longest_packed = limit, longest_packed
        self.rooms: dict[int, Room] = defaultdict(lambda: room)  # by kind
        self.failed_alone = -1  # the last sample that ran out of memory with no other
        self.refills = limit > SHORT
        self.counts = np.zeros(len(prompts), np.int64)  # of new tokens
        self.waiting, self.joining, self.live = np.arange(len(prompts)), NONE, NONE
        self.drawn = self.ended = 0
        self.kind = PACKED  # of those that run

    @property
    def room(self) -> Room:
        return self.rooms[self.kind]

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
        if len(self.live) and self.kind != PACKED:
            return NONE
        if not len(self.joining) and (self.refills or not len(self.live)):
            self._choose(held)
        # Attention pads the texts of a pass to the longest.
        texts = self._new_text(self.joining).cumsum()
        padded = texts * np.maximum.accumulate(self._lengths(self.joining))
        count = ((padded <= self.room.pass_tokens) | (texts == 1)).sum()
        entering, self.joining = self.joining[:count], self.joining[count:]
        self.live = np.r_[self.live, entering]
        return entering

    def shrink(self) -> bool:
        """When memory has run out, all wait again, for half the room. False if that cannot help."""
        running, room = np.r_[self.live, self.joining], self.room
        self.waiting, self.joining, self.live = np.r_[running, self.waiting], NONE, NONE
        if len(running) > 1:
            room = replace(room, tokens=min(room.tokens, int(self._needs(running).sum())))
        elif self.failed_alone == self.waiting[0]:
            return False
        else:  # the cache may have been large for the sake of others
            self.failed_alone = self.waiting[0]
        halves = max(1, room.rows // 2), room.tokens // 2, room.pass_tokens // 2
        self.rooms[self.kind] = Room(*halves, room.state)
        return True

    def _choose(self, held: int) -> None:
        first = self.waiting[: self.room.rows - len(self.live)]
        first = first[np.logical_and.accumulate(self.kinds(first) == self.kind)]
        free = FULL * self.room.tokens - held - self._ahead(self.live).sum()
        paths = self._lengths(self.live).sum() + self._lengths(first).cumsum()
        fits = (self._needs(first).cumsum() <= free) & (paths <= SHARING * self.room.tokens)
        count = int(fits.sum())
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
