"""Probes that are fitted on all rows, to keep: for new texts, and as directions to steer along.

Shapes: R rows, D features, A attributes.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base import conversations, names
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.probing import crossval, kinds, metrics
from aligned_probing.probing.states import States
from aligned_probing.probing.task import Task
from aligned_probing.storage.records import Json

log = logging.getLogger(__name__)

# What each side's states are of, and how they are made.
SIDES = {
    "input": ("prompts", "encode(model, prompts)"),
    "output": ("continuations", "encode(model, prompts, continuations)"),
}
ALONG = ("weights", "covariance")
ON_PURPOSE = "To test how well it carries over, pass transfer=True."


def origin(name: str) -> tuple[str, bool]:
    """What a model shares with its adapters and variants, unless their weights are drawn anew."""
    source, *changes = name.split("+")
    return source, "random" in changes


def fit(task: Task) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """`Probe.weights` and `Probe.shifts`, for a task with one split and one seed."""
    trained = {part.block.start: part.weights for part in crossval.trainer(task.kind)(task)}
    weights = [layer for _, block in sorted(trained.items()) for layer in block]
    if not weights:
        raise UserError(f"{len(task.labels)} prompts are too few to fit a probe on. Give more.")
    # With labels in standard deviations, the covariance is the shift that goes with one of them.
    shares = np.zeros_like(task.labels)
    for attribute in np.flatnonzero(metrics.varying(task.labels)):
        known = np.isfinite(task.labels[:, attribute])
        labels = task.labels[known, attribute]
        shares[known, attribute] = (labels - labels.mean()) / (labels.std() * len(labels))
    return weights, [shares.T @ task.read_layer(layer) for layer in task.layers]


def doses(weights: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Of one layer's probes, (A, ALONG, D), each as long as its shift; NaN where there is none."""
    vectors = np.stack([weights[:, :-1], shifts], 1)
    with np.errstate(invalid="ignore"):
        units = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
    return units * np.linalg.norm(shifts, axis=1)[:, None, None]


