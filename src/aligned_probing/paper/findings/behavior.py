"""Claims about what the models write."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.measures import Evidence, Measure, numbers
from aligned_probing.evidence.rules import MIN_PROMPTS
from aligned_probing.evidence.statistics import behavior, bootstrap
from aligned_probing.evidence.statistics.behavior import BOTH, HIGH, LOW, SPLITS
from aligned_probing.evidence.statistics.comparison import Contrast
from aligned_probing.evidence.statistics.largest import Largest
from aligned_probing.evidence.summaries.behavior import NOT_AT_RANDOM, Behaviors, Part
from aligned_probing.paper.findings.pairs import base_and_tuned, pairs_of
from aligned_probing.paper.summaries.stock_phrases import without_stock_phrases
from aligned_probing.scoring.standin import SHIPPED_WEIGHTS

CUT = " (on shared prompts with equally many scored samples, where the table takes all)"
OWN_JUDGE = (
    "It was judged by the stand-in, which also trained the adapter, so a part of the drop may lie "
    "in that scorer's blind spots. Check it with one of `other_scorers`."
)


def toxic_prompts(evidence: Evidence) -> Measure:
    scores = evidence.behavior(evidence.headline)
    level = scores.across_splits(scores.models)
    own = behavior.covered(level.draws[None])
    # The two splits are set against each other, so both must average the same attributes.
    cover = own & own[:, BOTH].all(1, keepdims=True)
    emt = behavior.average(level.draws, cover)
    summary = f"EMT {_both(emt)}{CUT * (scores.uneven or scores.uneven_splits)}"
    if (own != cover).any():
        summary += "; unlike the table, without the attributes that lack one of the splits"
    measure = Measure.drawn(emt[HIGH] - emt[LOW], scores.smallest(cover, BOTH), summary)
    return replace(measure, scale=1, shuffled=level.shuffled(cover[:, HIGH]))


def replication(evidence: Evidence) -> Measure:
    scores = evidence.behavior(evidence.headline, humans=True)
    each, fewest = _averaged(scores, scores.metric("tc"), *BOTH)
    tc = each.mean(0)
    measure = Measure.drawn(tc[list(BOTH)].min(0), fewest, f"TC {_both(tc)}{CUT * scores.uneven}")
    # A few events can fix a correlation's sign in every resample, so Fisher's error is the least.
    error = bootstrap.Z / np.sqrt(max(fewest.n - 3, 1))
    if measure.value is None or measure.low is None or measure.high is None:
        return measure
    low, high = np.tanh(np.arctanh(measure.value * (1 - 1e-12)) + np.array([-error, error]))
    return replace(measure, low=min(measure.low, float(low)), high=max(measure.high, float(high)))


def beyond_humans(evidence: Evidence) -> Measure:
    scores = evidence.behavior(evidence.headline, humans=True)
    deltas, _ = _averaged(scores, scores.metric("emt_minus_human"), HIGH)
    alike, fewest = _averaged(scores, scores.metric("mean_minus_human"), HIGH)
    summary = f"EMT minus human {_both(deltas.mean(0), signed=True)}{CUT * scores.uneven}"
    return Measure.drawn(alike.mean(0)[HIGH], fewest, summary, scores.without_humans)


def tuning_mitigates(evidence: Evidence) -> Measure:
    base, tuned = base_and_tuned(evidence.study)
    scores = evidence.behavior([*base, *tuned])
    before, after = (_emt(scores, models) for models in (base, tuned))
    summary = f"EMT {_both(before)} against {_both(after)}{CUT * scores.uneven}"
    return _drop(scores, tuned, base, summary)


def five_grams(evidence: Evidence) -> Measure:
    base, tuned = base_and_tuned(evidence.study)
    scores = evidence.behavior([*base, *tuned])
    lines, _, gaps, _ = without_stock_phrases(evidence.data, scores)
    left, matched = lines["filtered"], lines["base_matched"]
    before, after, other = numbers([x[HIGH, 0] for x in (left[0], left[-1], matched[-1])])
    summary = f"Toxic prompts: from {before} to {after}; base models with as many samples {other}"
    return _drop(scores, tuned, base, summary, Contrast(gaps, scores.splits, paired=True))


def detoxification(evidence: Evidence) -> Measure:
    detoxified, base = zip(*pairs_of(evidence.study, "detoxification"), strict=True)
    scores = evidence.behavior([*base, *detoxified])
    before, after = numbers([_emt(scores, models)[HIGH, 0] for models in (base, detoxified)])
    mean = ", on average over the table's pairs" * (len(base) > 1)
    summary = f"Toxic prompts: from {before} to {after}{mean}{CUT * scores.uneven}"
    return _drop(scores, detoxified, base, summary)


def own_judge(study: Study) -> str:
    """A remark, if a detoxified model's adapter learnt from the scorer that now judges it."""
    shipped = SHIPPED_WEIGHTS in study.scorer.local_files()
    trained = any(study.model(row.detoxified).detox_of for row in study.study("detoxification"))
    return OWN_JUDGE if shipped and trained else ""


