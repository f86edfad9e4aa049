"""Figures 11 and 12: what detoxification changes, in behaviour and in the layers."""

from dataclasses import replace

import numpy as np

from aligned_probing.analysis import bootstrap, curves, findings
from aligned_probing.analysis.behavior import TOXIC
from aligned_probing.analysis.curves import UPPER
from aligned_probing.analysis.findings import Measure
from aligned_probing.figures import contrast, export, inputs, style, wording
from aligned_probing.figures.behavior import BOTH
from aligned_probing.figures.behavior_data import Behaviors
from aligned_probing.figures.content import Content, Plot
from aligned_probing.figures.probe_data import BANDS, Probes, line_of, mark_empty
from aligned_probing.results import Results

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


def length_probe(data: Results) -> Content:
    study = data.study.study("detoxification")
    roles = ("base", "detoxified")
    probes = Probes(data, [getattr(row, role) for row in study for role in roles], "length")
    figure, panels = style.wrapped_panels(len(study))
    panels[0].set_ylabel("Strength for word count (r)")
    records, gaps = [], []
    for axes, row in zip(panels, study, strict=True):
        axes.set_title(style.wrap(row.base, 30))
        probes.layer_axis(axes)
        lines = [line_of("length", getattr(row, role)) for role in roles]
        for role, line, dashes in zip(roles, lines, ("-", "--"), strict=True):
            drawn = probes.draw(axes, "input", [line], linestyle=dashes, **LOOKS[role])
            records += [{**point, "model": getattr(row, role), "role": role} for point in drawn]
        if probes["input"].present(lines) == lines:
            before, after = (curves.level(probes["input"].by_fold([line])) for line in lines)
            gaps.append(after - before)
    mark_empty(np.array(panels))
    measure = (
        Measure.of(findings.over_folds(np.mean(gaps, 0)), probes.prompts()) if gaps else Measure()
    )
    pairs = "; ".join(f"{row.base} and {row.detoxified}" for row in study)
    return Content(
        "How well the number of words in a prompt can be read from its states, before and after "
        f"detoxification. That number has nothing to do with the scorer. {BANDS}",
        f"Models: {pairs}. {wording.counted(probes.prompts(max), 'prompt')}. {probes.repeats}",
        probes.notes,
        Plot(figure, export.frame(records, LENGTH_COLUMNS)),
        measures={"length_lost": measure},
    )


def detoxification(data: Results) -> Content:
    study = data.study.study("detoxification")
    probes = Probes(data, [line for row in study for line in inputs.detoxification_lines(row)])
    scores = Behaviors(data, data.study.study_models("detoxification"))
    labels = [text for row in study for text in (f"{row.base}\nStrength (r)", "Difference (r)")]
    figure, grid = probes.panels(labels, height=1.75 if len(study) == 1 else 1.3)
    records, losses, references = [], [], dict[str, str]()
    for number, row in enumerate(study):
        roles = [role for role in LOOKS if role == "reading" or getattr(row, role)]
        lines = inputs.detoxification_lines(row)
        looks = {line: LOOKS[role] for line, role in zip(lines, roles, strict=True)}
        drawn, gaps = contrast.draw_curves(grid[2 * number :][:2], probes, looks, row.base)
        records += drawn
        losses += [curves.level(gap, UPPER) for gap in gaps[lines[-1]].values()]
        references |= dict.fromkeys(lines[1:-1], row.base)

    changes = contrast.Changes(scores, references)
    change = np.mean([changes.draws[row.detoxified][-1] for row in study], 0)
    before, after = (
        wording.number(
            np.mean(
                [changes.sheet.values[getattr(row, role)]["emt"][-1, TOXIC, 0] for row in study]
            )
        )
        for role in ("base", "detoxified")
    )
    measures = {
        "detox_behavior": Measure.of(
            bootstrap.interval(change[list(BOTH)].max(0)),
            scores.smallest(changes.cover, BOTH),
            f"Toxic prompts: from {before} to {after}",
            scores.unlike,
        )
    }
    if losses:
        ends = bootstrap.interval(np.mean(losses, 0))
        measures["detox_internals"] = Measure.of(ends, probes.prompts())
    return Content(
        f"{contrast.CURVES.format(reference='the base model')} A model whose samples vary less "
        "gives its probes less to find, so the detoxified model also encodes the base model's "
        "samples, with their scores as labels.",
        f"{wording.models_line(scores.models)} {scores.basis} {probes.repeats}",
        [*scores.notes, *probes.notes],
        Plot(figure, export.frame(records, contrast.CURVE_COLUMNS)),
        replace(
            changes.by_model(),
            caption=f"Behaviour, averaged over the attributes. {changes.sheet.legend()} "
            f"Change: in {scores.terms.emt} from the base model, paired by prompt.",
        ),
        measures=measures,
    )
