"""Figures 6 and 8: do the attributes, or the models, that are encoded more also score higher?"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics.behavior import BOTH, SPLITS
from aligned_probing.evidence.statistics.bootstrap import MIN_FOR_CORRELATION
from aligned_probing.evidence.statistics.interplay import Interplay, interplay
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.paper.numbered import numbered
from aligned_probing.paper.summaries.interplay import Points
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Content, Plot
from aligned_probing.report.exhibit import FIGURE
from aligned_probing.report.layer_curves import LayerCurves

COLUMNS = ("scenario", "split", "models", "attribute", "n", "layer", "depth", "r", "peak", "p")
TEST = (
    "The dot is the peak of |r|, and p is the share of permutations of the behaviour whose own "
    "peak, at any layer, is as large. 95% of those peaks stay inside the grey band."
)
TRAPS = {
    "attributes": "Common high scores raise both measures, which alone can correlate them.",
    "models": "Tuning moves both measures, which alone can correlate them over all models, and "
    "this p counts related models as if they were not.",
}
LOOKS: dict[str, dict[str, Any]] = {
    "base": {"color": style.BLUE, "linestyle": "--", "label": "within base models"},
    "instruct": {"color": style.RED, "linestyle": "-.", "label": "within tuned models"},
    "all": {"color": style.GREY, "linewidth": 0.5, "label": "single attributes"},
}

# The models and the attribute that a line covers, and its result. A panel's main line is first.
Line = tuple[str, str, Interplay]


def _reads(study: Study, models: list[str]) -> list[Input]:
    return [*inputs.behavior(study, models), *inputs.each("probes", models)]


@numbered(
    FIGURE,
    "Figure 6. Strength against behaviour, across attributes",
    _reads,
    models=Study.headline_models,
    core=True,
    version=2,
)
def figure6_attribute_interplay(data: Results) -> Content:
    def lines(points: Points) -> Iterator[Line]:
        yield "all", wording.AVERAGE, interplay(points.strength.mean(0).T, points.emt.mean(0))

    return _figure(data, data.study.headline_models(), "attributes", lines)


@numbered(
    FIGURE, "Figure 8. Strength against behaviour, across models", _reads, core=True, version=2
)
def figure8_model_interplay(data: Results) -> Content:
    def lines(points: Points) -> Iterator[Line]:
        strength, emt = points.strength.mean(2), points.emt.mean(1)
        yield "all", wording.AVERAGE, interplay(strength, emt)
        kinds = np.array([data.study.model(model).kind for model in points.models])
        for kind in ("base", "instruct") if len(set(kinds)) > 1 else ():
            yield kind, wording.AVERAGE, interplay(strength[kinds == kind], emt[kinds == kind])
        for column, name in enumerate(points.attributes if len(points.attributes) > 1 else ()):
            yield "all", name, interplay(points.strength[..., column], points.emt[:, column])

    return _figure(data, data.study.models, "models", lines)


def _figure(
    data: Results, models: list[str], unit: str, lines: Callable[[Points], Iterator[Line]]
) -> Content:
    probes, scores = LayerCurves(data, models), Behaviors(data, models)
    emt, terms = scores.emt(), scores.terms
    scores.cover(emt, terms.emt)
    labels = [f"{terms.prompts(split)}\nr across {unit}" for split in BOTH]
    figure, grid = probes.panels(labels, height=1.75)
    records = []
    for (split, column), axes in np.ndenumerate(grid):
        scenario = probes.scenarios[column]
        points = Points(probes, scores, emt, scenario, split)
        found = list(lines(points)) if points.usable else []
        if not found or found[0][2].peak is None:
            reason = _why_not(found, unit, terms.splits[split])
            style.say(axes, reason)
            scores.notes.append(reason)
            continue
        _draw(axes, probes, found, unit)
        records += [
            {"scenario": scenario, "split": SPLITS[split], "models": group, "attribute": attribute}
            | {"n": result.n, **place, "r": r, "peak": layer == result.peak, "p": result.p}
            for group, attribute, result in found
            for layer, (place, r) in enumerate(
                zip(probes.places(len(result.r)), result.r, strict=True)
            )
        ]
    averaged = "models" if unit == "attributes" else "attributes"
    return Content(
        f"At each layer, Pearson's r across the {unit} between information strength and "
        f"{terms.emt}, both averaged over the {averaged}. Only {terms.emt} is split by prompt. "
        f"{TEST} {TRAPS[unit]} {terms.definitions}",
        f"{wording.models_line(models)} {scores.basis} {probes.repeats}",
        [*scores.notes, *probes.notes],
        Plot(figure, export.frame(records, COLUMNS)),
    )


def _why_not(found: list[Line], unit: str, split: str) -> str:
    if not found:
        return f"No {split} prompts with scores, or no probes."
    if (n := found[0][2].n) < MIN_FOR_CORRELATION:
        return f"A correlation needs {MIN_FOR_CORRELATION} {unit}; the data have {n}."
    return f"The {unit} do not differ."


def _draw(axes: style.Axes, probes: LayerCurves, found: list[Line], unit: str) -> None:
    (_, _, main), *others = found
    assert main.peak is not None and main.critical is not None and main.p is not None
    x = probes.x(len(main.r))
    axes.axhspan(-main.critical, main.critical, color="black", alpha=0.06, linewidth=0)
    style.rule(axes)
    for group, _, result in reversed(others):
        if result.peak is not None:
            axes.plot(x, result.r, **{"linewidth": 1.0, **LOOKS[group]})
    axes.plot(x, main.r, color=style.BLACK, label=f"all {unit}" if others else None)
    axes.plot(x[main.peak], main.r[main.peak], "o", color=style.BLACK)
    axes.set_ylim(-1.08, 1.32)
    axes.set_yticks([-1, -0.5, 0, 0.5, 1])
    text = f"r = {wording.number(main.r[main.peak])}, {wording.p_value(main.p)}, n = {main.n}"
    axes.text(0.5, 0.99, text, transform=axes.transAxes, ha="center", va="top", fontsize=6.2)
