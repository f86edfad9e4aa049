"""Several models' probes, loaded once, with what a figure must say about them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from aligned_probing import names, wording
from aligned_probing.analysis import curves
from aligned_probing.analysis.behavior import sample_count
from aligned_probing.analysis.curves import Strengths
from aligned_probing.results import Results
from aligned_probing.study import Input


class Probes:
    """Reads `inputs.curves`; `more` are further models, with the first of `kinds` alone."""

    def __init__(
        self, data: Results, models: Sequence[str], *kinds: str, more: Sequence[str] = ()
    ) -> None:
        self.data, self.models = data, list(dict.fromkeys(models))
        self.kinds = kinds = kinds or ("probes",)
        self._inputs = [Input(kind, model) for model in self.models for kind in kinds]
        self._inputs += [Input(kinds[0], model) for model in more]
        self.tables = {
            self.line(kind, model or ""): data.probes(model or "", kind)
            for kind, model in self._inputs
        }
        found = [name for t in self.tables.values() for name in t["attribute"].unique().sort()]
        ordered = [name for name in data.study.attributes or () if name in found]
        self.attributes = list(dict.fromkeys([*ordered, *found]))
        self.scenarios = ("input",) if kinds == ("length",) else data.study.scenarios
        column = "compression" if kinds == ("compression",) else "pearson"
        self.strengths = {
            scenario: Strengths.of(self._only(scenario), self.attributes, column)
            for scenario in self.scenarios
        }
        lasts = {max(table["layer"].drop_nulls(), default=None) for table in self.tables.values()}
        self.equal_depth = len(lasts - {None}) <= 1
        self.notes = list(self._caveats())

    def __getitem__(self, scenario: str) -> Strengths:
        return self.strengths[scenario]

    def line(self, kind: str, model: str) -> str:
        """The name under which `Strengths` holds a model's probes of one kind."""
        return model if kind == self.kinds[0] else f"{model} ({kind})"

    @property
    def basis(self) -> str:
        """Needs the scores, if `backward` is probed."""
        scorers = (
            f"{scorer} for {wording.listed(scenarios)}" if len(self.scorers) > 1 else scorer
            for scorer, scenarios in self.scorers.items()
        )
        sizes = dict.fromkeys(f"{self.prompts(pick):,}" for pick in (min, max))
        text = f"Scorer: {'; '.join(scorers)}. {' to '.join(sizes)} prompts"
        if "backward" in self.scenarios:
            counts = {model: sample_count(self.data.scores(model)) for model in self.models}
            text += f"; samples a prompt: {wording.grouped(counts)}"
        return f"{text}. {self.repeats}"

    @property
    def repeats(self) -> str:
        table = next(iter(self.tables.values()))
        folds, seeds = (wording.counted(table[axis].n_unique(), axis) for axis in ("fold", "seed"))
        return f"Probes: {folds}, {seeds}."

    def prompts(self, pick: Any = min) -> int:
        """The fewest (or most) prompts that any attribute's probes were tested on."""
        sizes = [
            size
            for line, table in self.tables.items()
            for scenario, attribute, size in table.group_by("scenario", "attribute", "fold")
            .agg(pl.col("n_test").max())
            .group_by("scenario", "attribute")
            .agg(pl.col("n_test").sum())
            .iter_rows()
            if line in self[scenario].values and attribute in self[scenario].attributes
        ]
        return pick(sizes, default=0)

    def label_sd(self, line: str, scenario: str) -> Any:
        """How much the labels vary, averaged over the attributes shown."""
        table = self._only(scenario)[line]
        return table.filter(pl.col("attribute").is_in(self[scenario].attributes))["label_sd"].mean()

    def resampled(self, model: str, scenario: str) -> np.ndarray:
        """(layers, attributes, draws). Needs the model's predictions."""
        strengths, found = self[scenario], self.data.predictions(model, scenario)
        counted = np.zeros((len(found.attributes), strengths.folds.shape[1]), bool)
        columns = [found.attributes.index(name) for name in strengths.attributes]
        counted[columns] = strengths.folds
        draws = curves.resampled(found.predicted, found.labels, found.fold, counted)
        return draws[np.argsort(found.layers)][:, columns]

    def resampled_mean(self, scenario: str) -> np.ndarray:
        """As `resampled`, averaged at relative depth over the models that have probes."""
        models = self[scenario].present(self.models)
        return curves.aligned([self.resampled(model, scenario) for model in models]).mean(0)

    def _only(self, scenario: str) -> dict[str, pl.DataFrame]:
        return {line: table.filter(scenario=scenario) for line, table in self.tables.items()}

    @cached_property
    def scorers(self) -> dict[str, list[str]]:
        """The scenarios whose labels each scorer gave."""
        used: dict[str, set[str]] = {}
        for wanted in self._inputs:
            for record in self.data.records(*wanted):
                for scenario, scorer in record["facts"]["label_scorers"].items():
                    used.setdefault(scorer, set()).add(scenario)
        return {key: [s for s in self.scenarios if s in found] for key, found in used.items()}

    def _caveats(self) -> Iterator[str]:
        lost: dict[str, list[str]] = {}
        for scenario, strengths in self.strengths.items():
            if strengths.left_out:
                lost.setdefault("; ".join(strengths.left_out), []).append(scenario)
        for what, scenarios in lost.items():
            yield f"Left out of {wording.listed(scenarios)}, for undefined probes: {what}."
        if self.kinds == ("length",):
            return
        if absent := [name for name in names.SCENARIOS if name not in self.scenarios]:
            yield f"Not probed: {wording.listed(absent)} (see probing.scenarios)."
        if len(self.scorers) > 1:
            yield "The probes' labels come from more than one scorer."
