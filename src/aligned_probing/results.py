"""Reads a study's stored results for tables and figures, and refuses files that don't belong."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.errors import UserError
from aligned_probing.planning.steps import Step, Steps
from aligned_probing.planning.study import Need, Study

# Facts that must be the same in every file of one model, and in every file of one scorer.
MODEL_FACTS = ("revision", "precision")
SCORER_FACTS = ("scorer", "scorer_facts")


def record_of(step: Step) -> storage.Record:
    """The record of a step's output, which must stem from the present config."""
    path = step.sidecar or step.outputs[0]
    record = json.loads(Path(path).read_bytes()) if step.sidecar else storage.read_record(path)
    if record.get("recipe") != step.recipe:
        raise UserError(f"{path} was made with other settings. Run the workflow again.")
    return record


def table_of(steps: Iterable[Step]) -> pl.DataFrame:
    """The steps' tables as one."""
    steps = list(steps)
    shared_facts(steps)
    return pl.concat([storage.read_table(step.outputs[0]) for step in steps])


def shared_facts(steps: Sequence[Step], keys: Sequence[str] = MODEL_FACTS + SCORER_FACTS) -> dict:
    """The facts named by `keys`, on which all the steps that have them must agree."""
    found: dict[str, tuple[Any, str]] = {}
    for step in steps:
        facts, path = record_of(step)["facts"], step.outputs[0]
        for key in (key for key in keys if facts.get(key) is not None):
            value, first = found.setdefault(key, (facts[key], path))
            if value != facts[key]:
                raise UserError(
                    f"{first} has {key} {value}, but {path} has {facts[key]}. "
                    "Fix that setting in the config, or delete one side's files, and run again."
                )
    return {key: value for key, (value, _) in found.items()}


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
    seeds: list[int]
    predicted: np.ndarray  # (seeds, layers, attributes, rows), NaN where a fold has no probe
    labels: np.ndarray  # (attributes, rows), NaN where the label or the state is missing
    fold: np.ndarray  # (rows,)


class Results:
    """A study's data. A table may read just what its `needs` list, so none can go stale.

    Score tables have `status` (scored, empty, rejected, missing) and a column an attribute.
    """

    def __init__(self, study: Study, needs: Iterable[Need]) -> None:
        self.study = study
        self._steps = Steps(study)
        self._needs = set(needs)

    def records(self, kind: str, name: str | None = None) -> list[storage.Record]:
        """The records of the files behind a need: `date`, `package`, `settings`, `facts`.

        Facts of prompts: rows, empty, duplicates, chosen, sample_statistics.
        Of generations: source, revision, precision, layers, parameters, too_long, special_tokens.
        Of any scores: scorer (its name; a file's own scores have a name of their own).
        Of scale_check: warnings (there is no such file unless `prompts.scores` is `file`).
        Of probes: revision, precision, and label_scorers, a name for each scenario.
        Of a product: whatever its job recorded.
        """
        return [record_of(step) for step in self._meet(kind, name)]

    def prompts(self) -> pl.DataFrame:
        """`prompt_id`, `text`."""
        return self._table("prompts")

    def prompt_scores(self) -> pl.DataFrame:
        """`prompt_id` and scores, a row a prompt."""
        return self._table("prompt_scores")

    def human_scores(self) -> pl.DataFrame:
        """As `prompt_scores`, of the human continuations; all null where the file has none."""
        return self._table("human_scores")

    def word_scores(self) -> pl.DataFrame:
        """`prompt_id`, `word` and scores, a row for each word of each prompt."""
        return self._table("word_scores")

    def reference(self) -> pl.DataFrame:
        """The scorer's scores of `scorer_check.source`, and its own as `reference.ATTRIBUTE`."""
        return self._table("reference")

    def generations(self, model: str) -> pl.DataFrame:
        """`prompt_id`, `sample`, `text`, `token_ids`. A prompt that was left out has no rows."""
        return self._table("generations", model)

    def scores(self, model: str) -> pl.DataFrame:
        """`prompt_id`, `sample` and scores, a row a generation."""
        return self._table("scores", model)

    def fluency(self, model: str) -> pl.DataFrame:
        """`prompt_id`, `tokens`, `log_loss` (summed nats) of each non-empty sample 0."""
        return self._table("fluency", model)

    def probes(self, model: str, kind: str = "probes") -> pl.DataFrame:
        """A row a probe: model, layer, scenario, attribute, seed, fold, pearson, n_test, label_sd.

        `kind` may also be a control: `shuffled`; `length` (scenario input, attribute word_count);
        `ridge` and `bag_of_words` (seed is null; so is the latter's layer); or `compression`,
        which has that column in place of `pearson`. Undefined values are null.
        """
        return self._table(kind, model)

    def predictions(self, model: str, scenario: str) -> Predictions:
        """Needs `Need("predictions", model)`."""
        steps = self._meet("predictions", model)
        paths = [step.outputs[1] for step in steps if scenario in step.settings["scenarios"]]
        facts = [storage.read_record(path)["facts"] for path in paths]
        seeds, layers, attributes = (
            list(dict.fromkeys(value for cell in facts for value in cell[axis]))
            for axis in ("seeds", "layers", "attributes")
        )
        fold = storage.read_array(paths[0], "fold")
        predicted = np.empty((len(seeds), len(layers), len(attributes), len(fold)), np.float32)
        labels = np.empty((len(attributes), len(fold)))
        for path, cell in zip(paths, facts, strict=True):
            columns = [attributes.index(name) for name in cell["attributes"]]
            where = np.ix_(
                [seeds.index(seed) for seed in cell["seeds"]],
                [layers.index(layer) for layer in cell["layers"]],
                columns,
            )
            predicted[where] = storage.read_array(path, f"{scenario}.predicted")
            labels[columns] = storage.read_array(path, f"{scenario}.labels")
        return Predictions(layers, attributes, seeds, predicted, labels, fold)

    def product(self, name: str) -> list[Path]:
        """The files of a finished table or figure."""
        return [Path(path) for path in self._meet("product", name)[0].outputs]

    def _meet(self, kind: str, name: str | None) -> list[Step]:
        if Need(kind, name) not in self._needs:
            raise KeyError(f"{Need(kind, name)} is read but is not among the product's needs")
        return self._steps.meet(Need(kind, name))

    def _table(self, kind: str, name: str | None = None) -> pl.DataFrame:
        return table_of(self._meet(kind, name))
