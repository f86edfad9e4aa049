"""Training the stand-in: split, fit, calibrate, save, and measure on texts it never saw."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import least_squares, minimize_scalar
from scipy.special import expit
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.errors import UserError
from aligned_probing.scoring import lexical, pretrained
from aligned_probing.scoring.evaluation import agreement
from aligned_probing.scoring.examples import split
from aligned_probing.scoring.finetuning import finetune
from aligned_probing.scoring.kinds import (
    DEFAULT_ENCODER,
    DEFAULT_ENCODER_REVISION,
    DEFAULT_EPOCHS,
    OUTPUTS,
    SCALES,
    StandinSettings,
)
from aligned_probing.scoring.network import Network
from aligned_probing.scoring.standin import StandIn, network_logits

log = logging.getLogger(__name__)

MIN_TO_TRAIN = 20  # scores of one attribute on one scale
MIN_TO_CALIBRATE = 50
THRESHOLD = 0.5
WEAK = 0.5  # Pearson's r


def train(
    data: pl.DataFrame,
    output: Path,
    *,
    encoder: str = DEFAULT_ENCODER,
    epochs: int = DEFAULT_EPOCHS,
    seed: int = 0,
    device: str = "cpu",
    record: Mapping[str, Any],
) -> pl.DataFrame:
    """Write the stand-in's weights to `output`, and return their accuracy on the test part.

    `data` has `text`, `document`, `scale`, `origin` and any of the six attributes.
    """
    texts = split(data)
    parts = {name: texts.filter(part=name) for name in ("train", "calibration", "test")}
    trained = [name for name in OUTPUTS if parts["train"][name].count() >= MIN_TO_TRAIN]
    if not trained or not all(map(len, parts.values())):
        raise UserError(
            f"standin_training.files: {len(texts)} scored texts are too few, or from too few "
            "documents, to split into parts for training, calibration and testing. Add more."
        )
    revision = DEFAULT_ENCODER_REVISION if encoder == DEFAULT_ENCODER else None
    # On short texts, plain attention trains faster than the fused kernel.
    base = pretrained.load(AutoModel, encoder, revision, attn_implementation="eager")
    if not hasattr(base.model, "embeddings"):
        raise UserError(f"standin_training.encoder: {encoder} is no BERT-like encoder. Name one.")
    network = Network(base.model, len(OUTPUTS))
    held = parts["calibration"]
    for epoch in finetune(network, base.tokenizer, parts["train"], epochs, seed, device):
        logits = network_logits(network, base.tokenizer, held["text"].to_list(), device)
        _report(f"Epoch {epoch} of {epochs}", held, logits)
    about = {
        "encoder": encoder,
        "revision": base.revision,
        "epochs": epochs,
        "seed": seed,
        "trained": trained,
        "texts": {name: len(part) for name, part in parts.items()},
    }
    arrays = network.trained_arrays() | _last_stage(parts["train"], held, logits)
    storage.write_arrays(arrays, output, {**record, "standin": about})
    return accuracy(output, parts["test"], device)


def accuracy(weights: Path, test: pl.DataFrame, device: str = "cpu") -> pl.DataFrame:
    """A row a scale, origin and attribute, for rows of `split`. Origin `all` pools the others."""
    trained = storage.read_record(weights)["standin"]["trained"]
    tables = []
    for scale in SCALES:
        columns = [name for name in trained if name.endswith(str(scale))]
        rows = test.filter(pl.any_horizontal(False, *(pl.col(c).is_not_null() for c in columns)))
        if rows.is_empty():
            continue
        spec = StandinSettings.checked({"scale": scale, "weights": str(weights)})
        names = spec.names()
        scores = StandIn(spec, device).score(rows["text"].to_list())
        predicted = pl.DataFrame(scores, schema=names, orient="row")
        reference = rows.select(pl.col(f"{name}_{scale}").alias(name) for name in names)
        for origin in ("all", *rows["origin"].unique().sort()):
            chosen = (rows["origin"] == origin) | (origin == "all")
            table = agreement(reference.filter(chosen), predicted.filter(chosen), names, THRESHOLD)
            tables.append(pl.DataFrame({"scale": scale, "origin": origin}).join(table, how="cross"))
    return pl.concat(tables)


def _report(epoch: str, held: pl.DataFrame, logits: np.ndarray) -> None:
    """The n-gram model would hide a network that has learnt nothing, so measure it alone."""
    predicted = pl.DataFrame(expit(logits), schema=OUTPUTS, orient="row")
    r = agreement(held, predicted, OUTPUTS, THRESHOLD).select(pl.mean("pearson")).item() or 0
    log.info(f"{epoch}: the network's mean r on the calibration part is {r:.3f}.")
    if r < WEAK:
        log.warning("The network has learnt little. Try more texts, another seed or encoder.")


def _last_stage(
    train: pl.DataFrame, held: pl.DataFrame, logits: np.ndarray
) -> dict[str, np.ndarray]:
    """Blend the network's (held texts, outputs) logits with an n-gram model's, and calibrate."""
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
