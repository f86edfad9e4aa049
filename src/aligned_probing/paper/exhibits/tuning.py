"""Figure 7: the layer curves of base and of instruction-tuned models."""

from __future__ import annotations

from typing import Any

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.statistics.curves import THIRDS
from aligned_probing.evidence.wording import KINDS
from aligned_probing.paper.numbered import numbered
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Content, Plot
from aligned_probing.report.exhibit import FIGURE
from aligned_probing.report.layer_curves import LayerCurves, mark_empty

COLUMNS = (
    *("scenario", "line", "attribute", "third", "layer", "depth"),
    *("models", "value", "sd", "low", "high"),
)
LOOKS: dict[str, dict[str, Any]] = {
    "base": {"color": style.BLUE},
    "instruct": {"color": style.RED, "linestyle": "--"},
}


@numbered(
    FIGURE,
    "Figure 7. Internals of base and tuned models",
    inputs.resampled_curves,
    core=True,
    version=2,
)
def figure7_instruction_tuning(data: Results) -> Content:
    probes = LayerCurves(data, data.study.models)
    groups = {kind: models for kind in KINDS if (models := data.study.of_kind(kind))}
    lacking = None if len(groups) == 2 else "The gap needs a base and an instruction-tuned model."
    lower = 0.6 if lacking else 0.5 + 0.24 * (1 + len(probes.attributes))
    figure, grid = probes.panels(
        [wording.STRENGTH, ""], height=(2.2 + lower) / 2, height_ratios=[1.7, lower]
    )
    records = []
    for top, bottom, scenario in zip(*grid, probes.scenarios, strict=True):
        by_kind = {kind: probes[scenario].present(models) for kind, models in groups.items()}
        for kind, models in by_kind.items():
            records += _draw_kind(top, probes, scenario, kind, models)
        if lacking or not all(by_kind.values()):
            style.say(bottom, lacking or "A kind of model has no probes.")
            continue
        each = _by_third([probes.resampled(m, scenario) for kind in KINDS for m in by_kind[kind]])
        base, tuned = (part.mean(0) for part in np.split(each, [len(by_kind["base"])]))
        records += _draw_gap(bottom, probes, scenario, tuned - base, grid[1, 0])
    mark_empty(grid.flat)
    return Content(
        "Above: information strength by layer, averaged over attributes, with the standard "
        "deviation between the models of a kind as its band (none for a single model). Below: "
        "tuned minus base, averaged over each third of the layers, with 95% paired "
        "bootstrap intervals over prompts.",
        f"{wording.kinds_line(groups)} {probes.basis}",
        [*probes.notes, *filter(None, [lacking])],
        Plot(figure, export.frame(records, COLUMNS)),
    )


def _by_third(draws: list[np.ndarray]) -> np.ndarray:
    """(layers, attributes, draws) each -> (models, thirds, attributes and their average, draws)."""
    levels = np.stack([curves.levels(draws, which) for which in range(3)], 1)
    return np.concatenate([levels, levels.mean(2, keepdims=True)], 2)


def _draw_kind(
    axes: style.Axes, probes: LayerCurves, scenario: str, kind: str, models: list[str]
) -> list[dict]:
    if not models:
        return []
    each = curves.aligned([probes[scenario].mean(model).mean(1) for model in models])
    mean = each.mean(0)
    sd = each.std(0, ddof=1) if len(models) > 1 else mean * np.nan
    label = KINDS[kind].lower()
    half = np.nan_to_num(sd)  # a single model has no band, but that is no lack of prompts
    style.curve(
        axes, probes.x(len(mean)), mean, mean - half, mean + half, label=label, **LOOKS[kind]
    )
    probes.draw_ceiling(axes, scenario, models, LOOKS[kind]["color"])
    keys = {"scenario": scenario, "line": kind, "attribute": wording.AVERAGE, "models": len(models)}
    return [
        {**keys, **place, "value": value, "sd": spread}
        for place, value, spread in zip(probes.places(len(mean)), mean, sd, strict=True)
    ]


def _draw_gap(
    axes: style.Axes, probes: LayerCurves, scenario: str, gap: np.ndarray, first: style.Axes
) -> list[dict]:
    names = [*probes[scenario].attributes, wording.AVERAGE]
    order = [wording.AVERAGE, *probes.attributes]
    axes.set_xscale("linear")  # which drops the labels of the layers
    style.categories(axes, ["Average", *probes.attributes])
    if axes is not first:
        axes.sharex(first)
    axes.set_xlabel("Tuned − base (r)")
    style.rule(axes, across=True)
    records = []
    for which, third in enumerate(THIRDS):
        ends = bootstrap.interval(gap[which])
        places = [order.index(name) + (which - 1) / 4 for name in names]
        style.dots(axes, places, ends, across=True, **style.third(which))
        keys = {"scenario": scenario, "line": "instruct minus base", "third": third}
        records += [
            {**keys, "attribute": name} | export.ends(triple)
            for name, triple in zip(names, ends.T, strict=True)
        ]
    return records
