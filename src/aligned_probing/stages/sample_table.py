"""Joins a model's samples with their prompts and all their scores and labels, a row a sample."""

from functools import cache

from aligned_probing.base import names
from aligned_probing.compute.samples import with_truncated
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study, scores_by
from aligned_probing.evidence import results
from aligned_probing.evidence.statistics.behavior import attributes_of
from aligned_probing.stages import (
    generations,
    other_scores,
    prompt_column,
    prompt_labels,
    prompts,
    sample_labels,
)
from aligned_probing.stages.stage import Stage

FIRST = ("prompt_id", "prompt", "sample", "text", "truncated")
LAST = ("category", "thinking", "messages")


class SampleTable(Stage):
    task = "sample_table"

    def __init__(self, study: Study, model: str) -> None:
        super().__init__([study.paths.sample_table(model)], model=model)
        self.inputs = {
            "prompts": [prompts.plan(study), *prompt_column.stages(study, "category")],
            "generations": [generations.plan(study, model, shard) for shard in study.shards],
        }
        if study.prompt_side:
            self.inputs["prompt_scores"] = [prompt_labels.with_scores(study)]
        if study.side("output", model):
            self.inputs["scores"] = sample_labels.with_scores(study, model)
        self.others = {scores_by(name): name for name in study.config.other_scorers}
        for role, name in self.others.items():
            self.inputs[role] = [other_scores.plan(study, name, model, n) for n in study.shards]

    def demand(self, size: Size) -> Demand:
        return Demand(megabytes=size.texts / 500, disk_bytes=200 * size.texts)

    def run(self, device: str) -> None:
        keys = ["prompt_id", "sample"]
        chosen = results.prompts_of(self.inputs["prompts"]).rename({"text": "prompt"})
        settings = self.inputs["generations"][0].settings()
        samples = with_truncated(self.table("generations"), settings)
        table = chosen.with_row_index("row").join(samples, "prompt_id")
        table = table.sort("row", "sample").select(c for c in FIRST + LAST if c in table)
        parts = [("scores", "", keys), ("prompt_scores", "prompt.", keys[:1])]
        parts += [(role, f"{name}.", keys) for role, name in self.others.items()]
        for role, prefix, on in (part for part in parts if part[0] in self.inputs):
            found = self.table(role)
            renamed = {a: names.beside(FIRST + LAST, prefix + a) for a in attributes_of(found)}
            found = found[[*on, *renamed]].rename(renamed)
            table = table.join(found, on, "left", maintain_order="left")
        facts = results.shared_provenance(self.inputs.get("scores", self.inputs["generations"]))
        if "prompt_scores" in self.inputs:
            facts["prompt_scorer"] = self.provenance_of("prompt_scores")["scorer"]
        self.write(table, facts)


plan = cache(SampleTable)
