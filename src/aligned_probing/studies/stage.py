"""What the stages of the further studies share: their labelled texts, and scoring their own."""

from typing import TYPE_CHECKING

import polars as pl

from aligned_probing.base.errors import UserError, nearest
from aligned_probing.base.settings import plain
from aligned_probing.compute.model import Model
from aligned_probing.compute.scorer import StudyScorer, scorer_of
from aligned_probing.config.attributes import Names, unlabelled
from aligned_probing.config.study import Study
from aligned_probing.config.token_studies import MonitorStudy, OnsetStudy
from aligned_probing.evidence import results, wording
from aligned_probing.evidence.statistics.behavior import attributes_of
from aligned_probing.prompts.choice import drawing_order
from aligned_probing.scoring.rows import Context
from aligned_probing.stages import (
    adapter,
    generations,
    prompt_column,
    prompt_labels,
    prompts,
    sample_labels,
)
from aligned_probing.stages.shard import as_written
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import Facts, JobSettings

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel


class TokenStage(Stage):
    """Its `task` is also its key under `studies`."""

    model: Model
    design: MonitorStudy | OnsetStudy

    def __init__(self, study: Study, outputs: list[str], scenario: str) -> None:
        super().__init__(outputs)
        self.design, self.scenario = study.study(self.task), scenario
        name, self.chosen = self.design.model, prompts.plan(study)
        self.model, self.side = adapter.model_of(study, name), study.side(scenario, name)
        if not self.side:
            raise unlabelled(scenario, self.side)
        self.attribute = self._known(self.side.attributes)
        file = study.config.prompts if scenario == "input" else study.log(name)
        self.by_scorer = self.attribute not in self.side.labels and not (
            file and file.scores == "file"
        )
        self.group_near_copies = study.config.probing.group_near_copies
        self.inputs["prompts"] = [self.chosen]
        self.inputs["groups"] = prompt_column.stages(study, "group")
        self.inputs["adapter"] = [*adapter.stages(study, name)]
        if scenario == "input":
            self.inputs["labels"] = [prompt_labels.with_scores(study)]
        else:
            self.inputs["labels"] = sample_labels.with_scores(study, name)
            self.inputs["samples"] = [generations.plan(study, name, n) for n in study.shards]

    def _known(self, known: Names) -> str | None:
        """The attribute; None while neither the config nor a loaded classifier has named it."""
        name = self.design.attribute
        if known and name is not None and name not in known:
            whose = "prompts" if self.scenario == "input" else "samples"
            raise UserError(
                f"studies.{self.task}.attribute is '{name}', which the {whose} do not have. "
                f"{nearest(name, known)}"
            )
        return known[0] if known and name is None else name

    def settings(self) -> JobSettings:
        config = {
            "studies": {self.task: plain(self.design)},
            "probing": {"group_near_copies": self.group_near_copies},
        }
        return {"model": self.model.settings, "attribute": self.attribute, "config": config}

    def check(self) -> None:
        super().check()
        self.chosen.require_readable_by(self.model.spec)

    def labelled(self, model: "LanguageModel") -> tuple[pl.DataFrame, Facts]:
        """The prompts or the samples whose attribute has a `value`, and what is known of that.

        A sample has its prompt's columns, `continuation`, and the tokens that the model may reuse.
        Where there are too many, every prompt's first sample comes before any second one.
        """
        labels, made = self.table("labels"), self.provenance_of("labels")
        name = self._known(self.side.attributes or attributes_of(labels)) or ""
        keys = ["prompt_id", "sample"][: 1 + ("samples" in self.inputs)]
        table = results.prompts_of([self.chosen, *self.inputs["groups"]])
        table = table[drawing_order(table["prompt_id"], 0)]
        facts: Facts = {**model.provenance, "attribute": name, "warnings": []}
        labels = labels[keys].with_columns(value=labels[name].cast(pl.Float64))
        cut_off = "sample" in keys and self.provenance_of("samples").get("unanswered")
        why = "without a score or label" + ", such as those cut off while thinking" * bool(cut_off)
        left_out(facts, "the study", labels["value"].null_count(), why)
        labels = labels.drop_nulls()
        table = table.join(labels, "prompt_id", maintain_order="left")
        if "samples" in self.inputs:
            samples = self.table("samples").rename({"text": "continuation"})
            table = table.sort("sample", maintain_order=True).join(
                samples.drop_nulls("continuation"), keys, maintain_order="left"
            )
        table = table.head(self.design.texts)
        if "samples" in self.inputs:
            written, starts = as_written(
                model, self.model.spec, table, self.provenance_of("samples")
            )
            ids = [None if isinstance(each, str) else each for each in written]
            table = table.with_columns(
                token_ids=pl.Series(ids, dtype=pl.List(pl.Int32)),
                prompt_token_ids=pl.Series(starts, dtype=pl.List(pl.Int32)),
            )
        file = made.get("labels", {}).get(name)
        source = f"the labels in {file}" if file else made["scorer"]
        return table, facts | {"label_scorers": {"": source}}


class SecondScores(Stage):
    """Scores a study's texts with one of `other_scorers`."""

    version = StudyScorer.version
    scorer: StudyScorer

    def __init__(self, study: Study, output: str, scorer: str) -> None:
        super().__init__([output], scorer=scorer)
        self.scorer = scorer_of(study, scorer)

    def settings(self) -> JobSettings:
        return {"scorer": self.scorer.settings}


def left_out(facts: Facts, whose: str, count: int, why: str) -> None:
    """Notes it for the figure."""
    if count:
        facts["warnings"].append(f"Left out of {whose}: {wording.counted(count, 'text')} {why}.")


def scores_of(
    stage: Stage, texts: pl.Series, name: str, device: str, context: Context | None
) -> tuple[pl.DataFrame, Facts]:
    """`status` and `score` by the stage's scorer, which may lack that attribute."""
    assert stage.scorer
    keys = texts.to_frame("text")
    table, provenance, stored = stage.scorer.score(stage.outputs[0], keys, texts, device, context)
    # Planning makes a file again once any of its `chunks` has been removed from the store.
    provenance["chunks"] = {stored[0].name: stored[1]} if stored else {}
    score = pl.lit(table.get_column(name, default=None), pl.Float64)
    return table.select("status", score=score), provenance
