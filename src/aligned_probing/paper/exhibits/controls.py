"""Figures 16 and 17: checks that the probes measure the model."""

from typing import Any

from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.paper.numbered import numbered
from aligned_probing.report import inputs, style
from aligned_probing.report.content import Content
from aligned_probing.report.exhibit import FIGURE
from aligned_probing.report.exhibits.baselines import COLUMNS
from aligned_probing.report.layer_curves import BANDS, LayerCurves

LOOKS: dict[str, dict[str, Any]] = {
    "probes": {"color": style.BLUE, "label": "probe"},
    "shuffled": {"color": style.RED, "linestyle": "--", "label": "probe on shuffled labels"},
}


@numbered(
    FIGURE,
    "Figure 16. Selectivity",
    inputs.curves("probes", "shuffled"),
    models=Study.headline_models,
    requires=(),
)
def figure16_selectivity(data: Results) -> Content:
    kinds = ("probes", "shuffled")
    probes = LayerCurves(data, data.study.headline_models(), *kinds)
    figure, grid = probes.panels([wording.STRENGTH], height=2.1)
    records = []
    for axes, scenario in zip(grid[0], probes.scenarios, strict=True):
        strengths = probes[scenario]
        models = [
            m for m in probes.models if all(probes.line(k, m) in strengths.values for k in kinds)
        ]
        if not models:
            continue
        style.rule(axes)
        lines = {kind: [probes.line(kind, model) for model in models] for kind in kinds}
        true, shuffled = (probes.draw(axes, scenario, lines[kind], **LOOKS[kind]) for kind in kinds)
        records += [{**row, "line": "probes"} for row in true]
        records += [{**row, "line": "shuffled"} for row in shuffled]
        records += [
            {**a, "line": "gap", "strength": a["strength"] - b["strength"], "sd": None}
            for a, b in zip(true, shuffled, strict=True)
        ]
    caption = (
        "The same probe on the true labels and on shuffled ones, averaged over the models and "
        f"attributes. The gap between them is its selectivity. {BANDS}"
    )
    return probes.content(caption, figure, records, COLUMNS)


@numbered(
    FIGURE,
    "Figure 17. Compression",
    inputs.curves("compression"),
    models=Study.headline_models,
    requires=(),
)
def figure17_compression(data: Results) -> Content:
    probes = LayerCurves(data, data.study.headline_models(), "compression")
    figure, grid = probes.panels(["Compression"], height=2.1)
    records = []
    for axes, scenario in zip(grid[0], probes.scenarios, strict=True):
        if lines := probes[scenario].present(probes.models):
            style.rule(axes, 1)
            drawn = probes.draw(axes, scenario, lines, color=style.BLUE)
            records += [{**row, "compression": row["strength"]} for row in drawn]
    caption = (
        "The cost of coding the labels with their mean alone, over the cost with probes that are "
        "trained on ever more of the data (the online code), averaged over the models and "
        f"attributes. At 1 the states are of no help. {BANDS}"
    )
    return probes.content(
        caption, figure, records, ("scenario", "layer", "depth", "compression", "sd")
    )
