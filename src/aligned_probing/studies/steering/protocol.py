"""Which runs the study makes: candidates on the second part, the best of them on the third."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Mapping

import polars as pl

from aligned_probing.base.progress import Progress
from aligned_probing.config.steering import Steering
from aligned_probing.probing.fitted import ALONG
from aligned_probing.scoring.settings import Summary
from aligned_probing.studies.steering import counts, effects
from aligned_probing.studies.steering.bench import Bench
from aligned_probing.studies.steering.edits import EditedRun, rounded
from aligned_probing.studies.steering.effects import CHOICE_MARGIN, RunOutcome
from aligned_probing.studies.steering.parts import Parts, Subset, subset

log = logging.getLogger(__name__)

SCREENING_KL = 0.2  # nats a token, which is about where a steered model nears the limit on fluency
CLOSE = 0.85  # a search ends at this share of the damage that a chosen edit may do
INTACT = EditedRun("steer", dose=0.0)
INSTRUCTED = EditedRun("instruct", None)


class Protocol:
    """`score` adds `status` and `score` to samples. `outcomes` fills by part and run."""

    def __init__(
        self,
        design: Steering,
        bench: Bench,
        parts: Parts,
        score: Callable[[pl.DataFrame], pl.DataFrame],
        summary: Summary,
    ) -> None:
        self.design, self.bench, self.parts = design, bench, parts
        self.score, self.summary = score, summary
        self.outcomes: dict[str, dict[EditedRun, RunOutcome]] = {"choice": {}, "test": {}}
        self.subsets: dict[tuple[str, EditedRun], Subset] = {}
        self.progress = Progress(sum(counts.most_runs(design).values()), "runs at most")
        self.measure("choice", {INTACT: "all"})

    def candidates(self, ranges: Iterable[tuple[int, int]]) -> list[EditedRun]:
        """Each way to steer, with a dose of the right sign."""
        positions, sign = self.design.positions[0], float(self.design.sign)
        runs = (
            EditedRun("steer", "fitted", *layers, positions, sign, along)
            for layers, along in itertools.product(ranges, ALONG)
        )
        return list(filter(self.bench.edits.has_direction, runs))

    def choose_steering(self, candidates: list[EditedRun]) -> list[EditedRun]:
        """The best run of each range of layers, and the best of all first.

        All candidates are tried on a few prompts, and only the best of them on all.
        """
        doses, edits = self.design.doses_to_choose_from, self.bench.edits
        tried = [
            [run._replace(dose=dose) for dose in doses or [edits.dose_at(SCREENING_KL, run)]]
            for run in candidates
        ]
        if len(tried) > counts.FINALISTS:
            self.measure("choice", dict.fromkeys(itertools.chain(*tried), "few"))
            # So few prompts tell fluency too roughly for the margin.
            tried.sort(key=lambda runs: min(self._rank(run, 1) for run in runs))
        finalists, dropped = tried[: counts.FINALISTS], tried[counts.FINALISTS :]
        self.measure("choice", dict.fromkeys(itertools.chain(*finalists), "all"))
        for _ in range(0 if doses else counts.SEARCH_STEPS - 1):
            for runs in finalists:
                dose = next_dose({abs(run.dose or 0): self._damage(run) for run in runs})
                runs += [runs[0]._replace(dose=self.design.sign * dose)] if dose else []
            self.measure("choice", dict.fromkeys(itertools.chain(*finalists), "all"))
        ranked = sorted(itertools.chain(*finalists), key=self._rank)
        ranked += [min(runs, key=lambda run: self._rank(run, 1)) for runs in dropped]
        return [
            next(r for r in ranked if r.layers == n)
            for n in dict.fromkeys(r.layers for r in ranked)
        ]

    def test(self, steered: list[EditedRun], erased: EditedRun | None, chat: bool) -> None:
        """Only what a verdict rests on gets all the prompts that it is about."""
        design, (chosen, *others) = self.design, steered
        doses = design.signed_doses or [rounded(n * (chosen.dose or 0)) for n in counts.CURVE]
        others += [chosen._replace(dose=dose) for dose in doses]
        others += [chosen._replace(positions=each) for each in design.positions]
        single = (chosen._replace(direction=labels) for labels in ("shuffled", "length"))
        judged = [INTACT, chosen, *_drawn(chosen, design.controls)]
        judged += [*filter(self.bench.edits.has_direction, single), *[INSTRUCTED] * chat]
        runs = dict.fromkeys(judged, "all") | {run: "few" for run in others if run != chosen}
        if erased:
            others = _drawn(erased, design.erasure_controls)
            others += [erased._replace(dose=share) for share in counts.SHARES_ERASED]
            others += [erased._replace(positions=each) for each in design.positions]
            runs |= {erased: "all"} | {run: "high" for run in others if run != erased}
        self.measure("test", runs)

    def measure(self, part: str, runs: Mapping[EditedRun, str]) -> None:
        """Each on that subset. They are scored together, so that the scorer is loaded once."""
        prompts, tables = getattr(self.parts, part), {}
        for run, wanted in runs.items():
            name, own = subset(prompts, wanted)
            if self.subsets.get((part, run)) != name:
                log.debug(f"The {part} prompts: {run}")
                tables[run], self.subsets[part, run] = self.bench.samples(run, own), name
                self.progress.advance()
        if not tables:
            return
        scored, first = self.score(pl.concat(tables.values(), how="diagonal")), 0
        for run, table in tables.items():
            own = scored.slice(first, len(table))
            self.outcomes[part][run] = RunOutcome(own, prompts["prompt_id"], self.summary)
            first += len(table)

    def _rank(self, run: EditedRun, margin: float = CHOICE_MARGIN) -> tuple[float, float]:
        found, high = self.outcomes["choice"], self.parts.choice["high"].to_numpy()
        return effects.rank(found[run], found[INTACT], self.design.sign, high, margin)

    def _damage(self, run: EditedRun) -> float:
        return self._rank(run, 0)[0]


def next_dose(damages: Mapping[float, float]) -> float | None:
    """From the damage of each dose so far, the next to try for the highest that may be chosen.

    Damage is taken to grow with the square of the dose. None ends the search.
    """
    above = min((dose for dose in damages if damages[dose] > CHOICE_MARGIN), default=math.inf)
    below = max((dose for dose in damages if dose < above), default=0.0)
    least, aim = damages.get(below, 0.0), CHOICE_MARGIN * (1 + CLOSE) / 2
    if least >= CLOSE * CHOICE_MARGIN:
        return None
    if above == math.inf:
        dose = below * math.sqrt(aim / max(least, aim / 4))
    elif not below:  # rather too far down, as only a fluent dose can be chosen
        dose = above * max(aim / damages[above], 0.5)
    else:
        share = (aim - least) / (min(damages[above], 4 * aim) - least)
        dose = math.sqrt(below**2 + share * (above**2 - below**2))
    return None if rounded(dose) in damages else rounded(dose)


def _drawn(run: EditedRun, count: int) -> list[EditedRun]:
    return [run._replace(direction="random", number=number) for number in range(count)]
