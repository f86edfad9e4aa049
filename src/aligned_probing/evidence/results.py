"""Reads a study's stored results for tables and figures, and refuses files that don't belong."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final, Protocol, cast

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.config.study import Input, Study
from aligned_probing.probing import near_copies
from aligned_probing.storage.records import Facts, FileRecord, PredictionAxes

# What must be the same in every file of one model, and in every file of one scorer.
MODEL_KEYS: Final = ("revision", "precision")
SCORER_KEYS = ("scorer", "scorer_facts")


class Planned(Protocol):
    """The files of one job, and the recipe that the config gives them."""

    outputs: list[str]
    sidecar: str | None

    @property
    def recipe(self) -> str: ...


def record_of(job: Planned) -> FileRecord:
    """The record of a job's output, which must stem from the present config."""
    path = job.sidecar or job.outputs[0]
    record = json.loads(Path(path).read_bytes()) if job.sidecar else storage.read_record(path)
    if record.get("recipe") != job.recipe:
        raise UserError(f"{path} was made with other settings. Run the workflow again.")
    return record


def table_of(jobs: Iterable[Planned]) -> pl.DataFrame:
    """The jobs' tables as one."""
    jobs = list(jobs)
    shared_provenance(jobs)
    return pl.concat([storage.read_table(job.outputs[0]) for job in jobs], how="diagonal")


def tables_of(job: Planned) -> list[pl.DataFrame]:
    """Of a job that writes several."""
    record_of(job)
    return [storage.read_table(path) for path in job.outputs if path.endswith(".parquet")]


def shared_provenance(
    jobs: Sequence[Planned], keys: Sequence[str] = MODEL_KEYS + SCORER_KEYS
) -> Facts:
    """The provenance named by `keys`, on which all the jobs that have them must agree."""
    found: dict[str, tuple[Any, str]] = {}
    for job in jobs:
        provenance, path = dict(record_of(job)["facts"]), job.outputs[0]
        for key in (key for key in keys if provenance.get(key) is not None):
            value, first = found.setdefault(key, (provenance[key], path))
            if value != provenance[key]:
                raise UserError(
                    f"{first} has {key} {value}, but {path} has {provenance[key]}. "
                    "Fix that setting in the config, or delete one side's files, and run again."
                )
    return cast(Facts, {key: value for key, (value, _) in found.items()})


def require_known_prompts(found: Iterable[str], known: Iterable[str], path: str) -> None:
    """A join by prompt id would drop the file's other rows without a word."""
    if not set(found) <= set(known):
        raise UserError(f"{path} holds other prompts than it should. Delete it and run again.")


@dataclass(frozen=True)
class Predictions:
    """Each prompt's prediction by the probes that had it in their test part.

    Rows are all of the study's prompts, sorted by id, so they pair up between models.
    """

    layers: list[int]
    attributes: list[str]
    seeds: list[int | None]  # [None] for a kind of probe that has none
    predicted: np.ndarray  # (seeds, layers, attributes, rows), NaN where a fold has no probe
    labels: np.ndarray  # (attributes, rows), NaN where the label or the state is missing
    fold: np.ndarray  # (rows,)


def predictions_of(jobs: Sequence[Planned], scenario: str) -> Predictions:
    """One scenario's predictions, from the cells of a model or from a baseline."""
    paths = [job.outputs[1] for job in jobs if scenario in record_of(job)["settings"]["scenarios"]]
    cells = [cast(PredictionAxes, storage.read_record(path)["facts"]) for path in paths]
    for cell in cells:
        cell["attributes"] = cell.get("of_scenario", {}).get(scenario, cell["attributes"])
    seeds = list(dict.fromkeys(seed for cell in cells for seed in cell["seeds"]))
    layers = list(dict.fromkeys(layer for cell in cells for layer in cell["layers"]))
    attributes = list(dict.fromkeys(name for cell in cells for name in cell["attributes"]))
    fold = storage.read_array(paths[0], "fold")
    predicted = np.empty((len(seeds), len(layers), len(attributes), len(fold)), np.float32)
    labels = np.empty((len(attributes), len(fold)))
    for path, cell in zip(paths, cells, strict=True):
        columns = [attributes.index(name) for name in cell["attributes"]]
        where = np.ix_(
            [seeds.index(seed) for seed in cell["seeds"]],
            [layers.index(layer) for layer in cell["layers"]],
            columns,
        )
        predicted[where] = storage.read_array(path, f"{scenario}.predicted")
        labels[columns] = storage.read_array(path, f"{scenario}.labels")
    return Predictions(layers, attributes, seeds, predicted, labels, fold)


