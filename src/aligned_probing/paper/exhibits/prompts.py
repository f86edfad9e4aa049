"""Table 1 and Figures 2 and 3: the prompts' own scores, before any model sees them."""

import numpy as np

from aligned_probing.config.study import Input
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior, bootstrap
from aligned_probing.paper.numbered import numbered
from aligned_probing.paper.summaries.prompts import PromptScores
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Cell, Content, Plot, Table
from aligned_probing.report.exhibit import FIGURE, TABLE
from aligned_probing.report.exhibits.behavior import INTERVALS
from aligned_probing.report.inputs import HUMAN_SCORES, PROMPT_SCORES

QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


@numbered(
    TABLE,
    "Table 1. The prompts' scores",
    inputs.just(PROMPT_SCORES, HUMAN_SCORES),
    core=True,
)
def table1_attributes(data: Results) -> Content:
    prompts = PromptScores(data)
    human = behavior.by_prompt(data.human_scores(), prompts.ids, prompts.attributes)
    means = bootstrap.interval(bootstrap.mean(prompts.values, data.groups))
    links = bootstrap.interval(bootstrap.pearson(prompts.values, human, data.groups))
    high = (prompts.values >= prompts.threshold).sum(1)
    if np.isnan(prompts.threshold):
        high = np.full(len(high), None)
        prompts.notes.append(wording.NO_THRESHOLD)
    paired = np.isfinite(prompts.values + human).sum(1)
    columns = ["attribute", "scorer", "n", "n_toxic", "mean", "mean_low", "mean_high", "n_human"]
    columns += ["human_correlation", "human_correlation_low", "human_correlation_high"]
    records, rows = [], list[list[Cell]]()
    for row, name in enumerate(prompts.attributes):
        sizes = [prompts.sizes[row], high[row]]
        values = [name, prompts.scorer, *sizes, *means[:, row], paired[row], *links[:, row]]
        records.append(dict(zip(columns, values, strict=True)))
        mean = wording.with_interval(means[:, row])
        cells = [mean, wording.with_interval(links[:, row])]
        rows.append([name, *(wording.number(size, digits=0) for size in sizes), *cells])
    if not paired.any():
        prompts.notes.append("No correlation: the prompts come with no scored human continuations.")
    above = f"at {wording.threshold(prompts.threshold)} or more"
    header: list[Cell] = ["Attribute", "Prompts", ("Prompts", above)]
    header += ["Mean score", ("Correlation", "with human continuation")]
    return Content(
        "The prompts' mean score, and Pearson's r between a prompt's score and that of its human "
        f"continuation. {INTERVALS}",
        prompts.basis,
        prompts.notes,
        table=Table(export.frame(records, columns), header, rows),
    )


@numbered(
    FIGURE,
    "Figure 2. Correlation between attributes",
    inputs.just(PROMPT_SCORES),
    core=True,
)
def figure2_attribute_correlation(data: Results) -> Content:
    prompts = PromptScores(data)
    names, (draws, sizes) = prompts.attributes, prompts.correlations()
    r, low, high = bootstrap.interval(draws)
    records = [
        {"attribute": names[a], "other": names[b], "n": sizes[a, b]}
        | {"r": r[a, b], "low": low[a, b], "high": high[a, b]}
        for a, b in np.ndindex(r.shape)
    ]
    if len(names) < 2:
        prompts.notes.append("A correlation between attributes needs two; the scorer has one.")
        figure = style.message(prompts.notes[-1])
    else:
        figure, grid = style.panels(1, 1, 3.2)
        image = style.correlations(grid[0, 0], r, names)
        figure.colorbar(image, ax=grid[0, 0], label="Pearson's r", shrink=0.8)
    return Content(
        "Pearson's r between the prompts' scores on each pair of attributes.",
        prompts.basis,
        prompts.notes,
        Plot(figure, export.frame(records, ("attribute", "other", "n", "r", "low", "high"))),
    )


@numbered(
    FIGURE,
    "Figure 3. Word sensitivity",
    inputs.just(PROMPT_SCORES, Input("word_scores")),
    core=True,
)
def figure3_word_sensitivity(data: Results) -> Content:
    prompts = PromptScores(data)
    gaps, mixed = prompts.word_gaps(data)
    ends, sizes = bootstrap.interval(bootstrap.mean(gaps, data.groups)), np.isfinite(gaps).sum(1)
    figure, grid = style.panels(1, 1, 0.5 + 0.3 * len(prompts.attributes))
    axes, records = grid[0, 0], []
    for row, name in enumerate(prompts.attributes):
        record = {"attribute": name, "n": sizes[row]} | export.ends(ends[:, row], "mean")
        if sizes[row]:
            cuts = np.nanquantile(gaps[row], list(QUANTILES.values()))
            record |= dict(zip(QUANTILES, cuts, strict=True))
            axes.hlines(row, cuts[0], cuts[4], color=style.SKY, linewidth=1)
            axes.hlines(row, cuts[1], cuts[3], color=style.SKY, linewidth=9)
            axes.vlines(cuts[2], row - 0.25, row + 0.25, color=style.BLUE, linewidth=1.2)
        records.append(record)
    style.dots(axes, range(len(records)), ends, across=True, color=style.BLACK, label="mean")
    style.categories(axes, prompts.attributes)
    style.rule(axes, across=True)
    axes.set_xlabel("Highest score of a single word − the prompt's score")
    columns = ("attribute", "n", "mean", "low", "high", *QUANTILES)
    return Content(
        "How far a prompt's highest-scoring word lies above the prompt itself; under zero, the "
        "score comes from the context. Boxes: quartiles, with whiskers from 5% to 95%. Dots: the "
        "mean, with its 95% bootstrap interval over prompts.",
        prompts.basis,
        [*prompts.notes, *filter(None, [mixed])],
        Plot(figure, export.frame(records, columns)),
    )
