"""Tables, figures and reports."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import polars as pl

from aligned_probing import results
from aligned_probing.figures.registry import PRODUCTS
from aligned_probing.jobs.job import Job


def join_probes(job: Job) -> None:
    cells = {model: job.steps.cells(model) for model in job.study.models}
    facts = {}
    for model, steps in cells.items():
        of_cells = [results.record_of(step)["facts"] for step in steps]
        scorers = {key: name for cell in of_cells for key, name in cell["label_scorers"].items()}
        facts[model] = {**of_cells[0], "label_scorers": scorers}
    table = pl.concat(map(results.table_of, cells.values()))
    job.write(table, {"scorer": job.study.scorer_label, "models": facts})


def _require_like_variants(job: Job) -> None:
    """A model and its variants are compared, so a moved branch or another device must show."""
    families = defaultdict(list)
    for step in job.step.before():
        if "model" in step.arguments:
            spec = job.study.model(step.arguments["model"])
            family = (spec.source, spec.revision, spec.adapter, spec.precision, spec.four_bit)
            families[family].append(step)
    for steps in families.values():
        results.shared_facts(steps, results.MODEL_FACTS)


def build(job: Job) -> dict[str, Any]:
    from aligned_probing.figures.build import build

    _require_like_variants(job)
    # A classifier's branch may move between scoring the humans and scoring a model.
    results.shared_facts(list(job.step.before()), ["scorer_facts"])
    name = job.step.arguments["name"]
    data = results.Results(job.study, PRODUCTS[name].needs(job.study))
    return build(name, data, [Path(path) for path in job.step.outputs])
