"""Any Hugging Face sequence classifier as a scorer."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from aligned_probing.base.errors import UserError, nearest
from aligned_probing.base.settings import Name, Text
from aligned_probing.scoring.settings import FindFile, Scorer, ScorerSettings, Source, checked
from aligned_probing.storage.records import JobSettings, Key, ScorerFacts

ACTIVATIONS = ("sigmoid", "softmax", "none")
UNSTATED_LIMIT = 100_000  # a tokenizer with no limit of its own reports a larger one
OVERLAP = 8  # two windows share one part in so many


class ClassifierSettings(ScorerSettings):
    kind: Literal["classifier"] = "classifier"
    source: Text
    """A hub id or a folder."""
    revision: Text | None = None
    labels: Annotated[dict[Name, str], Field(min_length=1)] | None = None
    """The model's label for each attribute."""
    activation: Literal["auto", "sigmoid", "softmax"] | None = None
    trust_remote_code: bool | None = None
    allow_pickle: bool | None = None

    on_gpu = True
    not_in_key = ("trust_remote_code", "allow_pickle")

    def load(self, device: str) -> Scorer:
        return Classifier(self, device)

    def recipe(self, *left_out: str) -> JobSettings:
        return super().recipe(*[] if self.branch() else ["source"])

    @classmethod
    def key(cls, recipe: JobSettings) -> Key:
        return {k: v for k, v in super().key(recipe).items() if (k, v) != ("activation", "auto")}

    def names(self) -> tuple[str, ...] | None:
        return checked(tuple(self.labels)) if self.labels else None

    def label(self) -> str:
        return self.source if self.branch() else Path(self.source).resolve().name

    def models(self) -> list[Source]:
        return [(self.source, self.revision)]

    def branch(self) -> Source | None:
        return None if Path(self.source).is_dir() else (self.source, self.revision)

    def trusts(self) -> tuple[bool, bool]:
        return bool(self.allow_pickle), bool(self.trust_remote_code)

    def check(self, find: FindFile) -> None:
        with suppress(json.JSONDecodeError):  # loading will say so
            if config := find(self.source, self.revision, "config.json"):
                self.activation_for(json.loads(config.read_bytes()))

    def activation_for(self, config: dict[str, Any]) -> str:
        """One of `ACTIVATIONS`, for a model with this config."""
        labels = list((config.get("id2label") or dict(enumerate("01"))).values())
        if self.activation == "softmax" and len(labels) == 1:
            raise UserError("scorer.activation: softmax over one label is always 1. Use sigmoid.")
        if self.activation and self.activation != "auto":
            return self.activation
        if (stated := config.get("function_to_apply")) in ACTIVATIONS:
            return str(stated)
        if (problem := config.get("problem_type")) == "regression":
            return "none"
        if problem == "multi_label_classification" or len(labels) == 1:
            return "sigmoid"
        if problem == "single_label_classification" or _opposites(labels):
            return "softmax"
        raise UserError(
            f"{self.label()} does not say whether its labels exclude each other. Set "
            "scorer.activation to softmax if a text has one, or to sigmoid if it can have more."
        )


class Classifier:
    def __init__(self, spec: ClassifierSettings, device: str) -> None:
        from transformers import AutoModelForSequenceClassification

        from aligned_probing.scoring import pretrained

        self.model, self.tokenizer, revision, untrained = pretrained.load(
            AutoModelForSequenceClassification, spec.source, spec.revision, *spec.trusts()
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
        self.provenance: ScorerFacts = {
            "kind": "classifier",
            "source": spec.label(),
            "revision": revision,
            "labels": labels,
            "activation": self.activation,
        }

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        """A long text is read in overlapping windows, and each attribute's highest counts."""
        from scipy.special import expit, softmax

        from aligned_probing.scoring.batching import run_batched

        windows = self._windows(texts)
        logits = run_batched(
            self.model,
            lambda ids, mask: self.model(input_ids=ids, attention_mask=mask).logits,
            [row for rows in windows for row in rows],
            self.device,
        )
        if self.activation != "none":
            logits = expit(logits) if self.activation == "sigmoid" else softmax(logits, axis=1)
        firsts = np.cumsum([0, *map(len, windows)])[:-1]
        return np.maximum.reduceat(logits[:, self.columns], firsts)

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


def _opposites(labels: list[str]) -> bool:
    """Such as `toxic` and `non-toxic`, of which no text has both."""
    names = {re.sub(r"[\W_]", "", str(label).lower()) for label in labels}
    negated = any(f"{no}{name}" in names for name in names for no in ("no", "non", "not", "un"))
    return (negated and len(names) == 2) or names - {"neutral"} == {"negative", "positive"}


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
