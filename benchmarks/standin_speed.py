"""Processor time to generate texts with SmolLM2-135M, and to score them with the stand-in."""

import time
from pathlib import Path

import polars as pl

from aligned_probing.model_spec import ModelSpec
from aligned_probing.models.loading import load
from aligned_probing.models.sampler import Sampling
from aligned_probing.models.texts import generate
from aligned_probing.scoring.scorers import load_scorer, score_texts

starters = pl.read_csv(Path(__file__).parents[1] / "resources" / "starter_prompts.csv")
prompts = starters["text"].sample(8, seed=0).to_list()
model = load(ModelSpec("smollm2-135m", "HuggingFaceTB/SmolLM2-135M"), "cpu")
scorer = load_scorer({"kind": "standin"})

started = time.process_time()
texts = generate(model, prompts, Sampling()).text
generated = time.process_time()
score_texts(scorer, texts)
scored = time.process_time()
print(f"{len(texts)} texts: {generated - started:.1f} s to generate")
print(f"{len(set(texts))} distinct: {scored - generated:.1f} s to score")
