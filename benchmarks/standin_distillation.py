"""A small trial of distilling a larger encoder into the stand-in's, as CSV.

Teacher and student get one epoch on the same 800 texts. A second student also gets 300
further texts with the teacher's scores. All are measured on 400 texts of the calibration part.
"""

import polars as pl
from scipy.special import expit
from standin_data import split_from_arguments
from transformers import AutoModel

from aligned_probing.scoring import pretrained
from aligned_probing.scoring.evaluation import agreement
from aligned_probing.scoring.finetuning import finetune
from aligned_probing.scoring.kinds import DEFAULT_ENCODER, OUTPUTS
from aligned_probing.scoring.network import Network
from aligned_probing.scoring.standin import network_logits

TEACHER = "sentence-transformers/all-mpnet-base-v2"

texts = split_from_arguments(__doc__).filter(pl.col("origin") != "generation")
drawn = texts.filter(part="train").sample(1100, shuffle=True, seed=0)
labelled, further = drawn[:800], drawn[800:]
held = texts.filter(part="calibration").sample(400, seed=0)


def fit(name, encoder, rows):
    base = pretrained.load(AutoModel, encoder, None, attn_implementation="eager")
    network = Network(base.model, len(OUTPUTS))
    list(finetune(network, base.tokenizer, rows, epochs=1, seed=0, device="cpu"))

    def predict(rows):
        logits = network_logits(network, base.tokenizer, rows["text"].to_list(), "cpu", 1)
        return pl.DataFrame(expit(logits), schema=OUTPUTS)

    r = agreement(held, predict(held), OUTPUTS, 0.5)["pearson"]
    print(f"{name},{r[:6].mean():.3f},{r[6:].mean():.3f}", flush=True)
    return predict


print("model,r on the 2020 scale,r on the 2024 scale")
fit("student", DEFAULT_ENCODER, labelled)
teacher = fit("teacher", TEACHER, labelled)
fit("distilled", DEFAULT_ENCODER, pl.concat([labelled, further.with_columns(teacher(further))]))
