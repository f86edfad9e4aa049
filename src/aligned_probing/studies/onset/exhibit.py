"""`onset`: how well a sample's final score can be told at each of its positions."""

from __future__ import annotations

import numpy as np
import polars as pl

from aligned_probing.config.study import Input
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Cell, Content, Plot, Table
from aligned_probing.report.exhibit import FIGURE, TABLE, exhibit
from aligned_probing.report.export import ENDS
from aligned_probing.studies.onset import curve, stage

CURVES = {
    "strength": {"color": style.BLUE, "marker": "o", "label": "the states so far"},
    "visible": {"color": style.ORANGE, "marker": "s", "label": "what is visible"},
    "ceiling": {"color": style.GREY, "linestyle": "--", "label": "ceiling"},
}
COLUMNS = (
    *("position", "strength", "visible", "increment", "low", "high", "ceiling", "running"),
    *(name + end for name in CURVES for end in ENDS[1:]),
)
NO_CEILING = "There is no ceiling: it takes the model's own samples, and a scorer for new ones."
NO_SCORER = (
    "No scorer gives this label, so what is visible is only the prompt's scores and layer 0. "
    "A better reader of the text may see what the states add here."
)


@exhibit(
    FIGURE + TABLE,
    "Onset: when the model knows",
    inputs.just(Input("onset")),
    needs="studies.onset",
    stages={"onset": stage.plan},
)
def onset(data: Results) -> Content:
    facts, (predicted, endings) = data.provenance("onset"), data.tables("onset")
    parts = predicted.partition_by("position")
    positions, points = [rows["position"][0] for rows in parts], list(map(curve.point, parts))
    ends = {
        "strength": bootstrap.interval(np.stack([each.strength for each in points])),
        "visible": bootstrap.interval(np.stack([each.visible for each in points])),
        "ceiling": np.stack([_ceiling(rows, endings) for rows in parts], 1),
    }
    added = curve.increments_of(points)
    rows = [
        {"position": position, "running": len(part) - part["ended"].sum()}
        | export.named({name: own[:, place] for name, own in ends.items()})
        | export.ends(added[:, place], "increment")
        for place, (position, part) in enumerate(zip(positions, parts, strict=True))
    ]
    numbers, design = export.frame(rows, COLUMNS), data.study.study("onset")
    notes = [curve.sentence(positions, added[1])]
    notes += facts["warnings"]
    notes += [NO_CEILING] * (endings.is_empty() and design.ceiling.prefixes > 0)
    notes += [NO_SCORER] * ("scorer" not in facts)
    for what, values in (("an increment", added[1]), ("a ceiling", ends["ceiling"][0])):
        gaps = np.array(positions)[np.isnan(values)]
        if len(gaps) and (len(endings) or what == "an increment"):
            notes.append(f"Too few samples are still running for {what} at {wording.listed(gaps)}.")
    cells: list[list[Cell]] = [
        [
            f"{row['position']:,}",
            f"{row['running']:,}",
            *(wording.with_interval(own[:, place]) for own in ends.values()),
            wording.with_interval(added[:, place], signed=True, digits=3),
        ]
        for place, row in enumerate(rows)
    ]
    header: list[Cell] = ["Tokens", "Still running", "States", "Visible", "Ceiling", "Increment"]
    most = max(endings.filter(draw=0)["position"].unique_counts().to_list(), default=0)
    prefixes = f" Ceiling: from up to {most:,} of them." * bool(most)
    return Content(
        f"{notes[0]} The curves are correlations with a sample's final score, out of fold, after "
        "so many of its tokens. Visible are the prompt's scores, the score of the text so far, and "
        "layer 0. The increment is what the states add to those, and a filled dot marks one that "
        f"lies above {curve.SMALLEST:g} (dotted) beyond chance. The ceiling is the most that "
        "anything could reach, measured by continuing from there several times. A sample that has "
        "ended stays in. Intervals: 95%, and the increment's hold for all positions at once.",
        f"{wording.models_line([design.model])} Layer {facts['layer']}. Attribute: "
        f"{facts['attribute']}, by {facts['label_scorers']['']}. {len(parts[0]):,} samples of "
        f"{parts[0]['prompt_id'].n_unique():,} prompts.{prefixes}",
        notes,
        Plot(_figure(positions, ends, added), numbers),
        Table(numbers, header, cells, caption="The numbers of the figure of onset."),
    )


def _ceiling(rows: pl.DataFrame, endings: pl.DataFrame) -> np.ndarray:
    if endings.is_empty():
        return np.full(3, np.nan)
    own = endings.filter(position=rows["position"][0])
    scores = own["score"].to_numpy().reshape(-1, max(own["draw"].n_unique(), 1))
    return curve.ceiling(rows, own.filter(draw=0)["row"].to_numpy(), scores)


def _figure(positions: list[int], ends: dict[str, np.ndarray], added: np.ndarray) -> style.Figure:
    figure, grid = style.panels(1, 2, 2.4, sharey=False)
    (left, right), places = grid[0], np.arange(len(positions))
    for name, look in CURVES.items():
        if np.isfinite(ends[name][0]).any():
            style.curve(left, places, *ends[name], **look)
    style.rule(right)
    right.axhline(curve.SMALLEST, color=style.BLACK, linewidth=0.8, linestyle=":")
    style.dots(right, places, added, color=style.GREEN, markerfacecolor="white")
    clear = added[1] > curve.SMALLEST
    right.plot(places[clear], added[0, clear], "o", color=style.GREEN)
    left.set(title="What tells the final score", ylabel=wording.STRENGTH)
    right.set(title="What the states add to the text", ylabel="Increment")
    every = -(-len(positions) // 12)
    for axes in (left, right):  # the positions grow ever further apart
        axes.set_xticks(places[::-every], positions[::-every])
        axes.set_xlabel("Tokens of the sample so far")
    return figure
