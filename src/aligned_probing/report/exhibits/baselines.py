"""`baselines`: the curves beside those of random weights, and of the text alone."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from aligned_probing.config.catalogue import untrained
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.wording import BASELINES
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Content, Plot
from aligned_probing.report.exhibit import FIGURE, exhibit
from aligned_probing.report.layer_curves import BANDS, LayerCurves, mark_empty

COLUMNS = ("line", "scenario", "layer", "depth", "strength", "sd")
RIDGE_MARGIN = 0.03
OF_TEXT = ("bag_of_words", "tfidf", "confidence")
LOOKS: dict[str, dict[str, Any]] = {
    "probes": {"color": style.BLUE, "label": "probe"},
    "ridge": {"color": style.GREEN, "linestyle": "-.", "label": "ridge"},
    "random": {"color": style.PINK, "linestyle": "--", "label": "probe, random weights"},
    "random_ridge": {"color": style.ORANGE, "linestyle": "-.", "label": "ridge, random weights"},
    "tfidf": {"color": style.GREY, "linestyle": "--", "label": "character TF-IDF"},
    "bag_of_words": {"color": style.BLACK, "linestyle": ":", "label": "bag of words"},
    "confidence": {"color": style.RED, "linestyle": ":", "label": BASELINES["confidence"]},
}


def _random(models: list[str]) -> list[Input]:
    return [Input(kind, untrained(model)) for model in models for kind in ("probes", "ridge")]


def _reads(study: Study, models: list[str]) -> list[Input]:
    return [*inputs.curves("probes", "ridge", *OF_TEXT)(study, models), *_random(models)]


@exhibit(FIGURE, "Baselines", _reads, models=Study.headline_models, version=3)
def baselines(data: Results) -> Content:
    models = data.study.headline_models()
    twins = [untrained(model) for model in models]
    probes = LayerCurves(data, models, "probes", "ridge", *OF_TEXT, more=_random(models))
    probes.equal_depth = True  # each row is one model, on its own layers
    labels = [f"{model}\nStrength (r)" for model in models]
    figure, grid = probes.panels(labels, height=1.9 if len(models) < 3 else 1.4)
    records, short = [], Counter[str]()
    # If the study's probe is ridge, each of the two pairs is one line.
    same = {"probes": LOOKS["ridge"], "random": LOOKS["random_ridge"]}
    looks = LOOKS | same if probes.probe == "ridge" else LOOKS
    for row, model, twin in zip(grid, models, twins, strict=True):
        lines = {kind: probes.line(kind, model) for kind in ("probes", "ridge")} | {"random": twin}
        lines["random_ridge"] = probes.line("ridge", twin)
        for axes, scenario in zip(row, probes.scenarios, strict=True):
            drawn = {
                k: probes.draw(axes, scenario, [line], **looks[k]) for k, line in lines.items()
            }
            for probe, ridge in zip(drawn["probes"], drawn["ridge"], strict=False):
                probe["short_of_ridge"] = ridge["strength"] - probe["strength"] > RIDGE_MARGIN
            if flagged := [point for point in drawn["probes"] if point.get("short_of_ridge")]:
                x, foot = [point["layer"] for point in flagged], axes.get_xaxis_transform()
                label = f"probe over {RIDGE_MARGIN} short of ridge"
                axes.plot(x, [0.04] * len(x), "|", color=style.RED, transform=foot, label=label)
                short[model] += len(flagged)
            for kind in OF_TEXT:
                drawn[kind] = _draw_flat(axes, probes, scenario, kind, model, len(drawn["probes"]))
            records += [{**point, "model": model, "line": k} for k in drawn for point in drawn[k]]
    mark_empty(grid.flat)
    if short:
        counts = ", ".join(f"{count} in {model}" for model, count in short.items())
        probes.notes.append(
            f"Points where the probe falls over {RIDGE_MARGIN} short of ridge, and so understates "
            f"the layer: {counts}."
        )
    return Content(
        "Each layer curve, with a ridge fit on standardised states if the study's probe is another "
        "kind. Beside them are the same probes on the model with random weights (on the trained "
        "model's samples), and ridge on the text alone: its words, or its runs of characters. Only "
        "what lies above those comes from training. A last line is ridge on the model's own "
        f"probabilities. Averages over attributes. {BANDS}",
        probes.basis,
        probes.notes,
        Plot(figure, export.frame(records, ("model", *COLUMNS, "short_of_ridge"))),
    )


def _draw_flat(
    axes: style.Axes, probes: LayerCurves, scenario: str, kind: str, model: str, points: int
) -> list[dict]:
    """A baseline on the text has no layers, so it is a flat line."""
    if not (lines := probes[scenario].present([probes.line(kind, model)])):
        return []
    mean, sd = (values.mean() for values in probes[scenario].average(lines))
    flat = (np.full(2, y) for y in (mean, mean - sd, mean + sd))
    style.curve(axes, [0, max(points - 1, 1)], *flat, **LOOKS[kind])
    return [{"scenario": scenario, "strength": mean, "sd": sd}]
