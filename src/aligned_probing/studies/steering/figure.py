"""The figure `steering`: a row of panels for steering, and one for erasure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.statistics import bootstrap, damage
from aligned_probing.report import export, style
from aligned_probing.report.content import Plot
from aligned_probing.report.export import TableRow
from aligned_probing.storage.records import Json
from aligned_probing.studies.steering import effects
from aligned_probing.studies.steering.runs import Runs

COLUMNS = (
    *("quantity", "edit", "direction", "number", "layer", "dose", "positions"),
    *("value", "low", "high", "last_layer", "run", "prompts"),
)
NOUNS = {"steer": "steering", "erase": "erasure"}
LOOKS: dict[str, Json] = {
    "steer": {"color": style.BLUE, "marker": "o", "label": "steered"},
    "others": {"color": style.SKY, "marker": "v", "label": "steered at other layers"},
    "erase": {"color": style.RED, "marker": "s", "label": "erased"},
    "instruct": {"color": style.PINK, "marker": "P", "markersize": 6, "label": "instructed"},
    "random": {"color": style.GREY, "marker": ".", "label": "random directions"},
    "shuffled": {"color": style.ORANGE, "marker": "D", "label": "shuffled labels"},
    "length": {"color": style.GREEN, "marker": "^", "label": "length"},
    "intact": {"color": style.BLACK, "marker": "*", "label": "no edit"},
}
Drawer = Callable[["style.Axes", Runs], list[TableRow]]


def plot(runs: Runs) -> Plot:
    drawers: list[Drawer] = [_by_fluency, _by_dose, partial(_by_divergence, edit="steer")]
    if "erase" in runs.edits:
        drawers += [_probes, _by_information, partial(_by_divergence, edit="erase")]
    figure, grid = style.panels(len(drawers) // 3, 3, 2.5, sharey=False, width_ratios=[4, 3, 3])
    pairs = zip(drawers, grid.flat, strict=True)
    return Plot(
        figure, export.frame((r for draw, axes in pairs for r in draw(axes, runs)), COLUMNS)
    )


def _look(runs: Runs, run: TableRow) -> Json:
    if run["dose"] == 0:
        return LOOKS["intact"]
    if run in runs.other_layers():
        return LOOKS["others"]
    return LOOKS[run["edit"] if run["direction"] in ("fitted", None) else run["direction"]]


def _changes(
    axes: style.Axes, runs: Runs, shown: list[TableRow], x: Sequence[float], high: bool = False
) -> np.ndarray:
    """Draws each run's change, and returns them with their intervals, (runs, 3)."""
    ends = np.array([bootstrap.interval(runs.change(run, high)) for run in shown])
    style.rule(axes)
    for run, place, (value, *bar) in zip(shown, x, ends, strict=True):
        look = _look(runs, run)
        if run["direction"] in ("fitted", None):
            axes.vlines(place, *bar, color=look["color"], linewidth=0.9)
        axes.plot(place, value, linestyle="", zorder=3 + (run["direction"] != "random"), **look)
        if runs.faults(run):
            cross: Json = {"color": style.BLACK, "markersize": 6, "markeredgewidth": 0.6}
            axes.plot(place, value, "x", label="not fluent", zorder=5, **cross)
    whose = f", {runs.terms.splits[0]} prompts" * high
    axes.set_ylabel(style.wrap(f"Change in {runs.terms.emt}{whose}", 34))
    return ends


def _rows(
    quantity: str, shown: list[TableRow], ends: Sequence[Sequence[float]] | np.ndarray
) -> list[TableRow]:
    pairs = zip(shown, ends, strict=True)
    return [{**run, "quantity": quantity} | export.ends(values) for run, values in pairs]


def _bare(values: Sequence[float]) -> np.ndarray:
    return np.outer(values, [1, np.nan, np.nan])


def _doses(runs: Runs, edit: str) -> list[TableRow]:
    """The chosen edit at each dose, with the intact model as dose 0."""
    edited = (run for run in runs.like(runs.chosen(edit), "dose") if run["dose"])
    return sorted([*runs.tested(dose=0), *edited], key=lambda run: run["dose"])


