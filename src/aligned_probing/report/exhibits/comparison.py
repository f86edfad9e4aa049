"""`comparison`: a list of models, each against one of them."""

from collections.abc import Sequence
from dataclasses import replace

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Content, Plot
from aligned_probing.report.exhibit import BEHAVIOR, FIGURE, TABLE, exhibit
from aligned_probing.report.exhibits import contrast
from aligned_probing.report.layer_curves import LayerCurves


@exhibit(
    FIGURE + TABLE,
    "Comparison of models",
    inputs.behavior_and_curves,
    needs="studies.comparison",
    requires=[BEHAVIOR],
    version=2,
)
def comparison(data: Results) -> Content:
    models = data.study.study_models("comparison")
    return against(data, models, models[0], by_attribute=False)


def against(
    data: Results,
    models: list[str],
    reference: str,
    looks: Sequence[contrast.Look] = (),
    by_attribute: bool = True,
) -> Content:
    looks = looks or [{"color": style.BLACK}, *map(style.look, range(len(models) - 1))]
    probes, scores = LayerCurves(data, models), Behaviors(data, models)
    figure, grid = probes.panels([wording.STRENGTH, "Difference (r)"], height=1.75)
    labelled = {model: {**look, "label": model} for model, look in zip(models, looks, strict=True)}
    records = contrast.draw_curves(grid, probes, labelled, reference)
    changes = contrast.Changes(scores, {model: reference for model in models if model != reference})
    terms = scores.terms
    shows = (
        f"{terms.emt} by attribute. {terms.definitions} Square brackets: 95% intervals."
        if by_attribute
        else f"behaviour, averaged over the attributes. {changes.metrics.legend()}"
    )
    return Content(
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
