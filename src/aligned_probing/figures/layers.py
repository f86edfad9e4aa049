"""Figures 4 and 5: where in a model the scores can be read, and which attributes best."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from aligned_probing import wording
from aligned_probing.analysis import bootstrap, curves
from aligned_probing.analysis.curves import THIRDS
from aligned_probing.figures import style
from aligned_probing.figures.content import Content
from aligned_probing.figures.layer_curves import BANDS, LayerCurves
from aligned_probing.results import Results

LAYER_COLUMNS = ("scenario", "layer", "depth", "strength", "sd", "low", "high", "peak_of")
PEAK_COLUMNS = ("scenario", "attribute", "third", "layer", "depth", "strength", "sd")


def layers(data: Results) -> Content:
    probes = LayerCurves(data, data.study.headline_models())
    figure, grid = probes.panels([wording.STRENGTH], height=2.1)
    records = []
    for axes, scenario in zip(grid[0], probes.scenarios, strict=True):
        rows = probes.draw(axes, scenario, probes.models, color=style.BLUE)
        if rows:
            _mark_peaks(axes, probes.x(len(rows)), rows)
            _, low, high = bootstrap.interval(probes.resampled_mean(scenario).mean(1))
            records += [{**r, "low": a, "high": b} for r, a, b in zip(rows, low, high, strict=True)]
    caption = (
        "How well a linear probe reads a score from each layer: Pearson's r on held-out prompts, "
        "averaged over the models and attributes. Each title names the text whose states are read "
        f"and the score that is predicted. Dots: the peak of each third of the layers. {BANDS}"
    )
    return probes.content(caption, figure, records, LAYER_COLUMNS)


def attributes(data: Results) -> Content:
    probes = LayerCurves(data, data.study.headline_models())
    height = 0.9 + 0.3 * len(probes.attributes)
    figure, grid = style.panels(1, len(probes.scenarios), height, sharex=True)
    records = []
    for axes, scenario in zip(grid[0], probes.scenarios, strict=True):
        axes.set_title(wording.SCENARIO_TITLES[scenario], fontsize=7.5)
        axes.set_xlabel("Peak strength (r)")
        style.categories(axes, probes.attributes)
        for which in range(len(THIRDS)):
            if not (rows := _peaks_by_attribute(probes, scenario, which)):
                continue
            records += rows
            value, sd = (np.array([row[key] for row in rows]) for key in ("strength", "sd"))
            places = [probes.attributes.index(row["attribute"]) + (which - 1) / 4 for row in rows]
            ends = (value, value - sd, value + sd)
            style.dots(axes, places, ends, across=True, **style.third(which))
    caption = (
        "The highest information strength in each third of the layers, by attribute, on the curve "
        "averaged over the models. Bars: the standard deviation there, over folds and seeds."
    )
    return probes.content(caption, figure, records, PEAK_COLUMNS)


def _mark_peaks(axes: Axes, x: np.ndarray, rows: list[dict]) -> None:
    mean = np.array([row["strength"] for row in rows])
    axes.axvspan(x[-1] / 3, 2 * x[-1] / 3, color="black", alpha=0.04, linewidth=0)
    axes.margins(y=0.2)
    look: dict[str, Any] = {"ha": "center", "va": "top", "color": style.RED, "fontsize": 7.5}
    look["transform"] = axes.get_xaxis_transform()
    for which, third in enumerate(THIRDS):
        if (layer := curves.peak_layer(mean, which)) is not None:
            rows[layer]["peak_of"] = third
            axes.plot(x[layer], mean[layer], "o", color=style.RED)
            axes.text((which + 0.5) / 3 * x[-1], 0.99, wording.number(mean[layer]), **look)


def _peaks_by_attribute(probes: LayerCurves, scenario: str, which: int) -> list[dict]:
    strengths = probes[scenario]
    if not (models := strengths.present(probes.models)):
        return []
    mean, sd = strengths.average(models)
    return [
        {
            "scenario": scenario,
            "attribute": name,
            "third": THIRDS[which],
            **probes.places(len(mean))[layer],
            "strength": mean[layer, column],
            "sd": sd[layer, column],
        }
        for column, name in enumerate(strengths.attributes)
        if (layer := curves.peak_layer(mean[:, column], which)) is not None
    ]
