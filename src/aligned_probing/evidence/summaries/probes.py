"""Several models' probes, loaded once, with what a figure must say about them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import polars as pl

from aligned_probing.base import names
from aligned_probing.config.study import Input
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Predictions, Results
from aligned_probing.evidence.statistics import bootstrap, ceiling, curves, increments
from aligned_probing.evidence.statistics.behavior import by_sample, sample_count
from aligned_probing.evidence.statistics.curves import Strengths
from aligned_probing.evidence.statistics.increments import Increment
from aligned_probing.evidence.summaries.behavior import own_scores

PREDICTING = ("probes", "ridge")
SAME_TOKEN = " Layer 0 does not vary if all texts end in the same token."
NO_THOUGHTS = (
    "An answer with no thoughts before it is drawn from the prompt's last token, so its states in "
    "forward and output are the prompt's."
)
POOLED = {
    "mean": "",
    "last": " on the last token",
    "answer_start": " on the token that the answer is drawn from",
    "thinking": " on the prompt or on the thoughts",
}


def binary_labels(data: Results, models: Sequence[str]) -> set[tuple[str, str]]:
    """The scenarios and attributes whose labels are 0 and 1 for all the models' probes."""
    table = pl.concat([data.probes(model) for model in models], how="diagonal_relaxed")
    if "auroc" not in table:
        return set()
    defined = table.drop_nulls("pearson").group_by("scenario", "attribute")
    found = defined.agg(pl.col("auroc").is_not_null().all()).filter("auroc")
    return set(found["scenario", "attribute"].rows())


