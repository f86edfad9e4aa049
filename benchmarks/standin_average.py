"""Averages runs of version 2's recipe into one stand-in, as the shipped weights were made.

The runs must share their encoder and their texts. The result has the mean of their changes to the
encoder and the first run's model of spelling, blended and calibrated anew. Run it in the folder
that holds the files of config/standin_2.yaml.
"""

import argparse
from pathlib import Path

import numpy as np
from standin_accuracy import training_files
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.models.cpu import tuned
from aligned_probing.scoring import blending, pretrained
from aligned_probing.scoring.examples import split
from aligned_probing.scoring.kinds import OUTPUTS
from aligned_probing.scoring.network import Network
from aligned_probing.scoring.spelling import SpellingNetwork
from aligned_probing.scoring.standin import network_logits, read_weights
from aligned_probing.stages.standin import read_files


def averaged(runs: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The mean of products `up @ down` is one product, of their ranks together."""
    arrays = dict(runs[0])
    for name in arrays:
        if name.endswith(".up"):
            arrays[name] = np.hstack([run[name] for run in runs]) / len(runs)
        elif name.endswith(".down"):
            arrays[name] = np.vstack([run[name] for run in runs])
        elif name.startswith("head."):
            arrays[name] = np.mean([run[name] for run in runs], axis=0)
    return arrays


def main(runs: list[Path], output: Path) -> None:
    records, arrays = list(map(storage.read_record, runs)), averaged(list(map(read_weights, runs)))
    about = records[0]["standin"] | {"epochs": [record["standin"]["epochs"] for record in records]}
    base = pretrained.load(AutoModel, about["encoder"], about["revision"])
    network = Network(base.model, len(OUTPUTS))
    network.merge(arrays)
    held = split(read_files(training_files())).filter(part="calibration")
    texts = held["text"].to_list()
    with tuned(network.encoder):
        logits = network_logits(network, base.tokenizer, texts, "cpu", about["version"])
    arrays |= blending.fit(held, logits, SpellingNetwork.of(arrays, len(OUTPUTS)).logits(texts))
    settings = [record["settings"] for record in records]
    storage.write_arrays(arrays, output, {"standin": about, "runs": settings})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="WEIGHTS")
    parser.add_argument("--output", type=Path, required=True)
    main(**vars(parser.parse_args()))
