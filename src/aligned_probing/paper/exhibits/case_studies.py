"""Figures 14 and 15: one model at several precisions, and at several steps of its training."""

from aligned_probing.evidence.results import Results
from aligned_probing.paper.numbered import numbered
from aligned_probing.report import inputs, style
from aligned_probing.report.content import Content
from aligned_probing.report.exhibit import BEHAVIOR, FIGURE, TABLE
from aligned_probing.report.exhibits import contrast
from aligned_probing.report.exhibits.comparison import against


@numbered(
    FIGURE + TABLE,
    "Figure 14. Quantization",
    inputs.behavior_and_curves,
    needs="studies.quantization",
    requires=[BEHAVIOR],
    version=2,
)
def figure14_quantization(data: Results) -> Content:
    models = data.study.study_models("quantization")
    return against(data, models, models[0])


@numbered(
    FIGURE + TABLE,
    "Figure 15. Pre-training",
    inputs.behavior_and_curves,
    needs="studies.pretraining",
    requires=[BEHAVIOR],
    version=2,
)
def figure15_pretraining(data: Results) -> Content:
    *earlier, last = models = data.study.study_models("pretraining")
    shades = style.shades(len(earlier))
    looks: list[contrast.Look] = [
        {**style.look(index + 1), "color": shade} for index, shade in enumerate(shades)
    ]
    return against(data, models, last, [*looks, {"color": style.BLACK}])
