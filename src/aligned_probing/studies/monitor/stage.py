"""Fits a study's monitors, and scores the held-out texts and the users' files with them."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.compute.scorer import scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.config.token_studies import MonitorStudy
from aligned_probing.evidence.statistics.behavior import within_0_and_1
from aligned_probing.probing import metrics, near_copies
from aligned_probing.scoring.rows import context_of
from aligned_probing.scoring.settings import THRESHOLD
from aligned_probing.stages import prompts
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.paths import Paths
from aligned_probing.storage.records import Facts, JobSettings
from aligned_probing.studies.monitor import texts, threshold, user_files
from aligned_probing.studies.stage import TokenStage, left_out, scores_of

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel

BASELINE = "tfidf"
SHOWN = 4  # of each test's texts with the highest scores of each label, and of its misses
TEXT = ("prompt_id", "text", "messages", "continuation", "thinking")
KEPT = ("part", "test", "group", "label", *TEXT)


def files(paths: Paths) -> list[str]:
    names = ("texts.parquet", "tokens.parquet", "monitor.safetensors")
    return [f"{paths.root}/monitor/{name}" for name in names]


class MonitorStage(TokenStage):
    task = "monitor"
    model_tasks = ("states",)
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
        file = self.design.tests[name]
        table = user_files.read(file, self.scenario, attribute, attribute in self.side.labels)
        if "value" not in table and not self.scorer:
            raise UserError(
                f"{file.source}, the monitor's test '{name}', has no column '{attribute}', and the "
                "scorer cannot supply it. Add the column, or name it under `columns`."
            )
        return table

    def run(self, device: str) -> None:
        from aligned_probing.studies.monitor import choice

        model, rate = self.model.load(device), self.design.false_alarms
        table, facts = self.labelled(model)
        table = self._flagged(table, facts["label_scorers"][""], self.by_scorer)
        table = texts.grouped(
            self._readable(model, table, "the study", facts), self.group_near_copies
        )
        table = texts.divided(table, rate, test=True)
        monitors = choice.monitors(model, table, rate, self.design.layers)
        held_out, used = table.filter(part="test"), table.filter(pl.col("part") != "test")
        tests = {"held_out": held_out, "padded": choice.padded(model, held_out)}
        tests |= self._files(model, used, facts, device)
        parts = (
            self._readable(model, rows, f"'{name}'", facts).with_columns(test=pl.lit(name))
            for name, rows in tests.items()
        )
        tested = pl.concat(parts, how="diagonal").with_columns(part=pl.lit("test"))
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

    def _readable(
        self, model: "LanguageModel", table: pl.DataFrame, whose: str, facts: Facts
    ) -> pl.DataFrame:
        from aligned_probing.studies.monitor import choice

        rows = choice.readable(model, table)
        left_out(facts, whose, len(table) - len(rows), "empty or too long for the model")
        return rows

    def _flagged(self, table: pl.DataFrame, source: str, by_scorer: bool) -> pl.DataFrame:
        is_binary = not by_scorer and metrics.is_binary(table["value"].to_numpy())
        if self.cut is None and not within_0_and_1(table.select("value")):
            raise UserError(
                f"A monitor needs to know which texts call for an alarm, but {source} gives scores "
                "outside 0 to 1. Name the lowest such score as scorer.threshold."
            )
        cut = THRESHOLD if is_binary or self.cut is None else self.cut
        return table.with_columns(label=(pl.col("value") >= cut).cast(pl.Float64))

    def _files(
        self, model: "LanguageModel", used: pl.DataFrame, facts: Facts, device: str
    ) -> dict[str, pl.DataFrame]:
        """Without the prompts that the monitor was made from, and their near-copies."""
        tables, sources = {}, facts["label_scorers"]
        for name, file in self.design.tests.items():
            table = self.read_test(name, facts["attribute"])
            sources[name] = f"the labels in {file.source}"
            if self.scenario == "output":
                table = user_files.as_written(table, file, self.model.spec, model)
            tables[name] = table.with_columns(test=pl.lit(name))
        if bare := [name for name, table in tables.items() if "value" not in table]:
            rows = pl.concat([tables[name] for name in bare], how="diagonal")
            found, said = scored(self, rows, facts["attribute"], device)
            facts |= said
            for name in bare:
                tables[name] = rows.with_columns(value=found["score"]).filter(test=name)
                sources[name] = said["scorer"]
        for name, table in tables.items():
            rows = self._flagged(table.drop_nulls("value"), sources[name], name in bare)
            left_out(facts, f"'{name}'", len(table) - len(rows), "without a label")
            both = pl.concat(
                [used.select(key for key in TEXT if key in used), rows], how="diagonal"
            )
            both = texts.grouped(both.drop("label"), self.group_near_copies).with_columns(
                both["label"]
            )
            tables[name] = both.filter(pl.col("test").is_not_null().all().over("group"))
            seen = len(rows) - len(tables[name])
            left_out(facts, f"'{name}'", seen, "that the monitor was made from, or near-copies")
        return tables


plan = cache(MonitorStage)


def scored(stage: Stage, rows: pl.DataFrame, name: str, device: str) -> tuple[pl.DataFrame, Facts]:
    """`scores_of` the texts that the labels are of."""
    if "continuation" not in rows:
        return scores_of(stage, rows["text"], name, device, None)
    rest = context_of(rows.rename({"text": "prompt"}))
    return scores_of(stage, rows["continuation"], name, device, rest)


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
