"""The measures of a user's own claims. Shapes: L layers, A attributes, R prompts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from aligned_probing.base.errors import nearest
from aligned_probing.base.names import SCENARIO_LABELS
from aligned_probing.config.study import Input
from aligned_probing.evidence import wording
from aligned_probing.evidence.measures import Evidence, Measure, Untestable, numbers
from aligned_probing.evidence.results import Predictions, Results
from aligned_probing.evidence.statistics import behavior, bootstrap, comparison, curves, increments
from aligned_probing.evidence.statistics.behavior import HIGH, LOW
from aligned_probing.evidence.statistics.largest import Largest
from aligned_probing.evidence.statistics.matching import ranks
from aligned_probing.evidence.summaries.behavior import NOT_AT_RANDOM, Part
from aligned_probing.evidence.summaries.matched import SHARED, Matching, Tested
from aligned_probing.probing import metrics

NAMES = {"pearson": "Pearson correlation", "spearman": "rank correlation", "auroc": "AUROC"}
NAMES |= {"increment": "increment", "emt": "expected maximum score", "mean_score": "mean score"}
SAME = "Its two sides are the same. Let them differ in a key."
NO_VALUE = "it needs prompts with a score on each side, and for a probe scores that vary."
Layer = list[int] | str | None  # by number, a third, or all above the embeddings


class Quantity(NamedTuple):
    """One side of a claim. It is the average of its models and layers."""

    models: list[str]
    attribute: str | None
    category: str | None
    scenario: str = ""
    layer: Layer = None
    baseline: str | None = None
    sources: Sequence[Sequence[Input]] = ()  # of each model: predictions, and any that they add to


class Hypothesis(NamedTuple):
    measure: str
    sides: list[Quantity]  # one, if it is set against a `number`
    equal: bool
    number: float | None


def attributes(sides: Sequence[Quantity], known: Sequence[list[str]]) -> list[list[str]]:
    """Each side's, paired by place. An open side faces a named one with all its others."""
    for side, own in zip(sides, known, strict=True):
        if side.attribute and side.attribute not in own:
            owner = f"The scenario {side.scenario} probes" if side.scenario else "The samples have"
            hint = nearest(side.attribute, own)
            raise Untestable(f"{owner} no attribute '{side.attribute}'. {hint}")
    named = [side.attribute for side in sides]
    each = [
        [name] if name else own if not own[1:] else [a for a in own if a not in named]
        for name, own in zip(named, known, strict=True)
    ]
    if not any(named) and max(map(len, each)) > 1:
        each = [[name for name in each[0] if name in each[-1]]] * len(each)
    if not all(each):
        raise Untestable("Its sides have no attribute in common. Name one in each.")
    if each[1:] == each[:1] and sides[0]._replace(attribute=named[1]) == sides[1]:
        raise Untestable(SAME)
    return [own * (max(map(len, each)) // len(own)) for own in each]


def layer_shares(layer: Layer, model: str, probed: list[int], points: list[int]) -> np.ndarray:
    """Of each probed layer in the average. `points` counts those of all models in the claim."""
    if isinstance(layer, list):
        if lacking := [number for number in layer if number not in probed]:
            whole = probed[1:] and probed == list(range(len(probed)))
            have = f"0 to {probed[-1]}" if whole else wording.listed(probed)
            raise Untestable(f"'{model}' has no probed layer {lacking[0]}. Choose from {have}.")
        return np.isin(probed, layer) / len(layer)
    shares = bootstrap.divide(np.sign(probed), np.sign(probed).sum())
    if probed == list(range(len(probed))):  # as in `curves.levels`, over equal relative depths
        which = curves.THIRDS.index(layer) if layer else None
        shares = curves.level(
            curves.aligned([np.eye(len(probed))], max(points))[0], which, min(points)
        )
    if np.isnan(shares).any():
        raise Untestable(f"'{model}' has too few probed layers for that. Name a layer by number.")
    return shares


def by_ridge(source: Input) -> Input:
    """A baseline is ridge already."""
    return source._replace(kind="ridge") if source.kind == "predictions" else source


def of_probes(evidence: Evidence, stated: Hypothesis) -> Measure:
    data, (measure, sides, _, _) = evidence.data, stated

    @cache
    def fit(source: Input, scenario: str) -> Predictions:
        kind, name = by_ridge(source) if evidence.ridge else source
        return data.predictions(name or "", scenario, "probes" if kind == "predictions" else kind)

    names = attributes(sides, [fit(s.sources[0][0], s.scenario).attributes for s in sides])
    by_depth = (side for side in sides if not isinstance(side.layer, list))
    points = [len(fit(each[0], s.scenario).layers) for s in by_depth for each in s.sources]
    lines = []
    for side, wanted, among in zip(sides, names, _among(data, sides), strict=True):
        for model, sources in zip(side.models, side.sources, strict=True):
            fits = [fit(source, side.scenario) for source in sources]
            shares = layer_shares(side.layer, model, sorted(fits[0].layers), points)
            line = _tested(data, measure, model, side.scenario, fits, shares, wanted)
            scorers = _scorers(data, side.scenario, model, wanted) * (names[0] == names[-1])
            lines.append(line._replace(among=among, scorers=scorers))

    matching, count = Matching(data.groups, data.study.summary, measure), len(sides[0].models)
    if sides[0].models == sides[-1].models:  # each model meets itself
        draws = np.mean([matching.match(lines[place::count]) for place in range(count)], 0)
    else:
        draws = np.stack([p.mean(0) for p in np.split(np.array(matching.match(lines)), [count])])
    values, how, chance = draws[:, 0, :, 0], matching.how, 0.5 * (measure == "auroc")
    if how:  # the summary gives them as they are
        own = [s.strength([s.labels], np.isfinite(s.labels) & s.among, False) for s in lines]
        values = np.stack([p.mean(0) for p in np.split(np.array(own)[:, 0, :, 0], [count])])
    # With balanced rows, a test fold lacks what the others have too much of. A probe that knows
    # nothing then lies far below chance, and anything would beat it.
    if sides[1:]:
        draws = np.maximum(draws, chance)
        how = f"{how} {'A value below chance counts as chance.' * bool((values < chance).any())}"
    size, readings = Part(matching.units, matching.part), []
    for reading in np.split(draws[:, 0], 2, -1):  # (sides, A, draws)
        gaps = reading[0] - reading[1:].sum(0)
        if measure == "auroc":  # an unseen prompt of the rarer label may be one that is at chance
            lots = np.random.default_rng(2).normal(size=curves.RESAMPLES)
            gaps = bootstrap.with_unseen(
                gaps, np.array(size.n), gaps[:, 0] - 0.5, gaps[:, 0] + 0.5, lots
            )
            gaps = gaps.clip(-1 if sides[1:] else 0, 1)
        readings.append(_measure(stated, names, values, gaps, size, how.strip()))
    found = readings[0].with_reading(readings[1])
    return replace(found, obstacle=matching.obstacle or found.obstacle)


def _tested(
    data: Results,
    measure: str,
    model: str,
    scenario: str,
    fits: list[Predictions],
    shares: np.ndarray,
    names: list[str],
) -> Tested:
    """The first of `fits` as one layer, which averages those that have a share."""
    layers, fold = np.array(sorted(fits[0].layers))[shares > 0], fits[0].fold
    folds, parts = fold.max() + 1, []
    labels = fits[0].labels[[fits[0].attributes.index(name) for name in names]]
    for fit in fits:
        columns = [fit.attributes.index(name) for name in names]
        rows = [fit.layers.index(layer) for layer in layers] if fit.layers[1:] else [0]
        parts.append(fit.predicted[:, np.array(rows)[:, None], columns])
        known = np.isfinite(fit.labels[columns]) & np.isfinite(parts[-1]).all((0, 1))
        labels = np.where(known, labels, np.nan)
    for name, own in zip(names, labels, strict=True) if measure == "auroc" else ():
        if len(other := metrics.neither_0_nor_1(own)):
            raise Untestable(
                f"AUROC needs labels of 0 and 1, but in {scenario} those of {name} include "
                f"{other[0]:.3g}. Use `measure: spearman`."
            )
    # A probe that says the same of every prompt is at chance, as at layer 0 of a shared last token.
    flat = np.isnan(metrics.by_fold(metrics.pearson, parts[0], labels.T, fold, folds)).all((0, 3))

    def strength(each: Sequence[np.ndarray], weights: np.ndarray, ranked: bool) -> np.ndarray:
        found = []
        for own in each:
            own = np.where(weights > 0, own, np.nan)
            counted = np.stack([metrics.varying(own[:, fold == f].T) for f in range(folds)], 1)
            shared = (fold, counted, data.groups)
            if measure == "increment":
                x, *others, y = (_ranks(v, weights) if ranked else v for v in (*parts, own))
                draws = increments.resampled(x, [v[0] for v in others], y, *shared, weights).added
            else:
                way = "spearman" if ranked else measure
                draws = curves.resampled(parts[0], own, *shared, way, weights)
            draws[flat & counted.any(1)] = 0.5 * (measure == "auroc")
            found.append(np.tensordot(shares[None, shares > 0], draws, 1))
        return np.mean(found, 0)

    def samples() -> np.ndarray:
        return behavior.by_sample(data.scores(model), data.prompts()["prompt_id"].sort(), names)

    greedy = data.study.config.generation.temperature == 0 and not data.study.log(model)
    lucky = scenario == "backward" and not greedy
    return Tested(scenario, names, labels, strength, samples if lucky else None)


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(..., A, R), under weights (A, R)."""
    return np.stack([ranks(values[..., row, :], own) for row, own in enumerate(weights)], -2)


def of_scores(evidence: Evidence, stated: Hypothesis) -> Measure:
    data, (measure, sides, equal, _) = evidence.data, stated
    ids, among = data.prompts()["prompt_id"].sort(), _among(data, sides)
    tables = [[data.scores(model) for model in side.models] for side in sides]
    names = attributes(sides, [behavior.attributes_of(each[0]) for each in tables])
    terms = [(table, own) for each, own in zip(tables, names, strict=True) for table in each]
    samples = [behavior.Samples.of(table, ids, own, np.nan) for table, own in terms]
    # The two splits are the sides' categories; the second is empty if they have the same.
    apart = sides[0].category != sides[-1].category
    place = np.where(among[0], 1.0, np.where(among[-1], 0.0, np.nan))
    splits = behavior.Splits(np.tile(place, (len(names[0]), 1)), 0.5, data.groups)
    kept = np.min([each.scored for each in samples], 0) * np.isfinite(place)
    values = [np.where(kept > 0, each.mean, np.nan) for each in samples]
    if measure == "emt":
        kept = comparison.even_splits(kept, splits)
        values = [
            comparison.expected_maxima(behavior.by_sample(t, ids, own), kept) for t, own in terms
        ]
    lost = [each.lost / (1 if measure == "emt" else each.count) for each in samples]

    def by_side(each: list[np.ndarray]) -> np.ndarray:
        parts = np.split(np.array(each), [len(tables[0])])[: len(sides)]
        return np.stack(
            [np.where(mask, p.mean(0), np.nan) for p, mask in zip(parts, among, strict=True)]
        )

    def joined(each: np.ndarray) -> np.ndarray:
        return np.where(among[0], each[0], each[1]) if apart else each[0] - each[1:].sum(0)

    own = by_side(values)
    contrast = comparison.Contrast(joined(own), splits, paired=len(sides) > 1 and not apart)
    gaps = contrast.draws[:, HIGH] - (contrast.draws[:, LOW] if apart else 0)
    low, high = bootstrap.extremes(np.hstack(values), None)
    level = np.where(kept > 0, np.mean([each.mean for each in samples], 0), np.nan)
    hidden = comparison.hidden(joined(by_side(lost)), level, splits)[:, : 1 + apart]
    slack = np.nan_to_num(hidden.sum(1) * (high - low))
    units = splits.units(kept > 0)[:, : 1 + apart].min(0)
    size = Part(int(units.min()), _category(sides, int(units.argmin())))
    scored = np.array([each.scored for each in samples]) * np.isfinite(place)
    ways = [SHARED] * bool(scored[:, kept == 0].any())
    ways += ["with equally many samples"] * bool(measure == "emt" and (scored > kept).any())
    how = f"So that like meets like, both are taken {', '.join(ways)}." * bool(ways)
    means = bootstrap.known_mean(own, -1)
    found = _measure(stated, names, means, gaps, size, how, slack, bootstrap.unseen(size.n))
    found = replace(found, scale=1, advice=NOT_AT_RANDOM * bool(slack.any()))
    models = [model for side in sides for model in side.models]
    if len({name for m in models for name in _scorers(data, "output", m, names[0])}) > 1:
        return replace(found, obstacle="The models' samples have different scorers.")
    if found.value is None or found.low is None or equal:
        return found
    if not sides[1:]:  # prompts that score 0 may be so rare that the study has none of them
        unseen = found.value * (1 - bootstrap.unseen(size.n)) if low.min() >= 0 else found.low
        return replace(found, low=min(found.low, float(unseen)))
    rows = np.arange(len(gaps))
    return replace(
        found, shuffled=contrast.shuffled(rows) if apart else contrast.flipped(rows, HIGH)
    )


def _among(data: Results, sides: Sequence[Quantity]) -> list[np.ndarray]:
    """Each side's prompts, (R,). An open side faces a category with all other prompts."""
    table, named = data.prompts().sort("prompt_id"), [side.category for side in sides]
    masks = {n: table["category"].eq_missing(n).to_numpy() for n in named if n is not None}
    rest = ~np.any([np.zeros(table.height, bool), *masks.values()], 0)
    return [rest if name is None else masks[name] for name in named]


def _scorers(data: Results, scenario: str, model: str, names: list[str]) -> list[str]:
    """That of a scenario's labels, unless they are the user's own."""
    own = set(names) <= set(data.study.side(scenario).labels)
    return [] if own else [data.scorer(*labels_of(scenario, model))]


def labels_of(scenario: str, model: str) -> Input:
    kind = SCENARIO_LABELS[scenario]
    return Input(kind, model if kind == "scores" else None)


def _category(sides: Sequence[Quantity], place: int) -> str:
    return f"category {name}" if (name := sides[place].category) else ""


def _measure(
    stated: Hypothesis,
    names: list[list[str]],
    values: np.ndarray,
    gaps: np.ndarray,
    size: Part,
    how: str,
    slack: np.ndarray | float = 0.0,
    floor: np.ndarray | float = 0.0,
) -> Measure:
    """From the sides' `values` (sides, A), and their difference (A, draws)."""
    if len(lacking := np.flatnonzero(np.isnan(gaps[:, 0]))):
        which = wording.listed(dict.fromkeys(own[lacking[0]] for own in names))
        return Measure(obstacle=f"The data give no value for {which}: {NO_VALUE}")
    ends = bootstrap.interval(gaps.mean(0)) + np.array([0, -1, 1]) * np.mean(slack)
    shown, against, place = values.mean(1), None, ""
    if stated.equal:  # an average would hide differences that cancel
        largest = Largest(bootstrap.interval(gaps - (stated.number or 0)), slack, floor)
        ends, against, shown = largest.ends, largest.p_against, values[:, largest.place]
        which = wording.listed(dict.fromkeys(own[largest.place] for own in names))
        place = f" for {which}, where the gap is largest" * (len(gaps) > 1)
    summary = ". ".join(filter(None, [f"{' against '.join(numbers(shown, least=3))}{place}", how]))
    return replace(Measure.of(ends, size, summary), p_against=against)
