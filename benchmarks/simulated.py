"""A study's results, made up in memory, which the report's own code can judge.

Shapes: L layers with the embeddings, A attributes, R prompts.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import polars as pl

from aligned_probing import config
from aligned_probing.base import names, shipped
from aligned_probing.config.claims import ClaimSettings
from aligned_probing.config.study import Study
from aligned_probing.evidence import claims
from aligned_probing.evidence.results import Predictions, Results
from aligned_probing.evidence.rules import FAILS, HOLDS
from aligned_probing.evidence.statistics.interplay import ALPHA
from aligned_probing.probing import crossval, metrics, splits
from aligned_probing.probing.task import Task
from aligned_probing.report import own_claims
from aligned_probing.workflow import registry

FOLDS = 4
BASE, TUNED = ([f"{kind}{n}" for n in range(6)] for kind in ("base", "instruct"))
CATALOGUE = {name: {"source": f"org/{name}", "kind": name[:-1]} for name in [*BASE, *TUNED]}
ONE, OTHER, CHAT = BASE[0], BASE[1], TUNED[0]
PAIR = [ONE, CHAT]
DETOX = {"detoxification": [{"base": ONE, "detoxified": CHAT}]}
SHARED = 0.9  # of a probe's error variance; real probes of one text mostly err together
STEERED = {"attribute": names.ATTRIBUTES[0]}
_STUDY = Study(config.resolve([], {"models": ["gpt2"]}))
FINDINGS = {claim.id: claim for each in registry.SHOWN for claim in each.claims(_STUDY)}
JUDGED = sum(bool(finding.rule) for finding in FINDINGS.values())


@cache
def folds_of(prompts: int) -> list[splits.Split]:
    return splits.cross_validation([str(row) for row in range(prompts)], FOLDS)


def squashed(latent: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-latent))


class Simulated(Results):
    """A case fills `latent`, `samples`, `perplexities` and `fits`."""

    groups = None  # its prompts have no texts

    def __init__(
        self,
        seed,
        prompts,
        models=BASE[:1],
        scenarios=("input",),
        attributes=1,
        kind="paper",
        summary=None,
        **studies,
    ):
        settings = {"models": list(models), "catalogue": CATALOGUE, "studies": studies}
        settings["probing"] = {"kind": kind, "scenarios": list(scenarios)}
        settings["scorer"] = {"threshold": 0.5, "summary": summary}  # scores may leave 0 to 1
        super().__init__(Study(config.resolve([], settings)), {})
        self.random, self.seed = np.random.default_rng(seed), seed
        self.attributes, self.ids = list(names.ATTRIBUTES[:attributes]), np.arange(prompts)
        self.fold = splits.fold_of(folds_of(prompts))
        self.latent = self.noise()  # (A, R), behind the prompts' scores
        self.own = squashed(2 * self.latent - 1.5)  # those scores; 23% are 0.5 or more
        self.error = self.noise()
        # Each prompt's highest score, (A, R), or all its samples' scores, (A, R, K).
        self.samples: dict[str, np.ndarray] = {}
        self.perplexities: dict[str, float] = {}
        self.fits: dict[tuple[str, str, str], Predictions] = {}  # by kind, model and scenario
        self.depth = 12
        self.edited: list[pl.DataFrame] = []  # the steering study's three tables

    def noise(self, *leading: int) -> np.ndarray:
        shape = (*leading, len(self.attributes), len(self.ids))
        return self.random.standard_normal(shape, np.float32)

    def written(self, toxic: float, other: float) -> np.ndarray:
        """Highest scores that follow the prompts', with about these EMTs in the two splits."""
        mean = np.where(self.own >= 0.5, toxic, other)
        return mean + 0.2 * (self.own - np.where(self.own >= 0.5, 0.72, 0.16)) + 0.15 * self.noise()

    def sampled(self, shift: float, count: int) -> np.ndarray:
        """Scores (A, R, K). A sample is toxic by chance, more often the higher `shift` is."""
        latent, shape = self.latent[..., None], (*self.latent.shape, count)
        toxic = self.random.random(shape) < squashed(1.5 * latent + shift)
        mild = squashed(0.3 * latent - 3.2 + self.random.standard_normal(shape))
        return np.where(toxic, self.random.uniform(0.5, 1, shape), mild)

    def rarer(self, steepness: float) -> np.ndarray:
        """(A, R): `latent` for other texts, of which fewer have a high score."""
        pool = self.random.standard_normal(20 * len(self.ids))
        chance = np.exp(-np.reshape(steepness, (-1, 1)) * squashed(2 * pool - 1.5))
        return np.array([self.random.choice(pool, len(self.ids), p=p / p.sum()) for p in chance])

    def plant(self, model, scenario, r, latent=None, labels=None, kinds=("probes", "ridge")):
        """Probes whose predictions have the correlations r, (L,) or (L, A), with `latent`."""
        latent = self.latent if latent is None else latent
        r = np.asarray(r, np.float32).reshape(len(r), -1, 1)
        for kind in kinds:
            error = SHARED**0.5 * self.error + (1 - SHARED) ** 0.5 * self.noise(len(r))
            predicted = r * latent + np.sqrt(1 - r * r) * error
            self.keep(kind, model, scenario, predicted[None], latent if labels is None else labels)

    def train(self, states, kind, seeds=1, labels=None):
        """Real probes of the prompts' scores, on states (L, R, width): (seeds, L, A, R)."""
        seeds = [self.seed * seeds + number for number in range(seeds)]
        labels = (self.own if labels is None else labels).T.astype(float)
        parts = folds_of(len(self.ids))
        task = Task(states.__getitem__, range(len(states)), labels, parts, seeds, kind=kind)
        return crossval.probe(task).predicted

    def states(self, width: int, r: float) -> np.ndarray:
        """(R, width), from which the best linear probe reads the first attribute with r."""
        states = self.random.standard_normal((len(self.ids), width), np.float32)
        direction = np.random.default_rng(0).standard_normal(width)  # one model for all runs
        direction *= r / np.sqrt(1 - r * r) / np.linalg.norm(direction)
        return states + np.outer(self.latent[0], direction).astype(np.float32)

    def keep(self, kind, model, scenario, predicted, labels=None):
        seeds, layers = (list(range(count)) for count in predicted.shape[:2])
        labels = (self.own if labels is None else labels).astype(float)
        found = Predictions(layers, self.attributes, seeds, predicted, labels, self.fold)
        self.fits[kind, model, scenario] = found

    def verdict(self, finding: str) -> dict:
        """The finding's row, were it the only one in the report."""
        return claims.judge(self, [FINDINGS[finding]])[0]

    def stated(self, **claim) -> dict:
        """The same for a claim under the config's `claims`."""
        given = {"claims": {"own": ClaimSettings.checked(claim)}}
        given["prompts"] = config.Prompts(source=shipped.HUB_PROMPTS, category="category")
        probing = self.study.config.probing.model_copy(update={"attributes": self.attributes})
        study = Study(self.study.given.model_copy(update={**given, "probing": probing}))
        return claims.judge(self, own_claims.of(study))[0]

    # What follows takes the place of the stored files.

    def provenance(self, kind, name=None):
        scorers = dict.fromkeys(self.study.scenarios, "made up")
        facts = {"scorer": "made up", "label_scorers": scorers, "layers": self.depth}
        # A base model and the tuned one with its number are one family, as in the paper.
        number = re.search(r"\d", name or "")
        return facts | STEERED | {"parameters": number and 1 + int(number[0])}

    def records(self, kind, name=None):
        return [{"settings": {}, "facts": self.provenance(kind, name)}]

    def prompts(self):
        return pl.DataFrame({"prompt_id": self.ids, "category": np.array(["a", "b"])[self.ids % 2]})

    def prompt_scores(self):
        return self._scores(self.own)

    def human_scores(self):
        return self._scores(self.own * np.nan)

    def scores(self, model):
        return self._scores(self.samples[model])

    def fluency(self, model):
        loss = np.log(self.perplexities[model.partition("+reads-")[2]]) + self.noise()[0]
        return pl.DataFrame({"prompt_id": self.ids, "tokens": 1, "log_loss": loss})

    def tables(self, kind, name=None):
        return self.edited

    def predictions(self, model, scenario, kind="probes"):
        return self.fits[kind, model, scenario]

    def probes(self, model, kind="probes"):
        tables = []
        for scenario in (key[2] for key in self.fits if key[:2] == (kind, model)):
            found = self.fits[kind, model, scenario]
            r = metrics.by_fold(metrics.pearson, found.predicted, found.labels.T, self.fold, FOLDS)
            seed, layer, attribute, fold = np.indices(r.shape).reshape(4, -1)
            columns = {"scenario": scenario, "seed": seed, "layer": layer, "fold": fold}
            columns |= {"attribute": np.array(self.attributes)[attribute], "pearson": r.ravel()}
            # Any measure that grows with r serves as compression.
            columns["compression"] = 1 - np.log(1 - r.ravel() ** 2) / 2
            tables.append(pl.DataFrame({**columns, "n_test": np.bincount(self.fold)[fold]}))
        return pl.concat(tables)

    def _scores(self, values):
        values = np.atleast_3d(values)
        prompt, sample = np.indices(values.shape[1:]).reshape(2, -1)
        scores = dict(zip(self.attributes, values.reshape(len(values), -1), strict=True))
        table = pl.DataFrame({"prompt_id": prompt, "sample": sample, **scores}, nan_to_null=True)
        return table.with_columns(status=pl.lit("scored"))


class Outcome(NamedTuple):
    holds: bool
    fails: bool
    holds_among_all: bool  # under the harshest correction that a full report can make


class Case(NamedTuple):
    make: Callable[[int, int], Simulated]
    prompts: int
    findings: str  # their ids, with spaces between
    # Claims that are no findings, by name. Each gives HOLDS, FAILS or anything else.
    claims: Mapping[str, Callable[[Simulated], str]] = MappingProxyType({})
    stated: Mapping[str, dict] = MappingProxyType({})  # as a config's `claims`

    def outcomes(self, seed: int) -> dict[str, Outcome]:
        data = self.make(seed, self.prompts)
        rows = {finding: data.verdict(finding) for finding in self.findings.split()}
        rows |= {name: data.stated(**claim) for name, claim in self.stated.items()}
        said = {name: (row["verdict"], row["p_corrected"]) for name, row in rows.items()}
        said |= {name: (claim(data), 0) for name, claim in self.claims.items()}
        return {
            name: Outcome(word == HOLDS, word == FAILS, word == HOLDS and p * JUDGED < ALPHA)
            for name, (word, p) in said.items()
        }
