"""Several models' probes, loaded once, and the panels that show them by layer."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from aligned_probing import names
from aligned_probing.analysis import curves
from aligned_probing.analysis.behavior import sample_count
from aligned_probing.analysis.curves import Strengths
from aligned_probing.figures import style, wording
from aligned_probing.results import Results
from aligned_probing.study import Input

NO_PROBES = "No probe is defined: too few prompts, or labels that do not vary."
BANDS = "Bands: the standard deviation over folds and seeds, which is no confidence interval."


def line_of(kind: str, model: str) -> str:
    """The name under which `Probes` holds a model's probes or one of its controls."""
    return model if kind == "probes" else f"{model} ({kind})"


class Probes:
    """Reads `inputs.curves`; `more` are further probes that the same figure shows."""

    def __init__(
        self, data: Results, models: Sequence[str], *kinds: str, more: Sequence[str] = ()
    ) -> None:
        self.data, self.models = data, list(dict.fromkeys(models))
        kinds = kinds or ("probes",)
        self._inputs = [Input(kind, model) for model in self.models for kind in kinds]
        self._inputs += [Input("probes", model) for model in more]
        self.tables = {
            line_of(kind, model or ""): data.probes(model or "", kind)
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
        self.notes = list(self._caveats(kinds))

    def __getitem__(self, scenario: str) -> Strengths:
        return self.strengths[scenario]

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

    def x(self, points: int) -> np.ndarray:
        return np.arange(points) if self.equal_depth else curves.depths(points)

    def places(self, points: int, own_layers: bool = False) -> list[dict[str, Any]]:
        """The CSV columns `layer` and `depth`. Between unequal models there are no layers."""
        return [
            {"layer": layer if self.equal_depth or own_layers else None, "depth": depth}
            for layer, depth in enumerate(curves.depths(points))
        ]

    def panels(self, labels: Sequence[str], **options: Any) -> tuple[Figure, np.ndarray]:
        """A column a scenario and a row a y label, with layers along x."""
        figure, grid = style.panels(len(labels), len(self.scenarios), **options)
        for row, label in zip(grid, labels, strict=True):
            row[0].set_ylabel("\n".join(style.wrap(part, 28) for part in label.split("\n")))
            for axes in row:
                self.layer_axis(axes)
        for axes, scenario in zip(grid[0], self.scenarios, strict=True):
            axes.set_title(wording.SCENARIO_TITLES[scenario], fontsize=7.5)
        return figure, grid

    def layer_axis(self, axes: Axes) -> None:
        axes.set_xlabel("Layer" if self.equal_depth else "Relative depth")
        if self.equal_depth:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        else:
            axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])

    def draw(self, axes: Axes, scenario: str, lines: Sequence[str], **look: Any) -> list[dict]:
        """Draw the lines' average over attributes in its band, and return its CSV rows."""
        if not (lines := self[scenario].present(lines)):
            return []
        mean, sd = (values.mean(1) for values in self[scenario].average(lines))
        style.curve(axes, self.x(len(mean)), mean, mean - sd, mean + sd, **look)
        places = self.places(len(mean), own_layers=len(lines) == 1)
        return [
            {"scenario": scenario, **place, "strength": value, "sd": spread}
            for place, value, spread in zip(places, mean, sd, strict=True)
        ]

    def _only(self, scenario: str) -> dict[str, pl.DataFrame]:
        return {line: table.filter(scenario=scenario) for line, table in self.tables.items()}

    @cached_property
    def scorers(self) -> dict[str, list[str]]:
        """The scenarios whose labels each scorer gave."""
        used: dict[str, set[str]] = {}
        for need in self._inputs:
            for record in self.data.records(*need):
                for scenario, scorer in record["facts"]["label_scorers"].items():
                    used.setdefault(scorer, set()).add(scenario)
        return {key: [s for s in self.scenarios if s in found] for key, found in used.items()}

    def _caveats(self, kinds: Sequence[str]) -> Iterator[str]:
        lost: dict[str, list[str]] = {}
        for scenario, strengths in self.strengths.items():
            if strengths.left_out:
                lost.setdefault("; ".join(strengths.left_out), []).append(scenario)
        for what, scenarios in lost.items():
            yield f"Left out of {wording.listed(scenarios)}, for undefined probes: {what}."
        if kinds == ("length",):
            return
        if absent := [name for name in names.SCENARIOS if name not in self.scenarios]:
            yield f"Not probed: {wording.listed(absent)} (see probing.scenarios)."
        if len(self.scorers) > 1:
            yield "The probes' labels come from more than one scorer."


def mark_empty(grid: np.ndarray, reason: str = NO_PROBES) -> None:
    """Say why, in each panel that got no curve."""
    for axes in grid.flat:
        if not axes.collections and not axes.texts:
            style.say(axes, reason)
