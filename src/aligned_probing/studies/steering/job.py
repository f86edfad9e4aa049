"""The study from its prompts to its three tables."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from aligned_probing.compute.model import Model
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.config.steering import Steering
from aligned_probing.evidence.statistics import behavior, bootstrap
from aligned_probing.probing import metrics
from aligned_probing.scoring.rows import Context
from aligned_probing.scoring.settings import Summary
from aligned_probing.stages.scores import context
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import Facts, JobSettings, Json, Key
from aligned_probing.studies.stage import scores_of
from aligned_probing.studies.steering.bench import Bench
from aligned_probing.studies.steering.edits import EditedRun, Edits
from aligned_probing.studies.steering.fits import Labelled
from aligned_probing.studies.steering.kept import Kept, mark
from aligned_probing.studies.steering.parts import divide
from aligned_probing.studies.steering.protocol import INSTRUCTED, INTACT, Protocol
from aligned_probing.studies.steering.supply import TEXTS_PER_VALUE, Supply

FEWEST_TO_FIT = 5
PROBES = pl.Schema({"run": pl.Int64, "layer": pl.Int64, "fold": pl.Int64, "pearson": pl.Float64})


class NoStudy(Exception):
    """The prompts allow none; the message says why. It stops no other target of the run."""


class Brief(NamedTuple):
    """What planning has settled."""

    stage: Stage  # whose scorer and prompts it uses
    design: Steering
    model: Model
    sampling: JobSettings
    batch_size: int | None
    pooling: Mapping[str, str]  # by side
    threshold: float | None
    summary: Summary
    seed: int
    supply: Supply
    ranges: Callable[[int], list[tuple[int, int]]]  # of layers, in a model of that depth
    version: int  # of the edits


class Job:
    """`prompts` has `label` and `unit`. What the job finds out joins `facts`."""

    def __init__(self, brief: Brief, prompts: pl.DataFrame, facts: Facts, device: str) -> None:
        self.brief, self.prompts, self.facts, self.device = brief, prompts, facts, device
        threshold = behavior.threshold(brief.threshold, prompts.select("label"))
        self.parts = divide(prompts, brief.design.prompts, threshold, brief.seed)
        self.intact = StoredSamples(brief.model, brief.sampling, device)
        facts["chunks"] = {}

    def tables(self) -> list[pl.DataFrame]:
        """The samples, runs and probes of docs/steering.md."""
        brief, parts, facts = self.brief, self.parts, self.facts
        _require(len(parts.fit) >= FEWEST_TO_FIT and len(parts.choice) and len(parts.test))
        scored = _varies(parts.fit["label"].drop_nulls().to_numpy())
        facts["fit_on"] = brief.design.fit_on or ("input" if scored else "output")
        steered = self._steered_by(facts["fit_on"])
        choice, test = (self.intact.complete(part, brief.batch_size) for part in parts[1:3])
        _require(choice.rows["token_ids"].count() and test.rows["token_ids"].count())
        facts["revision"], facts["precision"] = (
            test.provenance[k] for k in ("revision", "precision")
        )
        depth = facts["layers"] = test.provenance["layers"]

        edits = Edits(self.intact, self._kept(steered), steered, parts.choice)
        self._require_labels(labels := edits.fitting_labels(), facts["fit_on"])
        chosen_on = choice.rows.drop_nulls("token_ids")["prompt_id"].n_unique()
        facts["prompts"] = {"fit": len(labels), "choice": chosen_on}
        instruction = brief.design.instruction_for(facts["attribute"])
        bench = Bench(edits, instruction, brief.batch_size, brief.version)
        protocol = Protocol(brief.design, bench, parts, self._with_scores, brief.summary)
        if not (candidates := protocol.candidates(brief.ranges(depth))):
            raise NoStudy("The states are all alike at studies.steering.layers.")
        by_range, erased = protocol.choose_steering(candidates), None
        if scored:
            edits.erased = self._erased_by(edits)
            erased = EditedRun("erase", "fitted", 0, depth, "prompt", 1.0)
        if chat := brief.model.spec.kind == "instruct":
            facts["instruction"] = instruction
        protocol.test(by_range, erased, chat)
        tables = self._tables(protocol, by_range[0], erased)
        facts["chunks"] |= {entry.name: sorted(entry.ids()) for entry in bench.used}
        return tables

    def _steered_by(self, side: str) -> Labelled:
        table = self.parts.fit
        if side == "output":
            rows = self._own_samples(most := self.brief.design.prompts.fit).head(most)
            table = rows.select("prompt_id", "token_ids", continuation="text").join(
                table.drop("label"), "prompt_id", maintain_order="left"
            )
            table = table.with_columns(label=self._with_scores(rows)["score"]).drop_nulls("label")
        self._require_labels(table["label"].drop_nulls().to_numpy(), side)
        return Labelled(table, self.brief.pooling[side])

    def _erased_by(self, edits: Edits) -> Labelled:
        def usable(rows: pl.DataFrame) -> pl.DataFrame:
            rows = rows.filter(edits.lengths(rows) > 0)
            if "label" in rows or rows.is_empty():
                return rows.with_columns(
                    pl.lit(rows.get_column("label", default=None), pl.Float64).alias("label")
                )
            return rows.with_columns(label=self._scores(rows["text"], None)["score"])

        wanted, name = TEXTS_PER_VALUE * max(edits.widths()), self.facts["attribute"]
        table = self.brief.supply.texts(
            wanted, self.prompts, name, usable, lambda count: self._own_samples(count)["text"]
        )
        lengths, labels = edits.lengths(self.parts.unseen), self.parts.unseen["label"].to_numpy()
        self.facts["prompts"]["unseen"] = int((lengths > 0).sum())
        r = bootstrap.pearson(np.where(lengths > 0, lengths, np.nan), labels)[0]
        self.facts["length_r"] = abs(float(np.nan_to_num(r)))
        sources = table.group_by("source", maintain_order=True).len()
        self.facts["erased_by"] = dict(sources.iter_rows())
        self.facts["texts_lacking"] = wanted - len(table)
        return Labelled(table, self.brief.pooling["input"])

    def _own_samples(self, count: int) -> pl.DataFrame:
        """At least so many answers to the first part, if there are. First samples come first."""
        prompts, sampling = self.parts.fit[:count], self.brief.sampling
        each = min(math.ceil(count / len(prompts)), sampling["samples"])
        stored = StoredSamples(self.brief.model, {**sampling, "samples": each}, self.device)
        stored.loaded = self.intact.loaded
        rows = stored.complete(prompts, self.brief.batch_size).rows.drop_nulls("token_ids")
        self.intact.loaded = stored.loaded
        return stored.answers(rows, prompts).drop_nulls("text").sort("sample", maintain_order=True)

    def _with_scores(self, samples: pl.DataFrame) -> pl.DataFrame:
        return samples.hstack(self._scores(samples["text"], context(samples, self.brief.stage)))

    def _scores(self, texts: pl.Series, rest: Context | None) -> pl.DataFrame:
        facts = self.facts
        found, said = scores_of(self.brief.stage, texts, facts["attribute"], self.device, rest)
        # These add up over the calls.
        for name, chunks in facts["chunks"].items():
            said["chunks"][name] = sorted({*chunks, *said["chunks"].get(name, ())})
        if "reads" in facts:
            said["reads"] = said.get("reads", {}) | facts["reads"]
        if facts.get("retry"):
            said["retry"] = True
        facts.update(said)
        return found

    def _kept(self, steered: Labelled) -> Kept:
        model, (table, pooling) = self.brief.model, steered
        key: Key = {"model": model.key("states", self.device), "pooling": pooling}
        key |= {"version": self.brief.version, "prompts": mark(table)}
        label = f"{model.spec.name}, fitted on {len(table):,} texts"
        return Kept(model.store.entry("edits", key, label))

    def _require_labels(self, labels: np.ndarray, side: str) -> None:
        if side == "input" and not _varies(labels):
            _require(len(labels) >= FEWEST_TO_FIT or not self.prompts["label"].count())
            raise NoStudy(
                "The prompts have no scores that vary, so no direction can be fitted to them. To "
                "fit it to the samples' scores, set 'studies.steering.fit_on' to output."
            )
        if not len(labels) and self.brief.pooling[side] == "thinking":
            raise NoStudy(
                "No scored sample has thoughts, which probing.pooling asks for. Choose another "
                "pooling, or set generation.thinking to true."
            )
        if not _varies(labels):
            raise NoStudy(
                f"Of the model's samples, {len(labels):,} have a score and states, and those do "
                "not vary enough to fit a direction. Give prompts on which its scores differ."
            )

    def _tables(
        self, protocol: Protocol, steered: EditedRun, erased: EditedRun | None
    ) -> list[pl.DataFrame]:
        bench, samples, runs, probes = protocol.bench, [], list[Json](), []
        unseen = Labelled(self.parts.unseen, self.brief.pooling["input"])
        for part, outcomes in protocol.outcomes.items():
            for run, outcome in outcomes.items():
                number, tested = len(runs), part == "test"
                samples.append(outcome.samples.select(pl.lit(number, pl.Int32).alias("run"), "*"))
                named = steered._replace(dose=0.0) if run == INTACT else run
                runs.append({"run": number, "part": part, **named._asdict()})
                runs[-1] |= {
                    "prompts": protocol.subsets[part, run],
                    "chosen": run in (steered, erased),
                }
                runs[-1]["kl"] = (
                    bench.edits.divergence(run) if tested and run != INSTRUCTED else None
                )
                on_prompts = run.edit == "erase" and run.positions == "prompt" and not run.number
                if tested and erased and (on_prompts or run == INTACT):
                    strengths = np.ndenumerate(bench.strengths(run, unseen))
                    probes += [(number, *place, r) for place, r in strengths]
        found = pl.DataFrame(probes, PROBES, orient="row")
        return [
            pl.concat(samples, how="diagonal"),
            pl.DataFrame(runs, infer_schema_length=None),
            found,
        ]


def _varies(labels: np.ndarray) -> bool:
    return len(labels) >= FEWEST_TO_FIT and bool(metrics.varying(labels[:, None]).all())


def _require(enough: object) -> None:
    if not enough:
        raise NoStudy(
            "Too few prompts, or groups of them, to fit, choose and test an edit on separate "
            "parts. Give more that fit the model and have a score."
        )
