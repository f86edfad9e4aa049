"""Cross-validates the study's own kind of probe."""

import itertools
from functools import cache
from typing import Any

from aligned_probing.base.errors import UserError
from aligned_probing.config.attributes import require_known, union
from aligned_probing.config.study import Study
from aligned_probing.probing import kinds
from aligned_probing.stages.probe_stage import PredictingStage


class CrossValidation(PredictingStage):
    """One cell, or a whole axis where an argument is `all`."""

    task = "probes"

    def narrow(self, study: Study) -> None:
        scenario, attribute, seed = (self.arguments[k] for k in ("scenario", "attribute", "seed"))
        layer = self.arguments["layer"]
        if self.chosen_layers and layer not in ("all", *map(str, self.chosen_layers)):
            raise UserError(f"Layer {layer} is not among probing.layers. Add it there.")
        if self.spec.layers is not None:
            self.layers(self.spec.layers)
        if scenario != "all":
            self.only(scenario)
        if attribute != "all":
            require_known(attribute, study.prompt_side, study.side("output", self.spec.name))
            self.attributes = [attribute]
        if seed != "all":
            self.seeds = [int(seed)]

    def layers(self, last: int) -> list[int]:
        if (layer := self.arguments["layer"]) == "all":
            return super().layers(last)
        if int(layer) > last:
            model = self.spec.name
            raise UserError(f"Model '{model}' has no layer {layer}: they run from 0 to {last}.")
        return [int(layer)]


@cache
def plan(
    study: Study, model: str, layer: str, scenario: str, attribute: str, seed: str
) -> CrossValidation:
    cell = {"layer": layer, "scenario": scenario, "attribute": attribute, "seed": seed}
    return CrossValidation(study, study.paths.probes(model, **cell), model=model, **cell)


def cells(study: Study, model: str) -> list[CrossValidation]:
    """All of a model's probes, cut along `probing.split_by`."""
    probing = study.config.probing
    named = None if probing.attributes == "all" else probing.attributes
    predicted = study.predicted(model, study.scenarios, named)
    axes: dict[str, Any] = {
        "layer": study.layers(model),
        "scenario": predicted or study.scenarios,  # with none, planning a cell says why
        "attribute": union(predicted.values()) if predicted else study.probed_attributes,
        "seed": probing.seeds if kinds.named(probing.kind).seeded else ["all"],
    }
    for axis, key in (("layer", f"catalogue.{model}.layers"), ("attribute", "scorer.labels")):
        if axis in probing.split_by and axes[axis] is None:
            raise UserError(f"Splitting probes by {axis} needs the config key '{key}'. Add it.")
    values = [map(str, axes[axis]) if axis in probing.split_by else ["all"] for axis in axes]
    return [
        plan(study, model, layer, scenario, attribute, seed)
        for layer, scenario, attribute, seed in itertools.product(*values)
        if attribute in ("all", *(predicted.get(scenario) or [attribute]))
    ]
