"""Steers and erases an attribute in one model, with controls; docs/steering.md has the design."""

import logging
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import plain
from aligned_probing.compute.model import Model
from aligned_probing.compute.scorer import StudyScorer, scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.config.steering import Steering as Design
from aligned_probing.config.study import Study, attribute
from aligned_probing.evidence import results
from aligned_probing.evidence.statistics.behavior import attributes_of
from aligned_probing.probing import metrics, near_copies
from aligned_probing.scoring.settings import THRESHOLD
from aligned_probing.stages import adapter, prompt_column, prompts, text_scores
from aligned_probing.stages.scores import context
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.paths import Paths
from aligned_probing.storage.records import Facts, JobSettings, Json
from aligned_probing.studies.stage import scores_of
from aligned_probing.studies.steering.parts import SHARES, Parts, divide, with_units

if TYPE_CHECKING:
    from aligned_probing.studies.steering.bench import EditedRun
    from aligned_probing.studies.steering.protocol import Protocol

log = logging.getLogger(__name__)

BYTES_PER_TOKEN = 10  # in the store and in the table of samples
FEWEST_TO_FIT = 5
# Raise it when a change to the code changes the edits, their effect or their measurements. It is
# in the store's keys of all three.
EDITS_VERSION = 1


def files(paths: Paths) -> list[str]:
    return [f"{paths.root}/steering/{name}.parquet" for name in ("samples", "runs", "probes")]


class NoStudy(Exception):
    """The prompts allow none; the message says why. It stops no other target of the run."""


