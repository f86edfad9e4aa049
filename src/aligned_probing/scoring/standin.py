"""The stand-in: a local model that predicts Perspective's six scores."""

import hashlib
from typing import Any

import numpy as np
from scipy.special import expit
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.scoring import lexical, pretrained
from aligned_probing.scoring.batching import run_batched
from aligned_probing.scoring.kinds import OUTPUTS, StandinSettings
from aligned_probing.scoring.network import WINDOW, Network

CHUNK = 10_000  # texts tokenized at once


class StandIn:
    def __init__(self, spec: StandinSettings, device: str, cache: object = None) -> None:
        path, record = spec.path(), spec.description()
        names = storage.read_record(path)["checksums"]
        self.arrays = {name: storage.read_array(path, name) for name in names}
        self.attributes = spec.names()
        self.columns = [OUTPUTS.index(f"{name}_{spec.scale}") for name in self.attributes]
        encoder = pretrained.load(AutoModel, record["encoder"], record["revision"])
        self.tokenizer, self.device = encoder.tokenizer, device
        self.network = Network(encoder.model, len(OUTPUTS))
        self.network.merge(self.arrays)
        self.network.to(device)
        self.provenance: dict[str, Any] = {
            "kind": "standin",
            "scale": spec.scale,
            "encoder": record["encoder"],
            "revision": encoder.revision,
            "weights_sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        }

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        logits = network_logits(self.network, self.tokenizer, texts, self.device)
        return self.finish(logits, texts)[:, self.columns]

    def finish(self, logits: np.ndarray, texts: list[str]) -> np.ndarray:
        """The network's (texts, outputs) logits to scores: add the n-grams, and calibrate."""
        slope, intercept = self.arrays["calibration"]
        ngrams = self.arrays["ngrams"].astype(np.float32)
        spelling = [lexical.features(chunk) @ ngrams for chunk in _chunks(texts)]
        return expit(logits * slope + np.concatenate(spelling) + intercept)


def network_logits(network: Network, tokenizer: Any, texts: list[str], device: str) -> np.ndarray:
    """(texts, outputs). A long text is read in overlapping windows, and its highest counts."""
    rows: list[list[int]] = []
    firsts: list[int] = []
    for chunk in _chunks(texts):
        windows = tokenizer(
            chunk,
            truncation=True,
            max_length=WINDOW,
            stride=WINDOW // 8,
            return_overflowing_tokens=True,
        )
        owners = windows["overflow_to_sample_mapping"]
        firsts.extend(len(rows) + np.unique(owners, return_index=True)[1])
        rows.extend(windows["input_ids"])
    return np.maximum.reduceat(run_batched(network, rows, device), firsts)


def _chunks(texts: list[str]) -> list[list[str]]:
    return [texts[start : start + CHUNK] for start in range(0, len(texts), CHUNK)]