class Probes:
    """Reads `inputs.curves`; `more` are further probes that the same figure shows.

    With the mask `among` (prompts,), `resampled` tests on those prompts alone. Strength is r, but
    AUROC for the scenarios and attributes in `binary`. An axis of layers is indexed by their
    numbers, with gaps for those that `probing.layers` leaves out.
    """

    def __init__(
        self,
        data: Results,
        models: Sequence[str],
        *kinds: str,
        more: Sequence[Input] = (),
        among: np.ndarray | None = None,
        binary: Collection[tuple[str, str]] = (),
    ) -> None:
        self.data, self.models = data, list(dict.fromkeys(models))
        self.among, self.binary = among, binary
        self.kinds = kinds = kinds or ("probes",)
        self._inputs = [Input(kind, model) for model in self.models for kind in kinds]
        self._inputs += more
        self.tables = {
            self.line(kind, model or ""): data.probes(model or "", kind)
            for kind, model in self._inputs
        }
        found = [name for t in self.tables.values() for name in t["attribute"].unique().sort()]
        ordered = [name for name in data.study.attributes or () if name in found]
        self.attributes = list(dict.fromkeys([*ordered, *found]))
        self._of_length = kinds[0] in ("length", "length_ridge")
        self.scenarios = ("input",) if self._of_length else data.study.scenarios
        column = "compression" if kinds == ("compression",) else "pearson"
        own = {self.line(k, m) for m in self.models for k in (kinds[0], "shuffled")}
        depths = {
            line: self._depth(kind, model or "", layers)
            for kind, model in self._inputs
            for line in [self.line(kind, model or "")]
            if (layers := self.tables[line]["layer"].drop_nulls().unique().to_list())
        }
        self.equal_depth = len(set(depths.values())) <= 1
        self.probed, self.strengths = dict[str, list[str]](), dict[str, Strengths]()
        for scenario in self.scenarios:
            tables = self._only(scenario)
            held = {name for table in tables.values() for name in table["attribute"].unique()}
            self.probed[scenario] = probed = [name for name in self.attributes if name in held]
            if ranked := [name for name in probed if (scenario, name) in binary]:
                value = pl.when(pl.col("attribute").is_in(ranked)).then("auroc").otherwise(column)
                tables = {line: t.with_columns(value.alias(column)) for line, t in tables.items()}
            others = self.tables.keys() - own
            self.strengths[scenario] = Strengths.of(tables, probed, column, others, depths)
        self.notes = list(self._caveats())
        self.resampled = cache(self._resampled)
        self.baselines = cache(self._baselines)
        self.ceiling = cache(self._ceiling)
        self._labelled = cache(lambda *keys: attrgetter("labels", "fold")(self.predictions(*keys)))

    def __getitem__(self, scenario: str) -> Strengths:
        return self.strengths[scenario]

    def line(self, kind: str, model: str) -> str:
        """The name under which `Strengths` holds a model's probes of one kind."""
        return model if kind == self.kinds[0] else f"{model} ({kind})"

    def measure(self, scenario: str, attribute: str) -> str:
        return "auroc" if (scenario, attribute) in self.binary else "pearson"

    def _depth(self, kind: str, model: str, layers: Collection[int]) -> int:
        """The model's last layer; for a baseline without layers, 0."""
        limited = set(layers) == set(self.data.study.config.probing.layers or ())
        return self.data.provenance(kind, model).get("layers", 0) if limited else max(layers)

    def level(self, draws: np.ndarray) -> np.ndarray:
        """(layers, ...) -> (...): the mean over the probed layers above the embeddings."""
        chosen = self.data.study.config.probing.layers
        return curves.level(draws[sorted({0, *chosen})] if chosen else draws)

    @property
    def basis(self) -> str:
        """Needs the scores, if `backward` is probed."""
        scorers = (
            f"{scorer} for {wording.listed(scenarios)}" if len(self.scorers) > 1 else scorer
            for scorer, scenarios in self.scorers.items()
        )
        fewest, most = self.prompts(min), self.prompts(max)
        text = f"{'Scorer' if self.data.study.has_scorer else 'Scores'}: {'; '.join(scorers)}. "
        text += f"{fewest:,} to " * (fewest < most)
        text += wording.prompts(most, self.data.groups)
        if "backward" in self.scenarios:
            counts = {model: sample_count(self.data.scores(model)) for model in self.models}
            text += f"; samples a prompt: {wording.grouped(counts)}"
        return f"{text}. {self.repeats}"

    @property
    def probe(self) -> str:
        """The kind of probe behind the first line."""
        return self.data.records(*self._inputs[0])[0]["settings"].get("kind", "paper")

    @property
    def repeats(self) -> str:
        table = next(iter(self.tables.values()))
        axes = ("fold", "seed") if table["seed"].is_not_null().any() else ("fold",)
        counts = (wording.counted(table[axis].n_unique(), axis) for axis in axes)
        pooling = POOLED[self.data.study.config.probing.pooling]
        return f"Probes: {wording.probe(self.probe)}{pooling}, {', '.join(counts)}."

    def prompts(self, pick: Callable[..., int] = min) -> int:
        """The fewest (or most) prompts that any attribute's probes were tested on."""
        return pick(self._sizes, default=0)

    @cached_property
    def units(self) -> int:
        """`prompts`, or the fewest groups that those count as."""
        if (groups := self.data.groups) is None:
            return self.prompts() if self.among is None else min(self.prompts(), self.among.sum())
        tested = [np.ones(len(groups), bool) if self.among is None else self.among]
        for scenario, strengths in self.strengths.items():
            # Controls keep no predictions, and so no record of which prompts had a label.
            for model in strengths.present(self.models if self.kinds[0] in PREDICTING else ()):
                labels, fold = self._labelled(model, scenario)
                tested += list(np.isfinite(labels) & strengths.folds[:, fold])
        return min(self.prompts(), int(bootstrap.units(np.array(tested), groups).min()))

    @cached_property
    def _sizes(self) -> list[int]:
        sizes = []
        for scenario, strengths in self.strengths.items():
            tables = self._only(scenario)
            for line in strengths.values:
                tested = tables[line].group_by("attribute", "fold").agg(pl.col("n_test").max())
                by_fold = {(name, fold): size for name, fold, size in tested.iter_rows()}
                sizes += [
                    sum(by_fold.get((name, fold), 0) for fold in np.flatnonzero(kept))
                    for name, kept in zip(strengths.attributes, strengths.folds, strict=True)
                ]
        return sizes

    def samples(self, model: str, attributes: Sequence[str]) -> np.ndarray:
        """(attributes, prompts, samples): the scores behind the labels of `backward`."""
        return by_sample(self.data.scores(model), own_scores(self.data)["prompt_id"], attributes)

    def _ceiling(self, model: str) -> dict[str, float]:
        """By attribute, the highest strength that `backward` could have; NaN with one sample."""
        scores = self.data.scores(model)
        ids = scores["prompt_id"].unique().sort()
        estimate = ceiling.of_means if self.data.study.summary == "mean" else ceiling.of_maxima
        found = estimate(by_sample(scores, ids, self.attributes))
        return dict(zip(self.attributes, found.tolist(), strict=True))

    def mean_ceiling(self, models: Sequence[str]) -> float:
        """Over the attributes that are shown, as far as they have one."""
        each = [[self.ceiling(m)[name] for name in self["backward"].attributes] for m in models]
        return float(bootstrap.known_mean(np.array(each), 1).mean())

    def peaks(self, scenario: str) -> np.ndarray:
        """(thirds,): of the curve that is drawn, averaged over the models and attributes."""
        each = [self[scenario].mean(m).mean(1) for m in self[scenario].present(self.models)]
        return curves.peaks(curves.aligned(each).mean(0), min(map(len, each)))

    def label_sd(self, line: str, scenario: str) -> Any:
        """How much the labels vary, averaged over the attributes shown."""
        table = self._only(scenario)[line]
        return table.filter(pl.col("attribute").is_in(self[scenario].attributes))["label_sd"].mean()

    def predictions(self, model: str, scenario: str, kind: str | None = None) -> Predictions:
        """Of the attributes that `Strengths` kept, with the layers in order."""
        found = self.data.predictions(model, scenario, kind := kind or self.kinds[0])
        names = self[scenario].attributes
        columns = [found.attributes.index(name) for name in names]
        layers = list(range(max(self._depth(kind, model, found.layers), *found.layers) + 1))
        shape = (len(found.seeds), len(layers), len(names), len(found.fold))
        predicted = np.full(shape, np.nan, found.predicted.dtype)
        predicted[:, found.layers] = found.predicted[:, :, columns]
        return Predictions(layers, names, found.seeds, predicted, found.labels[columns], found.fold)

    def columns(self, scenario: str, attributes: Sequence[str]) -> list[int]:
        return [self[scenario].attributes.index(name) for name in attributes]

    def labels(self, model: str, scenario: str, attributes: Sequence[str]) -> np.ndarray:
        """(attributes, prompts)."""
        return self._labelled(model, scenario)[0][self.columns(scenario, attributes)]

    def _resampled(self, model: str, scenario: str, kind: str | None = None) -> np.ndarray:
        """(layers, attributes, draws). Needs the model's predictions, of `kind` if given."""
        found = self.predictions(model, scenario, kind)
        return self._with_gaps(self._drawn(found, found.labels, scenario), model, scenario)

    def _baselines(self, model: str, scenario: str) -> dict[str, np.ndarray]:
        """(attributes, draws) for each that is read, on the prompts that the probes have."""
        tested = np.where(np.isfinite(self._labelled(model, scenario)[0]), 1, np.nan)
        kinds = (kind for kind in wording.BASELINES if self.data.has(kind, model))
        each = {kind: self.predictions(model, scenario, kind) for kind in kinds}
        return {k: self._drawn(one, one.labels * tested, scenario)[0] for k, one in each.items()}

    def _drawn(self, found: Predictions, labels: np.ndarray, scenario: str) -> np.ndarray:
        ranked = np.array([(scenario, name) in self.binary for name in found.attributes])[:, None]
        drawn = partial(curves.resampled, found.predicted, labels, found.fold, weights=self.among)
        folds, groups = self[scenario].folds, self.data.groups
        auroc = drawn(folds & ranked, groups, measure="auroc")
        return np.where(ranked, auroc, drawn(folds & ~ranked, groups))

    def tested(
        self,
        model: str,
        scenario: str,
        attributes: Sequence[str],
        labels: Iterable[np.ndarray],
        weights: np.ndarray,
        measure: str = "pearson",
    ) -> np.ndarray:
        """As `resampled`, averaged over sets of labels. Each is (attributes, prompts)."""
        found, columns = self.predictions(model, scenario), self.columns(scenario, attributes)
        shared = (found.fold, self[scenario].folds[columns], self.data.groups, measure, weights)
        each = [curves.resampled(found.predicted[:, :, columns], own, *shared) for own in labels]
        gaps = np.isnan(self[scenario].mean(model)[:, columns, None])
        return np.where(gaps, np.nan, np.mean(each, 0))

    def _with_gaps(self, draws: np.ndarray, model: str, scenario: str) -> np.ndarray:
        """Missing where the model's curve is. Predictions that only rounding moves have an r."""
        return np.where(np.isnan(self[scenario].mean(model))[..., None], np.nan, draws)

    def increment(self, model: str, scenario: str, baselines: Iterable[Input]) -> Increment:
        """What the model's probes add to these baselines' together. Needs all their predictions."""
        own = self.predictions(model, scenario)
        others = [self.predictions(name or "", scenario, kind) for kind, name in baselines]
        # A baseline has no label where it has no features, as for an empty text.
        labels = np.where(np.isfinite([each.labels for each in others]).all(0), own.labels, np.nan)
        found = increments.resampled(
            own.predicted,
            [each.predicted[0] for each in others],
            labels,
            own.fold,
            self[scenario].folds,
            self.data.groups,
        )
        return found._replace(added=self._with_gaps(found.added, model, scenario))

    def _only(self, scenario: str) -> dict[str, pl.DataFrame]:
        return {line: table.filter(scenario=scenario) for line, table in self.tables.items()}

    @cached_property
    def scorers(self) -> dict[str, list[str]]:
        """The scenarios whose labels each scorer gave."""
        used: dict[str, set[str]] = {}
        for wanted in self._inputs:
            for record in self.data.records(*wanted):
                for scenario, scorer in record["facts"]["label_scorers"].items():
                    used.setdefault(scorer, set()).add(scenario)
        return {key: [s for s in self.scenarios if s in found] for key, found in used.items()}

    def _caveats(self) -> Iterator[str]:
        lost: dict[str, list[str]] = {}
        pooling = self.data.study.config.probing.pooling
        one_token = pooling in names.ONE_TOKEN
        for scenario, strengths in self.strengths.items():
            if strengths.left_out:
                lost.setdefault("; ".join(strengths.left_out), []).append(scenario)
        for what, scenarios in lost.items():
            why = SAME_TOKEN * (one_token and "layer 0 of" in what)
            yield f"Left out of {wording.listed(scenarios)}, for undefined probes: {what}.{why}"
        if self._of_length:
            return
        study = self.data.study
        if pooling == "answer_start" and {"forward", "output"} & {*self.scenarios}:
            yield NO_THOUGHTS
        possible = (name for name in names.SCENARIOS if study.has_samples and study.side(name))
        if absent := [name for name in possible if name not in self.scenarios]:
            yield f"Not probed: {wording.listed(absent)} (see probing.scenarios)."
        if len(self.scorers) > 1 and not (study.prompt_side.labels or study.sample_side.labels):
            yield "The probes' labels come from more than one scorer."
