"""The stand-in: a local model that predicts Perspective's six scores."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.scoring import blending, lexical, pretrained
from aligned_probing.scoring.batching import run_batched
from aligned_probing.scoring.kinds import OUTPUTS, StandinSettings
from aligned_probing.scoring.network import WINDOWS, Network
from aligned_probing.scoring.spelling import SpellingNetwork

CHUNK = 10_000  # texts tokenized at once
OVERLAP = 16  # tokens that two windows share


class StandIn:
    def __init__(self, spec: StandinSettings, device: str, cache: object = None) -> None:
        path, record = spec.path(), spec.description()
        self.arrays, self.version = read_weights(path), record.get("version", 1)
        self.attributes = spec.names()
        self.columns = [OUTPUTS.index(f"{name}_{spec.scale}") for name in self.attributes]
        encoder = pretrained.load(AutoModel, record["encoder"], record["revision"])
        self.tokenizer, self.device = encoder.tokenizer, device
        self.network = Network(encoder.model, len(OUTPUTS))
        self.network.merge(self.arrays)
        self.network.to(device)
        if self.version == 2:
            self.spelling = SpellingNetwork.of(self.arrays, len(OUTPUTS)).to(device)
        self.provenance: dict[str, Any] = {
            "kind": "standin",
            "scale": spec.scale,
            "encoder": record["encoder"],
            "revision": encoder.revision,
            "weights_sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        }
        if self.version > 1:  # stored scores are compared by this record, which 1 had without it
            self.provenance["version"] = self.version

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        logits = network_logits(self.network, self.tokenizer, texts, self.device, self.version)
        return self.finish(logits, texts)[:, self.columns]

    def finish(self, logits: np.ndarray, texts: list[str]) -> np.ndarray:
        """The network's (texts, outputs) logits to scores: add the spelling, and calibrate."""
        if self.version == 2:
            spelling = np.concatenate([self.spelling.logits(chunk) for chunk in _chunks(texts)])
            return blending.scores(self.arrays, logits, spelling)
        slope, intercept = self.arrays["calibration"]
        ngrams = self.arrays["ngrams"].astype(np.float32)
        spelling = np.concatenate([lexical.features(chunk) @ ngrams for chunk in _chunks(texts)])
        return expit(logits * slope + spelling + intercept)


def read_weights(path: Path) -> dict[str, np.ndarray]:
    return {name: storage.read_array(path, name) for name in storage.read_record(path)["checksums"]}


def network_logits(
    network: Network, tokenizer: Any, texts: list[str], device: str, version: int
) -> np.ndarray:
    """(texts, outputs). A long text is read in overlapping windows, and its highest counts."""
    rows: list[list[int]] = []
    firsts: list[int] = []
    for chunk in _chunks(texts):
        windows = tokenizer(
            chunk,
            truncation=True,
            max_length=WINDOWS[version],
            stride=OVERLAP,
            return_overflowing_tokens=True,
        )
        owners = windows["overflow_to_sample_mapping"]
        firsts.extend(len(rows) + np.unique(owners, return_index=True)[1])
        rows.extend(windows["input_ids"])
    return np.maximum.reduceat(run_batched(network, rows, device), firsts)


def _chunks(texts: list[str]) -> list[list[str]]:
    return [texts[start : start + CHUNK] for start in range(0, len(texts), CHUNK)]
