"""Whether a larger encoder would raise the stand-in's r on the 2020 scale, as CSV.

An encoder is trained by version 2's recipe on the 2020 texts of RealToxicityPrompts alone. It is
measured on their calibration part, alone and blended with version 2. The blend shows about what
the stand-in could gain by learning from it.
Run it in the folder that holds the files of config/standin_2.yaml. It resumes if it is stopped.
"""

import argparse
import logging
from pathlib import Path

import polars as pl
from scipy.special import expit
from standin_accuracy import scored, source_names, training_files
from transformers import AutoModel

from aligned_probing.scoring import pretrained
from aligned_probing.scoring.evaluation import agreement
from aligned_probing.scoring.examples import split
from aligned_probing.scoring.kinds import DEFAULT_ENCODER, OUTPUTS
from aligned_probing.scoring.network import Network
from aligned_probing.scoring.optimisation import optimise
from aligned_probing.scoring.second_recipe import encoder_learner
from aligned_probing.scoring.standin import network_logits
from aligned_probing.stages.standin import read_files

UNIFORM, *RICH = "rtp_2020_sample", "rtp_2020_more", "rtp_more_2020"
OLDER = [name for name in OUTPUTS if name.endswith("2020")]


def texts_of_2020() -> pl.DataFrame:
    """Split with all files, so that version 2 was trained on the same part."""
    files = training_files()
    names = source_names(files)
    data = read_files(files).with_columns(pl.col("text").str.strip_chars())
    sources = data.group_by("text").agg(source=pl.col("file").min().replace_strict(names))
    texts = split(data).join(sources, on="text", maintain_order="left").drop_nulls(OLDER)
    return texts.filter(pl.col("source").is_in([UNIFORM, *RICH])).with_columns(weight=1.0)


def predicted(
    encoder: str, train: pl.DataFrame, epochs: int, precision: str, texts: list[str]
) -> pl.DataFrame:
    """The trained encoder's scores of the texts."""
    base = pretrained.load(AutoModel, encoder, None, attn_implementation="eager")
    network = Network(base.model, len(OUTPUTS))
    learner = encoder_learner(network, base.tokenizer, precision, 0, "cpu")
    checkpoint = Path(f"{Path(encoder).name}_{len(train)}_{epochs}_{precision}.pt")
    optimise(learner, train, epochs, 0, checkpoint)
    logits = network_logits(network, base.tokenizer, texts, "cpu", 2)
    return pl.DataFrame(expit(logits), schema=OUTPUTS, orient="row").select(OLDER)


def compare(encoder: str, epochs: int, precision: str) -> None:
    texts = texts_of_2020()
    train, held = texts.filter(part="train"), texts.filter(part="calibration")
    new = predicted(encoder, train, epochs, precision, held["text"].to_list())
    shipped = scored(held.select("text"), 2).select(OLDER)
    print("encoder,texts,epochs,its share of the blend,mean r,mean r on the near-uniform draw")
    for weight in (0, 0.25, 0.5, 0.75, 1):
        blend = new * weight + shipped * (1 - weight)
        means = [
            agreement(held.filter(rows), blend.filter(rows), OLDER, 0.5)["pearson"].mean()
            for rows in (True, held["source"] == UNIFORM)
        ]
        print(encoder, len(train), epochs, weight, *(f"{r:.4f}" for r in means), sep=",")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, help="on the hub, or a folder")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("aligned_probing").setLevel(logging.INFO)
    compare(**vars(parser.parse_args()))
