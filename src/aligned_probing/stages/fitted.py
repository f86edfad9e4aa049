"""Fits one scenario's probes on all prompts, for `load_probe`."""

from functools import cache

from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.stages.adapter import model_of
from aligned_probing.stages.probe_stage import ProbeStage


class Fitted(ProbeStage):
    task = "fitted"

    def __init__(self, study: Study, model: str, scenario: str) -> None:
        super().__init__(
            study, [study.paths.fitted(model, scenario)], model=model, scenario=scenario
        )
        self.pooling = study.config.probing.pooling_of(self.sides[0])
        self.thinking = model_of(study, model).spec.thinking

    def narrow(self, study: Study) -> None:
        self.only(self.arguments["scenario"])
        self.seeds, self.folds = self.seeds[:1], 1

    def demand(self, size: Size) -> Demand:
        stored = 8 * size.attributes * size.state_bytes(self.spec) / size.prompts
        return super().demand(size)._replace(disk_bytes=stored)

    def run(self, device: str) -> None:
        (problem,), provenance, spec = self.problems(device), self.provenance(), self.spec
        probe = problem.kept(
            pooling=self.pooling,
            model=spec.name,
            revision=provenance["revision"],
            scorer=self.label_scorer(*self.scenarios),
            source=spec.lineage,
            template=spec.template if spec.kind == "instruct" else None,
            system=spec.system,
            thinking=self.thinking,
            side=self.sides[0],
        )
        if self.chosen_layers:
            probe = probe.spread(self.chosen_layers, provenance["layers"])
        probe.save(self.outputs[0], self.record(provenance))


plan = cache(Fitted)
