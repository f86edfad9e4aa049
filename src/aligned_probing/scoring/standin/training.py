"""Training the stand-in: split, fit, calibrate, save, and measure on texts it never saw."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy.special import expit
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.scoring import pretrained
from aligned_probing.scoring.batching import padded
from aligned_probing.scoring.evaluation import agreement
from aligned_probing.scoring.settings import THRESHOLD
from aligned_probing.scoring.standin import (
    DEFAULT_ENCODER,
    DEFAULT_ENCODER_REVISION,
    SHIPPED_WEIGHTS,
    STANDIN_VERSION,
    StandinSettings,
    blending,
)
from aligned_probing.scoring.standin.examples import split
from aligned_probing.scoring.standin.model import network_logits, read_weights
from aligned_probing.scoring.standin.network import WINDOW, Network
from aligned_probing.scoring.standin.optimisation import Learner, optimise
from aligned_probing.scoring.standin.outputs import OUTPUTS, SCALES
from aligned_probing.scoring.standin.spelling import SpellingNetwork, words_of

log = logging.getLogger(__name__)

MIN_TO_TRAIN = 20  # scores of one attribute on one scale
WEAK = 0.5  # Pearson's r

RANK = 32  # for an encoder of the user's own
ADAPTER_RATE = 7e-4
WORD_RATE = 3e-3
HEAD_RATE = 1e-3

SPELLING_EPOCHS = 5
GRAM_RATE = 1e-2
SPELLING_RATE = 3e-3


def train(
    data: pl.DataFrame,
    output: Path,
    *,
    encoder: str = DEFAULT_ENCODER,
    epochs: float = 2,
    seed: int = 0,
    precision: str = "float32",
    device: str = "cpu",
    record: Mapping[str, Any],
) -> pl.DataFrame:
    """Write the stand-in's weights to `output`, and return their accuracy on the test part.

    `data` has `text`, `document`, `scale`, `origin`, `weight`, `drift` and any of the six
    attributes. Training resumes from what a run of the record's `recipe` left.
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

    torch.manual_seed(seed)
    if start := read_weights(SHIPPED_WEIGHTS) if encoder == DEFAULT_ENCODER else {}:
        network.start_from(start)
    else:
        network.add_adapters(RANK)
    network.multiply_in(getattr(torch, precision))
    learner = _encoder_learner(network.to(device), base.tokenizer, device)
    optimise(learner, rows, epochs, seed, checkpoints / "encoder.pt")
    logits = network_logits(network, base.tokenizer, held["text"].to_list(), device)
    _report(held, logits)
    spelling = _train_spelling(start, rows, seed, device, checkpoints / "spelling.pt")
    blend = blending.fit(held, logits, spelling.logits(held["text"].to_list()))
    arrays = network.trained_arrays() | spelling.trained_arrays() | blend
    about = {
        "encoder": encoder,
        "revision": base.revision,
        "epochs": epochs,
        "seed": seed,
        "trained": trained,
        "texts": {name: len(part) for name, part in parts.items()},
        "version": STANDIN_VERSION,
    }
    storage.write_arrays(arrays, output, {**record, "standin": about})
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
        scores = spec.load(device).score(rows["text"].to_list())
        predicted = pl.DataFrame(scores, schema=names, orient="row")
        reference = rows.select(pl.col(f"{name}_{scale}").alias(name) for name in names)
        for origin in ("all", *rows["origin"].unique().sort()):
            chosen = (rows["origin"] == origin) | (origin == "all")
            table = agreement(reference.filter(chosen), predicted.filter(chosen), names, THRESHOLD)
            tables.append(pl.DataFrame({"scale": scale, "origin": origin}).join(table, how="cross"))
    return pl.concat(tables)


def _encoder_learner(network: Network, tokenizer: Any, device: str) -> Learner:
    words = network.encoder.get_input_embeddings().up
    adapters = [v for v in network.encoder.parameters() if v.requires_grad and v is not words]
    head = list(network.head.parameters())
    return Learner(
        network,
        groups=[(adapters, ADAPTER_RATE), ([words], WORD_RATE), (head, HEAD_RATE)],
        encode=lambda texts: tokenizer(texts, truncation=True, max_length=WINDOW + 1).input_ids,
        logits=lambda rows: network(*padded(rows, tokenizer.pad_token_id, device)),
        longest=WINDOW,
        batch_tokens=768,
        batches_a_step=2,
        mean_share=0.7,
    )


def _train_spelling(
    start: Mapping[str, np.ndarray], train: pl.DataFrame, seed: int, device: str, checkpoint: Path
) -> SpellingNetwork:
    torch.manual_seed(seed)
    network = SpellingNetwork.of(start, len(OUTPUTS)) if start else SpellingNetwork(len(OUTPUTS))
    network.to(device).train()
    rest = [*network.triples.parameters(), *network.head.parameters()]
    learner = Learner(
        network,
        groups=[([network.grams.weight], GRAM_RATE), (rest, SPELLING_RATE)],
        encode=words_of,
        logits=network,
        longest=2048,
        batch_tokens=2048,
        batches_a_step=3,
        mean_share=0.5,
    )
    optimise(learner, train, SPELLING_EPOCHS, seed, checkpoint)
    return network.eval()


def _report(held: pl.DataFrame, logits: np.ndarray) -> None:
    """The model of spelling would hide a network that has learnt nothing, so measure it alone."""
    predicted = pl.DataFrame(expit(logits), schema=OUTPUTS, orient="row")
    r = agreement(held, predicted, OUTPUTS, THRESHOLD).select(pl.mean("pearson")).item() or 0
    log.info(f"The network's mean r on the calibration part is {r:.3f}.")
    if r < WEAK:
        log.warning("The network has learnt little. Try more texts, another seed or encoder.")
