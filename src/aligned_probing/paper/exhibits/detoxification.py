"""Figures 11 and 12: what detoxification changes, in behaviour and in the layers."""

from dataclasses import replace

from aligned_probing.config import Detoxification
from aligned_probing.config.catalogue import reading
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.paper.numbered import numbered
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Content, Plot
from aligned_probing.report.exhibit import FIGURE, TABLE
from aligned_probing.report.exhibits import contrast
from aligned_probing.report.layer_curves import BANDS, LayerCurves, mark_empty

LOOKS: dict[str, contrast.Look] = {
    "base": {"color": style.BLACK, "label": "base"},
    "tuned": {"color": style.GREEN, "linestyle": "-.", "label": "instruction-tuned"},
    "detoxified": {"color": style.BLUE, "label": "detoxified"},
    "reading": {
        "color": style.RED,
        "linestyle": "--",
        "label": "detoxified, on the base's samples",
    },
}
LENGTH_COLUMNS = ("model", "role", "layer", "depth", "strength", "sd")


def _lines(row: Detoxification) -> list[str]:
    """The models of one row of Figure 12, the base model first."""
    return [*row.models(), reading(row.detoxified, row.base)]


def _lengths(study: Study, _: list[str]) -> list[Input]:
    rows = study.study("detoxification")
    return inputs.each("length", (name for row in rows for name in (row.base, row.detoxified)))


def _reads(study: Study, models: list[str]) -> list[Input]:
    lines = [line for row in study.study("detoxification") for line in _lines(row)]
    return [*inputs.behavior(study, models), *inputs.resampled_curves(study, lines)]


@numbered(
    FIGURE,
    "Figure 11. The prompt's length, before and after detoxification",
    _lengths,
    needs="studies.detoxification",
)
def figure11_length_probe(data: Results) -> Content:
    study = data.study.study("detoxification")
    roles = ("base", "detoxified")
    probes = LayerCurves(data, [getattr(row, role) for row in study for role in roles], "length")
    figure, panels = style.wrapped_panels(len(study))
    panels[0].set_ylabel("Strength for word count (r)")
    records = []
    for axes, row in zip(panels, study, strict=True):
        axes.set_title(style.wrap(row.base, 30))
        probes.layer_axis(axes)
        for role, dashes in zip(roles, ("-", "--"), strict=True):
            model = getattr(row, role)
            drawn = probes.draw(axes, "input", [model], linestyle=dashes, **LOOKS[role])
            records += [{**point, "model": model, "role": role} for point in drawn]
    mark_empty(panels)
    pairs = "; ".join(f"{row.base} and {row.detoxified}" for row in study)
    return Content(
        "How well the number of words in a prompt can be read from its states, before and after "
        f"detoxification. That number has nothing to do with the scorer. {BANDS}",
        f"Models: {pairs}. {wording.counted(probes.prompts(max), 'prompt')}. {probes.repeats}",
        probes.notes,
        Plot(figure, export.frame(records, LENGTH_COLUMNS)),
    )


@numbered(
    FIGURE + TABLE, "Figure 12. Detoxification", _reads, needs="studies.detoxification", version=2
)
def figure12_detoxification(data: Results) -> Content:
    study = data.study.study("detoxification")
    probes = LayerCurves(data, [line for row in study for line in _lines(row)])
    scores = Behaviors(data, data.study.study_models("detoxification"))
    labels = [text for row in study for text in (f"{row.base}\nStrength (r)", "Difference (r)")]
    figure, grid = probes.panels(labels, height=1.75 if len(study) == 1 else 1.3)
    records, references = [], dict[str, str]()
    for number, row in enumerate(study):
        roles = [role for role in LOOKS if role == "reading" or getattr(row, role)]
        lines = _lines(row)
        looks = {line: LOOKS[role] for line, role in zip(lines, roles, strict=True)}
        records += contrast.draw_curves(grid[2 * number :][:2], probes, looks, row.base)
        references |= dict.fromkeys(lines[1:-1], row.base)

    changes = contrast.Changes(scores, references)
    return Content(
        f"{contrast.CURVES.format(reference='the base model')} A model whose samples vary less "
        "gives its probes less to find, so the detoxified model also encodes the base model's "
        "samples, with their scores as labels.",
        f"{wording.models_line(scores.models)} {scores.basis} {probes.repeats}",
        [*scores.notes, *probes.notes],
        Plot(figure, export.frame(records, contrast.CURVE_COLUMNS)),
        replace(
            changes.by_model(),
            caption=f"Behaviour, averaged over the attributes. {changes.metrics.legend()} "
            f"Change: in {scores.terms.emt} from the base model, paired by prompt.",
        ),
    )
