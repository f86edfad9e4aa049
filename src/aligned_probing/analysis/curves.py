"""Probe results as curves over layers, and curves of unequal depth on one grid."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from aligned_probing.analysis import bootstrap

THIRDS = ("lower", "middle", "upper")
LOWER, MIDDLE, UPPER = range(3)
RESAMPLES = 500  # fewer than for behaviour: each one costs a correlation for every probe


@dataclass(frozen=True)
class Strengths:
    """One scenario's probes for several *lines*: models, or their controls.

    An undefined probe takes its attribute's fold out of every line and layer, so that all points
    of a figure average the same things. A layer with no probe at all is a gap, and a line with
    none is dropped. `left_out` says what went.
    """

    attributes: list[str]
    folds: np.ndarray  # (attributes, folds): those that count
    values: dict[str, np.ndarray]  # (layers, attributes, folds, seeds)
    left_out: list[str]

    @classmethod
    def of(
        cls, tables: Mapping[str, pl.DataFrame], attributes: Sequence[str], column: str = "pearson"
    ) -> "Strengths":
        folds = 1 + max(max(table["fold"], default=0) for table in tables.values())
        cubes = {line: _cube(table, attributes, folds, column) for line, table in tables.items()}
        usable = np.ones((len(attributes), folds), bool)
        left_out = []
        for line, cube in list(cubes.items()):
            live = np.isfinite(cube).any((1, 2, 3))
            usable &= np.isfinite(cube[live]).all((0, 3))
            if not live.any():
                left_out.append(line)
                del cubes[line]
            elif not live.all():
                left_out.append(f"layer {', '.join(map(str, np.flatnonzero(~live)))} of {line}")
        for name, row in zip(attributes, usable, strict=True):
            if not row.all():
                left_out.append(f"{(~row).sum()} of {folds} folds of {name}" if row.any() else name)
        kept = np.flatnonzero(usable.any(1)).tolist()
        values = {
            line: np.where(usable[..., None], cube, np.nan)[:, kept]
            for line, cube in cubes.items()
            if kept
        }
        return cls([attributes[row] for row in kept], usable[kept], values, left_out)

    def present(self, lines: Iterable[str]) -> list[str]:
        return [line for line in lines if line in self.values]

    def mean(self, line: str) -> np.ndarray:
        """(layers, attributes), over folds and seeds."""
        return bootstrap.known_mean(self.values[line], (2, 3))

    def sd(self, line: str) -> np.ndarray:
        """(layers, attributes), over folds and seeds."""
        values = self.values[line]
        squares = np.nansum((values - self.mean(line)[..., None, None]) ** 2, (2, 3))
        return np.sqrt(bootstrap.divide(squares, np.isfinite(values).sum((2, 3)) - 1))

    def average(self, lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """`mean` and `sd`, each averaged over the lines at relative depth."""
        means, sds = ([measure(line) for line in lines] for measure in (self.mean, self.sd))
        return aligned(means).mean(0), aligned(sds).mean(0)

    def by_fold(self, lines: Sequence[str]) -> np.ndarray:
        """(layers, folds), averaged over lines, attributes and seeds; NaN for incomplete folds."""
        return aligned([self.values[line].mean((1, 3)) for line in lines]).mean(0)


def resampled(
    predicted: np.ndarray, labels: np.ndarray, fold: np.ndarray, counted: np.ndarray
) -> np.ndarray:
    """Strength under the bootstrap: (layers, attributes, draws).

    As in the probe table, r is taken within each fold and seed and then averaged.
    `predicted` is (seeds, layers, attributes, prompts), `labels` (attributes, prompts), `fold`
    (prompts,), and `counted` (attributes, folds) is `Strengths.folds`.
    """
    seeds, layers, attributes, prompts = predicted.shape
    weights = bootstrap.weights(prompts, np.float32)[:, : 1 + RESAMPLES]
    total = np.zeros((layers, attributes, 1 + RESAMPLES))
    for number in range(counted.shape[1]):
        inside = np.flatnonzero(fold == number)
        counts = weights[inside]
        for attribute in np.flatnonzero(counted[:, number]):
            known = np.isfinite(labels[attribute, inside])
            rows = inside[known]
            series = predicted[:, :, attribute].take(rows, -1).reshape(seeds * layers, -1)
            r = bootstrap.pearson_of_many(series, labels[attribute, rows], counts[known])
            total[:, attribute] += r.reshape(seeds, layers, -1).mean(0)
    return bootstrap.divide(total, counted.sum(1)[:, None])


def depths(points: int) -> np.ndarray:
    """Relative depth: 0 at the embeddings, 1 at the last layer."""
    return np.linspace(0, 1, points)


def aligned(curves: Sequence[np.ndarray]) -> np.ndarray:
    """Curves (layers, ...) -> (curves, layers of the deepest, ...), interpolated linearly."""
    last = max(map(len, curves)) - 1
    stretched = []
    for curve in curves:
        below, rest = np.divmod(np.arange(last + 1) * (len(curve) - 1), max(last, 1))
        share = (rest / max(last, 1)).reshape(-1, *[1] * (curve.ndim - 1))
        stretched.append(curve[below] * (1 - share) + curve[below + (rest > 0)] * share)
    return np.stack(stretched)


def third(points: int, which: int) -> np.ndarray:
    """The layers in one third of 1..L, for a curve of L + 1 points. Under three, one is empty."""
    layers = np.arange(1, points)
    return layers[(3 * layers - 1) // max(points - 1, 1) == which]


def peak_layer(curve: np.ndarray, which: int) -> int | None:
    """Where a curve (layers,) is highest within a third."""
    layers = third(len(curve), which)
    layers = layers[np.isfinite(curve[layers])]
    return int(layers[curve[layers].argmax()]) if len(layers) else None


def peaks(curves: np.ndarray) -> np.ndarray:
    """(layers, ...) -> (thirds, ...): the highest value in each."""
    parts = (curves[third(len(curves), which)] for which in range(3))
    return np.stack([np.fmax.reduce(part, initial=np.nan) for part in parts])


def peak(curves: np.ndarray) -> np.ndarray:
    """(layers, ...) -> (...): the highest value above the embeddings."""
    return np.fmax.reduce(peaks(curves))


def lead_of_lower_third(curves: np.ndarray) -> np.ndarray:
    """(layers, ...) -> (...): the peak of the lower third minus the higher of the other two."""
    lower, middle, upper = peaks(curves)
    return lower - np.fmax(middle, upper)


def level(curves: np.ndarray, which: int | None = None) -> np.ndarray:
    """(layers, ...) -> (...): the mean over a third, or over 1..L. A gap makes it missing."""
    part = curves[1:] if which is None else curves[third(len(curves), which)]
    return part.mean(0) if len(part) else np.full(curves.shape[1:], np.nan)


def _cube(table: pl.DataFrame, attributes: Sequence[str], folds: int, column: str) -> np.ndarray:
    layer = table["layer"].cast(pl.Int64).fill_null(0).to_numpy()
    seeds, seed = np.unique(table["seed"].cast(pl.Int64).fill_null(0), return_inverse=True)
    attribute = np.array([attributes.index(name) for name in table["attribute"]], int)
    cube = np.full((layer.max(initial=0) + 1, len(attributes), folds, len(seeds)), np.nan)
    cube[layer, attribute, table["fold"].to_numpy(), seed] = table[column].cast(pl.Float64)
    return cube
