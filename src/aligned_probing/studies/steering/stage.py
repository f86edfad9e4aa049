"""Steers and erases an attribute in one model, with controls; docs/steering.md has the design."""

import logging
from functools import cache

import polars as pl

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import plain
from aligned_probing.compute import sizes
from aligned_probing.compute.model import Model
from aligned_probing.compute.scorer import StudyScorer, scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.config.steering import Steering as Design
from aligned_probing.config.study import Study, attribute
from aligned_probing.evidence import results
from aligned_probing.evidence.statistics.behavior import attributes_of
from aligned_probing.probing import near_copies
from aligned_probing.stages import adapter, prompt_column, prompts, text_scores
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.paths import Paths
from aligned_probing.storage.records import Facts, JobSettings
from aligned_probing.studies.steering import counts
from aligned_probing.studies.steering.parts import SHARES, few_of, with_units
from aligned_probing.studies.steering.supply import TEXTS_PER_VALUE, Supply

log = logging.getLogger(__name__)

BYTES_PER_TOKEN = 10  # in the store and in the table of samples
# Raise it when a change to the code changes the edits, their effect or their measurements. It is
# in the store's keys of all three.
EDITS_VERSION = 1
MORE_TEXTS = "Give a file with more prompts."


def files(paths: Paths) -> list[str]:
    return [f"{paths.root}/steering/{name}.parquet" for name in ("samples", "runs", "probes")]


