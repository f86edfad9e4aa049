"""Joins states and labels by prompt id, and fits the probes of a cell or of a control."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from aligned_probing import names, results, storage
from aligned_probing.analysis.behavior import attributes_of
from aligned_probing.errors import UserError
from aligned_probing.jobs.job import Job
from aligned_probing.planning.steps import Step
from aligned_probing.probing import controls, crossval
from aligned_probing.probing.rows import probe_rows
from aligned_probing.probing.splits import cross_validation

ORDER = ("model", "layer", "scenario", "attribute", "seed", "fold")


@dataclass(frozen=True)
class Problem:
    """The scenarios that share their features. Their labels stand side by side in one task."""

    task: crossval.Task
    scenarios: list[str]
    attributes: list[str]

    def parts(self) -> Iterator[tuple[str, slice]]:
        count = len(self.attributes)
        for index, scenario in enumerate(self.scenarios):
            yield scenario, slice(index * count, (index + 1) * count)

    def rows(
        self, task: crossval.Task, values: np.ndarray, column: str = "pearson"
    ) -> pl.DataFrame:
        return pl.concat(
            probe_rows(
                replace(task, labels=task.labels[:, part]),
                self.attributes,
                values[:, :, part],
                column,
            ).with_columns(scenario=pl.lit(scenario))
            for scenario, part in self.parts()
        )


def fit_cell(job: Job) -> None:
    tables, arrays = [], {}
    for problem in _problems(job):
        task = problem.task
        outcome = crossval.probe(task)
        tables.append(problem.rows(task, outcome.pearson))
        for scenario, part in problem.parts():
            arrays[f"{scenario}.predicted"] = outcome.predicted[:, :, part]
            arrays[f"{scenario}.labels"] = task.labels[:, part].T
    arrays["fold"] = np.empty(len(task.labels), np.int16)
    for split in task.splits:
        arrays["fold"][split.test] = split.fold
    axes = {"seeds": task.seeds, "layers": task.layers, "attributes": problem.attributes}
    storage.write_arrays(arrays, job.step.outputs[1], job.record(axes))
    _write(job, tables)


def fit_control(job: Job) -> None:
    control, tables = job.step.arguments["control"], []
    for problem in _problems(job):
        task = problem.task
        if control == "shuffled":
            for dealt in (controls.shuffled(task, seed) for seed in task.seeds):
                tables.append(problem.rows(dealt, crossval.probe(dealt).pearson))
        elif control == "compression":
            tables.append(problem.rows(task, controls.compression(task), "compression"))
        elif control == "length":
            tables.append(problem.rows(task, crossval.probe(task).pearson))
        else:
            words = control == "bag_of_words"
            pearson = controls.ridge(task, standardise=not words).pearson
            absent = ["seed", "layer"] if words else ["seed"]
            rows = problem.rows(replace(task, seeds=[0]), pearson)
            tables.append(rows.with_columns(pl.lit(None, pl.Int64).alias(name) for name in absent))
    _write(job, tables)


def _write(job: Job, tables: list[pl.DataFrame]) -> None:
    table = pl.concat(tables).with_columns(model=pl.lit(job.step.arguments["model"]))
    roles = {name: names.SCENARIO_LABELS[name] for name in job.step.settings["scenarios"]}
    label_scorers = {
        scenario: job.facts_of(role)["scorer"] if role in job.step.inputs else "word count"
        for scenario, role in roles.items()
    }
    facts = {
        **dict.fromkeys(results.MODEL_FACTS),
        **_model_facts(job),
        "label_scorers": label_scorers,
    }
    job.write(table.select(*ORDER, pl.exclude(ORDER)), facts)


def _model_facts(job: Job) -> dict[str, Any]:
    """All states must stem from one model, as must the generations that it wrote itself."""
    inputs = job.step.inputs
    own = [*inputs.get("input", []), *inputs.get("output", [])]
    if not job.study.model(job.step.arguments["model"]).reads:
        own += inputs.get("scores", [])
    return results.shared_facts(own, results.MODEL_FACTS)


def _problems(job: Job) -> Iterator[Problem]:
    _model_facts(job)  # fail before the work
    settings, prompts = job.step.settings, job.prompts().sort("prompt_id")
    splits = cross_validation(prompts["prompt_id"].to_list(), settings["folds"])
    for side in ("input", "output"):
        scenarios = [name for name in settings["scenarios"] if names.SCENARIO_SIDES[name] == side]
        if not scenarios:
            continue
        features = (
            _States(job.step.inputs[side], prompts)
            if side in job.step.inputs
            else _Words(job, side, prompts)
        )
        tables = [_labels(job, scenario, prompts) for scenario in scenarios]
        labels = np.hstack([table.to_numpy() for table in tables]).astype(np.float64)
        labels[~features.present] = np.nan
        layers = list(range(features.layers + 1))
        if (layer := job.step.arguments.get("layer", "all")) != "all":
            if int(layer) not in layers:
                raise UserError(f"The model has no layer {layer}: they run from 0 to {layers[-1]}.")
            layers = [int(layer)]
        task = crossval.Task(features.read, layers, labels, splits, settings["seeds"], job.device())
        yield Problem(task, scenarios, tables[0].columns)


def _labels(job: Job, scenario: str, prompts: pl.DataFrame) -> pl.DataFrame:
    """A column an attribute, in the order of `prompts`."""
    if job.step.arguments.get("control") == "length":
        return prompts.select(word_count=pl.col("text").str.count_matches(r"\S+"))
    role = names.SCENARIO_LABELS[scenario]
    scores = job.table(role)
    path = job.step.inputs[role][0].outputs[0]
    results.require_known_prompts(scores["prompt_id"], prompts["prompt_id"], path)
    known = attributes_of(scores)
    attributes = [job.study.attribute(a, known) for a in job.step.settings["attributes"] or known]
    if scenario == "output":
        scores = scores.filter(sample=0)
    elif scenario == "backward":
        scores = scores.group_by("prompt_id").max()
    rows = prompts.join(scores, "prompt_id", "left", validate="1:1", maintain_order="left")
    return pl.DataFrame([rows[name] for name in attributes])


class _States:
    """A model's states, a layer at a time, in the order of `prompts`."""

    def __init__(self, shards: Sequence[Step], prompts: pl.DataFrame) -> None:
        row_of = {name: row for row, name in enumerate(prompts["prompt_id"])}
        self.layers = results.record_of(shards[0])["facts"]["layers"]
        self.rows: dict[str, list[int]] = {}
        self.present = np.zeros(len(prompts), bool)
        for path in (shard.outputs[0] for shard in shards):
            ids = [name.tobytes().decode() for name in storage.read_array(path, "prompt_id")]
            results.require_known_prompts(ids, row_of, path)
            if ids:
                self.rows[path] = [row_of[name] for name in ids]
                self.present[self.rows[path]] = True

    def read(self, layer: int) -> np.ndarray:
        """(prompts, width). A prompt with no state has zeros, and its labels are masked."""
        parts = [storage.read_array(path, f"layer_{layer}") for path in self.rows]
        width = parts[0].shape[1] if parts else 1
        states = np.zeros((len(self.present), width), np.result_type(np.float16, *parts))
        for rows, part in zip(self.rows.values(), parts, strict=True):
            states[rows] = part
        return states


class _Words:
    """The words of the prompts, or of sample 0, in the place of states."""

    layers = 0

    def __init__(self, job: Job, side: str, prompts: pl.DataFrame) -> None:
        if side == "output":
            first = job.table("generations").filter(sample=0)
            prompts = prompts.select("prompt_id").join(
                first, "prompt_id", "left", maintain_order="left"
            )
        self.texts = prompts["text"].fill_null("")
        self.present = (self.texts != "").to_numpy()

    def read(self, layer: int) -> np.ndarray:
        return controls.bag_of_words(self.texts.to_list())
