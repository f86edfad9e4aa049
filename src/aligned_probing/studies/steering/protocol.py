"""Which runs the study makes: candidates on the second part, the best of them on the third."""

import itertools
import logging
from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from aligned_probing.base.progress import Progress
from aligned_probing.config.steering import Steering
from aligned_probing.probing.fitted import ALONG
from aligned_probing.studies.steering import effects
from aligned_probing.studies.steering.bench import Bench, EditedRun
from aligned_probing.studies.steering.effects import RunOutcome

log = logging.getLogger(__name__)


class Protocol:
    """`score` adds `status` and `score` to samples. `outcomes` fills by part and run."""

    def __init__(
        self, design: Steering, bench: Bench, score: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> None:
        self.design, self.bench, self.score = design, bench, score
        self.outcomes: dict[str, dict[EditedRun, RunOutcome]] = {"choice": {}, "test": {}}
        self.positions, *self.other_positions = design.positions
        self.intact = EditedRun("steer", "fitted", 0, self.positions, 0.0)
        self.progress = Progress(sum(design.most_runs().values()), "runs at most")

    def choose(self, layers: list[int]) -> tuple[list[EditedRun], list[EditedRun]]:
        """The best steering and the better erasure of each layer."""
        steered = [
            EditedRun("steer", "fitted", layer, self.positions, dose, along)
            for layer, along in itertools.product(layers, ALONG)
            for dose in self.design.doses_to_choose_from
        ]
        exact = [EditedRun("erase", "fitted", layer, self.positions) for layer in layers]
        self.measure("choice", [self.intact, *steered, *exact])
        damaged = [run for run in exact if self._damage(run) > effects.CHOICE_MARGIN]
        self.measure("choice", (run._replace(spare_first=True) for run in damaged))
        erased = [
            min(run, run._replace(spare_first=run in damaged), key=self._damage) for run in exact
        ]
        return [self.best([run for run in steered if run.layer == n]) for n in layers], erased

    def best(self, runs: list[EditedRun]) -> EditedRun:
        """By the second part. An erasure should raise the score of the high-scoring prompts."""
        found, among = self.outcomes["choice"], self._judged_on(runs[0])
        sign = 1 if runs[0].edit == "erase" else self.design.sign
        return runs[effects.best([found[run] for run in runs], found[self.intact], sign, among)]

    def test(self, steered: EditedRun, erased: EditedRun, by_layer: list[EditedRun]) -> None:
        design, runs = self.design, [self.intact]
        for dose in design.signed_doses:
            count = design.controls if dose == steered.dose else design.fewer_controls
            runs.append(fitted := steered._replace(dose=dose))
            runs += [fitted._replace(direction="random", number=n) for n in range(count)]
        for labels in ("shuffled", "length"):
            if np.isfinite(self.bench.direction(steered.layer, str(steered.along), labels)).all():
                runs.append(steered._replace(direction=labels))
        runs += by_layer
        runs += [r._replace(positions=p) for r in (steered, erased) for p in self.other_positions]
        shuffles = range(design.fewer_controls)
        self.measure(
            "test", runs + [erased._replace(direction="shuffled", number=n) for n in shuffles]
        )

    def measure(self, part: str, runs: Iterable[EditedRun]) -> None:
        """The runs are scored together, so that the scorer is loaded once for all of them."""
        prompts, tables = getattr(self.bench.parts, part), {}
        for run in dict.fromkeys(runs):
            log.debug(f"The {part} prompts: {run}")
            tables[run] = self.bench.samples(run, prompts)
            self.progress.advance()
        scored, first = self.score(pl.concat(tables.values())) if tables else pl.DataFrame(), 0
        for run, table in tables.items():
            self.outcomes[part][run] = RunOutcome(
                scored.slice(first, len(table)), prompts["prompt_id"]
            )
            first += len(table)

    def _damage(self, run: EditedRun) -> float:
        found = self.outcomes["choice"]
        return found[run].damage(found[self.intact], self._judged_on(run))

    def _judged_on(self, run: EditedRun) -> np.ndarray:
        """A mask of the second part's prompts."""
        high = self.bench.parts.choice["high"].to_numpy()
        return high if run.edit == "erase" and high.any() else np.ones_like(high)
