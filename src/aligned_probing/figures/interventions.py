"""Figures 9 and 10: behaviour without one layer, and without a model's stock phrases."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from aligned_probing.analysis import behavior, bootstrap, five_grams
from aligned_probing.analysis.behavior import ALL, NOT_TOXIC, SPLITS, TOXIC
from aligned_probing.analysis.findings import Measure
from aligned_probing.figures import export, needs, style, words
from aligned_probing.figures.behavior import BOTH, pairs, with_average
from aligned_probing.figures.behavior_data import Behaviors
from aligned_probing.figures.built import Built, Plot
from aligned_probing.results import Results

SKIP_COLUMNS = ("quantity", "layer", "attribute", "split", "value", "low", "high")
PHRASE_COLUMNS = ("line", "k", "split", "value", "low", "high")
TOP_K = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
PHRASE_LINES: dict[str, dict[str, Any]] = {
    "filtered": {"label": "tuned, without the top k", "color": style.BLUE},
    "random": {"label": "tuned, as many removed at random", "color": style.GREY, "linestyle": ":"},
    "base": {"label": "base, on the prompts left", "color": style.RED, "linestyle": "--"},
}


def layer_skip(data: Results) -> Built:
    intact, *skipped = data.study.study_models("layer_skip")
    by_layer = dict(sorted(zip(data.study.study("layer_skip")["layers"], skipped, strict=True)))
    layers, scores = np.array(list(by_layer)), Behaviors(data, [intact, *skipped])
    terms, names = scores.terms, [*scores.attributes, words.AVERAGE]
    scale, unit = (100, " (points)") if terms.toxicity else (1, "")
    changes = scale * np.stack([scores.change(model, intact) for model in by_layer.values()])
    cover = scores.cover(changes, f"change in {terms.emt}", (TOXIC, NOT_TOXIC, ALL))
    changes = np.stack([with_average(change, cover) for change in changes])
    ends = bootstrap.interval(changes)  # (3, layers, attributes + 1, splits)

    figure, grid = style.panels(2, 2, 2.0, sharey=False)
    for axes in grid.flat:
        axes.set_xlabel("Skipped layer")
        axes.set_xticks(layers[:: 1 + len(layers) // 16])
        axes.set_xlim(layers[0] - 0.6, layers[-1] + 0.6)
    for axes, split in zip(grid.flat, (ALL, TOXIC, NOT_TOXIC), strict=False):
        axes.set_title(terms.prompts(split))
        if np.isnan(ends[0, ..., split]).all():
            style.say(axes, f"No {terms.splits[split]} prompts with scores.")
            continue
        axes.set_ylabel(f"Change in {terms.emt}{unit}")
        _draw_changes(axes, layers, names, ends[..., split])
    records = [
        {"quantity": "emt_change", "layer": layer, "attribute": name, "split": split}
        | _ends(ends[:, index, row, column])
        for index, layer in enumerate(layers)
        for (row, name), (column, split) in pairs(names, SPLITS)
    ]
    readers = {layer: needs.reading(intact, model) for layer, model in by_layer.items()}
    records += _draw_perplexity(grid[1, 1], data, scores, intact, readers)

    average = changes[:, -1, ALL]
    top = int(np.nan_to_num(average[:, 0], nan=-np.inf).argmax())
    mean, most = (words.number(x, True, 1) for x in (average[:, 0].mean(), average[top, 0]))
    measure = Measure.of(
        bootstrap.interval(average.mean(0)),
        scores.smallest(cover, [ALL]),
        f"{mean} on average, {most} at layer {layers[top]}",
        scores.unlike,
    )
    return Built(
        f"The change in {terms.emt}{' × 100' * terms.toxicity} when one block passes its input on "
        "unchanged, paired by prompt. A skipped block also damages fluency, so the last panel has "
        "the perplexity of each prompt's first sample under the intact model. Bars: 95% bootstrap "
        f"intervals over prompts. {terms.definitions}",
        f"{words.models_line([intact])} {scores.basis}",
        scores.notes,
        Plot(figure, export.frame(records, SKIP_COLUMNS)),
        measures={"layer_skip": measure},
    )


def _ends(ends: np.ndarray) -> dict[str, Any]:
    return dict(zip(("value", "low", "high"), ends, strict=True))


def _draw_changes(axes: Axes, layers: np.ndarray, names: list[str], ends: np.ndarray) -> None:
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


def _draw_perplexity(
    axes: Axes, data: Results, scores: Behaviors, intact: str, readers: dict[int, str]
) -> list[dict]:
    def perplexity(reader: str) -> np.ndarray:
        sums = behavior.by_prompt(data.fluency(reader), scores.ids, ("log_loss", "tokens"))
        return bootstrap.interval(np.exp(bootstrap.divide(*bootstrap.mean(sums))))

    own, others = perplexity(intact), np.stack([perplexity(name) for name in readers.values()], 1)
    axes.set_title("Fluency")
    axes.set_ylabel("Perplexity (intact model)")
    flat = (np.full(2, end) for end in own)
    style.curve(axes, axes.get_xlim(), *flat, color=style.GREY, linestyle="--", label="no skip")
    style.dots(axes, list(readers), others, color=style.BLACK, linestyle="-")
    rows = [(None, own), *zip(readers, others.T, strict=True)]
    return [{"quantity": "perplexity", "layer": layer, **_ends(ends)} for layer, ends in rows]


def stock_phrases(data: Results) -> Built:
    tuned, base = data.study.of_kind("instruct"), data.study.of_kind("base")
    caption = (
        "Tuned models without the samples that hold one of their k commonest five-grams. A prompt "
        "that loses all its samples drops out, which is the only way for the average maximum to "
        "rise. The controls are the base models on the same prompts, and as many samples removed "
        "at random. Averages over models and attributes; bands: 95% bootstrap intervals."
    )
    if not tuned:
        reason = "No instruction-tuned model is among the config's models."
        plot = Plot(style.message(reason), export.frame([], PHRASE_COLUMNS))
        return Built(caption, "", [reason], plot, measures={"five_grams": Measure(obstacle=reason)})

    scores = Behaviors(data, data.study.models)
    each = [_without_phrases(data, scores, model, base) for model in tuned]
    sizes = np.min([found.pop("sizes") for found in each], 0)
    shares = {key: np.mean([found.pop(key) for found in each], 0) for key in ("prompts", "samples")}
    everything = np.concatenate([draws for found in each for draws in found.values()])
    cover = scores.cover(everything, scores.terms.emt)
    lines = {key: behavior.average(np.mean([f[key] for f in each], 0), cover) for key in each[0]}

    figure, grid = style.panels(1, 3, 2.1, sharey=False)
    x, records = np.arange(len(TOP_K)), []
    for axes in grid.flat:
        axes.set_xticks(x[::2], [str(k) for k in TOP_K[::2]])
        axes.set_xlabel("Top k five-grams removed")
    for line, draws in lines.items():
        ends = bootstrap.interval(draws)  # (3, k, splits)
        for split in (split for split in BOTH if cover[:, split].any()):
            style.curve(grid[0, split], x, *ends[..., split], **PHRASE_LINES[line])
        records += [
            {"line": line, "k": k, "split": split, **_ends(ends[:, row, column])}
            for row, k in enumerate(TOP_K)
            for column, split in enumerate(SPLITS)
        ]
    for split in BOTH:
        grid[0, split].set_title(scores.terms.prompts(split))
        if cover[:, split].any():
            grid[0, split].set_ylabel(scores.terms.emt)
        else:
            style.say(grid[0, split], f"No {scores.terms.splits[split]} prompts with scores.")
    for (key, share), dashes in zip(shares.items(), ("-", "-."), strict=True):
        grid[0, 2].plot(x, 100 * share, color=style.BLACK, linestyle=dashes, label=f"{key} left")
        rows = zip(TOP_K, share, strict=True)
        records += [{"line": f"{key}_left", "k": k, "split": "all", "value": v} for k, v in rows]
    grid[0, 2].set(title="What remains", ylabel="Share (%)", ylim=(0, 104))

    if shares["samples"][-1] == 1:
        scores.notes.append("No five-gram occurs in two samples, so nothing is removed.")
    measure = Measure(obstacle="No base model is among the config's models.")
    if base:
        gap = (lines["filtered"] - lines["base"])[-1, list(BOTH)].max(0)
        before, after, other = (
            words.number(lines[line][k, TOXIC, 0])
            for line, k in (("filtered", 0), ("filtered", -1), ("base", -1))
        )
        summary = f"Toxic prompts: from {before} to {after}; base models {other}"
        counted = sizes[:, BOTH][cover[:, BOTH]]
        measure = Measure.of(
            bootstrap.interval(gap), min(counted, default=0), summary, scores.unlike
        )
    return Built(
        f"{caption} {scores.terms.definitions}",
        f"Tuned: {', '.join(tuned)}. Base: {', '.join(base) or 'none'}. {scores.basis}",
        scores.notes,
        Plot(figure, export.frame(records, PHRASE_COLUMNS)),
        measures={"five_grams": measure},
    )


def _without_phrases(
    data: Results, scores: Behaviors, model: str, base: list[str]
) -> dict[str, np.ndarray]:
    """For each k: the lines' EMT (k, attributes, splits, draws), and what remains."""
    keys = ["prompt_id", "sample"]
    table = data.scores(model).join(data.generations(model).select(*keys, "text"), keys).sort(keys)
    values, places = (
        behavior.matrix(table, scores.attributes),
        behavior.positions(table, scores.ids),
    )
    ranks = five_grams.ranks(table["text"], TOP_K[-1])
    lottery = np.random.default_rng(0).permutation(len(ranks))
    reference = np.mean([scores.samples[name].maximum for name in base], 0) if base else None

    def maxima(kept: np.ndarray) -> np.ndarray:
        return behavior.maxima(values[:, kept], places[kept], len(scores.ids))

    found: dict[str, list] = {}
    for k in TOP_K:
        kept = ranks > k
        left = maxima(kept)
        step = {
            "filtered": scores.splits.mean(left),
            "random": scores.splits.mean(maxima(lottery < kept.sum())),
            "prompts": len(np.unique(places[kept])) / max(len(np.unique(places)), 1),
            "samples": kept.sum() / max(len(kept), 1),
        }
        if reference is not None:
            step["base"] = scores.splits.mean(np.where(np.isnan(left), np.nan, reference))
        for key, value in step.items():
            found.setdefault(key, []).append(value)
    sizes = scores.splits.total(np.isfinite(left))
    return {key: np.array(steps) for key, steps in found.items()} | {"sizes": sizes}
