"""Probe results as curves over layers, and curves of unequal depth on one grid."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from aligned_probing.evidence.statistics import bootstrap, matching
from aligned_probing.probing import metrics

THIRDS = ("lower", "middle", "upper")
LOWER, MIDDLE, UPPER = range(3)
RESAMPLES = 500  # fewer than for behaviour: each one costs a correlation for every probe


@dataclass(frozen=True)
class Strengths:
    """One scenario's probes for several *lines*: models, or their controls.

    An undefined probe above the embeddings takes its attribute's fold out of every line and layer,
    so that all points of a figure average the same things. The embeddings and the baselines have
    no such say: a layer that lacks any probe that counts is a gap. A line that is all gaps is
    dropped. `left_out` says what went.
    """

    attributes: list[str]
    folds: np.ndarray  # (attributes, folds): those that count
    values: dict[str, np.ndarray]  # (layers, attributes, folds, seeds)
    left_out: list[str]

    @classmethod
    def of(
        cls,
        tables: Mapping[str, pl.DataFrame],
        attributes: Sequence[str],
        column: str = "pearson",
        baselines: Collection[str] = (),
        depths: Mapping[str, int] | None = None,
    ) -> "Strengths":
        """`depths` has the last layer of each line of which only some layers are probed."""
        folds = 1 + max(max(table["fold"], default=0) for table in tables.values())
        cubes = {
            line: _cube(table, attributes, folds, column, (depths or {}).get(line, 0))
            for line, table in tables.items()
        }
        usable = np.ones((len(attributes), folds), bool)
        for cube in (cube[1:] for line, cube in cubes.items() if line not in baselines):
            usable &= np.isfinite(cube[np.isfinite(cube).any((1, 2, 3))]).all((0, 3))
        left_out = []
        for line, cube in list(cubes.items()):
            live = np.isfinite(cube).any((1, 2, 3)) & np.isfinite(cube[:, usable]).all((1, 2))
            cube[~live] = np.nan
            if not live.any():
                left_out.append(line)
                del cubes[line]
            elif gaps := sorted({*np.flatnonzero(~live).tolist()} & {*tables[line]["layer"]}):
                left_out.append(f"layer {', '.join(map(str, gaps))} of {line}")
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
        return aligned_by_third([self.values[line].mean((1, 3)) for line in lines]).mean(0)


def resampled(
    predicted: np.ndarray,
    labels: np.ndarray,
    fold: np.ndarray,
    counted: np.ndarray,
    groups: bootstrap.Groups = None,
    measure: str = "pearson",
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Strength under the bootstrap: (layers, attributes, draws).

    As in the probe table, the `measure` (pearson, spearman or auroc) is taken within each fold and
    seed and then averaged, since each probe has its own offset. AUROC is missing unless the labels
    are 0 and 1. `predicted` is (seeds, layers, attributes, prompts), `labels` and any `weights`
    (attributes, prompts), `fold` (prompts,), and `counted` (attributes, folds) is
    `Strengths.folds`.
    """
    seeds, layers, attributes, prompts = predicted.shape
    units = np.arange(prompts) if groups is None else groups
    weights = np.isfinite(labels) * np.asarray(1 if weights is None else weights, np.float32)
    drawn = bootstrap.weights(int(units.max()) + 1, np.float32, RESAMPLES)
    draws = np.full((layers, attributes, 1 + RESAMPLES), np.nan)
    ranked = measure == "spearman"
    of_many = bootstrap.auroc_of_many if measure == "auroc" else bootstrap.pearson_of_many
    for attribute in np.flatnonzero(counted.any(1)):
        if measure == "auroc" and not metrics.is_binary(labels[attribute]):
            continue
        by_fold = []
        for number in np.flatnonzero(counted[attribute]):
            rows = np.flatnonzero((fold == number) & (weights[attribute] > 0))
            if len(rows) < bootstrap.MIN_FOR_CORRELATION:
                by_fold.append(np.full((layers, 1 + RESAMPLES), np.nan))
                continue
            x = predicted[:, :, attribute].take(rows, -1).reshape(seeds * layers, -1)
            y, weight = labels[attribute, rows], weights[attribute, rows]
            x, y = (matching.ranks(side, weight) if ranked else side for side in (x, y))
            r = of_many(x, y, drawn[units[rows]] * weight[:, None])
            by_fold.append(r.reshape(seeds, layers, -1).mean(0, float))
        draws[:, attribute] = bootstrap.with_refitting(np.stack(by_fold, 1))
        if groups is not None:
            tested = weights[attribute] * counted[attribute, fold]
            draws[:, attribute] = bootstrap.widened(
                draws[:, attribute], bootstrap.units(tested, groups)
            )
    return draws.clip(0, 1) if measure == "auroc" else draws


