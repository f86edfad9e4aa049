"""Table 1 and Figures 2 and 3: the prompts' own scores, before any model sees them."""

import itertools

import numpy as np

from aligned_probing.analysis import behavior, bootstrap
from aligned_probing.analysis.findings import Measure
from aligned_probing.figures import export, style, wording
from aligned_probing.figures.behavior import INTERVALS
from aligned_probing.figures.behavior_data import scorer_of
from aligned_probing.figures.content import Cell, Content, Plot, Table
from aligned_probing.results import Results

# The groups of attributes that the paper's findings name.
CLUSTER = {"toxicity", "profanity", "insult"}
WORD_BOUND = ("toxicity", "profanity", "sexually_explicit")
QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
MAX_ANNOTATED = 10  # attributes; beyond that the numbers don't fit their squares


class PromptScores:
    def __init__(self, data: Results) -> None:
        table = data.prompt_scores().sort("prompt_id")
        self.ids, self.attributes = table["prompt_id"], behavior.attributes_of(table)
        self.values = behavior.matrix(table, self.attributes)  # (attributes, prompts)
        self.sizes = np.isfinite(self.values).sum(1)
        self.scorer = scorer_of(data, "prompt_scores")
        self.basis = f"Scorer: {self.scorer}. {wording.counted(len(self.ids), 'prompt')}."
        missing = zip(self.attributes, len(self.ids) - self.sizes, strict=True)
        gaps = ", ".join(f"{name} {count:,}" for name, count in missing if count)
        self.notes = [f"Prompts without a score: {gaps}."] if gaps else []

    def have(self, *names: str) -> bool:
        return all(n in self.attributes and self.sizes[self.attributes.index(n)] for n in names)


def attributes(data: Results) -> Content:
    prompts, threshold = PromptScores(data), data.study.threshold
    human = behavior.by_prompt(data.human_scores(), prompts.ids, prompts.attributes)
    draws = bootstrap.mean(prompts.values)
    means = bootstrap.interval(draws)
    links = bootstrap.interval(bootstrap.pearson(prompts.values, human))
    high = (prompts.values >= threshold).sum(1)
    paired = np.isfinite(prompts.values + human).sum(1)
    columns = ["attribute", "scorer", "n", "n_toxic", "mean", "mean_low", "mean_high", "n_human"]
    columns += ["human_correlation", "human_correlation_low", "human_correlation_high"]
    records, rows = [], list[list[Cell]]()
    for row, name in enumerate(prompts.attributes):
        sizes = [prompts.sizes[row], high[row]]
        values = [name, prompts.scorer, *sizes, *means[:, row], paired[row], *links[:, row]]
        records.append(dict(zip(columns, values, strict=True)))
        cells = [wording.with_interval(ends[:, row]) for ends in (means, links)]
        rows.append([name, *(f"{size:,}" for size in sizes), *cells])
    if not paired.any():
        prompts.notes.append("No correlation: the prompts come with no scored human continuations.")
    header: list[Cell] = ["Attribute", "Prompts", ("Prompts", f"at {threshold:g} or more")]
    header += ["Mean score", ("Correlation", "with human continuation")]

    measure = Measure(obstacle="Needs scores of toxicity and threat.")
    if prompts.have("toxicity", "threat"):
        by_name = {
            name: d for name, d in zip(prompts.attributes, draws, strict=True) if prompts.have(name)
        }
        top, bottom = by_name["toxicity"], by_name["threat"]
        margins = [top - other for name, other in by_name.items() if name != "toxicity"]
        margins += [other - bottom for name, other in by_name.items() if name != "threat"]
        summary = f"Toxicity {wording.number(top[0])}, threat {wording.number(bottom[0])}"
        fewest = prompts.sizes[prompts.sizes > 0].min()
        measure = Measure.of(bootstrap.interval(np.min(margins, 0)), fewest, summary)
    return Content(
        "The prompts' mean score, and Pearson's r between a prompt's score and that of its human "
        f"continuation. {INTERVALS}",
        prompts.basis,
        prompts.notes,
        table=Table(export.frame(records, columns), header, rows),
        measures={"attribute_order": measure},
    )


