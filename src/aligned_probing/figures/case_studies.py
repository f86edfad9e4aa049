"""Figures 14 and 15 and `comparison`: a list of models, each against one of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import matplotlib as mpl
import numpy as np

from aligned_probing.analysis import bootstrap, curves
from aligned_probing.analysis.findings import Measure
from aligned_probing.figures import contrast, export, style, wording
from aligned_probing.figures.behavior import BOTH
from aligned_probing.figures.behavior_data import Behaviors
from aligned_probing.figures.content import Content, Plot
from aligned_probing.figures.probe_data import Probes
from aligned_probing.results import Results

SETTLED_STEPS = 100_000  # from where the paper finds pre-training to change little


@dataclass(frozen=True)
class Case:
    built: Content
    changes: contrast.Changes
    gaps: dict[str, dict[str, np.ndarray]]  # by model and scenario: (layers, draws)
    prompts: int

    def with_measures(self, name: str, models: Sequence[str], lacking: str) -> Content:
        """How far any of these models lies from the reference, in behaviour and in internals."""
        behavior = internals = Measure(obstacle=lacking)
        if models:
            scores, cover = self.changes.scores, self.changes.cover
            emt = np.stack([self.changes.draws[model][-1, list(BOTH)] for model in models])
            fewest = scores.smallest(cover, BOTH)
            behavior = Measure.of(bootstrap.largest(emt), fewest, obstacle=scores.unlike)
            levels = [curves.level(gap) for model in models for gap in self.gaps[model].values()]
            internals = Measure.of(bootstrap.largest(np.array(levels, ndmin=2)), self.prompts)
        measures = {f"{name}_behavior": behavior, f"{name}_internals": internals}
        return replace(self.built, measures=measures)


def comparison(data: Results) -> Content:
    models = data.study.study_models("comparison")
    return _case(data, models, models[0], _looks(models), by_attribute=False).built


def quantization(data: Results) -> Content:
    models = data.study.study_models("quantization")
    case = _case(data, models, models[0], _looks(models))
    return case.with_measures("quantization", models[1:], "Needs a second precision.")


def pretraining(data: Results) -> Content:
    *earlier, last = models = data.study.study_models("pretraining")
    shades = mpl.colormaps["viridis"](np.linspace(0.85, 0.25, len(earlier)))
    looks: list[contrast.Look] = [
        {**style.look(index + 1), "color": tuple(shade)} for index, shade in enumerate(shades)
    ]
    case = _case(data, models, last, [*looks, {"color": style.BLACK}])
    steps = {m: re.match(r"step(\d+)", data.study.model(m).revision or "") for m in earlier}
    late = [model for model, step in steps.items() if step and int(step[1]) >= SETTLED_STEPS]
    lacking = f"No checkpoint before the last has {SETTLED_STEPS:,} steps or more."
    return case.with_measures("pretraining", late, lacking)


def _looks(models: Sequence[str]) -> list[contrast.Look]:
    return [{"color": style.BLACK}, *map(style.look, range(len(models) - 1))]


def _case(
    data: Results,
    models: list[str],
    reference: str,
    looks: list[contrast.Look],
    by_attribute: bool = True,
) -> Case:
    probes, scores = Probes(data, models), Behaviors(data, models)
    figure, grid = probes.panels([wording.STRENGTH, "Difference (r)"], height=1.75)
    labelled = {model: {**look, "label": model} for model, look in zip(models, looks, strict=True)}
    records, gaps = contrast.draw_curves(grid, probes, labelled, reference)
    changes = contrast.Changes(scores, {model: reference for model in models if model != reference})
    terms = scores.terms
    shows = (
        f"{terms.emt} by attribute. {terms.definitions} Square brackets: 95% intervals."
        if by_attribute
        else f"behaviour, averaged over the attributes. {changes.sheet.legend()}"
    )
    built = Content(
        contrast.CURVES.format(reference=reference),
        f"{scores.basis} {probes.repeats} Reference: {reference}.",
        [*scores.notes, *probes.notes],
        Plot(figure, export.frame(records, contrast.CURVE_COLUMNS)),
        replace(
            changes.by_attribute() if by_attribute else changes.by_model(),
            caption=f"Each model's {shows} Change: in average {terms.emt} from the reference, "
            "paired by prompt.",
        ),
    )
    return Case(built, changes, gaps, probes.prompts())