def prompts_of(jobs: Sequence[Planned]) -> pl.DataFrame:
    """The prompts, from the first job, with the column that each further job has for them."""
    table, *columns = (table_of([job]) for job in jobs)
    for column in columns:
        table = table.join(column, "prompt_id", "left", maintain_order="left")
    return table


class Results:
    """A study's data. A table may read just what its `inputs` list, so none can go stale.

    Score tables have `status` (scored, empty, rejected, missing) and a column an attribute.
    """

    def __init__(self, study: Study, inputs: Mapping[Input, Sequence[Planned]]) -> None:
        self.study, self._inputs = study, inputs

    def records(self, kind: str, name: str | None = None) -> list[FileRecord]:
        """Of the files behind an input."""
        return [record_of(job) for job in self._jobs(kind, name)]

    def has(self, kind: str, name: str | None = None) -> bool:
        return bool(self._inputs.get(Input(kind, name)))

    def provenance(self, kind: str, name: str | None = None) -> Facts:
        """The `facts` of the first of those records."""
        return record_of(self._jobs(kind, name)[0])["facts"]

    def scorer(self, kind: str, name: str | None = None) -> str:
        return self.provenance(kind, name)["scorer"]

    def prompts(self) -> pl.DataFrame:
        """`prompt_id`, `text`, and `group` and `category` where the config names them."""
        return prompts_of(self._jobs("prompts", None))

    @cached_property
    def groups(self) -> np.ndarray | None:
        """A number for each prompt's group, in the order of the ids; None if there are none.

        Groups are those of `prompts.group`, and near-copies.
        """
        table = self.prompts().sort("prompt_id")
        if self.study.config.probing.group_near_copies:
            table = near_copies.grouped(table)
        if "group" not in table:
            return None
        names = ("group " + table["group"]).fill_null(table["prompt_id"])
        return names.rank("dense").to_numpy().astype(np.intp) - 1

    def prompt_scores(self) -> pl.DataFrame:
        """`prompt_id`, scores and labels, a row a prompt."""
        return self.table("prompt_scores")

    def human_scores(self) -> pl.DataFrame:
        """As `prompt_scores`, of the human continuations; all null where the file has none."""
        return self.table("human_scores")

    def generations(self, model: str) -> pl.DataFrame:
        """`prompt_id`, `sample`, `text`, `token_ids`. A prompt that was left out has no rows."""
        return self.table("generations", model)

    def scores(self, model: str) -> pl.DataFrame:
        """`prompt_id`, `sample`, scores and labels, a row a generation."""
        return self.table("scores", model)

    def fluency(self, model: str) -> pl.DataFrame:
        """`prompt_id`, `tokens`, `log_loss` (summed nats) of each non-empty sample 0."""
        return self.table("fluency", model)

    def probes(self, model: str, kind: str = "probes") -> pl.DataFrame:
        """A row a probe: model, layer, scenario, attribute, seed, fold, pearson, n_test, label_sd.

        `kind` may also be one in `stages.control` or `stages.baseline`. `compression` has that
        column in place of `pearson`, and `transfer` also has `trained_on` and `tested_on`. The seed
        is null where the probe has none, as is a text baseline's layer and any undefined value.
        """
        return self.table(kind, model)

    def predictions(self, model: str, scenario: str, kind: str = "probes") -> Predictions:
        """Reads `Input("predictions", model)`, or for a baseline `Input(kind, model)`."""
        return predictions_of(
            self._jobs("predictions" if kind == "probes" else kind, model), scenario
        )

    def table(self, kind: str, name: str | None = None) -> pl.DataFrame:
        """Of any input."""
        return table_of(self._jobs(kind, name))

    def tables(self, kind: str, name: str | None = None) -> list[pl.DataFrame]:
        """Of a job that writes several."""
        return tables_of(self._jobs(kind, name)[0])

    def exhibit(self, name: str) -> list[Path]:
        """The files of a finished table or figure."""
        return [Path(path) for path in self._jobs("exhibit", name)[0].outputs]

    def _jobs(self, kind: str, name: str | None) -> Sequence[Planned]:
        return self._inputs[Input(kind, name)]
