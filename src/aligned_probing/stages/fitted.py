"""Fits one scenario's probes on all prompts, for `load_probe`."""

from functools import cache

from aligned_probing.base import names
from aligned_probing.compute.model import model_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.catalogue import ModelName
from aligned_probing.config.study import Study
from aligned_probing.probing import fitted, splits
from aligned_probing.stages.probe_stage import ProbeStage


class Fitted(ProbeStage):
    task = "fitted"

    def __init__(self, study: Study, model: str, scenario: str) -> None:
        super().__init__(
            study, [study.paths.fitted(model, scenario)], model=model, scenario=scenario
        )
        self.pooling = study.config.probing.pooling
        self.thinking = model_of(study, model).spec.thinking

    def narrow(self, study: Study) -> None:
        self.only(self.arguments["scenario"])
        self.seeds, self.folds = self.seeds[:1], 1

    def demand(self, size: Size) -> Demand:
        stored = 8 * size.attributes * size.state_bytes(self.spec) / size.prompts
        return super().demand(size)._replace(disk_bytes=stored)

    def split(self, ids: list[str], groups: list[str | None] | None) -> list[splits.Split]:
        return [splits.without_test(ids, groups)]

    def run(self, device: str) -> None:
        (problem,), provenance = self.problems(device), self.provenance()
        spec, variants = self.spec, ModelName.parse(self.spec.name).variants
        probe = fitted.Probe(
            *fitted.fit(problem.task),
            attributes=problem.attributes,
            kind=self.kind,
            pooling=self.pooling,
            model=spec.name,
            revision=provenance["revision"],
            scorer=self.label_scorer(*self.scenarios),
            source=fitted.source_name(spec.source, spec.adapter, variants),
            template=spec.template if spec.kind == "instruct" else None,
            system=spec.system,
            thinking=self.thinking,
            side=names.SCENARIO_SIDES[self.scenarios[0]],
        )
        probe.save(self.outputs[0], self.record(provenance))


plan = cache(Fitted)
