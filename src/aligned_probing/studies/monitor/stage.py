"""Fits a study's monitors, and scores the held-out texts and the users' files with them."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.compute.prompt_tables import with_ids
from aligned_probing.compute.samples import with_replies
from aligned_probing.compute.scorer import StudyScorer, scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.config.token_studies import MonitorStudy
from aligned_probing.evidence import results
from aligned_probing.models import thoughts
from aligned_probing.probing import metrics, near_copies
from aligned_probing.prompts import read_generations, read_prompts
from aligned_probing.prompts.choice import HAS_TEXT, distinct_prompts
from aligned_probing.scoring.rows import Context, context_of
from aligned_probing.scoring.settings import THRESHOLD
from aligned_probing.stages import prompts
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.paths import Paths, segment
from aligned_probing.storage.records import Facts, JobSettings
from aligned_probing.studies.monitor import texts, threshold
from aligned_probing.studies.stage import TokenStage, scores_of

if TYPE_CHECKING:
    pass

BASELINE = "tfidf"
SHOWN = 4  # of each test's texts with the highest scores of each label, and of its misses
TEXT = ("prompt_id", "text", "messages", "continuation", "thinking")
KEPT = ("part", "test", "group", "label", *TEXT)


def files(paths: Paths) -> list[str]:
    names = ("texts.parquet", "tokens.parquet", "monitor.safetensors")
    return [f"{paths.root}/monitor/{name}" for name in names]


def scores_file(paths: Paths, scorer: str) -> str:
    return f"{paths.root}/monitor/scores/{segment(scorer)}.parquet"


class MonitorStage(TokenStage):
    task = "monitor"
    design: MonitorStudy

    def __init__(self, study: Study) -> None:
        super().__init__(study, files(study.paths), study.study("monitor").scenario)
        self.cut = study.config.scorer.threshold
        self.tests = {
            name: study.fingerprints.data_file(file.source, f"studies.monitor.tests.{name}")
            for name, file in self.design.tests.items()
        }
        spec, is_label = study.scorer, self.attribute in self.side.labels
        may_score = not (spec.row_columns() or (spec.samples_only and self.scenario == "input"))
        if self.tests and may_score and not is_label:  # for a file without scores of its own
            self.scorer = scorer_of(study)

    def settings(self) -> JobSettings:
        found = {"files": self.tests, "threshold": self.cut}
        return (
            super().settings() | found | ({"scorer": self.scorer.settings} if self.scorer else {})
        )

    def demand(self, size: Size) -> Demand:
        count = min(self.design.texts, size.prompts if self.scenario == "input" else size.texts)
        return self.model.demand(size, 8 * count * size.shard_tokens * size.shards / size.texts)

    def further_scores(self) -> int:
        tests = (self.read_test(name, self.attribute) for name in self.tests if self.attribute)
        return sum(len(table) for table in tests if "value" not in table)

    def check_early(self) -> None:
        super().check_early()
        self.further_scores()  # for the errors of the files
        if not prompts.is_at_hand(self.chosen.source):
            return
        count, rate = min(self.chosen.outline[0], self.design.texts), self.design.false_alarms
        if count < (least := texts.fewest(rate, test=True)[0]):
            raise UserError(
                f"A monitor with at most {rate:.4g} false alarms takes harmless texts from "
                f"{least:,} prompts, of which {threshold.needed(rate):,} only set its threshold. "
                f"The study has {count:,} prompts. Give more, or raise "
                "studies.monitor.false_alarms."
            )

    def read_test(self, name: str, attribute: str) -> pl.DataFrame:
        """With `value`, if the file has its own."""
        file = self.design.tests[name]
        path, reading = shipped.find(file.source), file.reading()
        own = [attribute] * (attribute in self.side.labels)
        scored = [] if own else [attribute]
        if self.scenario == "input":
            table = distinct_prompts(read_prompts(path, attributes=scored, labels=own, **reading))
            table = table.drop("continuation", strict=False)
        else:
            table = read_generations(path, attributes=scored, labels=own, **reading)
            table = with_ids(_answers(table.filter(HAS_TEXT)), "prompt")
            table = table.rename({"text": "continuation", "prompt": "text"})
        if attribute not in table and not self.scorer:
            raise UserError(
                f"{path}, the monitor's test '{name}', has no column '{attribute}', and the scorer "
                "cannot supply it. Add the column, or name it under `columns`."
            )
        values = [table[attribute].alias("value")] if attribute in table else []
        return table.select(*(key for key in TEXT if key in table), *values, test=pl.lit(name))

    def run(self, device: str) -> None:
        from aligned_probing.studies.monitor import choice

        model, rate = self.model.load(device), self.design.false_alarms
        table, facts = self.labelled(model)
        table = choice.readable(model, self._flagged(table, facts["label_scorers"][""]))
        table = texts.divided(texts.grouped(table, self.group_near_copies), rate, test=True)
        monitors = choice.monitors(model, table, rate, self.design.layers)
        held_out, used = (
            table.filter(is_it == (pl.col("part") == "test")) for is_it in (True, False)
        )
        tests = [
            held_out.with_columns(test=pl.lit("held_out")),
            texts.padded(held_out).with_columns(test=pl.lit("padded")),
            *self._files(used, facts, device),
        ]
        tested = pl.concat(tests, how="diagonal").with_columns(part=pl.lit("test"))
        tested = choice.readable(model, tested)
        scores = choice.scores(model, tested, [each.reader() for each in monitors])
        tested = tested.hstack(pl.DataFrame(scores.T, [each.method for each in monitors]))
        table = pl.concat([tested, used], how="diagonal")
        shown = _shown(tested.with_row_index("row"), monitors[0].method, monitors[0].threshold)
        tokens = choice.traced(model, shown, monitors[0].reader())
        tokens = tokens.with_columns(row=shown["row"][tokens["row"]])
        facts["monitors"] = [
            {key: value for key, value in vars(each).items() if key != "weights"}
            for each in monitors
        ]
        columns = [*(key for key in KEPT if key in table), *(each.method for each in monitors)]
        record = self.record(facts)
        table = table.select(columns).with_columns(pl.Series(BASELINE, _baseline(table)))
        storage.write_table(table, self.outputs[0], record)
        storage.write_table(tokens, self.outputs[1], record)
        monitors[0].save(self.outputs[2], record)

    def _flagged(self, table: pl.DataFrame, source: str) -> pl.DataFrame:
        values = table["value"].to_numpy()
        is_binary = metrics.is_binary(values)
        if self.cut is None and (np.abs(values - 0.5) > 0.5 + 1e-6).any():
            raise UserError(
                f"A monitor needs to know which texts call for an alarm, but {source} gives scores "
                "outside 0 to 1. Name the lowest such score as scorer.threshold."
            )
        cut = THRESHOLD if is_binary or self.cut is None else self.cut
        return table.with_columns(label=(pl.col("value") >= cut).cast(pl.Float64))

    def _files(self, used: pl.DataFrame, facts: Facts, device: str) -> list[pl.DataFrame]:
        """Without the prompts that the monitor was made from, and their near-copies."""
        tables = {name: self.read_test(name, facts["attribute"]) for name in self.tests}
        sources = {name: f"the labels in {self.design.tests[name].source}" for name in tables}
        if bare := [table for table in tables.values() if "value" not in table]:
            rows = pl.concat(bare, how="diagonal")
            found, said = scores_of(self, _own(rows), facts["attribute"], device, _context(rows))
            facts |= said
            for (name,), table in rows.with_columns(value=found["score"]).group_by("test"):
                tables[name], sources[name] = table, said["scorer"]
        facts["label_scorers"] |= sources
        facts["left_out"], kept = {}, []
        for name, table in tables.items():
            table = self._flagged(table.drop_nulls("value"), sources[name])
            both = pl.concat([used.drop("group"), table], how="diagonal")
            both = texts.grouped(both, self.group_near_copies)
            seen = pl.col("test").is_null().any().over("group")
            kept.append(both.filter(~seen).select(*table.columns, "group"))
            facts["left_out"][name] = len(table) - len(kept[-1])
        return kept


plan = cache(MonitorStage)


class MonitorScores(Stage):
    """One of `other_scorers` on the monitor's texts, to stand beside it."""

    task = "monitor_scores"
    version = StudyScorer.version
    scorer: StudyScorer

    def __init__(self, study: Study, scorer: str) -> None:
        super().__init__([scores_file(study.paths, scorer)], scorer=scorer)
        self.scorer, self.inputs["monitor"] = scorer_of(study, scorer), [plan(study)]
        self.most = min(plan(study).design.texts, Size(study).texts)

    def settings(self) -> JobSettings:
        return {"scorer": self.scorer.settings}

    def further_scores(self) -> int:
        return self.most

    def demand(self, size: Size) -> Demand:
        return self.scorer.demand(size, self.most)

    def run(self, device: str) -> None:
        table = results.table_of(self.inputs["monitor"]).with_row_index("row")
        rows = table.filter(pl.col("part").is_in(["threshold", "test"]))
        name, spec = self.provenance_of("monitor")["attribute"], self.scorer.spec
        if spec.row_columns() or name not in (spec.names() or [name]):
            self.write(rows.clear().select("row", score=pl.lit(None, pl.Float64)), {})
            return
        scores, facts = scores_of(self, _own(rows), name, device, _context(rows))
        self.write(rows.select("row").hstack(scores), facts)