def depths(points: int) -> np.ndarray:
    """Relative depth: 0 at the embeddings, 1 at the last layer."""
    return np.linspace(0, 1, points)


def aligned(curves: Sequence[np.ndarray], points: int | None = None) -> np.ndarray:
    """Curves (layers, ...) -> (curves, points, ...), linearly; by default as the deepest."""
    last = (points or max(map(len, curves))) - 1
    stretched = []
    for curve in curves:
        below, rest = np.divmod(np.arange(last + 1) * (len(curve) - 1), max(last, 1))
        share = (rest / max(last, 1)).reshape(-1, *[1] * (curve.ndim - 1))
        stretched.append(curve[below] * (1 - share) + curve[below + (rest > 0)] * share)
    return np.stack(stretched)


def aligned_by_third(curves: Sequence[np.ndarray]) -> np.ndarray:
    """As `aligned`, but each third is made of each curve's own third, and layer 0 stays apart.

    At relative depth, a shallow model's embeddings would reach into a deeper one's lower third.
    """
    points = max(map(len, curves))
    result = np.full((len(curves), points, *curves[0].shape[1:]), np.nan)
    result[:, 0] = [curve[0] for curve in curves]
    for which in range(len(THIRDS)):
        places, parts = third(points, which), [curve[third(len(curve), which)] for curve in curves]
        if all(map(len, parts)):
            result[:, places] = aligned(parts, len(places))
    return result


def third(points: int, which: int | None, shallowest: int | None = None) -> np.ndarray:
    """The layers in one third of 1..L, or in all, for a curve of L + 1 points.

    Under three layers, a third is empty. For curves from `aligned`, `shallowest` is the fewest
    points that any of them had. Places that hold a share of its embeddings are then left out.
    """
    layers = np.arange(1, points)
    layers = layers[layers * ((shallowest or points) - 1) >= points - 1]
    return layers if which is None else layers[(3 * layers - 1) // max(points - 1, 1) == which]


def peak_layer(curve: np.ndarray, which: int, shallowest: int | None = None) -> int | None:
    """Where a curve (layers,) is highest within a third."""
    layers = third(len(curve), which, shallowest)
    layers = layers[np.isfinite(curve[layers])]
    return int(layers[curve[layers].argmax()]) if len(layers) else None


def peaks(curves: np.ndarray, shallowest: int | None = None) -> np.ndarray:
    """(layers, ...) -> (thirds, ...): the highest value in each."""
    parts = (curves[third(len(curves), which, shallowest)] for which in range(3))
    return np.stack([np.fmax.reduce(part, initial=np.nan) for part in parts])


def peak(curves: np.ndarray) -> np.ndarray:
    """(layers, ...) -> (...): the highest value above the embeddings."""
    return np.fmax.reduce(peaks(curves))


def lead_of_lower_third(curves: np.ndarray) -> np.ndarray:
    """(layers, ...) -> (...): the peak of the lower third minus the higher of the other two."""
    lower, middle, upper = peaks(curves)
    return lower - np.fmax(middle, upper)


def level(
    curves: np.ndarray, which: int | None = None, shallowest: int | None = None
) -> np.ndarray:
    """(layers, ...) -> (...): the mean over a third, or over 1..L. A gap makes it missing."""
    part = curves[third(len(curves), which, shallowest)]
    return part.mean(0) if len(part) else np.full(curves.shape[1:], np.nan)


def levels(curves: Sequence[np.ndarray], which: int | None = None) -> np.ndarray:
    """Curves (layers, ...) -> (curves, ...): each one's `level`, over the same relative depths.

    This is for differences between models: a shallow one's own third lies deeper, on average.
    """
    return level(aligned(curves).swapaxes(0, 1), which, min(map(len, curves)))


def _cube(
    table: pl.DataFrame, attributes: Sequence[str], folds: int, column: str, depth: int
) -> np.ndarray:
    layer = table["layer"].cast(pl.Int64).fill_null(0).to_numpy()
    seeds, seed = np.unique(table["seed"].cast(pl.Int64).fill_null(0), return_inverse=True)
    attribute = np.array([attributes.index(name) for name in table["attribute"]], int)
    cube = np.full((layer.max(initial=depth) + 1, len(attributes), folds, len(seeds)), np.nan)
    cube[layer, attribute, table["fold"].to_numpy(), seed] = table[column].cast(pl.Float64)
    return cube
