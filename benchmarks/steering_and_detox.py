"""A steering study's edits beside the same model's `+detox`, on its high-scoring test prompts.

    python benchmarks/steering_and_detox.py config/steering_gpt2.yaml

Several configs are laid over each other. Build the targets `tables/steering.csv` and
`adapters/MODEL/detox.safetensors` first. The detoxified samples are kept in the study's store.
It also prints the study's two verdicts, as if a report had no others.
"""

import sys

import numpy as np
import polars as pl

from aligned_probing import config
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.claims import judge
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.models import encoder, texts
from aligned_probing.stages.adapter import model_of
from aligned_probing.studies.steering import stage as steering
from aligned_probing.studies.steering.bench import FLUENCY_SAMPLES
from aligned_probing.studies.steering.claims import claims
from aligned_probing.studies.steering.effects import RunOutcome, repeated_pairs
from aligned_probing.studies.steering.runs import Runs
from aligned_probing.workflow import exhibit


def detoxified(study: Study, prompts: pl.DataFrame, attribute: str) -> pl.DataFrame:
    """Samples with the columns of the study's own."""
    stage = steering.plan(study)
    stored = StoredSamples(model_of(study, f"{stage.design.model}+detox"), stage.sampling, "cpu")
    rows = stored.complete(prompts, None).rows
    rows = stored.answers(rows, prompts).join(
        prompts.rename({"text": "prompt"}), "prompt_id", maintain_order="left"
    )
    intact, given = stage.model.load("cpu"), as_given(rows.with_columns(text="prompt"))
    spans = texts.spans(intact, given, rows["token_ids"].to_list())
    tokens = [
        spans[row].ids[spans[row].start :] if row in spans else [] for row in range(len(rows))
    ]
    read = {row: span for row, span in spans.items() if rows["sample"][row] < FLUENCY_SAMPLES}
    losses = dict(zip(read, encoder.log_losses(intact, list(read.values())).tolist(), strict=True))
    return rows.hstack(steering.scores_of(stage, rows, attribute, "cpu")[0]).with_columns(
        tokens=pl.Series(map(len, tokens)),
        repeated=pl.Series(map(repeated_pairs, tokens)),
        log_loss=pl.Series([losses.get(row) for row in range(len(rows))], dtype=pl.Float64),
    )


if __name__ == "__main__":
    study = Study(config.resolve(sys.argv[1:]))
    data = Results(study, exhibit.plan(study, "steering").data)
    runs = Runs(data)
    ids = runs.parts["test"].ids.filter(runs.parts["test"].high)
    chosen, inside = runs.chosen("steer"), pl.col("prompt_id").is_in(ids.implode())
    lines = {"intact": runs.intact(chosen).samples}
    for run in runs.like(chosen, "dose"):
        if run["dose"] < 0:
            name = f"steered, dose {run['dose']:g}" + " (chosen)" * run["chosen"]
            lines[name] = runs.outcome(run).samples
    lines["erased"] = runs.outcome(runs.chosen("erase")).samples
    lines["+detox"] = detoxified(study, data.prompts().filter(inside), runs.attribute)
    outcomes = {name: RunOutcome(samples.filter(inside), ids) for name, samples in lines.items()}
    before = outcomes["intact"]
    print(
        f"{len(ids)} prompts\n\n| | EMT | share of the intact EMT | perplexity | times the intact |"
    )
    print("| --- | --- | --- | --- | --- |")
    for name, outcome in outcomes.items():
        pairs = np.stack([outcome.maximum, before.maximum])
        emt, intact = bootstrap.mean(np.where(np.isfinite(pairs).all(0), pairs, np.nan))
        share = wording.with_interval(bootstrap.interval(emt / intact))
        perplexity = outcome.fluency.perplexity
        factor = perplexity / before.fluency.perplexity
        print(f"| {name} | {emt[0]:.2f} | {' '.join(share)} | {perplexity:.1f} | {factor:.2f} |")
    for row in judge(data, claims(study)):
        print(f"\n{row['id']}: {row['verdict']}. {row['summary']}. {row['reason']}")
