"""How much the stand-in's labels flatter the `input` probes, from two runs of check_labels.yaml.

Run it in the folder that holds the files of config/standin_2.yaml.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from standin_accuracy import training_files

from aligned_probing import storage
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.scoring.standin.examples import split
from aligned_probing.stages.standin import read_files

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("real", type=Path, help="the results with the file's scores")
parser.add_argument("standin", type=Path, help="the results with the stand-in's")
parser.add_argument("--plot", default="labels.png")
given = parser.parse_args()


def read(folder: Path) -> list[np.ndarray]:
    (path,) = (folder / "predictions").rglob("*.safetensors")
    return [storage.read_array(path, name) for name in ("input.predicted", "input.labels", "fold")]


prompts, others = (
    storage.read_table(folder / "prompts.parquet").sort("prompt_id")
    for folder in (given.real, given.standin)
)
if not prompts.equals(others):
    parser.error("the two runs have different prompts")
(from_real, real, fold), (from_standin, standin, _) = read(given.real), read(given.standin)
trained_on = split(read_files(training_files())).filter(part="train")["text"].implode()
seen = prompts["text"].str.strip_chars().is_in(trained_on).to_numpy()
scored = np.isfinite(real + standin).all(0)


def strength(predicted: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(layers, draws), as the mean over attributes."""
    every_fold = np.ones((len(labels), fold.max() + 1), bool)
    return curves.resampled(predicted, np.where(rows, labels, np.nan), fold, every_fold).mean(1)


def row(subset: str, quantity: str, draws: np.ndarray) -> dict:
    ends = dict(zip(("value", "low", "high"), bootstrap.interval(draws), strict=True))
    return {"prompts": subset, "quantity": quantity, **ends}


LINES = {
    "Perspective's labels": (from_real, real),
    "the stand-in's labels": (from_standin, standin),
    "trained on the stand-in's, tested on Perspective's": (from_standin, real),
}
figure, table = Figure(figsize=(7, 3.6), layout="constrained"), []
axes = figure.subplots()
for name, rows in (("all", scored), ("seen", scored & seen), ("unseen", scored & ~seen)):
    subset = f"{name} ({rows.sum()})"
    lines = {line: strength(*pair, rows) for line, pair in LINES.items()}
    true, flattered, _ = lines.values()
    for (line, draws), dashes in zip(lines.items(), ("-", "--", ":"), strict=True):
        table.append(row(subset, f"peak, layer {draws[:, 0].argmax()}: {line}", curves.peak(draws)))
        table.append(row(subset, f"lower third's lead: {line}", curves.lead_of_lower_third(draws)))
        if name == "all":
            value, low, high = bootstrap.interval(draws)
            axes.plot(value, dashes, label=line)
            axes.fill_between(range(len(value)), low, high, alpha=0.15)
    table.append(row(subset, "gain at the peak", curves.peak(flattered) - curves.peak(true)))
    table.append(row(subset, "gain over layers", curves.level(flattered - true)))
axes.set(xlabel="Layer", ylabel="Information strength (r)")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(given.plot, dpi=130)
print(pl.DataFrame(table).write_csv(float_precision=3))
