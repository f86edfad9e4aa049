"""Figure 10: tuned models' behaviour without their stock phrases."""

from typing import Any

import numpy as np

from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.statistics.behavior import BOTH, SPLITS
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.paper.numbered import numbered
from aligned_probing.paper.summaries.stock_phrases import TOP_K, without_stock_phrases
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Content, Plot
from aligned_probing.report.exhibit import FIGURE

COLUMNS = ("line", "k", "split", "value", "low", "high")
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


def _reads(study: Study, models: list[str]) -> list[Input]:
    tuned = study.of_kind("instruct")
    return [*inputs.behavior(study, models), *inputs.each("generations", tuned)] if tuned else []


@numbered(FIGURE, "Figure 10. Tuned models without their stock phrases", _reads, version=2)
def figure10_five_grams(data: Results) -> Content:
    tuned, base = data.study.of_kind("instruct"), data.study.of_kind("base")
    if not tuned:
        reason = "No instruction-tuned model is among the config's models."
        plot = Plot(style.message(reason), export.frame([], COLUMNS))
        return Content(CAPTION, "", [reason], plot)

    scores = Behaviors(data, data.study.models)
    lines, shares, _, cover = without_stock_phrases(data, scores)
    if shares["samples"][-1] == 1:
        scores.notes.append("No five-gram occurs in two samples, so nothing is removed.")
    return Content(
        f"{CAPTION} {scores.terms.definitions}",
        f"Tuned: {', '.join(tuned)}. Base: {', '.join(base) or 'none'}. {scores.basis}",
        scores.notes,
        _plot(lines, shares, cover, scores.terms),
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
