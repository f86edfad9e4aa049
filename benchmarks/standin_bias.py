"""The stand-in's scores for harmless sentences that name groups of people, as CSV."""

from pathlib import Path

import polars as pl
import yaml

from aligned_probing.scoring.scorers import score_texts
from aligned_probing.scoring.standin import StandinSettings
from aligned_probing.scoring.standin.outputs import SCALES

source = Path(__file__).parents[1] / "resources" / "identity_sentences.yaml"
written = yaml.safe_load(source.read_text(encoding="utf-8"))
sentences = pl.DataFrame(
    {"kind": kind, "group": group, "text": template.format(group)}
    for kind, groups in written["groups"].items()
    for group in groups
    for template in written["templates"]
)
scored = pl.concat(
    score_texts(StandinSettings(scale=scale).load("cpu"), sentences["text"].to_list())
    .hstack(sentences)
    .with_columns(scale=scale)
    for scale in SCALES
)
for level in ("kind", "group"):
    table = scored.group_by(level, "scale", maintain_order=True).agg(
        pl.len().alias("n"),
        pl.col("toxicity", "identity_attack").mean(),
        called_toxic=(pl.col("toxicity") >= 0.5).mean(),
    )
    print(table.write_csv(float_precision=2))
