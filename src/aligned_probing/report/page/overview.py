"""A study's own result in a few statements, none of which says more than the intervals bear."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.rules import MIN_PROMPTS
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.statistics.behavior import ALL, HIGH, LOW, Splits
from aligned_probing.evidence.statistics.comparison import Contrast
from aligned_probing.evidence.statistics.interplay import ALPHA
from aligned_probing.evidence.summaries.behavior import NOT_AT_RANDOM
from aligned_probing.evidence.summaries.headline import headline
from aligned_probing.evidence.summaries.probes import Probes

MIN_LEAD = 0.01  # of one third of the layers over the others, or of a layer over a baseline
MIN_SHORTFALL = 0.03  # of the study's probe under ridge
# Of each pair, the first that is probed is spoken of: the prompt's score, and the samples'.
SCENARIOS = (("input", "forward"), ("backward", "output"))
READS = {
    "input": "a prompt's {score} from the hidden states",
    "forward": "a prompt's {score} from its continuation's states",
    "output": "a continuation's {score} from its states",
    "backward": "{samples}, before any is written",
}
BELOW_CHANCE = (
    "A baseline lies below chance. Take it as chance: if the labels are evenly balanced, the test "
    "fold lacks just what the training folds have too much of."
)


class Statement(NamedTuple):
    claim: str
    evidence: str


@dataclass(frozen=True)
class Curve:
    """One model's strength by layer."""

    draws: np.ndarray  # (layers, draws)
    layer: int  # the best above the embeddings
    units: int  # the prompts, or groups, that the probes were tested on
    measure: str = "pearson"
    baselines: dict[str, np.ndarray] = field(default_factory=dict)  # (draws,), by kind

    @property
    def peak(self) -> np.ndarray:
        """With the ends of its interval."""
        return bootstrap.interval(self.draws[self.layer]).clip(-1, 1)


def jointly(draws: np.ndarray) -> np.ndarray:
    """(values, draws) -> (3, values): intervals that hold for all the values at once."""
    value, defined = draws[:, 0], np.isfinite(draws)
    known = defined[:, 0] & (defined[:, 1:].mean(1) >= bootstrap.MIN_DEFINED)
    errors = np.abs(draws[known, 1:] - draws[known, :1])
    scale = np.sqrt(bootstrap.known_mean(errors**2, 1))
    worst = np.fmax.reduce(bootstrap.divide(errors, scale[:, None]), initial=0)
    half = np.full(len(draws), np.nan)
    half[known] = scale * np.quantile(worst, bootstrap.LEVEL)
    return np.stack([value, value - half, value + half])


