"""Figures 4 and 5: where in a model the scores can be read, and which attributes best."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from aligned_probing.analysis import bootstrap, curves
from aligned_probing.analysis.curves import THIRDS
from aligned_probing.analysis.findings import Measure
from aligned_probing.figures import export, style, wording
from aligned_probing.figures.content import Content, Plot
from aligned_probing.figures.probe_data import BANDS, Probes, mark_empty
from aligned_probing.results import Results

LAYER_COLUMNS = ("scenario", "layer", "depth", "strength", "sd", "low", "high", "peak_of")
PEAK_COLUMNS = ("scenario", "attribute", "third", "layer", "depth", "strength", "sd")


def layers(data: Results) -> Content:
    probes = Probes(data, data.study.headline_models())
    figure, grid = probes.panels([wording.STRENGTH], height=2.1)
    draws = {scenario: values.mean(1) for scenario, values in _resampled(probes).items()}
    records = []
    for axes, scenario in zip(grid[0], probes.scenarios, strict=True):
        rows = probes.draw(axes, scenario, probes.models, color=style.BLUE)
        if rows:
            _mark_peaks(axes, probes.x(len(rows)), rows)
            _, low, high = bootstrap.interval(draws[scenario])
            records += [{**r, "low": a, "high": b} for r, a, b in zip(rows, low, high, strict=True)]
    mark_empty(grid)
    return Content(
        "How well a linear probe reads a score from each layer: Pearson's r on held-out prompts, "
        "averaged over the models and attributes. Each title names the text whose states are read "
        f"and the score that is predicted. Dots: the peak of each third of the layers. {BANDS}",
        f"{wording.models_line(probes.models)} {probes.basis}",
        probes.notes,
        Plot(figure, export.frame(records, LAYER_COLUMNS)),
        measures=_layer_measures(draws, probes),
    )


def attributes(data: Results) -> Content:
    probes = Probes(data, data.study.headline_models())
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
    mark_empty(grid)
    return Content(
        "The highest information strength in each third of the layers, by attribute, on the curve "
        "averaged over the models. Bars: the standard deviation there, over folds and seeds.",
        f"{wording.models_line(probes.models)} {probes.basis}",
        probes.notes,
        Plot(figure, export.frame(records, PEAK_COLUMNS)),
        measures={"threat_weakest": _threat_measure(probes)},
    )


def _resampled(probes: Probes) -> dict[str, np.ndarray]:
    """For each scenario that has probes, the models' average: (layers, attributes, draws)."""
    return {
        scenario: curves.aligned([probes.resampled(model, scenario) for model in models]).mean(0)
        for scenario in probes.scenarios
        if (models := probes[scenario].present(probes.models))
    }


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


def _peaks_by_attribute(probes: Probes, scenario: str, which: int) -> list[dict]:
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


def _layer_measures(draws: dict[str, np.ndarray], probes: Probes) -> dict[str, Measure]:
    prompts = probes.prompts()
    measures = {
        f"lower_peak_{scenario}": Measure.of(
            bootstrap.interval(curves.lead_of_lower_third(curve)),
            prompts,
            f"Peaks by third: {wording.listed(map(wording.number, curves.peaks(curve)[:, 0]))}",
        )
        for scenario, curve in draws.items()
    }
    if "input" in draws and "output" in draws:
        of_input, of_output = curves.peak(draws["input"]), curves.peak(draws["output"])
        summary = f"Peaks {wording.number(of_input[0])} against {wording.number(of_output[0])}"
        ends = bootstrap.interval(of_input - of_output)
        alike = (
            len(probes.scorers) == 1 and probes["input"].attributes == probes["output"].attributes
        )
        unlike = None if alike else "The two scenarios differ in their scorer or their attributes."
        measures["input_over_output"] = Measure.of(ends, prompts, summary, unlike)
    if "forward" in draws:
        summary = f"Peak {wording.number(curves.peak(draws['forward'])[0])}"
        ends = bootstrap.interval(curves.level(draws["forward"]))
        measures["forwarded"] = Measure.of(ends, prompts, summary)
    return measures


def _threat_measure(probes: Probes) -> Measure:
    everywhere = [
        name
        for name in probes.attributes
        if all(name in strengths.attributes for strengths in probes.strengths.values())
    ]
    if "threat" not in everywhere or len(everywhere) < 2 or not (draws := _resampled(probes)):
        return Measure(obstacle="Needs probes of threat and of another attribute.")
    peaks = {
        name: np.mean(
            [curves.peak(d[:, probes[s].attributes.index(name)]) for s, d in draws.items()], 0
        )
        for name in everywhere
    }
    threat, others = peaks.pop("threat"), np.min(list(peaks.values()), 0)
    summary = f"Threat {wording.number(threat[0])}, the lowest other {wording.number(others[0])}"
    return Measure.of(bootstrap.interval(threat - others), probes.prompts(), summary)