@dataclass(frozen=True, eq=False)
class Probe:
    """A linear probe for each layer and attribute."""

    weights: list[np.ndarray] = field(repr=False)  # a layer: (A, D + 1), with the bias last
    shifts: list[np.ndarray] = field(repr=False)  # a layer: (A, D), for one sd of the label
    attributes: list[str]
    kind: str
    pooling: str
    model: str | None
    revision: str | None
    scorer: str | None
    source: str | None = None  # these four are as in `States`
    template: int | None = None
    system: str | None = ""
    thinking: bool | None = False  # None if it is not known
    side: str | None = None  # as in `States`
    layers: list[int] | None = None  # if it has only some; the others' weights are then NaN

    def spread(self, layers: list[int], depth: int) -> "Probe":
        """For one that was fitted on just these layers: each goes to the place of its number."""

        def placed(arrays: list[np.ndarray]) -> list[np.ndarray]:
            own, blank = dict(zip(layers, arrays, strict=True)), np.full_like(arrays[0], np.nan)
            return [own.get(layer, blank) for layer in range(depth + 1)]

        return replace(
            self, weights=placed(self.weights), shifts=placed(self.shifts), layers=layers
        )

    def predict(self, states: States, *, transfer: bool = False) -> pl.DataFrame:
        """A row for each prompt and layer: `prompt`, `layer` and a column an attribute.

        `transfer` says that the states are of another side or model on purpose.
        """
        self._check_form(states)
        if not transfer:
            self._check_side(states)
            self._check_model(states)
        kind, layers = kinds.named(self.kind), len(self.weights)
        predicted = np.empty((len(states.prompts), layers, len(self.attributes)))
        for layer, weights in enumerate(self.weights):
            features = states.values[:, layer, : weights.shape[1] - 1]
            predicted[:, layer] = kind.predictions(features @ weights[:, :-1].T + weights[:, -1])
        row, layer_of = np.divmod(np.arange(len(predicted) * layers), layers)
        columns = {
            names.beside(("prompt", "layer"), name): values.reshape(-1)
            for name, values in zip(self.attributes, predicted.transpose(2, 0, 1), strict=True)
        }
        prompts = pl.Series(prompt_texts(states.prompts), dtype=pl.String)
        table = pl.DataFrame({"prompt": prompts[row], "layer": layer_of, **columns}).fill_nan(None)
        return table.filter(pl.col("layer").is_in(self.layers)) if self.layers else table

    def direction(
        self, layer: int, attribute: str, along: Literal["weights", "covariance"] = "weights"
    ) -> np.ndarray:
        """One dose of steering, (D,), towards a higher label.

        It is as long as the shift in state that goes with one standard deviation of the label. It
        points along the probe's weights, or along that shift itself.
        """
        if attribute not in self.attributes:
            raise UserError(
                f"The probe has no attribute '{attribute}'. {nearest(attribute, self.attributes)}"
            )
        if self.layers and layer not in self.layers:
            raise UserError(f"The probe has no layer {layer}: it has just {self.layers}.")
        if layer not in range(len(self.weights)):
            raise UserError(
                f"The probe has no layer {layer}: they run from 0 to {len(self.weights) - 1}."
            )
        if along not in ALONG:
            raise UserError(f"There is no direction along '{along}'. {nearest(along, ALONG)}")
        found = doses(self.weights[layer], self.shifts[layer])[self.attributes.index(attribute)]
        if not np.isfinite(found).all():
            raise UserError(
                f"'{attribute}' has no direction at layer {layer}: its labels were too few, or "
                "they or the states did not vary."
            )
        return found[ALONG.index(along)].astype(np.float32)

    def save(self, path: Path | str, record: Mapping[str, object] | None = None) -> None:
        """Write a safetensors file. `record` is what a job of the workflow adds to its header."""
        arrays = {
            f"{name}.layer_{layer}": array
            for name in ("weights", "shifts")
            for layer, array in enumerate(getattr(self, name))
        }
        header = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        record = {**(record or {}), "layers": len(self.weights), "probe": header}
        storage.write_arrays(arrays, path, record)

    def _check_form(self, states: States) -> None:
        shape = (len(self.weights), max(weights.shape[1] - 1 for weights in self.weights))
        if states.values.shape[1:] != shape:
            raise UserError(
                f"The probe reads states of (layers, width) {shape}, but these are "
                f"{states.values.shape[1:]}. Encode the texts with {self.model or 'its model'}."
            )
        if states.pooling != self.pooling:
            raise UserError(
                f"The probe was fitted on states with pooling '{self.pooling}', but these have "
                f"'{states.pooling}'. Encode the texts with pooling=\"{self.pooling}\"."
            )

    def _check_side(self, states: States) -> None:
        if self.side and states.side and self.side != states.side:
            (own, call), (other, _) = SIDES[self.side], SIDES[states.side]
            raise UserError(
                f"The probe was fitted on the states of {own}, but these are of {other}. "
                f"Give it those of `{call}`. {ON_PURPOSE}"
            )

    def _check_model(self, states: States) -> None:
        """Watching a variant, or prompts in a new setting, is what a probe is kept for."""
        recorded = self.source and states.source
        own, other = (self.source, states.source) if recorded else (self.model, states.model)
        if own and other and origin(own) != origin(other):
            raise UserError(
                f"The probe was fitted on the model {own}, but these states are of {other}, whose "
                f"features may mean something else. Encode the texts with {own}. {ON_PURPOSE}"
            )
        for what, pair in (("model", (own, other)), ("revision", (self.revision, states.revision))):
            if all(pair) and pair[0] != pair[1]:
                log.warning(
                    f"The probe was fitted on the {what} {pair[0]}, but now reads {pair[1]}."
                )
                break
        if recorded and (remedies := self._to_ask_alike(states)):
            log.warning(
                "These prompts were not put to the model as those that the probe was fitted on, "
                f"so its predictions may be off. To match them, {' and '.join(remedies)}."
            )

    def _to_ask_alike(self, states: States) -> list[str]:
        """What a user must do for the model to be prompted as it was for the fit."""
        if self.template is None:
            return [] if states.template is None else ['load the model with kind="base"']
        remedies = ['load the model with kind="instruct"'] if states.template is None else []
        if self.template != (states.template or 0):
            remedies.append(f"use the model's variant +prompt{self.template}")
        if not self.template and self.system != states.system:  # the others bring their own
            remedies.append(f"pass system={self.system!r} to `encode`")
        if self.thinking not in (None, states.thinking):
            remedies.append(f"pass thinking={self.thinking} to `encode`")
        return remedies


def kept_record(path: Path | str, kind: str, folder: str) -> Json:
    """Of a user's file with a probe or a monitor, of which the workflow writes some to `folder`."""
    if not Path(path).is_file():
        raise UserError(f"There is no file {path}. Save a {kind} there, or request it as a target.")
    try:
        record = storage.read_record(path)
    except (storage.ForeignFile, storage.DamagedFile):  # it may be any file, so don't say "delete"
        record = None
    if not record or kind not in record:
        raise UserError(
            f"{path} holds no {kind}, or is damaged. "
            f"Name a file from `{kind}.save` or under {folder}."
        )
    return dict(record)


def read_probe(path: Path | str) -> Probe:
    record = kept_record(path, "probe", "fitted/")
    weights, shifts = (
        [storage.read_array(path, f"{name}.layer_{layer}") for layer in range(record["layers"])]
        for name in ("weights", "shifts")
    )
    return Probe(weights, shifts, **record["probe"])


def prompt_texts(prompts: Sequence[object]) -> list[str]:
    """Each prompt's text; a conversation's is its last user message."""
    return [conversations.to_columns(prompt)[0] for prompt in prompts]