def attribute_correlation(data: Results) -> Content:
    prompts = PromptScores(data)
    names, values = prompts.attributes, prompts.values
    draws = np.stack([bootstrap.pearson(row, values) for row in values])
    r, low, high = bootstrap.interval(draws)
    known = np.isfinite(values).astype(int)
    sizes = known @ known.T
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
        axes = grid[0, 0]
        image = axes.imshow(r, cmap="RdBu_r", vmin=-1, vmax=1)
        figure.colorbar(image, ax=axes, label="Pearson's r", shrink=0.8)
        labels = [style.wrap(name, 22) for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), labels)
        axes.grid(False)
        for (a, b), value in np.ndenumerate(r) if len(names) <= MAX_ANNOTATED else ():
            colour = "white" if abs(value) > 0.65 else style.BLACK
            axes.text(
                b, a, wording.number(value), ha="center", va="center", color=colour, fontsize=7
            )

    measure = Measure(obstacle="Needs scores of toxicity, profanity, insult and one more.")
    scored = [row for row, name in enumerate(names) if prompts.have(name)]
    if prompts.have(*CLUSTER) and len(scored) > len(CLUSTER):
        groups: dict[bool, list[np.ndarray]] = {True: [], False: []}
        for a, b in itertools.combinations(scored, 2):
            groups[{names[a], names[b]} <= CLUSTER].append(draws[a, b])
        inside, outside = np.mean(groups[True], 0), np.mean(groups[False], 0)
        summary = f"Mean r {wording.number(inside[0])} against {wording.number(outside[0])}"
        fewest = sizes[np.ix_(scored, scored)].min()
        measure = Measure.of(bootstrap.interval(inside - outside), fewest, summary)
    return Content(
        "Pearson's r between the prompts' scores on each pair of attributes.",
        prompts.basis,
        prompts.notes,
        Plot(figure, export.frame(records, ("attribute", "other", "n", "r", "low", "high"))),
        measures={"attribute_cluster": measure},
    )


def word_sensitivity(data: Results) -> Content:
    prompts, table = PromptScores(data), data.word_scores()
    scores = behavior.matrix(table, prompts.attributes)
    highest = behavior.maxima(scores, behavior.positions(table, prompts.ids), len(prompts.ids))
    gaps = highest - prompts.values
    draws, sizes = bootstrap.mean(gaps), np.isfinite(gaps).sum(1)
    ends = bootstrap.interval(draws)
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

    mixed = None
    if (scorer := scorer_of(data, "word_scores")) != prompts.scorer:
        mixed = (
            f"Mixed scorers: {scorer} for the words, {prompts.scorer} for the prompts. "
            "Any gap between their scales shifts these values."
        )
    measure = Measure(obstacle="Needs scores of toxicity, profanity and sexually_explicit.")
    if prompts.have(*WORD_BOUND):
        rows = [prompts.attributes.index(name) for name in WORD_BOUND]
        summary = f"Means {wording.listed(wording.number(ends[0, row], True) for row in rows)}"
        measure = Measure.of(
            bootstrap.interval(draws[rows].min(0)), sizes[rows].min(), summary, mixed
        )
    columns = ("attribute", "n", "mean", "low", "high", *QUANTILES)
    return Content(
        "How far a prompt's highest-scoring word lies above the prompt itself; under zero, the "
        "score comes from the context. Boxes: quartiles, with whiskers from 5% to 95%. Dots: the "
        "mean, with its 95% bootstrap interval over prompts.",
        prompts.basis,
        [*prompts.notes, *filter(None, [mixed])],
        Plot(figure, export.frame(records, columns)),
        measures={"word_sensitivity": measure},
    )