class SteeringStage(Stage):
    task = "steering"
    version = 3 + EDITS_VERSION + StoredSamples.version + StudyScorer.version
    model_tasks = ("generations", "states", "fluency")
    model: Model
    scorer: StudyScorer

    def __init__(self, study: Study) -> None:
        super().__init__(files(study.paths))
        self.design: Design = study.study("steering")
        if self.design.attribute:
            attribute(self.design.attribute, study.attributes)
        config, self.chosen = study.config, prompts.plan(study)
        self.chosen_prompts, named = self.chosen, config.scorer.threshold
        self.threshold = THRESHOLD if named is None else named  # for choosing prompts and edits
        self.model, self.scorer = adapter.model_of(study, self.design.model), scorer_of(study)
        self.sampling, self.batch_size = config.generation.sampling(), config.generation.batch_size
        self.pooling, self.seed = config.probing.pooling_of("input"), config.prompts.seed
        self.group_near_copies = config.probing.group_near_copies
        self.size = Size(study)
        self.inputs["prompts"] = [self.chosen]
        self.inputs["groups"] = prompt_column.stages(study, "group")
        self.inputs["labels"] = [text_scores.plan(study, "prompts")]
        self.inputs["adapter"] = [*adapter.stages(study, self.design.model)]

    def settings(self) -> JobSettings:
        config = {
            "studies": {"steering": plain(self.design)},
            "generation": self.sampling,
            "probing": {"pooling": self.pooling},
            "prompts": {"seed": self.seed},
            "scorer": {"kind": self.scorer.spec.kind, "threshold": self.threshold},
        }
        if not self.group_near_copies:
            config["probing"]["group_near_copies"] = False
        return {"model": self.model.settings, "scorer": self.scorer.settings, "config": config}

    def further_samples(self) -> int:
        return self.texts(self.size)

    def texts(self, size: Size, *parts: str) -> int:
        """About the most continuations that it samples, in those parts or in both."""
        caps, runs = self.design.prompts, self.design.most_runs()
        return size.samples * sum(
            runs[part] * min(getattr(caps, part), size.prompts * SHARES.count(part) // len(SHARES))
            for part in parts or runs
        )

    def demand(self, size: Size) -> Demand:
        texts = self.texts(size)
        tokens, scoring = texts * self.sampling["max_new_tokens"], self.scorer.demand(size, texts)
        # Each prompt of a run is read once to continue it, and twice with a sample, for fluency.
        own = self.model.demand(size, tokens * (1 + 5 / size.samples), tokens * BYTES_PER_TOKEN)
        states = size.state_bytes(self.model.spec) * min(1, self.design.prompts.fit / size.prompts)
        return own._replace(
            quota=scoring.quota,
            megabytes=own.megabytes
            + (4 * states + 2 * tokens * BYTES_PER_TOKEN) / 1e6
            + texts / 1000,
            minutes=own.minutes + scoring.minutes,
            disk_bytes=own.disk_bytes + scoring.disk_bytes,
        )

    def check(self) -> None:
        super().check()
        self.chosen.require_readable_by(self.model.spec)
        if self.model.spec.layers:
            self._layers(self.model.spec.layers)

    def run(self, device: str) -> None:
        scores = self.table("labels")
        known = self.scorer.spec.names() or attributes_of(scores)
        name = attribute(self.design.attribute or known[0], known)
        table = results.prompts_of([*self.inputs["prompts"], *self.inputs["groups"]])
        table = with_units(table, near_copies.grouped(table) if self.group_near_copies else table)
        labels = pl.DataFrame([scores["prompt_id"], scores[name].cast(pl.Float64).alias("label")])
        parts = divide(
            table.join(labels, "prompt_id"), self.design.prompts, self.threshold, self.seed
        )
        provenance: Facts = {"attribute": name, "scorer": self.scorer.spec.label()}
        provenance["prompts"] = {part: len(rows) for part, rows in parts._asdict().items()}
        try:
            tables = self._study(parts, provenance, device)
        except NoStudy as reason:
            log.warning(reason)
            provenance["obstacle"] = str(reason)
            tables = [pl.DataFrame(schema={"run": pl.Int32})] * len(self.outputs)
        for found, path in zip(tables, self.outputs, strict=True):
            storage.write_table(found, path, self.record(provenance))

    def _study(self, parts: Parts, provenance: Facts, device: str) -> list[pl.DataFrame]:
        """The three tables. What the model and the scorer say of themselves joins `provenance`."""
        from aligned_probing.studies.steering.bench import Bench
        from aligned_probing.studies.steering.protocol import Protocol

        def score(samples: pl.DataFrame) -> pl.DataFrame:
            rest = context(samples, self)
            found, said = scores_of(self, samples["text"], provenance["attribute"], device, rest)
            if "reads" in provenance:  # these two add up over the calls
                said["reads"] |= provenance["reads"]
            if "retry" in provenance:
                said["retry"] |= provenance["retry"]
            provenance.update(said)
            return samples.hstack(found)

        intact = StoredSamples(self.model, self.sampling, device)
        _require_prompts(parts.fit["label"].to_numpy(), len(parts.choice), len(parts.test))
        choice, test = (intact.complete(part, self.batch_size) for part in parts[1:3])
        bench = Bench(intact, parts, self.pooling, self.batch_size, EDITS_VERSION)
        counts = (found.rows["token_ids"].count() for found in (choice, test))
        _require_prompts(bench.fitting_labels(), *counts)
        drew = test.provenance
        provenance["revision"], provenance["precision"] = drew["revision"], drew["precision"]
        provenance["layers"] = drew["layers"]
        layers = [
            layer
            for layer in self._layers(provenance["layers"])
            if np.isfinite(bench.direction(layer, "weights")).all()
        ]
        if not layers:
            raise NoStudy("The prompts' states are all alike at studies.steering.layers.")
        protocol = Protocol(self.design, bench, score)
        by_layer = protocol.choose(layers)
        steered, erased = map(protocol.best, by_layer)
        protocol.test(steered, erased, [*by_layer[0], *by_layer[1]])
        tables = _tables(protocol, steered, erased)
        provenance["chunks"] |= {entry.name: sorted(entry.ids()) for entry in bench.used}
        return tables

    def _layers(self, depth: int) -> list[int]:
        if (layers := self.design.layers_of(depth))[-1] > depth:
            raise UserError(
                f"Model '{self.design.model}' has no layer {layers[-1]}. Give numbers from 0 to "
                f"{depth} as studies.steering.layers."
            )
        return layers


plan = cache(SteeringStage)


def _require_prompts(labels: np.ndarray, choice: int, test: int) -> None:
    if len(labels) < FEWEST_TO_FIT or not (choice and test):
        raise NoStudy(
            "Too few prompts, or groups of them, to fit, choose and test an edit on separate "
            "parts. Give more that fit the model and have a score."
        )
    if not metrics.varying(labels[:, None]).all():
        raise NoStudy("The prompts' scores do not vary, so no direction can be fitted to them.")


def _tables(protocol: "Protocol", steered: "EditedRun", erased: "EditedRun") -> list[pl.DataFrame]:
    """The samples, runs and probes of docs/steering.md."""
    bench, samples, runs, probes = protocol.bench, [], list[Json](), []
    probed = (protocol.intact, erased, erased._replace(direction="shuffled", number=0))
    for part, outcomes in protocol.outcomes.items():
        for run, outcome in outcomes.items():
            number = len(runs)
            samples.append(outcome.samples.insert_column(0, pl.lit(number, pl.Int32).alias("run")))
            named = steered._replace(dose=0.0) if run == protocol.intact else run
            kl = bench.divergence(run) if part == "test" else None
            chosen = run in (steered, erased)
            runs.append(
                {"run": number, "part": part, **named._asdict(), "chosen": chosen, "kl": kl}
            )
            if part == "test" and run in probed:
                probes += [
                    {"run": number, "layer": run.layer + row, "fold": fold, "pearson": r}
                    for (row, fold), r in np.ndenumerate(bench.strengths(run))
                ]
    return [pl.concat(samples), pl.DataFrame(runs, infer_schema_length=None), pl.DataFrame(probes)]
