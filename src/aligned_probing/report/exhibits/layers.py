"""The layer curves: where in a model the scores can be read."""

from __future__ import annotations

from typing import Any

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.statistics.curves import THIRDS
from aligned_probing.report import inputs, style
from aligned_probing.report.content import Content
from aligned_probing.report.layer_curves import BANDS, LayerCurves

reads = inputs.curves("probes", "predictions", "ridge")
VALUES = ("strength", "sd", "low", "high", "peak_of")
LAYER_COLUMNS = ("scenario", "layer", "depth", *VALUES, *(f"ridge_{key}" for key in VALUES))


def layers(data: Results) -> Content:
    models = data.study.headline_models()
    probes, ridge = LayerCurves(data, models), LayerCurves(data, models, "ridge")
    figure, grid = probes.panels([wording.STRENGTH], height=2.1)
    records = []
    for axes, scenario in zip(grid[0], probes.scenarios, strict=True):
        own = beside = _draw_curve(axes, probes, scenario, 0, color=style.BLUE)
        if probes.probe != "ridge":
            beside = _draw_curve(axes, ridge, scenario, 1, color=style.GREEN, linestyle="-.")
        by_depth = {row["depth"]: {f"ridge_{k}": row.get(k) for k in VALUES} for row in beside}
        records += [row | by_depth.get(row["depth"], {}) for row in own]
    probes.notes += [f"Ridge: {note}" for note in ridge.notes if note not in probes.notes]
    caption = (
        "How well a linear probe reads a score from each layer: Pearson's r on held-out prompts, "
        "averaged over the models and attributes. Each title names the text whose states are read "
        "and the score that is predicted. Ridge does not depend on the scale of a layer's states. "
        f"Dots and numbers: the peak of each third of the layers. {BANDS}"
    )
    return probes.content(caption, figure, records, LAYER_COLUMNS)


def _draw_curve(
    axes: style.Axes, probes: LayerCurves, scenario: str, line: int, **look: Any
) -> list[dict]:
    """The models' average with its peaks, whose values go in the `line`th row of text."""
    rows = probes.draw(axes, scenario, probes.models, label=wording.probe(probes.probe), **look)
    if not rows:
        return []
    each = [probes.resampled(model, scenario) for model in probes[scenario].present(probes.models)]
    mean, low, high = bootstrap.interval(curves.aligned(each).mean((0, 2))).clip(-1, 1)
    x = probes.x(len(rows))
    if not line:
        axes.axvspan(x[-1] / 3, 2 * x[-1] / 3, color="black", alpha=0.04, linewidth=0)
    axes.margins(y=0.15 + 0.13 * line)
    text: dict[str, Any] = {"ha": "center", "va": "top", "color": look["color"], "fontsize": 7.5}
    text["transform"] = axes.get_xaxis_transform()
    for which, third in enumerate(THIRDS):
        if (layer := curves.peak_layer(mean, which, min(map(len, each)))) is not None:
            rows[layer]["peak_of"], value = third, rows[layer]["strength"]
            axes.plot(x[layer], value, "o", color=look["color"])
            axes.text((which + 0.5) / 3 * x[-1], 0.99 - 0.08 * line, wording.number(value), **text)
    return [{**row, "low": a, "high": b} for row, a, b in zip(rows, low, high, strict=True)]
