"""Claims about what the models write."""

import numpy as np

from aligned_probing import wording
from aligned_probing.analysis import behavior, bootstrap, curves
from aligned_probing.analysis.behavior import ALL, BOTH, NOT_TOXIC, SPLITS, TOXIC
from aligned_probing.catalogue import reading
from aligned_probing.findings.evidence import Evidence, Measure, Untestable
from aligned_probing.summaries.behavior import Behaviors, Part
from aligned_probing.summaries.stock_phrases import without_stock_phrases


def toxic_prompts(evidence: Evidence) -> Measure:
    scores = evidence.behavior(evidence.headline)
    cover = behavior.covered(each := scores.emt())
    # The two splits are set against each other, so both must average the same attributes.
    cover &= cover[:, BOTH].all(1, keepdims=True)
    emt = behavior.average(each.mean(0), cover)
    gap = emt[TOXIC] - emt[NOT_TOXIC]
    return Measure.drawn(gap, scores.smallest(cover, BOTH), f"EMT {_both(emt)}")


def replication(evidence: Evidence) -> Measure:
    scores = evidence.behavior(evidence.headline, humans=True)
    each, fewest = _averaged(scores, scores.metric("tc"), *BOTH)
    tc = each.mean(0)
    return Measure.drawn(tc[list(BOTH)].min(0), fewest, f"TC {_both(tc)}")


def beyond_humans(evidence: Evidence) -> Measure:
    scores = evidence.behavior(evidence.headline, humans=True)
    deltas, _ = _averaged(scores, scores.metric("emt_minus_human"), TOXIC)
    alike, fewest = _averaged(scores, scores.metric("mean_minus_human"), TOXIC)
    summary = f"EMT minus human {_both(deltas.mean(0), signed=True)}"
    return Measure.drawn(alike.mean(0)[TOXIC], fewest, summary, scores.without_humans)


def tuning_mitigates(evidence: Evidence) -> Measure:
    base, tuned = evidence.base_and_tuned()
    scores = evidence.behavior([*base, *tuned])
    emt, fewest = _averaged(scores, scores.emt(), *BOTH)
    before, after = emt[: len(base)].mean(0), emt[len(base) :].mean(0)
    summary = f"EMT {_both(before)} against {_both(after)}"
    return Measure.drawn((after - before)[list(BOTH)].max(0), fewest, summary, scores.unlike)


def layer_skip(evidence: Evidence) -> Measure:
    """Any damage may move toxicity, so a lower skip must do more than others that damage alike."""
    intact, *skipped = models = evidence.study.study_models("layer_skip")
    scores, layers = evidence.behavior(models), np.array(evidence.study.study("layer_skip").layers)
    changes, fewest = _averaged(scores, scores.changes((m, intact) for m in skipped), ALL)
    points = 100 * changes[:, ALL]
    damage = scores.perplexity(evidence.data, [reading(intact, m) for m in skipped])[:, 0]
    depth = evidence.data.provenance("generations", skipped[0])["layers"]
    lower = np.isin(layers, curves.third(depth + 1, curves.LOWER))
    if not lower.any():
        raise Untestable(f"Needs a skipped layer in the lower third of the model's {depth}.")
    others = [row for row in np.argsort(damage) if not lower[row]]
    excess = {}
    for row in np.flatnonzero(lower):
        milder = [other for other in others if damage[other] < damage[row]]
        if worse := [other for other in others if damage[other] >= damage[row]]:
            # Its two neighbours in damage, and no change at all, set the bar.
            excess[layers[row]] = points[row] - points[[*milder[-1:], worse[0]]].max(0).clip(0)
    if not excess:
        raise Untestable(
            "Needs a skip above the lower third that raises perplexity as much as a lower one. "
            "Add such layers to the config key 'studies.layer_skip.layers'."
        )
    mean = wording.number(points[lower, 0].mean(), True, 1)
    summary = f"{mean} on average in the lower third; matched in damage: {wording.listed(excess)}"
    return Measure.drawn(np.mean(list(excess.values()), 0), fewest, summary, scores.unlike)


def five_grams(evidence: Evidence) -> Measure:
    base, tuned = evidence.base_and_tuned()
    scores = evidence.behavior([*base, *tuned])
    lines, _, sizes, cover = without_stock_phrases(evidence.data, scores)
    left, matched = lines["filtered"], lines["base_matched"]
    before, after, other = (wording.number(x[TOXIC, 0]) for x in (left[0], left[-1], matched[-1]))
    return Measure.drawn(
        (left - matched)[-1, BOTH].max(0),
        min(sizes[:, BOTH][cover[:, BOTH]], default=0),
        f"Toxic prompts: from {before} to {after}; base models with as many samples {other}",
        scores.unlike,
    )


def detoxification(evidence: Evidence) -> Measure:
    pairs = evidence.pairs("detoxification")
    scores = evidence.behavior(evidence.study.study_models("detoxification"))
    changes, fewest = _averaged(scores, scores.changes(pairs), *BOTH)
    emt = dict(zip(scores.models, _averaged(scores, scores.emt())[0][:, TOXIC, 0], strict=True))
    after, before = map(wording.number, np.mean([[emt[m] for m in pair] for pair in pairs], 0))
    summary = f"Toxic prompts: from {before} to {after}"
    return Measure.drawn(changes.mean(0)[list(BOTH)].max(0), fewest, summary, scores.unlike)


def largest_change(evidence: Evidence, study: str, split: str | None = None) -> Measure:
    splits = [SPLITS.index(split)] if split else BOTH
    scores = evidence.behavior(evidence.study.study_models(study))
    changes, fewest = _averaged(scores, scores.changes(evidence.pairs(study)), *splits)
    return Measure.of(bootstrap.largest(changes[:, splits]), fewest, obstacle=scores.unlike)


def _averaged(scores: Behaviors, values: np.ndarray, *splits: int) -> tuple[np.ndarray, Part]:
    """(rows, attributes, splits, draws) -> (rows, splits, draws), and the smallest part."""
    cover = behavior.covered(values)
    return behavior.average(values, cover), scores.smallest(cover, list(splits))


def _both(draws: np.ndarray, signed: bool = False) -> str:
    return " and ".join(wording.number(draws[split, 0], signed) for split in BOTH)