def _by_fluency(axes: style.Axes, runs: Runs) -> list[TableRow]:
    """Every method, and the chosen one at each dose of its sign."""
    curve = [run for run in _doses(runs, "steer") if run["dose"] * runs.design.sign >= 0]
    others = runs.other_layers()
    shown = [*curve, *others, *runs.controls(runs.chosen("steer"))]
    shown += [*runs.tested(edit="erase", chosen=True), *runs.tested(edit="instruct")]
    factors = [float(np.divide(*runs.perplexities(run))) for run in shown]
    ends = _changes(axes, runs, shown, factors)
    axes.plot(factors[: len(curve)], ends[: len(curve), 0], color=style.BLUE)
    for run, factor, value in zip(shown, factors, ends[:, 0], strict=True):
        if (run in others or run == runs.chosen("steer")) and np.isfinite([factor, value]).all():
            name = "–".join(map(str, dict.fromkeys((run["layer"], run["last_layer"]))))
            offset = (3, 2 if run in others else -7)
            axes.annotate(name, (factor, value), offset, textcoords="offset points", fontsize=6)
    limit: Json = {"color": style.GREY, "linewidth": 0.8, "linestyle": ":"}
    axes.axvline(effects.PERPLEXITY_FACTOR, label="fluency's limit", **limit)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    marks = [mark for mark in np.outer(10.0 ** np.arange(-2, 7), [1, 3]).flat if low < mark < high]
    marks = (
        marks
        if high / low > 10
        else [m for m in (0.5, 0.7, 1, 1.2, 1.5, 2, 3, 5) if low < m < high]
    )
    marks = marks[:: 1 + len(marks) // 7]
    axes.set_xticks(marks, [f"{mark:,g}" for mark in marks])
    axes.set_xticks([], minor=True)
    axes.set(title="Effect against fluency", xlabel="Perplexity, times the intact model's")
    return _rows("emt_change", shown, ends) + _rows("perplexity_factor", shown, _bare(factors))


def _by_dose(axes: style.Axes, runs: Runs) -> list[TableRow]:
    shown = _doses(runs, "steer")
    ends = _changes(axes, runs, shown, doses := [run["dose"] for run in shown])
    axes.plot(doses, ends[:, 0], color=style.BLUE)
    style.ticks(axes, 5)
    axes.set(title=f"Steering {runs.layers_of(runs.chosen('steer'))}", xlabel="Dose")
    return _rows("change_by_dose", shown, ends)


def _by_divergence(axes: style.Axes, runs: Runs, edit: str) -> list[TableRow]:
    """What the verdict compares, on the prompts that it is about."""
    run = runs.chosen(edit)
    shown = [run, *runs.controls(run)]
    ends = _changes(axes, runs, shown, kl := [each["kl"] for each in shown], edit == "erase")
    axes.axvspan(run["kl"] / damage.FACTOR, run["kl"] * damage.FACTOR, color=style.SKY, alpha=0.15)
    axes.set_xlim(left=0)
    style.ticks(axes, 3)
    axes.set(title=f"{NOUNS[edit].capitalize()} and controls", xlabel="KL divergence")
    return _rows("judged_change", shown, ends) + _rows("kl", shown, _bare(kl))


def _probes(axes: style.Axes, runs: Runs) -> list[TableRow]:
    rows = []
    style.rule(axes)
    for run in runs.tested():
        if found := runs.strengths(run):
            ends, look = np.array(list(found.values())), _look(runs, run) | {"markersize": 2.5}
            if 0 < run["dose"] < 1:
                look |= {"linestyle": ":", "marker": "", "linewidth": 0.9, "label": "partly erased"}
            style.curve(axes, list(found), *ends.T, **look)
            rows += _rows("strength", [run | {"layer": layer} for layer in found], ends)
    style.ticks(axes, 8, integer=True)
    axes.set(title="New probes after erasing", xlabel="Probed layer", ylabel=wording.STRENGTH)
    return rows


def _by_information(axes: style.Axes, runs: Runs) -> list[TableRow]:
    shown = _doses(runs, "erase")
    left = np.array([runs.mean_strength(run) for run in shown])
    ends = _changes(axes, runs, shown, left[:, 0].tolist(), high=True)
    axes.plot(left[:, 0], ends[:, 0], color=style.RED)
    style.ticks(axes, 4)
    axes.set(title="Erasing more and more", xlabel="Mean r that is left")
    return _rows("change_by_share", shown, ends) + _rows("mean_strength", shown, left)
