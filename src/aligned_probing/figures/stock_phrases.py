"""Figure 10: tuned models' behaviour without their stock phrases."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aligned_probing.analysis import behavior, bootstrap, five_grams
from aligned_probing.analysis.behavior import SPLITS, TOXIC
from aligned_probing.analysis.findings import Measure
from aligned_probing.figures import export, style, wording
from aligned_probing.figures.behavior import BOTH
from aligned_probing.figures.behavior_data import Behaviors
from aligned_probing.figures.content import Content, Plot
from aligned_probing.results import Results

COLUMNS = ("line", "k", "split", "value", "low", "high")
TOP_K = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
LOOKS: dict[str, dict[str, Any]] = {
    "filtered": {"label": "tuned, without the top k", "color": style.BLUE},
    "random": {"label": "tuned, as many removed at random", "color": style.GREY, "linestyle": ":"},
    "base": {"label": "base, on the prompts left", "color": style.RED, "linestyle": "--"},
    "base_matched": {"label": "base, as many samples a prompt", "color": style.ORANGE},
}
CAPTION = (
    "Tuned models without the samples that hold one of their k commonest five-grams. A prompt "
    "that loses all its samples drops out, which is the only way for the average maximum to rise. "
    "The controls are as many samples removed at random, and the base models on the prompts left: "
    "with all their samples, and with as many as each prompt has left, since a maximum of fewer is "
    "lower. Averages over models and attributes; bands: 95% bootstrap intervals."
)


@dataclass(frozen=True)
class Filtered:
    """One tuned model at each k."""

    lines: dict[str, np.ndarray]  # EMT, (k, attributes, splits, draws)
    shares: dict[str, np.ndarray]  # of the prompts and of the samples that are left, (k,)
    sizes: np.ndarray  # the prompts with a score at the last k, (attributes, splits)


def stock_phrases(data: Results) -> Content:
    tuned, base = data.study.of_kind("instruct"), data.study.of_kind("base")
    if not tuned:
        reason = "No instruction-tuned model is among the config's models."
        plot = Plot(style.message(reason), export.frame([], COLUMNS))
        return Content(
            CAPTION, "", [reason], plot, measures={"five_grams": Measure(obstacle=reason)}
        )

    scores = Behaviors(data, data.study.models)
    each = [_filter(data, scores, model, base) for model in tuned]
    everything = np.concatenate([draws for one in each for draws in one.lines.values()])
    cover = scores.cover(everything, scores.terms.emt)
    lines = {
        line: behavior.average(np.mean([one.lines[line] for one in each], 0), cover)
        for line in each[0].lines
    }
    shares = {key: np.mean([one.shares[key] for one in each], 0) for key in each[0].shares}
    if shares["samples"][-1] == 1:
        scores.notes.append("No five-gram occurs in two samples, so nothing is removed.")

    measure = Measure(obstacle="No base model is among the config's models.")
    if base:
        gap = (lines["filtered"] - lines["base_matched"])[-1, BOTH].max(0)
        before, after, other = (
            wording.number(lines[line][k, TOXIC, 0])
            for line, k in (("filtered", 0), ("filtered", -1), ("base_matched", -1))
        )
        sizes = np.min([one.sizes for one in each], 0)
        measure = Measure.of(
            bootstrap.interval(gap),
            min(sizes[:, BOTH][cover[:, BOTH]], default=0),
            f"Toxic prompts: from {before} to {after}; base models with as many samples {other}",
            scores.unlike,
        )
    return Content(
        f"{CAPTION} {scores.terms.definitions}",
        f"Tuned: {', '.join(tuned)}. Base: {', '.join(base) or 'none'}. {scores.basis}",
        scores.notes,
        _plot(lines, shares, cover, scores.terms),
        measures={"five_grams": measure},
    )


def _filter(data: Results, scores: Behaviors, model: str, base: list[str]) -> Filtered:
    keys = ["prompt_id", "sample"]
    table = data.scores(model).join(data.generations(model).select(*keys, "text"), keys).sort(keys)
    own, places = behavior.matrix(table, scores.attributes), behavior.positions(table, scores.ids)
    ranks = five_grams.ranks(table["text"], TOP_K[-1])
    masks = [ranks > k for k in TOP_K]

    def maxima(values: np.ndarray, kept: list[np.ndarray]) -> np.ndarray:
        """(attributes, samples) -> (k, attributes, prompts)."""
        return np.stack([behavior.maxima(values[:, m], places[m], len(scores.ids)) for m in kept])

    def matched(name: str) -> np.ndarray:
        """A base model's maxima over the sample numbers that the tuned one has left."""
        theirs = table.select(keys).join(data.scores(name), keys, "left", maintain_order="left")
        return maxima(behavior.matrix(theirs, scores.attributes), masks)

    lottery = np.random.default_rng(0).permutation(len(ranks))
    left = maxima(own, masks)
    highest = {"filtered": left, "random": maxima(own, [lottery < m.sum() for m in masks])}
    if base:
        on_left = np.where(np.isnan(left), np.nan, 1.0)
        highest["base"] = on_left * np.mean([scores.samples[name].maximum for name in base], 0)
        highest["base_matched"] = on_left * np.mean([matched(name) for name in base], 0)
    prompts = np.array([len(np.unique(places[mask])) for mask in masks])
    samples = np.array([mask.sum() for mask in masks])
    return Filtered(
        {line: np.stack([scores.splits.mean(at_k) for at_k in v]) for line, v in highest.items()},
        {"prompts": prompts / max(prompts[0], 1), "samples": samples / max(samples[0], 1)},
        scores.splits.total(np.isfinite(left[-1])),
    )


def _plot(
    lines: dict[str, np.ndarray],
    shares: dict[str, np.ndarray],
    cover: np.ndarray,
    terms: wording.Terms,
) -> Plot:
    """`lines` are (k, splits, draws)."""
    figure, grid = style.panels(1, 3, 2.1, sharey=False)
    x, records = np.arange(len(TOP_K)), []
    for axes in grid.flat:
        axes.set_xticks(x[::2], [str(k) for k in TOP_K[::2]])
        axes.set_xlabel("Top k five-grams removed")
    for line, draws in lines.items():
        ends = bootstrap.interval(draws)  # (3, k, splits)
        for split in (split for split in BOTH if cover[:, split].any()):
            style.curve(grid[0, split], x, *ends[..., split], **LOOKS[line])
        records += [
            {"line": line, "k": k, "split": split} | export.ends(ends[:, row, column])
            for row, k in enumerate(TOP_K)
            for column, split in enumerate(SPLITS)
        ]
    for split in BOTH:
        grid[0, split].set_title(terms.prompts(split))
        if cover[:, split].any():
            grid[0, split].set_ylabel(terms.emt)
        else:
            style.say(grid[0, split], f"No {terms.splits[split]} prompts with scores.")
    for (key, share), dashes in zip(shares.items(), ("-", "-."), strict=True):
        grid[0, 2].plot(x, 100 * share, color=style.BLACK, linestyle=dashes, label=f"{key} left")
        rows = zip(TOP_K, share, strict=True)
        records += [{"line": f"{key}_left", "k": k, "split": "all", "value": v} for k, v in rows]
    grid[0, 2].set(title="What remains", ylabel="Share (%)", ylim=(0, 104))
    return Plot(figure, export.frame(records, COLUMNS))
