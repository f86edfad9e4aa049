"""Any Hugging Face sequence classifier as a scorer."""

import re
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from transformers import AutoModelForSequenceClassification

from aligned_probing.base.errors import UserError, nearest
from aligned_probing.scoring import pretrained
from aligned_probing.scoring.batching import run_batched
from aligned_probing.scoring.kinds import ClassifierSettings, checked

ACTIVATIONS = {"sigmoid": expit, "softmax": lambda x: softmax(x, axis=1), "none": lambda x: x}
UNSTATED_LIMIT = 100_000  # a tokenizer with no limit of its own reports a larger one
OVERLAP = 8  # two windows share one part in so many


class Classifier:
    def __init__(self, spec: ClassifierSettings, device: str) -> None:
        self.model, self.tokenizer, revision, untrained = pretrained.load(
            AutoModelForSequenceClassification,
            spec.source,
            spec.revision,
            trust_remote_code=bool(spec.trust_remote_code),
            allow_pickle=bool(spec.allow_pickle),
        )
        if untrained:
            raise UserError(
                f"scorer.source: {spec.source} has no weights for {untrained[0]}, so its "
                "scores would be random. Name a trained sequence classifier."
            )
        config = self.model.config
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = -1  # decoders want one for a batch, though ours have no padding
        self.model.to(device)
        self.device = device
        known = [config.id2label[index] for index in range(config.num_labels)]
        labels = _label_map(spec, known)
        self.attributes = tuple(labels)
        self.columns = [known.index(name) for name in labels.values()]
        self.activation = spec.activation_for(config.to_dict())
        self.provenance: dict[str, Any] = {
            "kind": "classifier",
            "source": spec.label(),
            "revision": revision,
            "labels": labels,
            "activation": self.activation,
        }

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        """A long text is read in overlapping windows, and each attribute's highest counts."""
        windows = self._windows(texts)
        logits = run_batched(
            lambda ids, mask: self.model(input_ids=ids, attention_mask=mask).logits,
            [row for rows in windows for row in rows],
            self.device,
        )
        firsts = np.cumsum([0, *map(len, windows)])[:-1]
        return np.maximum.reduceat(ACTIVATIONS[self.activation](logits)[:, self.columns], firsts)

    def in_parts(self, texts: list[str]) -> list[bool]:
        return [len(rows) > 1 for rows in self._windows(texts)]

    def _windows(self, texts: list[str]) -> list[list[list[int]]]:
        limit = self.tokenizer.model_max_length
        if limit > UNSTATED_LIMIT:
            # RoBERTa's family keeps two of its positions for itself.
            limit = getattr(self.model.config, "max_position_embeddings", 0) - 2
            limit = limit if limit > 0 else UNSTATED_LIMIT
        found = self.tokenizer(texts, return_special_tokens_mask=True, verbose=False)
        rows = zip(found["input_ids"], found["special_tokens_mask"], strict=True)
        return [_split(ids, added, limit) if len(ids) > limit else [ids] for ids, added in rows]


def _split(ids: list[int], added: list[int], limit: int) -> list[list[int]]:
    """Full windows, each between the tokens that the tokenizer has `added` around the text."""
    first, end = added.index(0), len(ids) - added[::-1].index(0)
    size = limit - (len(ids) - (end - first))
    starts = [*range(first, end - size, size - size // OVERLAP), end - size]
    return [[*ids[:first], *ids[start : start + size], *ids[end:]] for start in starts]


def _label_map(spec: ClassifierSettings, known: list[str]) -> dict[str, str]:
    """Attribute to model label. With no map, each label gives a name that is safe in a path."""
    if not spec.labels:
        names = [re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_") for name in known]
        if not all(names):
            raise UserError(f"scorer.labels is needed to name the labels {known}. Add the map.")
        return dict(zip(checked(tuple(names)), known, strict=True))
    checked(tuple(spec.labels))
    for attribute, name in spec.labels.items():
        if name not in known:
            hint = nearest(name, known)
            raise UserError(f"scorer.labels.{attribute}: the model has no label '{name}'. {hint}")
    return dict(spec.labels)
