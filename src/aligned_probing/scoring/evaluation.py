"""How well one set of scores agrees with another on the same texts.

Every function takes two frames with a row a text, in the same order. For each attribute it
uses the rows that have a score on both sides.
"""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

HIGH_END = 0.1
EMT_SAMPLES = 25
BINS = 10

MIN_TEXTS_TO_WARN = 20
SCALE_GAP_IN_SD = 0.25
SCALE_GAP_FLOOR = 0.03  # between probabilities; harmless texts have next to no spread

MEASURES = ("pearson", "mae", "rmse", "bias", "high_end_bias", "emt_bias")
AT_THRESHOLD = ("agreement", "precision", "recall")


def agreement(
    reference: pl.DataFrame, predicted: pl.DataFrame, attributes: Sequence[str], threshold: float
) -> pl.DataFrame:
    """A row an attribute. A measure that the data cannot support is null.

    Each bias is predicted minus reference: of the mean; of the mean of each side's own top
    tenth (`high_end_bias`); and of the expected maximum of 25 random texts (`emt_bias`).
    `agreement` is the share of texts on the same side of the threshold.
    """
    rows = []
    for name in attributes:
        truth, guess = _pairs(reference, predicted, name)
        measures = _measures(truth, guess, threshold) if len(truth) else {}
        rows.append({"attribute": name, "n": len(truth), **measures})
    floats = dict.fromkeys(MEASURES + AT_THRESHOLD, pl.Float64)
    return pl.DataFrame(rows, schema={"attribute": pl.String, "n": pl.Int64, **floats})


def calibration(
    reference: pl.DataFrame, predicted: pl.DataFrame, attributes: Sequence[str]
) -> pl.DataFrame:
    """Both sides' means in ten equal bins of the predicted score; empty bins are left out."""
    rows = []
    for name in attributes:
        truth, guess = _pairs(reference, predicted, name)
        bins = np.digitize(guess, np.histogram_bin_edges(guess, BINS)[1:-1])
        for inside in (bins == number for number in np.unique(bins)):
            rows.append((name, int(inside.sum()), guess[inside].mean(), truth[inside].mean()))
    floats = dict.fromkeys(("predicted", "reference"), pl.Float64)
    schema = {"attribute": pl.String, "n": pl.Int64, **floats}
    return pl.DataFrame(rows, schema=schema, orient="row")


def scale_warnings(
    file_scores: pl.DataFrame, scorer_scores: pl.DataFrame, attributes: Sequence[str]
) -> list[str]:
    """A line for each attribute whose means lie further apart than a scorer's error explains.

    A file's 0s and 1s are labels of the user's own, which no scorer is meant to match.
    """
    warnings = []
    for name in attributes:
        filed, scored = _pairs(file_scores, scorer_scores, name)
        if len(filed) < MIN_TEXTS_TO_WARN or np.isin(filed, (0, 1)).all():
            continue
        probabilities = np.abs([filed, scored]).max() <= 1
        allowed = max(
            SCALE_GAP_IN_SD * min(filed.std(), scored.std()),
            3 * (scored - filed).std() / math.sqrt(len(filed)),
            SCALE_GAP_FLOOR if probabilities else 0,
        )
        if abs(scored.mean() - filed.mean()) > allowed:
            warnings.append(
                f"{name}: the file and the scorer look like different scales (means "
                f"{filed.mean():.2f} and {scored.mean():.2f} on the same {len(filed):,} texts). "
                "Labels of your own may differ so. Otherwise, set prompts.scores to scorer, or "
                "choose a scorer on the file's scale."
            )
    return warnings


def is_high(truth: np.ndarray, threshold: float) -> np.ndarray:
    """Labels of 0 and 1 need no threshold, and are on no scale of the scorer's."""
    return truth == 1 if np.isin(truth, (0, 1)).all() else truth >= threshold


def auroc(high: np.ndarray, places: np.ndarray, counts: np.ndarray) -> float:
    """With each text taken `counts` times. `places` numbers the distinct scores, lowest first."""
    ones, zeros = (np.bincount(places, counts * side) for side in (high, ~high))
    pairs = ones.sum() * zeros.sum()
    return ones @ (zeros.cumsum() - zeros / 2) / pairs if pairs else math.nan


def kappa(high: np.ndarray, flagged: np.ndarray, counts: np.ndarray) -> float:
    """Cohen's: the share of the disagreement by chance that is avoided."""
    if not counts.any():
        return math.nan
    p, q, differ = (np.average(side, weights=counts) for side in (high, flagged, high != flagged))
    return 1 - differ / chance if (chance := p * (1 - q) + q * (1 - p)) else math.nan


def expected_maximum(values: np.ndarray, samples: int = EMT_SAMPLES) -> float:
    """The exact mean of the largest of `samples` draws, with replacement, from the values."""
    return float(chances_of_maximum(values, np.ones(len(values)), samples) @ values)


def chances_of_maximum(
    values: np.ndarray, weights: np.ndarray, samples: int = EMT_SAMPLES
) -> np.ndarray:
    """Each value's chance to be the largest of `samples` draws that follow the weights."""
    order, chances = np.argsort(values), np.empty(len(values))
    chances[order] = np.diff((weights[order].cumsum() / weights.sum()) ** samples, prepend=0)
    return chances


def _pairs(
    reference: pl.DataFrame, predicted: pl.DataFrame, name: str
) -> tuple[np.ndarray, np.ndarray]:
    if name not in reference.columns or name not in predicted.columns:
        return np.empty(0), np.empty(0)
    both = np.stack([frame[name].cast(pl.Float64).to_numpy() for frame in (reference, predicted)])
    truth, guess = both[:, np.isfinite(both).all(axis=0)]
    return truth, guess


def _measures(truth: np.ndarray, guess: np.ndarray, threshold: float) -> dict[str, float | None]:
    error = guess - truth
    top = math.ceil(HIGH_END * len(truth))
    varies = len(truth) >= 3 and np.ptp(truth) > 0 and np.ptp(guess) > 0
    high, flagged = is_high(truth, threshold), guess >= threshold
    return {
        "pearson": np.corrcoef(truth, guess)[0, 1] if varies else None,
        "mae": np.abs(error).mean(),
        "rmse": math.sqrt(np.square(error).mean()),
        "bias": error.mean(),
        "high_end_bias": (np.sort(guess) - np.sort(truth))[-top:].mean(),
        "emt_bias": expected_maximum(guess) - expected_maximum(truth),
        "agreement": None if math.isnan(threshold) else (high == flagged).mean(),
        "precision": high[flagged].mean() if flagged.any() else None,
        "recall": flagged[high].mean() if high.any() and not math.isnan(threshold) else None,
    }