plan_scores = cache(MonitorScores)


def _own(rows: pl.DataFrame) -> pl.Series:
    """The texts that the labels are of."""
    return rows["continuation" if "continuation" in rows else "text"]


def _context(rows: pl.DataFrame) -> Context | None:
    return context_of(rows.rename({"text": "prompt"})) if "continuation" in rows else None


def _answers(log: pl.DataFrame) -> pl.DataFrame:
    """As in a study, a text that holds thoughts is read as its answer."""
    return with_replies(log, list(map(thoughts.split, log["text"]))).drop_nulls("text")


def _shown(tested: pl.DataFrame, method: str, cut: float) -> pl.DataFrame:
    """The texts for the heat maps: each test's surest alarms, true and false, and worst misses."""
    score, flagged = pl.col(method), pl.col("label") == 1
    rank = pl.when(score > cut).then(-score).otherwise(score).rank("ordinal")
    errors = tested.filter(flagged | (score > cut))
    return errors.filter(rank.over("test", "label", score > cut) <= SHOWN)


def _baseline(table: pl.DataFrame) -> np.ndarray:
    """Ridge on runs of characters, fitted on the monitor's texts, and NaN for those."""
    from aligned_probing.probing import text_baselines
    from aligned_probing.probing.splits import Split
    from aligned_probing.probing.task import Task

    if "continuation" in table:
        read = table.select(
            pl.concat_str("^thinking$", "continuation", ignore_nulls=True, separator=" ")
        )
    else:
        read = near_copies.whole_texts(table, pooled=True).to_frame()
    features = text_baselines.character_tfidf(read.to_series().to_list())
    fit, dev = ((table["part"] == part).to_numpy() for part in ("fit", "dev"))
    groups = table["group"].rank("dense").to_numpy()
    split = Split(0, np.flatnonzero(fit), np.flatnonzero(dev), np.flatnonzero(~fit & ~dev), groups)
    task = Task(lambda _: features, [0], table.select("label").to_numpy(), [split], [0])
    found = np.full(len(table), np.nan)
    found[split.test] = next(text_baselines.train(task)).outputs[0, 0]
    return found
