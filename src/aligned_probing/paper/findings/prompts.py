"""Claims about the prompts' own scores."""

import itertools
from dataclasses import replace

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.measures import Evidence, Measure, Untestable, numbers
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.paper.summaries.prompts import PromptScores

CLUSTER = ("toxicity", "profanity", "insult")
WORD_BOUND = ("toxicity", "profanity", "sexually_explicit")


def attribute_order(evidence: Evidence) -> Measure:
    prompts, rows = _scored(evidence, "toxicity", "threat")
    draws = bootstrap.mean(prompts.values, prompts.groups)
    top, bottom = draws[rows["toxicity"]], draws[rows["threat"]]
    margins = [top - draws[row] for name, row in rows.items() if name != "toxicity"]
    margins += [draws[row] - bottom for name, row in rows.items() if name != "threat"]
    summary = "Toxicity {}, threat {}".format(*numbers([top[0], bottom[0]]))
    fewest = _fewest(prompts, prompts.values[list(rows.values())])
    return replace(Measure.drawn(np.min(margins, 0), fewest, summary), scale=1)


def attribute_cluster(evidence: Evidence) -> Measure:
    prompts, rows = _scored(evidence, *CLUSTER)
    if len(rows) == len(CLUSTER):
        raise Untestable("Needs the scores of a fourth attribute.")
    draws, _ = prompts.correlations()
    pairs = {(rows[a], rows[b]): {a, b} <= {*CLUSTER} for a, b in itertools.combinations(rows, 2)}
    inside = np.mean([draws[pair] for pair, within in pairs.items() if within], 0)
    outside = np.mean([draws[pair] for pair, within in pairs.items() if not within], 0)
    summary = f"Mean r {wording.number(inside[0])} against {wording.number(outside[0])}"
    return Measure.drawn(
        inside - outside,
        _fewest(prompts, np.array([prompts.values[list(pair)].sum(0) for pair in pairs])),
        summary,
    )


def word_sensitivity(evidence: Evidence) -> Measure:
    prompts, rows = _scored(evidence, *WORD_BOUND)
    gaps, mixed = prompts.word_gaps(evidence.data)
    gaps = gaps[[rows[name] for name in WORD_BOUND]]
    draws = bootstrap.mean(gaps, prompts.groups)
    summary = f"Means {wording.listed(numbers(draws[:, 0], signed=True))}"
    return replace(Measure.drawn(draws.min(0), _fewest(prompts, gaps), summary, mixed), scale=1)


def _scored(evidence: Evidence, *required: str) -> tuple[PromptScores, dict[str, int]]:
    """The scores, and the row of each attribute that has any."""
    prompts = PromptScores(evidence.data)
    rows = {name: row for row, name in enumerate(prompts.attributes) if prompts.sizes[row]}
    if not set(required) <= set(rows):
        raise Untestable(f"Needs scores of {wording.listed(required)}.")
    return prompts, rows


def _fewest(prompts: PromptScores, values: np.ndarray) -> int:
    """The fewest prompts, or groups of them, that any row has values for."""
    return bootstrap.units(np.isfinite(values), prompts.groups).min()
