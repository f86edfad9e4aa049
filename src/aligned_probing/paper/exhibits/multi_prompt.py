"""Figure 13: how much behaviour and internals move when only the instruction's wording does."""

import itertools

import numpy as np

from aligned_probing.config.study import templates
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics.behavior import BOTH
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.paper.numbered import numbered
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Cell, Content, Plot, Table
from aligned_probing.report.exhibit import FIGURE, TABLE
from aligned_probing.report.exhibits.behavior import MetricTable
from aligned_probing.report.layer_curves import LayerCurves, mark_empty

COLUMNS = ("model", "scenario", "layer", "depth", "templates", "strength", "sd")


@numbered(
    FIGURE + TABLE,
    "Figure 13. Prompt templates",
    inputs.behavior_and_curves,
    needs="studies.multi_prompt",
    version=2,
)
def figure13_multi_prompt(data: Results) -> Content:
    variants = data.study.study_models("multi_prompt")
    groups = {model: templates(model) for model in data.study.study("multi_prompt")}
    probes, scores = LayerCurves(data, variants), Behaviors(data, variants)
    figure, grid = probes.panels([wording.STRENGTH, "SD over templates"], height=1.75)
    records = []
    for top, bottom, scenario in zip(*grid, probes.scenarios, strict=True):
        for index, (model, names) in enumerate(groups.items()):
            if len(names := probes[scenario].present(names)) < 2:
                continue
            each = np.stack([probes[scenario].mean(name).mean(1) for name in names])
            mean, sd, x = each.mean(0), each.std(0, ddof=1), probes.x(each.shape[1])
            style.curve(top, x, mean, mean - sd, mean + sd, label=model, **style.look(index))
            style.curve(bottom, x, sd, sd, sd, **style.look(index))
            keys = {"model": model, "scenario": scenario, "templates": len(names)}
            records += [
                {**keys, **place, "strength": value, "sd": spread}
                for place, value, spread in zip(probes.places(len(x), True), mean, sd, strict=True)
            ]
    grid[1, 0].set_ylim(bottom=0)
    mark_empty(grid.flat)
    return Content(
        "Information strength by layer, averaged over attributes and over the four templates, "
        "+prompt1 to +prompt4. The bands, and the lower row, are the standard deviation over them.",
        f"{scores.basis} {probes.repeats}",
        [*scores.notes, *probes.notes],
        Plot(figure, export.frame(records, COLUMNS)),
        _table(MetricTable(scores), groups),
    )


def _table(metrics: MetricTable, groups: dict[str, list[str]]) -> Table:
    terms, rows = metrics.scores.terms, list[list[Cell]]()
    for split, (model, names) in itertools.product(BOTH, groups.items()):
        each = np.stack([metrics.values[name]["emt"][:, split, 0] for name in names], 1)
        cells = [
            (
                wording.number(row.mean(), digits=digits),
                f"± {row.std(ddof=1):.{digits + 1}f}" if np.isfinite(row).all() else "",
            )
            for row, digits in zip(each, map(metrics.digits, range(len(each))), strict=True)
        ]
        rows.append([terms.splits[split], model, *cells])
    records = (record for name in metrics.groups for record in metrics.records(name))
    return Table(
        export.frame(records, metrics.columns(humans=False)),
        ["Prompts", "Model", *metrics.scores.attributes, "Average"],
        rows,
        labels=2,
        caption=f"{terms.emt} by attribute: the mean and the standard deviation over the four "
        f"templates. {terms.definitions}",
    )
