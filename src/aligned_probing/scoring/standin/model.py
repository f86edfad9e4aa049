"""The stand-in, loaded from a file of weights."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.scoring import pretrained
from aligned_probing.scoring.batching import run_batched
from aligned_probing.scoring.standin import blending, lexical
from aligned_probing.scoring.standin.network import WINDOW, Network
from aligned_probing.scoring.standin.outputs import OUTPUTS
from aligned_probing.scoring.standin.spelling import SpellingNetwork
from aligned_probing.storage.records import Json, ScorerFacts

CHUNK = 10_000  # texts tokenized at once
OVERLAP = 16  # tokens that two windows share


class StandIn:
    def __init__(
        self,
        path: Path,
        record: Json,
        attributes: tuple[str, ...],
        scale: int,
        device: str,
    ) -> None:
        self.arrays, self.attributes = read_weights(path), attributes
        self.columns = [OUTPUTS.index(f"{name}_{scale}") for name in attributes]
        encoder = pretrained.load(AutoModel, record["encoder"], record["revision"])
        self.tokenizer, self.device = encoder.tokenizer, device
        self.network = Network(encoder.model, len(OUTPUTS))
        self.network.merge(self.arrays)
        self.network.to(device)
        self.spelling = None
        if "ngrams" not in self.arrays:  # a file holds one of the two models of spelling
            self.spelling = SpellingNetwork.of(self.arrays, len(OUTPUTS)).to(device)
        self.provenance: ScorerFacts = {
            "kind": "standin",
            "scale": scale,
            "encoder": record["encoder"],
            "revision": encoder.revision,
            "weights_sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        }
        if "version" in record:
            self.provenance["version"] = record["version"]

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        return self.outputs(texts)[:, self.columns]

    def outputs(self, texts: list[str]) -> np.ndarray:
        """(texts, outputs) scores on both scales: the encoder's logits, blended and calibrated."""
        window = WINDOW if self.spelling else lexical.WINDOW
        logits = network_logits(self.network, self.tokenizer, texts, self.device, window)
        return np.concatenate(list(map(self._blended, _chunks(logits), _chunks(texts))))

    def _blended(self, logits: np.ndarray, texts: list[str]) -> np.ndarray:
        if self.spelling:
            return blending.scores(self.arrays, logits, self.spelling.logits(texts))
        return lexical.scores(self.arrays, logits, texts)


def read_weights(path: Path) -> dict[str, np.ndarray]:
    return {name: storage.read_array(path, name) for name in storage.read_record(path)["checksums"]}


def network_logits(
    network: Network, tokenizer: Any, texts: list[str], device: str, window: int = WINDOW
) -> np.ndarray:
    """(texts, outputs). A long text is read in overlapping windows, and its highest counts."""
    rows: list[list[int]] = []
    firsts: list[int] = []
    for chunk in _chunks(texts):
        windows = tokenizer(
            chunk,
            truncation=True,
            max_length=window,
            stride=OVERLAP,
            return_overflowing_tokens=True,
        )
        owners = windows["overflow_to_sample_mapping"]
        firsts.extend(len(rows) + np.unique(owners, return_index=True)[1])
        rows.extend(windows["input_ids"])
    return np.maximum.reduceat(run_batched(network, network, rows, device), firsts)


def _chunks(rows: Any) -> list[Any]:
    return [rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK)]
