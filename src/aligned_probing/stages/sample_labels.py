"""Sets the labels of one shard's logged generations beside any scores that they have."""

from functools import cache

from aligned_probing.base.errors import missing_key
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.stages import generations, scores
from aligned_probing.stages.prompt_labels import Labelled
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import JobSettings


class SampleLabels(Labelled):
    task = "sample_labels"
    block = "generations"

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__([study.paths.sample_labels(model, shard)], model=model, shard=shard)
        log, self.labels = generations.plan(study, model, shard), study.logged_labels(model)
        if not (self.labels and isinstance(log, generations.Imported)):
            raise missing_key(f"catalogue.{model}.generations.labels", "probes")
        self.log, self.inputs["generations"] = log, [log]
        if study.has_scorer:
            self.beside(scores.plan(study, model, shard))

    def settings(self) -> JobSettings:
        return {"labels": self.labels}

    def demand(self, size: Size) -> Demand:
        return self.log.demand(size)

    def check_early(self) -> None:
        if self.log.shard == 0:
            self.log.read(labels=self.labels)

    def run(self, device: str) -> None:
        keys = self.table("generations")["prompt_id", "sample"]
        logged = self.log.read(labels=self.labels)
        rows = keys.join(logged, keys.columns, "left", maintain_order="left")
        writer = results.shared_provenance(self.inputs["generations"])
        self.write_labels(keys, rows, self.log.path, writer)


@cache
def plan(study: Study, model: str, shard: int) -> SampleLabels:
    reads = study.model(model).reads
    return plan(study, reads, shard) if reads else SampleLabels(study, model, shard)


def with_scores(study: Study, model: str) -> list[Stage]:
    """The stages whose tables have every attribute of a model's samples."""
    chosen = plan if study.logged_labels(model) else scores.plan
    return [chosen(study, model, shard) for shard in study.shards]