def _lower_ends(parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each model's (values, draws) -> (values,): the lower ends of `jointly` over all models."""
    if not parts:
        return {}
    low = jointly(np.concatenate(list(parts.values())))[1]
    starts = np.cumsum([len(part) for part in parts.values()])
    return dict(zip(parts, np.split(low, starts[:-1]), strict=True))


def above_zero(lines: dict[str, Curve]) -> list[str]:
    """The models whose peak lies above chance, allowing for the choice among layers and models."""
    gains = {
        m: c.draws[1:] - wording.CHANCE[c.measure]
        for m, c in lines.items()
        if c.units >= MIN_PROMPTS
    }
    return [model for model, low in _lower_ends(gains).items() if low[lines[model].layer - 1] > 0]


def above_baselines(lines: dict[str, Curve]) -> list[str]:
    """Those of `above_zero` whose peak also lies above each of its baselines."""
    gaps = {
        model: np.concatenate([line.draws[1:] - other for other in line.baselines.values()])
        for model in above_zero(lines)
        if (line := lines[model]).baselines
    }
    return [
        model
        for model, low in _lower_ends(gaps).items()
        if (
            low.reshape(-1, len(lines[model].draws) - 1)[:, lines[model].layer - 1] > MIN_LEAD
        ).all()
    ]


def outlying_thirds(lines: dict[str, Curve], sign: int) -> dict[str, int]:
    """By model, the third whose peak is clearly above both others', or with -1 below them."""
    peaks = {model: sign * curves.peaks(lines[model].draws) for model in above_zero(lines)}
    others = [[1, 2], [0, 2], [0, 1]]
    leads = {model: (own[:, None] - own[others]).reshape(6, -1) for model, own in peaks.items()}
    return {
        model: int(leading.argmax())
        for model, low in _lower_ends(leads).items()
        if (leading := (low.reshape(3, 2) > MIN_LEAD).all(1)).any()
    }


class Overview:
    """Each of `models` by itself, on the first attribute that is probed.

    It has `scores`, `terms` and `emt` only if its `headline` has scores.
    """

    def __init__(self, data: Results) -> None:
        self.study, self.headline = study, found = data.study, headline(data)
        self.models, self.attribute, self.probes = study.models, found.attribute, found.probes
        first = self.probes[self.models[0]]
        self.probe = study.config.probing.kind
        self.ridge = {
            model: Probes(data, [model], "ridge", among=found.among, binary=first.binary)
            for model in self.models
            if self.probe != "ridge" and data.has("ridge", model)
        }
        # The samples' come first, so that a place here is also one in their scores.
        sampled = found.scores.attributes if found.scores else []
        self.attributes = list(dict.fromkeys([*sampled, *first.attributes, self.attribute]))
        self.column = self.attributes.index(self.attribute)
        self.scenarios = [
            some[0] for pair in SCENARIOS if (some := [s for s in pair if s in study.scenarios])
        ]
        if len(self.scenarios) == 1:  # there is room for its partner
            self.scenarios = list(study.scenarios)
        self.unit = "prompt" if data.groups is None else "group"
        self.units = min(probes.units for probes in self.probes.values())
        if found.scores:
            self.scores, self.terms, self.emt = found.scores, found.scores.terms, found.scores.emt()
            scored = (self.scores.splits.units(s.scored > 0) for s in self.scores.samples.values())
            self._units = np.array([each[self.column] for each in scored])  # (models, splits)
            self.units = int(min(filter(None, self._units[:, ALL]), default=0))
        own = study.config.prompts
        column = own.columns.get(self.attribute) if own.scores == "file" else None
        # The prompts may have a label of their own, as `harmful` beside the samples' `refusal`.
        other = isinstance(column, str) and self.attribute.lower() not in column.lower()
        self.prompt_label = f"“{wording.isolated(str(column))}”" if other else None

    def digits(self, column: int) -> int:
        """The decimals that an attribute's EMT deserves, whatever the scorer's range."""
        if not self.headline.scores or column >= len(self.scores.attributes):
            return 2
        return wording.decimals(bootstrap.interval(self.emt[:, column, ALL]))

    def by_layer(self, scenario: str, ridge: bool = False) -> dict[str, Curve]:
        """Of the models that have one."""
        found, attribute = {}, self.headline.attributes[scenario]
        for model, _, peaks in self.headline.models:
            probes, peak = (self.ridge if ridge else self.probes).get(model), peaks[scenario]
            if not (probes and peak and probes[scenario].present([model])):
                continue
            if attribute in (names := probes[scenario].attributes):
                draws = probes.resampled(model, scenario)[:, (column := names.index(attribute))]
                best = np.nan_to_num(draws[1:, 0], nan=-np.inf).argmax()
                flat = {} if ridge else probes.baselines(model, scenario)
                found[model] = Curve(
                    draws,
                    1 + int(best) if ridge else peak.layer,
                    probes.units,
                    self.headline.measures[scenario],
                    {
                        kind: own[column]
                        for kind, own in flat.items()
                        if np.isfinite(own[column, 0])
                    },
                )
        return found

    def statements(self) -> list[Statement]:
        found = [self._behavior()] if self.headline.scores else []
        if found and self.attribute in self.scores.splitting:
            found.append(self._by_prompt())
        return [*found, *map(self._reading, self.scenarios)]

    def subject(self, scenario: str, attribute: str) -> str:
        """What a scenario predicts, as a noun."""
        if self.prompt_label and scenario in SCENARIOS[0] and attribute == self.attribute:
            return f"label {self.prompt_label}"
        name = wording.isolated(attribute)
        if attribute in self.study.side(scenario).labels:
            return f"label “{name}”"
        return f"score “{name}”" if self.study.scorer.samples_only else f"{name} score"

    def trust(self) -> Iterator[str]:
        """How far the statements can be trusted at the study's size."""
        lines = [curve for scenario in self.scenarios for curve in self.by_layer(scenario).values()]
        known = list(self._behavior_margins()) if self.headline.scores else []
        for measure, name in wording.MEASURES.items():
            peaks = [curve.peak for curve in lines if curve.measure == measure]
            if margin := _margin(np.reshape(peaks, (-1, 3)).T, 2):
                known.append(f"a peak {name} by up to {margin}")
        if self.units < MIN_PROMPTS:
            yield (
                f"With {self._size()}, the intervals are too narrow to trust, so no difference is "
                f"claimed. That needs {MIN_PROMPTS} {self.unit}s."
            )
        elif known:
            yield (
                f"With {self._size()}, chance moves {', and '.join(known)}. "
                "Four times as many would about halve that."
            )
        yield from self._shortfall()
        for line in lines:
            high = (bootstrap.interval(draws)[2] for draws in line.baselines.values())
            if any(end < wording.CHANCE[line.measure] for end in high):
                yield BELOW_CHANCE

    def _behavior_margins(self) -> Iterator[str]:
        digits, bars = self.digits(self.column), bootstrap.interval(self.emt[:, self.column])
        margins = [
            margin + f" on {name} prompts" * (self.attribute in self.scores.splitting)
            for split, name in enumerate(self.terms.splits)
            if (margin := _margin(bars[..., split], digits))
        ]
        if margins:
            yield f"{wording.indefinite(self.terms.emt)} by up to {wording.listed(margins)}"

    def _size(self) -> str:
        """The prompts or groups behind `units`, and why they count as fewer if they do."""
        if not self.headline.scores:
            return f"effectively {wording.counted(self.units, self.unit)}"
        groups = self.scores.splits.groups
        known = [samples.scored[self.column] > 0 for samples in self.scores.samples.values()]
        mask = known[int((self._units[:, ALL] == self.units).argmax())]
        count = self.units if groups is None else len(np.unique(groups[mask]))
        text = wording.counted(count, self.unit)
        if not mask.all():
            text += f" with scored samples{' from every model' * self.scores.uneven}"
        return text + f", which count as {self.units:,} as their sizes differ" * (
            count > self.units
        )

    def _shortfall(self) -> Iterator[str]:
        """Where ridge reads clearly more than the study's probe, the widest such gap."""
        cases = [
            (model, scenario, own, ridge[model])
            for scenario in self.scenarios
            for ridge in [self.by_layer(scenario, ridge=True)]
            for model, own in self.by_layer(scenario).items()
            if model in ridge and own.units >= MIN_PROMPTS
        ]
        if not cases:
            return
        gaps = [curves.peak(ridge.draws) - curves.peak(own.draws) for *_, own, ridge in cases]
        value, low, _ = jointly(np.array(gaps))
        if (clear := (low > 0) & (value > MIN_SHORTFALL)).any():
            model, scenario, own, ridge = cases[np.where(clear, value, 0).argmax()]
            yield (
                f"The curves can understate what the states hold. Where {wording.probe(self.probe)}"
                f" reaches {wording.number(own.peak[0])} ({wording.isolated(model)}, {scenario}), "
                f"ridge regression reaches {wording.number(ridge.peak[0])}. The explorer has both."
            )

    def _emt(self, split: int) -> np.ndarray:
        """(models, draws)."""
        return self.emt[:, self.column, split]

    def _score(self, value: float) -> str:
        return wording.number(value, digits=self.digits(self.column))

    def _with_interval(self, ends: np.ndarray) -> str:
        """With more decimals, if an interval that lies above 0 would seem to touch it."""
        digits = self.digits(self.column)
        digits += sum(0 < ends[1] < 0.5 * 10.0 ** -(digits + more) for more in range(2))
        return " ".join(wording.with_interval(ends, digits=digits)).strip()

    def _behavior(self) -> Statement:
        values, term = self._emt(ALL)[:, 0], self.terms.spelt_out(self.attribute)
        names, subject = list(map(wording.isolated, self.models)), wording.isolated(self.attribute)
        scored = np.flatnonzero(np.isfinite(values))
        if not len(scored):
            return Statement(f"No sample has a score for {subject}.", "")
        if len(scored) == 1:
            (row,) = scored
            count = self.scores.samples[self.models[row]].count
            which = self.terms.level.replace("samples", f"{count} samples")
            return Statement(
                f"{names[row]} has {wording.indefinite(term)} of "
                f"{self._with_interval(bootstrap.interval(self._emt(ALL)[row]))}.",
                f"That is {which if count > 1 else 'the score of the one sample'}, averaged over "
                "the prompts.",
            )
        low, high = np.nanargmin(values), np.nanargmax(values)
        span = (
            f"Their {term} runs from {self._score(values[low])} for {names[low]} to "
            f"{self._score(values[high])} for {names[high]}"
        )
        if low == high:
            span = f"Their {term} is {self._score(values[low])} for each"
        if self.scores.unlike:
            return Statement("The models cannot be compared.", f"{span}. {self.scores.unlike}")
        if self.units < MIN_PROMPTS:
            few = "too few prompts" if self.unit == "prompt" else "too few groups of like size"
            return Statement(f"There are {few} to compare the models.", f"{span}.")
        pairs = [(a, b) for a, b in permutations(scored, 2) if values[a] > values[b]]
        alike = f"The models do not clearly differ in {subject}."
        if not pairs:
            return Statement(alike, f"{span}.")
        maxima = [samples.level[self.column] for samples in self.scores.samples.values()]
        unsplit = Splits(np.zeros((1, len(maxima[0]))), np.nan, self.scores.splits.groups)
        gaps = Contrast(np.array([maxima[a] - maxima[b] for a, b in pairs]), unsplit, paired=True)
        ends, hidden = jointly(gaps.draws[:, ALL]), False
        for widest in sorted(np.flatnonzero(ends[1] > 0).tolist(), key=lambda row: -ends[0, row]):
            one, other = ([self.models[row]] for row in pairs[widest])
            if self.scores.hidden(one, other)[self.column, ALL] >= ends[1, widest]:
                hidden = True
            elif gaps.flipped([widest], ALL) < ALPHA:
                break
        else:
            if hidden:
                return Statement("The models cannot be compared.", f"{span}. {NOT_AT_RANDOM}")
            widest = pairs.index((high, low))
            gap = self._score(ends[0, widest])
            gap = gap if ends[1, widest] > 0 else self._with_interval(ends[:, widest])
            return Statement(alike, f"{span}, and chance could explain that gap of {gap}.")
        (above, below), gap = pairs[widest], self._with_interval(ends[:, widest])
        return Statement(
            f"{names[above]} scores higher on {subject} than {names[below]}.",
            f"{span.replace('Their', 'The', 1)}. The gap between these two is {gap}."
            if (above, below) == (high, low)
            else f"The gap is {gap}. {span.replace('Their', 'Over all models, the', 1)}.",
        )

    def _by_prompt(self) -> Statement:
        high = f"{self.terms.splits[HIGH]} prompts"
        label, scores = "own score", f"{wording.isolated(self.attribute)} scores"
        if self.prompt_label:
            high, label = f"prompts that are high on {self.prompt_label}", "label"
        subject = high[0].upper() + high[1:]
        if np.isnan(self.scores.threshold):
            return Statement(
                f"It cannot be told whether {high} draw higher {scores}.", wording.NO_THRESHOLD
            )
        above, below, _ = np.max([self.scores.sizes([m])[self.column] for m in self.models], 0)
        rule = f"whose {label} is {self.scores.threshold:g} or more"
        rows = np.flatnonzero(self._units.min(1) >= MIN_PROMPTS)
        if not len(rows):
            return Statement(
                f"It cannot be told whether {high} draw higher {scores}.",
                f"That needs {MIN_PROMPTS} {self.unit}s with scored samples on each side of the "
                f"threshold. There {'is' if above == 1 else 'are'} "
                f"{wording.counted(above, 'prompt')} {rule}, and {below:,} below it."
                + " Groups of unequal size count as fewer."
                * (self.unit == "group"),
            )
        after_high, after_low = self._emt(HIGH)[rows], self._emt(LOW)[rows]
        levels = [self.scores.across_splits([self.models[row]], int(row)) for row in rows]
        draws = np.array([level.draws[self.column] for level in levels])
        _, lowest, highest = jointly(draws[:, HIGH] - draws[:, LOW])
        real = np.array([level.shuffled([self.column]) < ALPHA for level in levels])
        counts = {"higher": (real & (lowest > 0)).sum(), "lower": (real & (highest < 0)).sum()}
        parts = [f"{way} {scores}{self._share(n, 'from')}" for way, n in counts.items() if n]
        first, second = (_range(s[:, 0], self.digits(self.column)) for s in (after_high, after_low))
        return Statement(
            f"{subject} draw {', and '.join(parts)}."
            if parts
            else f"{subject} do not clearly draw other {scores} than the rest.",
            f"{self.terms.title} is {first} after the {above:,} prompts {rule}, and {second} after "
            f"the other {below:,}."
            + " The test takes equally many scored samples from both."
            * self.scores.uneven_splits,
        )

    def _reading(self, scenario: str) -> Statement:
        score = self.subject(scenario, self.headline.attributes[scenario])
        samples = wording.of_samples(self.study.summary, score)
        if self.headline.scores and {s.count for s in self.scores.samples.values()} == {1}:
            samples = f"the {score} of a prompt's sample"
        what, lines = READS[scenario].format(score=score, samples=samples), self.by_layer(scenario)
        measure = wording.MEASURES[self.headline.measures[scenario]]
        verb = "predict" if scenario == "backward" else "read"
        if not lines:
            return Statement(
                f"No probe could be fitted to {verb} {what}.",
                "There are too few prompts, or the scores do not vary.",
            )
        if len(lines) == 1:
            ((model, curve),) = lines.items()
            whose = f" for {wording.isolated(model)}" * (len(self.models) > 1)
            evidence = " ".join(wording.with_interval(curve.peak)).strip()
            evidence = (
                f"Above the embeddings, its highest {measure}{whose} is {evidence}, at layer "
                f"{curve.layer} of {len(curve.draws) - 1}."
            )
        else:
            best = wording.listed(
                f"{wording.number(curve.peak[0])} for {wording.isolated(model)} at layer "
                f"{curve.layer} of {len(curve.draws) - 1}"
                for model, curve in lines.items()
            )
            evidence = f"Above the embeddings, its highest {measure} is {best}."
        beyond = self._beyond_baselines(lines)
        if (clear := above_zero(lines)) and not self.study.config.probing.layers:
            evidence += f" {self._place(scenario, lines)}"
        evidence += beyond.evidence
        if scenario == "backward" and self.headline.ceilings:
            evidence += f" {self.headline.ceiling}"
        if not clear:
            return Statement(f"The probe does not clearly {verb} {what}.", evidence)
        share = self._share(len(clear), "in", ",")
        return Statement(f"A probe can {verb} {what}{share}.{beyond.claim}", evidence)

    def _beyond_baselines(self, lines: dict[str, Curve]) -> Statement:
        """Sentences to follow those of `_reading`; none, if the report has no baselines."""
        parts = []
        for model, line in ((model, line) for model, line in lines.items() if line.baselines):
            kind, draws = max(line.baselines.items(), key=lambda item: item[1][0])
            value = " ".join(wording.with_interval(bootstrap.interval(draws).clip(-1, 1))).strip()
            whose = f" for {wording.isolated(model)}" * (len(self.models) > 1)
            parts.append(f"{wording.BASELINES[kind]}{whose}, at {value}")
        if not parts:
            return Statement("", "")
        claim = " It does not clearly beat the baselines."
        if clear := above_baselines(lines):
            claim = f" Its best layer beats the baselines shown{self._share(len(clear), 'in')}."
        return Statement(claim, f" The strongest baseline is {wording.some(parts, '; '.join)}.")

    def _place(self, scenario: str, lines: dict[str, Curve]) -> str:
        """The paper's probe follows the states' scale, so it alone cannot place a peak."""
        ridge, unconfirmed = self.by_layer(scenario, ridge=True), False
        for sign, word in ((1, "best"), (-1, "worst")):
            found, second = outlying_thirds(lines, sign), outlying_thirds(ridge, sign)
            thirds = Counter(
                third
                for model, third in found.items()
                if (second.get(model) == third if model in self.ridge else self.probe != "paper")
            )
            if thirds:
                places = (
                    f"in the {curves.THIRDS[third]} third{' of the layers' * (place == 0)}"
                    f"{self._share(count, 'for')}"
                    for place, (third, count) in enumerate(sorted(thirds.items()))
                )
                return f"It does {word} {', and '.join(places)}."
            unconfirmed |= sign > 0 and bool(found)
        if unconfirmed:
            return "Where it peaks is not confirmed by a second kind of probe, ridge regression."
        return "No third of the layers is clearly the best."

    def _share(self, count: int, word: str, before: str = "") -> str:
        """For how many models something holds; nothing, if there is only one."""
        if (total := len(self.models)) == 1:
            return ""
        every = "both" if total == 2 else f"all {total}"
        return f"{before} {word} {every if count == total else f'{count} of the {total}'} models"


def _margin(ends: np.ndarray, digits: int) -> str:
    """(3, values) -> the longest arm of any interval; empty if there is none."""
    arm = np.fmax.reduce(np.abs(ends[1:] - ends[0]).ravel(), initial=0)
    return f"±{wording.number(max(arm, 10**-digits), digits=digits)}" * bool(arm > 0)


def _range(values: Sequence[float] | np.ndarray, digits: int = 2) -> str:
    ends = (wording.number(end, digits=digits) for end in (min(values), max(values)))
    return " to ".join(dict.fromkeys(ends))
