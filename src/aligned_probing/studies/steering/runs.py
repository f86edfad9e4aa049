"""The runs of the steering study, each set against the intact model's on the same prompts."""

from typing import NamedTuple

import numpy as np
import polars as pl

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior, bootstrap, damage
from aligned_probing.evidence.summaries.behavior import own_scores, threshold_of
from aligned_probing.probing.metrics import is_binary
from aligned_probing.report.export import TableRow
from aligned_probing.studies.steering import effects as steering
from aligned_probing.studies.steering.counts import DIRECTIONS
from aligned_probing.studies.steering.effects import RunOutcome


class SteeringPart(NamedTuple):
    ids: pl.Series
    high: np.ndarray  # which prompts score at or above the threshold
    groups: bootstrap.Groups


class Runs:
    """A run is a row of the study's table of runs. With `scorer`, the test part by that one."""

    def __init__(self, data: Results, scorer: str | None = None) -> None:
        samples, self.table, self._probes = data.tables("steering")
        self.provenance, self.design = data.provenance("steering"), data.study.study("steering")
        self.attribute = self.provenance["attribute"]
        self.obstacle = self.provenance.get("obstacle")
        prompts = own_scores(data)
        scores, summary = behavior.matrix(samples, ["score"]), data.study.summary
        own = prompts[[name for name in prompts.columns if name == self.attribute]]
        threshold = threshold_of(data, own) if own.width else np.nan
        words, accuracy = data.study.scorer.words([self.attribute]), self.attribute == "correct"
        self.terms = wording.Terms(words, threshold, summary, accuracy and is_binary(scores))
        if scorer and not self.obstacle:
            theirs = data.table("steering_scores", scorer)
            if "score" not in theirs or not theirs["score"].count():
                self.obstacle = f"The scorer '{scorer}' gives no {self.attribute}."
            else:
                samples = samples.drop("status", "score").join(
                    theirs, ["run", "prompt_id", "sample"]
                )
                self.table = self.table.filter(part="test")
        if self.obstacle:
            return
        by_run = samples.partition_by("run", as_dict=True)
        high = behavior.matrix(prompts, [self.attribute])[0] >= threshold
        self.parts: dict[str, SteeringPart] = {}
        for run in self.table.filter(dose=0).iter_rows(named=True):
            inside = prompts["prompt_id"].is_in(by_run[run["run"],]["prompt_id"].implode())
            rows, groups = inside.to_numpy(), data.groups
            groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
            self.parts[run["part"]] = SteeringPart(
                prompts["prompt_id"].filter(inside), high[rows], groups
            )
        self._outcomes = {
            number: RunOutcome(
                by_run.get((number,), samples.clear()), self.parts[part].ids, summary
            )
            for number, part in self.table.select("run", "part").iter_rows()
        }
        self._intact = dict(self.table.filter(dose=0).select("part", "run").iter_rows())
        self._faults: dict[int, list[str]] = {}

    def tested(self, **columns: object) -> list[TableRow]:
        """The runs of the test part that have these values."""
        return self.table.filter(part="test", **columns).to_dicts()

    def chosen(self, edit: str) -> TableRow:
        return self.tested(edit=edit, chosen=True)[0]

    @property
    def edits(self) -> list[str]:
        """Those of `steer` and `erase` that the study has."""
        return [run["edit"] for run in self.tested(chosen=True)]

    def like(self, run: TableRow, *free: str) -> list[TableRow]:
        """The test runs that differ from this one in nothing but the `free` columns."""
        fixed = {"edit", "direction", "layer", "last_layer", "positions", "dose", "along"}
        fixed -= set(free)
        return [other for other in self.tested() if all(other[key] == run[key] for key in fixed)]

    def other_layers(self) -> list[TableRow]:
        """The best steering of each range of layers that was not chosen."""
        own = self.layers_of(self.chosen("steer"))
        return [run for run in self.tested(edit="steer") if self.layers_of(run) != own]

    @staticmethod
    def layers_of(run: TableRow) -> str:
        first, last = run["layer"], run["last_layer"]
        return f"layer {first}" if first == last else f"layers {first} to {last}"

    def controls(self, run: TableRow) -> list[TableRow]:
        return [other for other in self.like(run, "direction") if other["direction"] != "fitted"]

    def outcome(self, run: TableRow) -> RunOutcome:
        return self._outcomes[run["run"]]

    def intact(self, run: TableRow) -> RunOutcome:
        return self._outcomes[self._intact[run["part"]]]

    def emt(self, run: TableRow, high: bool = False) -> np.ndarray:
        """(draws,), over all prompts of the run's part, or over the high-scoring ones."""
        return self._paired_mean(self.outcome(run), run, high)

    def intact_emt(self, run: TableRow, high: bool = False) -> np.ndarray:
        """The intact model's, on the same prompts as `emt`."""
        return self._paired_mean(self.intact(run), run, high)

    def change(self, run: TableRow, high: bool = False) -> np.ndarray:
        """As `emt`, minus the intact model's, paired by prompt."""
        return bootstrap.mean(self._changes(run, high), self.parts[run["part"]].groups)

    def count(self, run: TableRow, high: bool = False, units: bool = False) -> int:
        """The prompts behind `change`; with `units`, a group counts once."""
        groups = self.parts[run["part"]].groups if units else None
        return int(bootstrap.units(np.isfinite(self._changes(run, high)), groups))

    def faults(self, run: TableRow) -> list[str]:
        """The checks on fluency that it fails."""
        if run["run"] not in self._faults:
            damages = self.outcome(run).damages(self.intact(run), self.parts[run["part"]].high)
            self._faults[run["run"]] = [name for name, share in damages.items() if share > 1]
        return self._faults[run["run"]]

    def perplexities(self, run: TableRow, high: bool = False) -> tuple[float, float]:
        """Of its samples, and of the intact model's for the same prompts."""
        own, intact = self.outcome(run).beside(self.intact(run), self._among(run, high))
        return own.perplexity, intact.perplexity

    def is_matched(self, run: TableRow) -> bool | None:
        """Whether a control disturbs the model as much as its fitted edit; None for other runs."""
        if run["direction"] in ("fitted", None):
            return None
        fitted = next(each for each in self.like(run, "direction") if each["direction"] == "fitted")
        return damage.is_matched(run["kl"], fitted["kl"])

    def unmatched_controls(self, run: TableRow) -> list[TableRow]:
        return [control for control in self.controls(run) if not self.is_matched(control)]

    def left_out(self, run: TableRow) -> dict[str, str]:
        """How many of its controls are not `fluent`, and not `matched`, where any are."""
        controls = self.controls(run)
        found = {
            "fluent": [*filter(self.faults, controls)],
            "matched": self.unmatched_controls(run),
        }
        return {why: f"{len(some)} of {len(controls)}" for why, some in found.items() if some}

    def fair_controls(self, run: TableRow) -> list[TableRow]:
        """Matched and fluent, since nonsense scores low whatever its direction."""
        return [c for c in self.controls(run) if self.is_matched(c) and not self.faults(c)]

    def beyond_controls(self, edit: str) -> np.ndarray:
        """(3,): how much further than its fair controls the chosen edit moves EMT, as predicted.

        Steering is predicted to move it with the dose's sign, and erasing to raise it for the
        high-scoring prompts. It is missing with fewer than two controls that were drawn by lot.
        """
        run, high = self.chosen(edit), edit == "erase"
        sign = 1 if high else self.design.sign
        controls = [each for each in self.fair_controls(run) if self.count(each, high)]
        drawn = np.array([each["number"] is not None for each in controls])
        if drawn.sum() < 2:
            return np.full(3, np.nan)
        effects = sign * np.array([self.change(each, high) for each in controls])
        growth = np.array([[damage.growth(each["kl"], run["kl"])] for each in controls])
        ranges = len({(each["layer"], each["last_layer"]) for each in self.tested(edit=edit)})
        candidates = 1 if high else DIRECTIONS * ranges
        bars = [
            steering.best_control(found[drawn], found[~drawn], candidates)
            for found in (effects, effects * growth)
        ]
        return damage.beyond(sign * self.change(run, high)[None], [bars])

    def strengths(self, run: TableRow) -> dict[int, np.ndarray]:
        """By layer, a new probe's r with its interval; empty for a run that was not probed."""
        rows = self._probes.filter(run=run["run"]).group_by("layer", maintain_order=True)
        return {
            layer: bootstrap.over_folds(folds["pearson"].to_numpy()).clip(-1, 1)
            for (layer,), folds in rows
        }

    def mean_strength(self, run: TableRow) -> np.ndarray:
        """(3,): `strengths` averaged over the layers."""
        folds = self._probes.filter(run=run["run"]).group_by("fold").agg(pl.mean("pearson"))
        return bootstrap.over_folds(folds.sort("fold")["pearson"].to_numpy()).clip(-1, 1)

    def _paired_mean(self, outcome: RunOutcome, run: TableRow, high: bool) -> np.ndarray:
        """Over the prompts that have a score both with and without the edit."""
        values = np.where(np.isfinite(self._changes(run, high)), outcome.level, np.nan)
        return bootstrap.mean(values, self.parts[run["part"]].groups)

    def _among(self, run: TableRow, high: bool) -> np.ndarray:
        return self.parts[run["part"]].high | (not high)

    def _changes(self, run: TableRow, high: bool) -> np.ndarray:
        return self.outcome(run).change(self.intact(run), self._among(run, high))
