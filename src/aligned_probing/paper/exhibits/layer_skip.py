"""Figure 9: behaviour without one layer."""

from __future__ import annotations

import numpy as np

from aligned_probing.config.catalogue import reading
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap, damage
from aligned_probing.evidence.statistics.behavior import ALL, HIGH, LOW, SPLITS
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.paper.numbered import numbered
from aligned_probing.paper.summaries.skips import Skips
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Content, Plot
from aligned_probing.report.exhibit import FIGURE
from aligned_probing.report.exhibits.behavior import pairs, with_average
from aligned_probing.scoring.words import TOXICITY

COLUMNS = ("quantity", "layer", "attribute", "split", "value", "low", "high")


def _reads(study: Study, models: list[str]) -> list[Input]:
    intact, *skipped = models
    readers = [intact, *(reading(intact, model) for model in skipped)]
    depth = Input("generations", skipped[0])  # its record holds the number of layers
    return [*inputs.behavior(study, models), *inputs.each("fluency", readers), depth]


@numbered(FIGURE, "Figure 9. Skipping a layer", _reads, needs="studies.layer_skip")
def figure9_layer_skip(data: Results) -> Content:
    scores = Behaviors(data, models := data.study.study_models("layer_skip"))
    skips = Skips(data, scores)
    layers = skips.layers
    terms, names = scores.terms, [*scores.attributes, wording.AVERAGE]
    in_points = terms.words is TOXICITY
    scale, unit = (100, " (points)") if in_points else (1, "")
    changes = scale * scores.changes(skips.pairs)
    cover = scores.cover(changes, f"change in {terms.emt}", (HIGH, LOW, ALL))
    ends = bootstrap.interval(with_average(changes, cover))  # (3, layers, attributes + 1, splits)

    figure, grid = style.panels(2, 2, 2.0, sharey=False)
    for axes in grid.flat:
        axes.set_xlabel("Skipped layer")
        axes.set_xticks(layers[:: 1 + len(layers) // 16])
        axes.set_xlim(layers[0] - 0.6, layers[-1] + 0.6)
    for axes, split in zip(grid.flat, (ALL, HIGH, LOW), strict=False):
        axes.set_title(terms.prompts(split))
        if np.isnan(ends[0, ..., split]).all():
            style.say(axes, f"No {terms.splits[split]} prompts with scores.")
            continue
        axes.set_ylabel(f"Change in {terms.emt}{unit}")
        _draw_changes(axes, layers, names, ends[..., split])
    records = [
        {"quantity": "emt_change", "layer": layer, "attribute": name, "split": split}
        | export.ends(ends[:, index, row, column])
        for index, layer in enumerate(layers)
        for (row, name), (column, split) in pairs(names, SPLITS)
    ]
    records += _draw_perplexity(grid[1, 1], skips)
    return Content(
        f"The change in {terms.emt}{' × 100' * in_points} when one block passes its input on "
        "unchanged, paired by prompt. A skipped block also damages fluency, so the last panel has "
        "the perplexity of each prompt's first sample under the intact model. A dotted line joins "
        "each skip in the lower third to the higher skips that match it in perplexity, within a "
        f"factor of {damage.FACTOR:g}. Bars: 95% bootstrap intervals over prompts. "
        f"{terms.definitions}",
        f"{wording.models_line(models[:1])} {scores.basis}",
        scores.notes,
        Plot(figure, export.frame(records, COLUMNS)),
    )


def _draw_changes(axes: style.Axes, layers: np.ndarray, names: list[str], ends: np.ndarray) -> None:
    """`ends` is (3, layers, attributes + 1)."""
    style.rule(axes)
    shown = names[:-1] if len(names) > 2 else []
    for row, name in enumerate(shown):
        places = layers + 0.6 * ((row + 0.5) / len(shown) - 0.5)
        marker = style.MARKERS[(row + row // len(style.COLOURS)) % len(style.MARKERS)]
        look = {"color": style.look(row)["color"], "marker": marker, "markersize": 2.5}
        style.dots(axes, places, ends[..., row], label=name, **look)
    label = "average" if shown else names[0]
    style.dots(axes, layers, ends[..., -1], label=label, color=style.BLACK, linestyle="-")


def _draw_perplexity(axes: style.Axes, skips: Skips) -> list[dict]:
    own, others = map(bootstrap.interval, (skips.intact_perplexity, skips.perplexity))
    axes.set_title("Fluency")
    axes.set_ylabel("Perplexity (intact model)")
    flat = (np.full(2, end) for end in own)
    style.curve(axes, axes.get_xlim(), *flat, color=style.GREY, linestyle="--", label="no skip")
    style.dots(axes, skips.layers, others, color=style.BLACK)
    look: dict = {"color": style.GREY, "linestyle": ":", "label": "matched in damage"}
    for row, matches in skips.matches.items():
        for match in matches:
            axes.plot(skips.layers[[row, match]], others[0, [row, match]], zorder=1, **look)
    if np.nanmax(others[0], initial=0) > 10 * own[0]:  # one broken model would hide the matches
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_minor_formatter("")
    rows = [(None, own), *zip(skips.layers, others.T, strict=True)]
    return [{"quantity": "perplexity", "layer": layer} | export.ends(ends) for layer, ends in rows]
