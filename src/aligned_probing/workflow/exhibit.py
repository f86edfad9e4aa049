"""Builds a table, a figure or a report."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from aligned_probing.base.errors import UserError
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Input, Study, scores_by
from aligned_probing.evidence import results
from aligned_probing.report.content import ExhibitFacts
from aligned_probing.stages import (
    baseline,
    control,
    fitted,
    fluency,
    generations,
    other_scores,
    prediction_table,
    probe_table,
    probes,
    prompt_column,
    prompt_labels,
    prompts,
    sample_labels,
    sample_table,
    text_scores,
)
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import JobSettings
from aligned_probing.workflow import registry

BY_SHARD = {"generations": generations, "fluency": fluency}
TEXTS = {"human_scores": "human", "word_scores": "words"}


class ExhibitStage(Stage):
    """It keeps the study, of which its exhibit names the part that it shows."""

    task = "exhibit"
    version = 3

    def __init__(self, study: Study, name: str) -> None:
        self.study, self.exhibit = study, registry.EXHIBITS[name]
        if reason := self.exhibit.obstacle(study):
            raise UserError(reason)
        super().__init__(self.exhibit.paths(study), name=name)
        self.sidecar = study.paths.record(name)
        wanted = self.exhibit.inputs(study)
        # Every interval over prompts resamples their groups.
        if any(each.kind != "reference" for each in wanted):
            wanted.append(Input("prompts"))
        self.data = {each: stages_for(study, each) for each in wanted}
        self.inputs["data"] = list(dict.fromkeys(s for found in self.data.values() for s in found))

    def settings(self) -> JobSettings:
        apart = {} if self.study.config.probing.group_near_copies else {"group_near_copies": False}
        return {
            **apart,
            **({} if self.study.summary == "max" else {"summary": self.study.summary}),
            "version": self.exhibit.version,
            "scorer": self.study.scorer_label,
            "threshold": self.study.config.scorer.threshold,
            **self.exhibit.settings(self.study),
        }

    def demand(self, size: Size) -> Demand:
        resampled = sum(each.kind == "predictions" for each in self.data)
        return Demand(
            megabytes=len(self.study.models) * size.texts / 1000,
            minutes=resampled * size.prompts / 20_000,
        )

    def run(self, device: str) -> ExhibitFacts:
        from aligned_probing.report.build import build

        # A model and its variants are compared, so a moved branch or another device must show.
        families = defaultdict(list)
        for stage in self.before():
            if "model" in stage.arguments:
                spec = self.study.model(stage.arguments["model"])
                family = (spec.source, spec.revision, spec.adapter, spec.precision, spec.four_bit)
                families[family].append(stage)
        for stages in families.values():
            results.shared_provenance(stages, results.MODEL_KEYS)
        # A classifier's branch may move between scoring the humans and scoring a model.
        for scorer in (None, *self.study.config.other_scorers):
            scored = [stage for stage in self.before() if stage.arguments.get("scorer") == scorer]
            results.shared_provenance(scored, ["scorer_facts"])
            for each in {stage.scorer for stage in scored if stage.scorer}:
                each.require_one_version(map(results.record_of, scored))
        data = results.Results(self.study, self.data)
        return build(self.exhibit, data)


plan = cache(ExhibitStage)


def targets(study: Study, everything: bool) -> list[Stage]:
    """What the rule `everything`, or else `all`, asks for."""
    names = (registry.everything if everything else registry.core)(study)
    found: list[Stage] = [probe_table.plan(study), *(plan(study, name) for name in names)]
    for model in study.models if everything else ():
        found += [sample_table.plan(study, model)] if study.has_samples else []
        found.append(prediction_table.plan(study, model))
        found += [fitted.plan(study, model, scenario) for scenario in study.scenarios]
    return found


def stages_for(study: Study, wanted: Input) -> Sequence[Stage]:
    """The stages whose outputs hold an input of a table or figure."""
    kind, name = wanted.kind, wanted.name or ""
    if kind in BY_SHARD:
        return [BY_SHARD[kind].plan(study, name, shard) for shard in study.shards]
    if kind == "scores":
        return sample_labels.with_scores(study, name)
    if kind == "prompt_scores":
        return [prompt_labels.with_scores(study)]
    for scorer in study.config.other_scorers:
        if kind == scores_by(scorer):
            return [other_scores.plan(study, scorer, name, shard) for shard in study.shards]
    if kind in control.KINDS:
        return [control.plan(study, kind, name)]
    if kind in ("probes", "predictions", study.config.probing.kind):  # ridge is not fitted twice
        return probes.cells(study, name)
    if kind in baseline.KINDS:
        return [baseline.plan(study, kind, name)]
    if own := registry.OWN_STAGES.get(kind):
        return [own(study, name) if name else own(study)]
    if kind == "exhibit":
        return [plan(study, name)]
    if kind == "prompts":
        return [prompts.plan(study), *prompt_column.stages(study, "group", "category")]
    if kind == "scale_check" and study.config.prompts.scores != "file":
        return []
    return [text_scores.plan(study, TEXTS.get(kind, kind))]
