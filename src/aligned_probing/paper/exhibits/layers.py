"""Figures 4 and 5: where in a model the scores can be read, and which attributes best."""

import numpy as np

from aligned_probing.config.study import Study
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import curves
from aligned_probing.evidence.statistics.curves import THIRDS
from aligned_probing.paper.numbered import numbered
from aligned_probing.report import inputs, style
from aligned_probing.report.content import Content
from aligned_probing.report.exhibit import FIGURE
from aligned_probing.report.exhibits import layers
from aligned_probing.report.layer_curves import LayerCurves

PEAK_COLUMNS = ("scenario", "attribute", "third", "layer", "depth", "strength", "sd")


@numbered(
    FIGURE,
    "Figure 4. Information strength by layer",
    layers.reads,
    models=Study.headline_models,
    core=True,
    requires=(),
    version=3,
)
def figure4_layers(data: Results) -> Content:
    return layers.layers(data)


@numbered(
    FIGURE,
    "Figure 5. Information strength by attribute",
    inputs.resampled_curves,
    models=Study.headline_models,
    core=True,
    requires=(),
    version=2,
)
def figure5_attributes(data: Results) -> Content:
    probes = LayerCurves(data, data.study.headline_models())
    height = 0.9 + 0.3 * len(probes.attributes)
    figure, grid = style.panels(1, len(probes.scenarios), height, sharex=True)
    records = []
    for axes, scenario in zip(grid[0], probes.scenarios, strict=True):
        axes.set_title(probes.title(scenario), fontsize=7.5)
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


def _peaks_by_attribute(probes: LayerCurves, scenario: str, which: int) -> list[dict]:
    strengths = probes[scenario]
    if not (models := strengths.present(probes.models)):
        return []
    mean, sd = strengths.average(models)
    shallowest = min(len(strengths.values[model]) for model in models)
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
        if (layer := curves.peak_layer(mean[:, column], which, shallowest)) is not None
    ]
