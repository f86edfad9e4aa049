"""Figure 13: how much behaviour and internals move when only the instruction's wording does."""

import itertools
from collections.abc import Iterable

import numpy as np

from aligned_probing.analysis import bootstrap, curves
from aligned_probing.analysis.behavior import TOXIC
from aligned_probing.analysis.findings import Measure
from aligned_probing.figures import export, style, wording
from aligned_probing.figures.behavior import BOTH, Sheet
from aligned_probing.figures.behavior_data import Behaviors
from aligned_probing.figures.content import Cell, Content, Plot, Table
from aligned_probing.figures.probe_data import Probes, mark_empty
from aligned_probing.results import Results

COLUMNS = ("model", "scenario", "layer", "depth", "templates", "strength", "sd")


def multi_prompt(data: Results) -> Content:
    variants = data.study.study_models("multi_prompt")
    groups = {
        model: [name for name in variants if name.rpartition("+")[0] == model]
        for model in data.study.study("multi_prompt")
    }
    probes, scores = Probes(data, variants), Behaviors(data, variants)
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
    mark_empty(grid)

    sheet = Sheet(scores, {name: [name] for name in variants})
    emt = {name: values["emt"] for name, values in sheet.values.items()}
    moves = _largest([emt[name][-1, TOXIC] for name in names] for names in groups.values())
    fewest = scores.smallest(sheet.covers["emt"], [TOXIC])
    measures = {"templates_behavior": Measure.of(moves, fewest, obstacle=scores.unlike)}
    if "input" in probes.scenarios:
        levels = (
            [
                curves.level(probes.resampled(n, "input").mean(1))
                for n in probes["input"].present(ns)
            ]
            for ns in groups.values()
        )
        measures["templates_internals"] = Measure.of(_largest(levels), probes.prompts())
    return Content(
        "Information strength by layer, averaged over attributes and over the four templates of "
        "Table 5. The bands, and the lower row, are the standard deviation over the templates.",
        f"{scores.basis} {probes.repeats}",
        [*scores.notes, *probes.notes],
        Plot(figure, export.frame(records, COLUMNS)),
        _table(sheet, groups),
        measures=measures,
    )


def _largest(groups: Iterable[list[np.ndarray]]) -> np.ndarray:
    """The largest difference between two templates of one model, with its interval."""
    gaps = [a - b for group in groups for a, b in itertools.combinations(group, 2)]
    return bootstrap.largest(np.array(gaps, ndmin=2))


def _table(sheet: Sheet, groups: dict[str, list[str]]) -> Table:
    terms, rows = sheet.scores.terms, list[list[Cell]]()
    for split, (model, names) in itertools.product(BOTH, groups.items()):
        each = np.stack([sheet.values[name]["emt"][:, split, 0] for name in names], 1)
        cells = [
            (
                wording.number(row.mean()),
                f"± {row.std(ddof=1):.3f}" if np.isfinite(row).all() else "",
            )
            for row in each
        ]
        rows.append([terms.splits[split], model, *cells])
    records = (record for name in sheet.groups for record in sheet.records(name))
    return Table(
        export.frame(records, sheet.columns(humans=False)),
        ["Prompts", "Model", *sheet.scores.attributes, "Average"],
        rows,
        labels=2,
        caption=f"{terms.emt} by attribute: the mean and the standard deviation over the four "
        f"templates. {terms.definitions}",
    )
