"""A small network that sees the spelling, case and emoji that the encoder loses."""

import math
import string
import unicodedata
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from aligned_probing.scoring.batching import of_one_length, padded

PREFIX = "spelling."  # of its arrays in a file of weights
BUCKETS = 2**17
WIDTH = 32
CHANNELS = 128
DROPOUT = 0.2
GRAM_DROPOUT = 0.2
BATCH_WORDS = 4096
LONGEST_WORD = 60  # characters


class SpellingNetwork(nn.Module):
    """A word is the sum of its hashed n-grams. A convolution reads three words at a time."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs
        self.grams = nn.EmbeddingBag(BUCKETS, WIDTH, mode="sum")
        nn.init.normal_(self.grams.weight, std=0.01)
        self.triples = nn.Linear(3 * WIDTH, CHANNELS)
        self.head = nn.Sequential(
            nn.Linear(2 * CHANNELS + 1, CHANNELS), nn.ReLU(), nn.Linear(CHANNELS, outputs)
        )

    def trained_arrays(self) -> dict[str, np.ndarray]:
        return {PREFIX + name: v.cpu().half().numpy() for name, v in self.state_dict().items()}

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray], outputs: int) -> Self:
        with torch.device("meta"):  # draws no random numbers
            network = cls(outputs)
        state = {name: torch.tensor(arrays[PREFIX + name]).float() for name in network.state_dict()}
        network.load_state_dict(state, assign=True)
        return network.eval()

    def forward(self, rows: list[list[str]]) -> Tensor:
        """Rows of words to (rows, outputs) logits."""
        numbers: dict[str, int] = {}
        ids = [[numbers.setdefault(word, len(numbers)) for word in row] for row in rows]
        places, mask = padded(ids, 0, str(self.grams.weight.device))
        mask = mask[..., None].float()
        words = nn.functional.embedding(places, self._vectors(list(numbers))) * mask
        words = nn.functional.pad(
            nn.functional.dropout(words, DROPOUT, self.training), (0, 0, 1, 1)
        )
        triples = torch.cat([words[:, :-2], words[:, 1:-1], words[:, 2:]], dim=-1)
        found, length = self.triples(triples).relu() * mask, mask.sum(dim=1)
        # The maximum lets one word decide, and the mean lets a long, harmless text dilute it.
        pooled = [found.max(dim=1).values, found.sum(dim=1) / length, length.log() - math.log(20)]
        return self.head(torch.cat(pooled, dim=-1))

    def _vectors(self, words: list[str]) -> Tensor:
        """(words, WIDTH)."""
        bags = list(map(_buckets, words))
        sizes = np.array([len(bag) for bag in bags])
        buckets, starts, shares = (
            torch.from_numpy(array).to(self.grams.weight.device)
            for array in (np.concatenate(bags), sizes.cumsum() - sizes, np.repeat(sizes, sizes))
        )
        return self.grams(
            buckets, starts, nn.functional.dropout(shares**-0.5, GRAM_DROPOUT, self.training)
        )

    @torch.inference_mode()
    def logits(self, texts: list[str]) -> np.ndarray:
        """(texts, outputs)."""
        rows = words_of(texts)
        logits = np.empty((len(texts), self.outputs))
        for batch in of_one_length(rows, BATCH_WORDS):
            logits[batch] = self([rows[row] for row in batch]).cpu().numpy()
        return logits


def words_of(texts: list[str]) -> list[list[str]]:
    return [unicodedata.normalize("NFKC", text).split() or [""] for text in texts]


@lru_cache(maxsize=2**18)
def _buckets(word: str) -> np.ndarray:
    word = word[:LONGEST_WORD]
    bare = word.lower().strip(string.punctuation + "“”‘’")
    marked = f" {bare} "
    grams = [marked[i : i + size] for size in (3, 4, 5) for i in range(len(marked) - size + 1)]
    signs = [sign for sign in dict.fromkeys(word) if not (sign.isascii() and sign.isalpha())]
    case = "upper" if word.isupper() else "title" if word.istitle() else "lower"
    features = [f"word={bare}", f"whole={bare}", f"case={case}", *signs, *grams]
    return np.array([zlib.crc32(feature.encode()) % BUCKETS for feature in features])
