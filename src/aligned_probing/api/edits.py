"""Edits of a model's states, which last for a `with` block."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from aligned_probing.api.labels import LabelTable, matched
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.base.names import POOLINGS
from aligned_probing.probing import metrics
from aligned_probing.probing.states import States

if TYPE_CHECKING:
    from aligned_probing.models.edits import Edit, Positions
    from aligned_probing.models.language_model import LanguageModel

REPEATS_WITHIN = 0.02  # of the states' size; in 16 bits, other batches round in another way


@dataclass(frozen=True)
class Editing:
    """Applies the edits inside a `with` block. Unlike a generator's, it can be used again."""

    model: LanguageModel = field(repr=False)
    edits: tuple[Edit, ...] = field(repr=False)
    _entered: list[AbstractContextManager[None]] = field(default_factory=list, repr=False)

    def __enter__(self) -> None:
        block = self.model.edited(*self.edits)
        block.__enter__()
        self._entered.append(block)

    def __exit__(self, *error: object) -> None:
        self._entered.pop().__exit__(None, None, None)


def steer(
    model: LanguageModel, vector: ArrayLike, *, layer: int, positions: Positions = "all"
) -> Editing:
    """Inside the block, `vector`, (width,), is added to the layer's states at those positions."""
    import torch

    from aligned_probing.models.edits import Edit

    _check_place(model, layer, positions)
    try:
        shift = np.array(vector.tolist() if torch.is_tensor(vector) else vector, np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The vector must be an array of numbers, not {vector!r:.60}. "
            "A probe gives one with `probe.direction(layer, attribute)`."
        ) from error
    width = model.widths[layer]
    if not np.isfinite(shift).all():
        raise UserError("The vector has values that are not finite. Give a number for each.")
    # `encode` fills a narrower layer with zeros, and so a probe's direction ends in them too.
    if shift.shape not in ((width,), (max(model.widths),)) or shift[width:].any():
        raise UserError(
            f"The vector has the shape {shift.shape}, but layer {layer} of '{model.name}' takes "
            f"({width},). Give a direction from this model's states."
        )
    return Editing(model, (Edit.of(layer, shift[None, :width], positions),))


def erase(
    model: LanguageModel,
    states: States,
    labels: LabelTable,
    *,
    layer: int | Literal["all"],
    positions: Positions = "all",
    spare_first: bool = False,
) -> Editing:
    """Inside the block, the numeric columns of `labels` are erased from the layer with LEACE.

    It is fitted on `states`, to which `labels` is matched as in `probe`. With `layer="all"`, their
    prompts are encoded again, and each layer is fitted after those below it have been erased.
    `spare_first` leaves each sequence's first token as it is. Where `states` pools that token, the
    prompts are encoded again without it.
    """
    from aligned_probing.models.edits import Edit
    from aligned_probing.probing import erasure

    every = isinstance(layer, str) and layer == "all"
    _check_place(model, 0 if every else layer, positions, ', or "all"')
    _check_states(model, states)
    given, rows = matched(states.prompts, labels), np.flatnonzero(states.present)

    def varying(rows: np.ndarray) -> np.ndarray:
        if len(flat := np.flatnonzero(~metrics.varying(given.values[rows]))):
            raise UserError(
                f"The label '{given.attributes[flat[0]]}' cannot be erased: it is known for fewer "
                f"than {metrics.MIN_LABELS} of the states, or never varies. Drop that column."
            )
        return given.values[rows]

    if every:
        erasers = dict(enumerate(_in_turn(model, states, rows, varying, spare_first)))
    else:
        layer = int(layer)
        features = states.values[rows, layer, : model.widths[layer]]
        if not np.isfinite(features).all():
            raise UserError(
                f"A state is not finite at layer {layer}. "
                "Set all its layers to NaN to leave it out."
            )
        if spare_first and states.side == "input":
            rows, features = _without_first_token(model, states, layer, rows, features)
        erasers = {layer: erasure.fit(features, varying(rows)).rows()}
    return Editing(model, tuple(Edit.of(*each, positions, spare_first) for each in erasers.items()))


def _in_turn(
    model: LanguageModel,
    states: States,
    rows: np.ndarray,
    labels: Callable[[np.ndarray], np.ndarray],
    spare_first: bool,
) -> list[np.ndarray]:
    from aligned_probing.compute.edits import erasers_in_turn, fitting_spans

    if states.side != "input":
        raise UserError(
            'With layer="all", the texts are encoded again, and only the states of prompts say '
            "what their texts were. Give the states of `encode(model, prompts)`."
        )
    prompts = [states.prompts[row] for row in rows]
    with model.asked(states.system, states.thinking):
        spans = fitting_spans(model, prompts, states.pooling, spare_first)
    known = labels(rows[list(spans)])
    return erasers_in_turn(model, list(spans.values()), known, states.pooling, spare_first)


def _without_first_token(
    model: LanguageModel, states: States, layer: int, rows: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those rows of `states` and their features at the layer, (rows, width), pooled without it."""
    from aligned_probing.compute.edits import fitting_spans, fitting_states

    prompts, pooling = [states.prompts[row] for row in rows], states.pooling
    with model.asked(states.system, states.thinking):
        spans, spared = (fitting_spans(model, prompts, pooling, each) for each in (False, True))
    if all(span.start for span in spans.values()):
        return rows, features
    whole = fitting_states(model, spans, pooling).layers[layer]
    limit = REPEATS_WITHIN * np.linalg.norm(whole)
    if whole.shape != features.shape or np.linalg.norm(whole - features) > limit:
        raise UserError(
            "To spare the first token, the prompts are encoded again without it, but the model "
            "does not give these states now. Give the states of `encode(model, prompts)` as "
            "they are, and call `erase` under the same edits as `encode`."
        )
    found = fitting_states(model, spared, pooling)
    return rows[found.rows], found.layers[layer]


def _check_place(model: LanguageModel, layer: object, positions: str, other: str = "") -> None:
    from aligned_probing.models.edits import Positions

    last = len(model.layers.blocks)
    if not isinstance(layer, Integral) or not 0 <= int(layer) <= last:
        raise UserError(
            f"Model '{model.name}' has no layer {layer!r}. "
            f"Give a whole number from 0 to {last}{other}."
        )
    if positions not in (known := get_args(Positions)):
        raise UserError(f"There are no positions '{positions}'. {nearest(positions, known)}")


def _check_states(model: LanguageModel, states: States) -> None:
    fix = "Give the states of `encode(model, prompts)`."
    if not isinstance(states, States):
        raise UserError(f"An erasure is fitted on `States`, not on {type(states).__name__}. {fix}")
    for kind, own, other in (
        ("model", model.name, states.model),
        ("revision", model.provenance.get("revision"), states.revision),
    ):
        if own and other and own != other:
            raise UserError(f"The states are of the {kind} '{other}', not of '{own}'. {fix}")
    shape = (len(states.prompts), len(model.widths), max(model.widths))
    if states.values.shape != shape:
        raise UserError(
            f"The states have the shape {states.values.shape}, but model '{model.name}' gives "
            f"(prompts, layers, width) {shape}. {fix}"
        )
    # An edit of each token's state carries over to their mean, but not to, say, their maximum.
    if states.pooling not in POOLINGS:
        raise UserError(
            f"States with the pooling '{states.pooling}' cannot be erased, only those with "
            f"{', '.join(POOLINGS)}. {fix}"
        )
