"""Keeps the model's own probabilities for the prompt or for sample 0, as one layer of features."""

import numpy as np

from aligned_probing import storage
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.config.study import Study
from aligned_probing.stages import generations
from aligned_probing.stages.shard import ShardStage


class ConfidenceStage(ShardStage):
    """A job of its own, so that a study without this baseline computes no logits."""

    task = "states"

    def __init__(self, study: Study, model: str, side: str, shard: int) -> None:
        super().__init__(study, study.paths.states(model, side, shard), model, shard, side=side)
        if side.startswith("output"):
            self.inputs["generations"] = [generations.plan(study, model, shard)]

    def run(self, device: str) -> None:
        from aligned_probing.models import confidence, texts

        model = self.model.load(device)
        ids, spans = self.spans(model)
        stops = [len(span.ids) for span in spans]
        if "generations" not in self.inputs:  # the token to come is the answer's first
            prompts = self.prompts()
            whole = texts.fitting_prompts(model, as_given(prompts), 0)
            row_of = {name: row for row, name in enumerate(prompts["prompt_id"])}
            pairs = zip(ids, spans, strict=True)
            spans = [s._replace(ids=whole.get(row_of[name], s.ids)) for name, s in pairs]
        arrays = {
            "layer_0": confidence.features(model, spans, stops),
            "prompt_id": np.array(ids, "S16").view(np.uint8).reshape(-1, 16),
        }
        storage.write_arrays(arrays, self.outputs[0], self.record(model.provenance))