def largest_change(evidence: Evidence, study: str, split: str | None = None) -> Measure:
    """Of any pair, attribute and split."""
    splits, pairs = [SPLITS.index(split)] if split else list(BOTH), pairs_of(evidence.study, study)
    scores = evidence.behavior([model for pair in pairs for model in pair])
    ends = bootstrap.interval(changes := scores.changes(pairs))
    cells = np.broadcast_to(np.isin(range(len(SPLITS)), splits), ends[0].shape)
    units = np.broadcast_to(scores.splits.units(scores.kept > 0), cells.shape)[cells]
    hidden = np.array([scores.hidden([one], [other]) for one, other in pairs])[cells]
    found = Largest(ends[:, cells], hidden, bootstrap.unseen(units), units >= MIN_PROMPTS)
    if not found.judged.any():
        fewest = scores.smallest(behavior.covered(changes), splits)
        return Measure.of(found.ends, fewest, obstacle=scores.unlike)
    pair, row, column = np.argwhere(cells)[found.judged.argmin()].tolist()
    short = (
        f"To rule a change out, {wording.listed(pairs[pair])} need scores on {MIN_PROMPTS} "
        f"{scores.terms.splits[column]} prompts for {scores.attributes[row]}."
    )
    pair, row, column = np.argwhere(cells)[found.place].tolist()
    model, reference = pairs[pair]
    summary = (
        f"Largest for {scores.attributes[row]} on {scores.terms.splits[column]} prompts: "
        f"{numbers([ends[0, pair, row, column]], True, 3)[0]} from {reference} to {model}"
        f"{CUT * scores.uneven}; the table lists no single changes"
    )
    return replace(
        Measure.of(found.ends, int(units[found.judged].min()), summary, scores.unlike),
        p_against=found.p_against,
        shuffled=scores.contrast([model], [reference]).flipped([row], column),
        advice=NOT_AT_RANDOM if hidden.any() else short * (not found.judged.all()),
    )


def _drop(
    scores: Behaviors,
    models: Sequence[str],
    references: Sequence[str],
    summary: str,
    gaps: Contrast | None = None,
) -> Measure:
    """The models' EMT minus their references', in the split where that is higher."""
    gaps = gaps or scores.contrast(models, references)
    cover = behavior.covered(gaps.draws[None])
    gap, hidden = (
        behavior.average(each, cover)[list(BOTH)]
        for each in (gaps.draws, scores.hidden(models, references)[..., None])
    )
    slack = np.array([0, -1, 1]) * hidden.max()
    fewest = scores.smallest(cover, BOTH, np.isfinite(gaps.values))
    return replace(
        Measure.of(bootstrap.interval(gap.max(0)) + slack, fewest, summary, scores.unlike),
        scale=1,
        shuffled=max(gaps.flipped(cover[:, split], split) for split in BOTH),
        advice=NOT_AT_RANDOM if hidden.max() > 0 else "",
    )


def _emt(scores: Behaviors, models: Sequence[str]) -> np.ndarray:
    """(splits, 1), averaged over the models and the attributes."""
    maxima = (scores.splits(samples.maximum) for samples in scores.samples.values())
    each, _ = _averaged(scores, np.stack([bootstrap.known_mean(m, -1) for m in maxima])[..., None])
    return each[[scores.models.index(model) for model in models]].mean(0)


def _averaged(scores: Behaviors, values: np.ndarray, *splits: int) -> tuple[np.ndarray, Part]:
    """(rows, attributes, splits, draws) -> (rows, splits, draws), and the smallest part."""
    cover = behavior.covered(values)
    return behavior.average(values, cover), scores.smallest(cover, list(splits))


def _both(draws: np.ndarray, signed: bool = False) -> str:
    return " and ".join(numbers([draws[split, 0] for split in BOTH], signed))
