"""The panels that show probes by layer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.statistics import ceiling, curves
from aligned_probing.evidence.summaries.probes import Probes
from aligned_probing.report import export, style
from aligned_probing.report.content import Content, Plot

NO_PROBES = "No probe is defined: too few prompts, or labels that do not vary."
BANDS = "Bands: the standard deviation over folds and seeds, which is no confidence interval."


class LayerCurves(Probes):
    @property
    def repeats(self) -> str:
        """With backward's ceiling, where that has a strength."""
        text = super().repeats
        if not (models := self._with_ceiling("backward", self.models)):
            return text
        found = {model: wording.number(self.mean_ceiling([model])) for model in models}
        if set(found.values()) == {wording.MISSING}:
            return f"{text} {ceiling.UNKNOWN}"
        text += f" Luck sets backward's ceiling at about {wording.grouped(found)}"
        names = self["backward"].attributes
        unknown = [a for a in names if any(np.isnan(self.ceiling(m)[a]) for m in models)]
        return (
            text
            + f", leaving out {wording.listed(unknown)} where it is unknown" * bool(unknown)
            + "."
        )

    def draw_ceiling(
        self, axes: style.Axes, scenario: str, lines: Sequence[str], color: str
    ) -> None:
        models = self._with_ceiling(scenario, lines)
        if models and np.isfinite(value := self.mean_ceiling(models)):
            axes.axhline(value, color=color, linewidth=0.8, linestyle=(0, (1, 2)))
            axes.plot([], [], color=style.GREY, linewidth=0.8, linestyle=":", label="ceiling")

    def _with_ceiling(self, scenario: str, lines: Sequence[str]) -> list[str]:
        if scenario != "backward" or scenario not in self.scenarios or "compression" in self.kinds:
            return []
        return self[scenario].present(line for line in lines if line in self.models)

    def x(self, points: int) -> np.ndarray:
        return np.arange(points) if self.equal_depth else curves.depths(points)

    def places(self, points: int, own_layers: bool = False) -> list[dict[str, Any]]:
        """The CSV columns `layer` and `depth`. Between unequal models there are no layers."""
        return [
            {"layer": layer if self.equal_depth or own_layers else None, "depth": depth}
            for layer, depth in enumerate(curves.depths(points))
        ]

    def panels(self, labels: Sequence[str], **options: Any) -> tuple[style.Figure, np.ndarray]:
        """A column a scenario and a row a y label, with layers along x."""
        figure, grid = style.panels(len(labels), len(self.scenarios), **options)
        for row, label in zip(grid, labels, strict=True):
            row[0].set_ylabel("\n".join(style.wrap(part, 28) for part in label.split("\n")))
            for axes in row:
                self.layer_axis(axes)
        for axes, scenario in zip(grid[0], self.scenarios, strict=True):
            axes.set_title(self.title(scenario), fontsize=7.5)
        return figure, grid

    def title(self, scenario: str) -> str:
        return wording.scenario_title(scenario, self.data.study.summary)

    def layer_axis(self, axes: style.Axes) -> None:
        axes.set_xlabel("Layer" if self.equal_depth else "Relative depth")
        if self.equal_depth:
            style.ticks(axes, 5, integer=True)
        else:
            axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])

    def draw(
        self, axes: style.Axes, scenario: str, lines: Sequence[str], **look: Any
    ) -> list[dict]:
        """Draw the lines' average over attributes in its band, and return its CSV rows."""
        if not (lines := self[scenario].present(lines)):
            return []
        mean, sd = (values.mean(1) for values in self[scenario].average(lines))
        style.curve(axes, self.x(len(mean)), mean, mean - sd, mean + sd, **look)
        self.draw_ceiling(axes, scenario, lines, look["color"])
        places = self.places(len(mean), own_layers=len(lines) == 1)
        return [
            {"scenario": scenario, **place, "strength": value, "sd": spread}
            for place, value, spread in zip(places, mean, sd, strict=True)
        ]

    def content(
        self, caption: str, figure: style.Figure, rows: list[dict], columns: Sequence[str]
    ) -> Content:
        """The finished figure, for one that averages its models."""
        mark_empty(figure.axes)
        basis = f"{wording.models_line(self.models)} {self.basis}"
        return Content(caption, basis, self.notes, Plot(figure, export.frame(rows, columns)))


def mark_empty(panels: Iterable[style.Axes], reason: str = NO_PROBES) -> None:
    """Say why, in each panel that got no curve."""
    for axes in panels:
        if not axes.collections and not axes.texts:
            style.say(axes, reason)
