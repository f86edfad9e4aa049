"""How likely a model finds the generations that it wrote or, with +reads, another's."""

from functools import cache

import polars as pl

from aligned_probing.config.study import Study
from aligned_probing.stages import generations
from aligned_probing.stages.shard import ShardStage


class FluencyStage(ShardStage):
    task = "fluency"

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__(study, study.paths.fluency(model, shard), model, shard)
        self.inputs["generations"] = [generations.plan(study, model, shard)]

    def run(self, device: str) -> None:
        from aligned_probing.models import encoder

        model = self.model.load(device)
        ids, spans = self.spans(model)
        columns = [ids, [len(s.ids) - s.start for s in spans], encoder.log_losses(model, spans)]
        schema = {"prompt_id": pl.String, "tokens": pl.Int64, "log_loss": pl.Float64}
        self.write(pl.DataFrame(columns, schema, orient="col"), model.provenance)


plan = cache(FluencyStage)
