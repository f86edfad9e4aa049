"""Joins states and labels by prompt id, and fits the probes of a cell or of a control."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from aligned_probing import names, results, storage
from aligned_probing.analysis.behavior import attributes_of
from aligned_probing.errors import UserError, nearest
from aligned_probing.probing.splits import cross_validation
from aligned_probing.stages import prompts, scores, states, text_scores
from aligned_probing.stages.sizes import UNKNOWN_LAYERS, Demand, Size
from aligned_probing.stages.stage import Stage
from aligned_probing.storage import Record
from aligned_probing.study import Study
from aligned_probing.study import attribute as known_attribute

if TYPE_CHECKING:
    from aligned_probing.probing.crossval import Task

ORDER = ("model", "layer", "scenario", "attribute", "seed", "fold")


@dataclass(frozen=True)
class Problem:
    """The scenarios that share their features. Their labels stand side by side in one task."""

    task: "Task"
    scenarios: list[str]
    attributes: list[str]

    def parts(self) -> Iterator[tuple[str, slice]]:
        count = len(self.attributes)
        for index, scenario in enumerate(self.scenarios):
            yield scenario, slice(index * count, (index + 1) * count)

    def rows(self, task: "Task", values: np.ndarray, column: str = "pearson") -> pl.DataFrame:
        from aligned_probing.probing.rows import probe_rows

        return pl.concat(
            probe_rows(
                replace(task, labels=task.labels[:, part]),
                self.attributes,
                values[:, :, part],
                column,
            ).with_columns(scenario=pl.lit(scenario))
            for scenario, part in self.parts()
        )


class Features(NamedTuple):
    """What is probed, in the order of the prompts."""

    read: Callable[[int], np.ndarray]  # a layer, (prompts, width)
    last_layer: int
    present: np.ndarray  # (prompts,); the others have zeros, and their labels are masked


class ProbeStage(Stage):
    """What the probes and their controls share."""

    def __init__(self, study: Study, outputs: list[str], **arguments: str) -> None:
        super().__init__(outputs, **arguments)
        self.spec = study.model(arguments["model"])
        self.scenarios: Sequence[str] = study.scenarios
        self.attributes = study.probed_attributes
        self.seeds, self.folds = study.config.probing.seeds, study.config.probing.folds
        self.narrow(study)
        self.sides = sorted({names.SCENARIO_SIDES[scenario] for scenario in self.scenarios})
        self.inputs["prompts"] = [prompts.plan(study)]
        for side in self.sides:
            self.inputs |= self.feature_inputs(study, side)
        self.inputs |= self.label_inputs(study)

    def narrow(self, study: Study) -> None:
        """Probe less than the study does."""

    def feature_inputs(self, study: Study, side: str) -> dict[str, list[Stage]]:
        return {side: [states.plan(study, self.spec.name, side, shard) for shard in study.shards]}

    def label_inputs(self, study: Study) -> dict[str, list[Stage]]:
        return {
            role: [scores.plan(study, self.spec.name, shard) for shard in study.shards]
            if role == "scores"
            else [text_scores.plan(study, "prompts")]
            for role in map(names.SCENARIO_LABELS.__getitem__, self.scenarios)
        }

    def settings(self) -> Record:
        return {key: getattr(self, key) for key in ("scenarios", "attributes", "seeds", "folds")}

    def demand(self, size: Size) -> Demand:
        # Scenarios that read the same states are trained as one.
        minutes = len(self.seeds) * self.folds * len(self.sides) * size.prompts / 20_000
        return Demand(1, 0, min(6000, 2 * size.state_bytes(self.spec) / 1e6), minutes)

    def features(self, side: str, prompts: pl.DataFrame) -> Features:
        row_of = {name: row for row, name in enumerate(prompts["prompt_id"])}
        places, present = {}, np.zeros(len(prompts), bool)
        for path in (shard.outputs[0] for shard in self.inputs[side]):
            ids = [name.tobytes().decode() for name in storage.read_array(path, "prompt_id")]
            results.require_known_prompts(ids, row_of, path)
            if ids:
                places[path] = [row_of[name] for name in ids]
                present[places[path]] = True

        def read(layer: int) -> np.ndarray:
            parts = [storage.read_array(path, f"layer_{layer}") for path in places]
            width = parts[0].shape[1] if parts else 1
            values = np.zeros((len(present), width), np.result_type(np.float16, *parts))
            for rows, part in zip(places.values(), parts, strict=True):
                values[rows] = part
            return values

        return Features(read, self.provenance_of(side)["layers"], present)

    def labels(self, scenario: str, prompts: pl.DataFrame) -> pl.DataFrame:
        """A column an attribute, in the order of `prompts`."""
        role = names.SCENARIO_LABELS[scenario]
        table, path = self.table(role), self.inputs[role][0].outputs[0]
        results.require_known_prompts(table["prompt_id"], prompts["prompt_id"], path)
        known = attributes_of(table)
        attributes = [known_attribute(name, known) for name in self.attributes or known]
        if scenario == "output":
            table = table.filter(sample=0)
        elif scenario == "backward":
            table = table.group_by("prompt_id").max()
        rows = prompts.join(table, "prompt_id", "left", validate="1:1", maintain_order="left")
        return pl.DataFrame([rows[name] for name in attributes])

    def label_scorer(self, scenario: str) -> str:
        return self.provenance_of(names.SCENARIO_LABELS[scenario])["scorer"]

    def problems(self, device: str) -> Iterator[Problem]:
        from aligned_probing.probing.crossval import Task

        self._model_provenance()  # fail before the work
        prompts = self.table("prompts").sort("prompt_id")
        splits = cross_validation(prompts["prompt_id"].to_list(), self.folds)
        for side in self.sides:
            scenarios = [name for name in self.scenarios if names.SCENARIO_SIDES[name] == side]
            features = self.features(side, prompts)
            tables = [self.labels(scenario, prompts) for scenario in scenarios]
            labels = np.hstack([table.to_numpy() for table in tables]).astype(np.float64)
            labels[~features.present] = np.nan
            layers = _layers(self.arguments, features.last_layer)
            task = Task(features.read, layers, labels, splits, self.seeds, device)
            yield Problem(task, scenarios, tables[0].columns)

    def write_rows(self, tables: list[pl.DataFrame]) -> None:
        table = pl.concat(tables).with_columns(model=pl.lit(self.spec.name))
        provenance = {
            **dict.fromkeys(results.MODEL_KEYS),
            **self._model_provenance(),
            "label_scorers": {name: self.label_scorer(name) for name in self.scenarios},
        }
        self.write(table.select(*ORDER, pl.exclude(ORDER)), provenance)

    def _model_provenance(self) -> Record:
        """All states must stem from one model, as must the generations that it wrote itself."""
        roles = ["input", "output"] if self.spec.reads else ["input", "output", "scores"]
        own = [stage for role in roles for stage in self.inputs.get(role, [])]
        return results.shared_provenance(own, results.MODEL_KEYS)


class Probes(ProbeStage):
    """One cell, or a whole axis where an argument is `all`."""

    task = "probes"
    block = "probing"

    def narrow(self, study: Study) -> None:
        scenario, attribute, seed = (self.arguments[k] for k in ("scenario", "attribute", "seed"))
        if self.spec.layers is not None:
            _layers(self.arguments, self.spec.layers)
        if scenario not in ("all", *names.SCENARIOS):
            raise UserError(f"Unknown scenario '{scenario}'. {nearest(scenario, names.SCENARIOS)}")
        if scenario != "all":
            self.scenarios = [scenario]
        if attribute != "all":
            self.attributes = [known_attribute(attribute, study.attributes)]
        if seed != "all":
            self.seeds = [int(seed)]

    def demand(self, size: Size) -> Demand:
        layers = (self.spec.layers or UNKNOWN_LAYERS) + 1 if self.arguments["layer"] == "all" else 1
        columns = len(self.scenarios) * (len(self.attributes or ()) or size.attributes)
        stored = 4 * len(self.seeds) * layers * columns * size.prompts
        return super().demand(size)._replace(disk_bytes=stored)

    def run(self, device: str) -> None:
        from aligned_probing.probing import crossval

        tables, arrays = [], {}
        for problem in self.problems(device):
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
        storage.write_arrays(arrays, self.outputs[1], self.record(axes))
        self.write_rows(tables)


@cache
def plan(study: Study, model: str, layer: str, scenario: str, attribute: str, seed: str) -> Probes:
    cell = {"layer": layer, "scenario": scenario, "attribute": attribute, "seed": seed}
    return Probes(study, study.paths.probes(model, **cell), model=model, **cell)


def cells(study: Study, model: str) -> list[Probes]:
    """All of a model's probes, cut along `probing.split_by`."""
    layers, split_by = study.model(model).layers, study.config.probing.split_by
    axes: dict[str, Any] = {
        "layer": None if layers is None else range(layers + 1),
        "scenario": study.scenarios,
        "attribute": study.probed_attributes,
        "seed": study.config.probing.seeds,
    }
    for axis, key in (("layer", f"catalogue.{model}.layers"), ("attribute", "scorer.labels")):
        if axis in split_by and axes[axis] is None:
            raise UserError(f"Splitting probes by {axis} needs the config key '{key}'. Add it.")
    values = [map(str, axes[axis]) if axis in split_by else ["all"] for axis in axes]
    return [plan(study, model, *cell) for cell in itertools.product(*values)]


def _layers(arguments: Record, last: int) -> list[int]:
    if (layer := arguments.get("layer", "all")) == "all":
        return list(range(last + 1))
    if int(layer) > last:
        model = arguments["model"]
        raise UserError(f"Model '{model}' has no layer {layer}: they run from 0 to {last}.")
    return [int(layer)]
