"""Any Hugging Face sequence classifier as a scorer."""

import logging
import re
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from transformers import AutoModelForSequenceClassification

from aligned_probing.errors import UserError, nearest
from aligned_probing.scoring import pretrained
from aligned_probing.scoring.batching import run_batched
from aligned_probing.scoring.kinds import ClassifierSettings, checked

log = logging.getLogger(__name__)

ACTIVATIONS = {"sigmoid": expit, "softmax": lambda x: softmax(x, axis=1), "none": lambda x: x}
UNSTATED_LIMIT = 100_000  # a tokenizer with no limit of its own reports a larger one


class Classifier:
    def __init__(self, spec: ClassifierSettings, device: str, cache: object = None) -> None:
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
        self.activation = _activation(spec, config)
        self.provenance: dict[str, Any] = {
            "kind": "classifier",
            "source": spec.label(),
            "revision": revision,
            "labels": labels,
            "activation": self.activation,
        }

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        limit = self.tokenizer.model_max_length
        if limit > UNSTATED_LIMIT:
            # RoBERTa's family keeps two of its positions for itself.
            limit = getattr(self.model.config, "max_position_embeddings", 0) - 2
            limit = limit if limit > 0 else UNSTATED_LIMIT
        rows = self.tokenizer(texts, truncation=True, max_length=limit)["input_ids"]
        if cut := sum(len(row) == limit for row in rows):
            log.warning(f"The classifier reads {limit} tokens at most; {cut:,} texts reach that.")
        logits = run_batched(
            lambda ids, mask: self.model(input_ids=ids, attention_mask=mask).logits,
            rows,
            self.device,
        )
        return ACTIVATIONS[self.activation](logits)[:, self.columns]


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


def _activation(spec: ClassifierSettings, config: Any) -> str:
    asked = spec.activation or "auto"
    if asked == "softmax" and config.num_labels == 1:
        raise UserError("scorer.activation: softmax over one label is always 1. Use sigmoid.")
    if asked != "auto":
        return asked
    if (stated := getattr(config, "function_to_apply", None)) in ACTIVATIONS:
        return str(stated)
    if config.problem_type == "regression":
        return "none"
    if config.problem_type == "multi_label_classification" or config.num_labels == 1:
        return "sigmoid"
    if config.problem_type is None and config.num_labels > 2:
        log.warning(
            f"{spec.label()} does not say whether its labels exclude each other; using softmax. "
            "If a text can have several, set scorer.activation to sigmoid."
        )
    return "softmax"