class SteeringStage(Stage):
    task = "steering"
    version = 4 + EDITS_VERSION + StoredSamples.version + StudyScorer.version
    model_tasks = ("generations", "states", "fluency")
    model: Model
    scorer: StudyScorer

    def __init__(self, study: Study) -> None:
        super().__init__(files(study.paths))
        self.design: Design = study.study("steering")
        if self.design.attribute:
            attribute(self.design.attribute, study.attributes)
        config, self.chosen = study.config, prompts.plan(study)
        self.chosen_prompts, self.threshold = self.chosen, config.scorer.threshold
        self.model, self.scorer = adapter.model_of(study, self.design.model), scorer_of(study)
        self.sampling, self.batch_size = config.generation.sampling(), config.generation.batch_size
        self.pooling = {side: config.probing.pooling_of(side) for side in ("input", "output")}
        self.seed, self.group_near_copies = config.prompts.seed, config.probing.group_near_copies
        self.size, self.supply, self.summary = Size(study), Supply(study), study.summary
        self.inputs["prompts"] = [self.chosen]
        self.inputs["groups"] = prompt_column.stages(study, "group")
        self.inputs["adapter"] = [*adapter.stages(study, self.design.model)]
        if study.prompt_side.scored != ():
            self.inputs["labels"] = [text_scores.plan(study, "prompts")]
        elif self.design.fit_on == "input":
            raise UserError(
                "studies.steering.fit_on is 'input', but the scorer scores only samples. "
                "Set it to 'output', or leave it out."
            )

    def settings(self) -> JobSettings:
        config = {
            "studies": {"steering": plain(self.design)},
            "generation": self.sampling,
            "probing": {
                "pooling": self.pooling["output"],
                "group_near_copies": self.group_near_copies,
            },
            "prompts": {"seed": self.seed, "columns": self.supply.file.columns},
            "scorer": {
                "kind": self.scorer.spec.kind,
                "threshold": self.threshold,
                "summary": self.summary,
            },
        }
        return {"model": self.model.settings, "scorer": self.scorer.settings, "config": config}

    def further_samples(self) -> int:
        return self.texts(self._count()) + min(self._fitting_texts(), self._samples_to_fit_on())

    def further_scores(self) -> int:
        return self.texts(self._count()) + self._fitting_texts()

    def texts(self, count: int, *parts: str) -> int:
        """About the most samples under edits with so many prompts, in those parts or in both."""
        total = 0
        for (part, subset), runs in counts.most_runs(self.design).items():
            own = min(getattr(self.design.prompts, part), _share(count, part))
            if part in parts or not parts:
                total += runs * {"all": own, "few": few_of(own), "high": (own + 1) // 2}[subset]
        return total * self.size.samples

    def _count(self) -> int:
        """Of the study's prompts."""
        return (
            self.chosen.outline[0] if prompts.is_at_hand(self.chosen.source) else self.size.prompts
        )

    def _fitting_texts(self) -> int:
        """The most that are scored to fit edits on."""
        erases = "labels" in self.inputs
        steers = self.design.fit_on == "output" or not erases
        return (
            erases * TEXTS_PER_VALUE * sizes.width(self.model.spec)
            + steers * self.design.prompts.fit
        )

    def _samples_to_fit_on(self) -> int:
        return min(self.design.prompts.fit, _share(self._count(), "fit")) * self.size.samples

    def remarks(self) -> list[str]:
        if "labels" not in self.inputs or not prompts.is_at_hand(self.chosen.source):
            return []
        wanted = TEXTS_PER_VALUE * sizes.width(self.model.spec)
        name = self.design.attribute or next(iter(self.scorer.spec.names() or ()), None)
        if (lacking := wanted - self.supply.count(name, self._samples_to_fit_on())) <= 0:
            return []
        return [
            f"An erasure in {self.design.model} takes about {wanted:,} labelled texts, of which "
            f"about {lacking:,} are lacking. So it may be too weak for a verdict. {MORE_TEXTS}"
        ]

    def demand(self, size: Size) -> Demand:
        texts, spec = self.texts(size.prompts) + self._fitting_texts(), self.model.spec
        tokens, scoring = texts * self.sampling["max_new_tokens"], self.scorer.demand(size, texts)
        # Each prompt of a run is read twice, and four of its samples again, for fluency.
        own = self.model.demand(size, tokens * (1 + 6 / size.samples), tokens * BYTES_PER_TOKEN)
        states = size.state_bytes(spec) * min(1, self.design.prompts.fit / size.prompts)
        layer = 8 * TEXTS_PER_VALUE * sizes.width(spec) ** 2  # as an eraser is fitted on it
        return own._replace(
            quota=scoring.quota,
            megabytes=own.megabytes
            + (4 * states + 4 * layer + 2 * tokens * BYTES_PER_TOKEN) / 1e6
            + texts / 1000,
            minutes=own.minutes + scoring.minutes,
            disk_bytes=own.disk_bytes + scoring.disk_bytes,
        )

    def check(self) -> None:
        super().check()
        self.chosen.require_readable_by(self.model.spec)

    def check_early(self) -> None:
        super().check_early()
        if self.model.spec.layers:
            self.ranges(self.model.spec.layers)
        if self.design.instruction and self.model.spec.kind == "base":
            raise UserError(
                f"Model '{self.design.model}' is taken as a base model, which has no system "
                "message. Take out studies.steering.instruction, or name a chat model."
            )

    def run(self, device: str) -> None:
        from aligned_probing.studies.steering.job import Brief, Job, NoStudy

        table = results.prompts_of([*self.inputs["prompts"], *self.inputs["groups"]])
        table = with_units(table, near_copies.grouped(table) if self.group_near_copies else table)
        scores = self.table("labels") if "labels" in self.inputs else table.select("prompt_id")
        known = self.scorer.spec.names() or attributes_of(scores)
        name = attribute(self.design.attribute or known[0], known)
        label = pl.lit(scores.get_column(name, default=None), pl.Float64)
        table = table.join(scores.select("prompt_id", label=label), "prompt_id")
        provenance: Facts = {"attribute": name, "scorer": self.scorer.spec.label()}
        brief = Brief(
            stage=self,
            design=self.design,
            model=self.model,
            sampling=self.sampling,
            batch_size=self.batch_size,
            pooling=self.pooling,
            threshold=self.threshold,
            summary=self.summary,
            seed=self.seed,
            supply=self.supply,
            ranges=self.ranges,
            version=EDITS_VERSION,
        )
        try:
            tables = Job(brief, table, provenance, device).tables()
        except NoStudy as reason:
            log.warning(reason)
            provenance["obstacle"] = str(reason)
            tables = [pl.DataFrame(schema={"run": pl.Int32})] * len(self.outputs)
        for found, path in zip(tables, self.outputs, strict=True):
            storage.write_table(found, path, self.record(provenance))

    def ranges(self, depth: int) -> list[tuple[int, int]]:
        if (last := max(last for _, last in self.design.ranges(depth))) > depth:
            raise UserError(
                f"Model '{self.design.model}' has no layer {last}. Give numbers from 0 to "
                f"{depth} as studies.steering.layers."
            )
        return self.design.ranges(depth)


plan = cache(SteeringStage)


def _share(count: int, part: str) -> int:
    return count * SHARES.count(part) // len(SHARES)
