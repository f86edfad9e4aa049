"""Training the stand-in: split, fit, calibrate, save, and measure on texts it never saw."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.scoring import blending, pretrained
from aligned_probing.scoring.evaluation import agreement
from aligned_probing.scoring.examples import split
from aligned_probing.scoring.finetuning import finetune
from aligned_probing.scoring.kinds import (
    DEFAULT_ENCODER,
    DEFAULT_ENCODER_REVISION,
    DEFAULT_EPOCHS,
    OUTPUTS,
    SCALES,
    SHIPPED_WEIGHTS,
    StandinSettings,
)
from aligned_probing.scoring.network import Network
from aligned_probing.scoring.optimisation import optimise
from aligned_probing.scoring.second_recipe import encoder_learner, train_spelling
from aligned_probing.scoring.standin import StandIn, network_logits, read_weights

log = logging.getLogger(__name__)

MIN_TO_TRAIN = 20  # scores of one attribute on one scale
THRESHOLD = 0.5
WEAK = 0.5  # Pearson's r


def train(
    data: pl.DataFrame,
    output: Path,
    *,
    version: int = 1,
    encoder: str = DEFAULT_ENCODER,
    epochs: float = DEFAULT_EPOCHS,
    seed: int = 0,
    precision: str = "float32",
    device: str = "cpu",
    record: Mapping[str, Any],
) -> pl.DataFrame:
    """Write the stand-in's weights to `output`, and return their accuracy on the test part.

    `data` has `text`, `document`, `scale`, `origin` and any of the six attributes; for version 2
    also `weight` and `drift`. Version 2 resumes from what a run of the record's `recipe` left.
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
    rows, held = parts["train"], parts["calibration"]
    checkpoints = output.parent / "checkpoints" / record.get("recipe", output.name)

    def held_logits(when: str) -> np.ndarray:
        logits = network_logits(network, base.tokenizer, held["text"].to_list(), device, version)
        _report(when, held, logits)
        return logits

    if version == 1:
        for epoch in finetune(network, base.tokenizer, rows, int(epochs), seed, device):
            logits = held_logits(f"Epoch {epoch} of {epochs}")
        arrays = blending.with_ngrams(rows, held, logits)
    else:
        learner = encoder_learner(network, base.tokenizer, precision, seed, device)
        if encoder == DEFAULT_ENCODER:
            network.start_from(read_weights(SHIPPED_WEIGHTS[1]))
        optimise(learner, rows, epochs, seed, checkpoints / "encoder.pt")
        logits = held_logits("Trained")
        spelling = train_spelling(rows, seed, device, checkpoints / "spelling.pt")
        blend = blending.fit(held, logits, spelling.logits(held["text"].to_list()))
        arrays = spelling.trained_arrays() | blend
    about = {
        "encoder": encoder,
        "revision": base.revision,
        "epochs": epochs,
        "seed": seed,
        "trained": trained,
        "texts": {name: len(part) for name, part in parts.items()},
    }
    if version > 1:
        about["version"] = version
    storage.write_arrays(network.trained_arrays() | arrays, output, {**record, "standin": about})
    table = accuracy(output, parts["test"], device)
    shutil.rmtree(checkpoints, ignore_errors=True)
    return table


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
    """The model of spelling would hide a network that has learnt nothing, so measure it alone."""
    predicted = pl.DataFrame(expit(logits), schema=OUTPUTS, orient="row")
    r = agreement(held, predicted, OUTPUTS, THRESHOLD).select(pl.mean("pearson")).item() or 0
    log.info(f"{epoch}: the network's mean r on the calibration part is {r:.3f}.")
    if r < WEAK:
        log.warning("The network has learnt little. Try more texts, another seed or encoder.")
