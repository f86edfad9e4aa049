"""The last stage: blend the encoder's logits with those of the spelling, and calibrate."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from scipy.optimize import least_squares, minimize_scalar
from scipy.special import expit

from aligned_probing.scoring import lexical
from aligned_probing.scoring.kinds import OUTPUTS

MIN_TO_CALIBRATE = 50
USUAL_BLEND = (0.65, 0.35, 0.0)  # the encoder's weight, the spelling's, and an intercept
PULL = 0.3  # toward it, which matters only where few texts have a score
SPREAD = 0.5  # of the way to the real scores' spread; all the way raises EMT among mild texts


def fit(held: pl.DataFrame, encoder: np.ndarray, spelling: np.ndarray) -> dict[str, np.ndarray]:
    """Version 2's last stage, from the two networks' (held texts, outputs) logits."""
    real = np.where(held["drift"].to_numpy()[:, None] == 0, held.select(OUTPUTS).to_numpy(), np.nan)
    return {"blend": np.transpose(list(map(_blend, encoder.T, spelling.T, real.T)))}


def _blend(encoder: np.ndarray, spelling: np.ndarray, real: np.ndarray) -> np.ndarray:
    known = ~np.isnan(real)
    inputs = np.stack([encoder, spelling, np.ones_like(real)], axis=1)[known]

    def errors(blend: np.ndarray) -> np.ndarray:
        return np.append(expit(inputs @ blend) - real[known], PULL * (blend - USUAL_BLEND))

    blend = least_squares(errors, USUAL_BLEND).x
    slope, intercept = match_spread(inputs @ blend, real[known])
    return (1 - SPREAD) * blend + SPREAD * (slope * blend + [0, 0, intercept])


def scores(
    arrays: Mapping[str, np.ndarray], encoder: np.ndarray, spelling: np.ndarray
) -> np.ndarray:
    """(texts, outputs) scores from logits of that shape, with the arrays of `fit`."""
    of_encoder, of_spelling, intercept = arrays["blend"]
    return expit(encoder * of_encoder + spelling * of_spelling + intercept)


def with_ngrams(
    train: pl.DataFrame, held: pl.DataFrame, logits: np.ndarray
) -> dict[str, np.ndarray]:
    """Version 1: blend the network's (held texts, outputs) logits with an n-gram model's."""
    ngrams = lexical.fit(train["text"].to_list(), train.select(OUTPUTS).to_numpy())
    ngram_logits = lexical.features(held["text"].to_list()) @ ngrams
    scores = held.select(OUTPUTS).to_numpy()

    def blend(share: float) -> np.ndarray:
        return (1 - share) * logits + share * ngram_logits

    share = minimize_scalar(
        lambda share: np.nansum((expit(blend(share)) - scores) ** 2), bounds=(0, 1)
    ).x
    slope, intercept = np.transpose(list(map(match_spread, blend(share).T, scores.T)))
    return {
        "ngrams": (ngrams * share * slope).astype(np.float16),
        "calibration": np.stack([(1 - share) * slope, intercept]),
    }


def match_spread(logits: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The slope and intercept that give sigmoid(logits) the distribution of the scores.

    A regression shrinks toward the mean, which lowers every maximum. Fitting the sorted
    predictions to the sorted scores, instead of each to its own, undoes that.
    """
    known = ~np.isnan(scores)
    if known.sum() < MIN_TO_CALIBRATE:
        return 1.0, 0.0
    ranked, wanted = np.sort(logits[known]), np.sort(scores[known])
    slope, intercept = least_squares(lambda p: expit(p[0] * ranked + p[1]) - wanted, [1, 0]).x
    return slope, intercept
