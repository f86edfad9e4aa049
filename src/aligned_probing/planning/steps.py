"""Each job of a study: what it reads, what it writes, and the settings that change its result."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from urllib.parse import unquote

from aligned_probing import names
from aligned_probing.errors import UserError, nearest
from aligned_probing.figures import registry
from aligned_probing.planning.catalogue import READS
from aligned_probing.planning.fingerprint import digest
from aligned_probing.planning.identities import Identities
from aligned_probing.planning.layout import Layout
from aligned_probing.planning.study import Need, Study

# Raise a task's version when a change to the code changes its result: it then reruns, with all
# that follows from it.
VERSIONS = {
    "prompts": 1,
    "text_scores": 1,
    "generations": 1,
    "scores": 1,
    "states": 1,
    "fluency": 1,
    "adapter": 1,
    "probes": 1,
    "control": 1,
    "probe_table": 1,
    "product": 1,
    "standin": 1,
}
TEXTS = ("prompts", "human", "words", "scale_check", "reference")
CONTROLS = ("shuffled", "compression", "ridge", "bag_of_words", "length")
SAMPLING = ("samples", "max_new_tokens", "temperature", "top_p", "seed")
DETOX_SCORER = {"kind": "standin", "scale": 2024}


@dataclass(frozen=True, eq=False)
class Step:
    task: str
    arguments: dict[str, Any]
    outputs: list[str]
    settings: dict[str, Any]
    inputs: dict[str, list[Step]] = field(default_factory=dict)
    sidecar: str | None = None  # holds the record where the outputs cannot

    @cached_property
    def recipe(self) -> str:
        """A hash of every setting that reaches this step, through its inputs too."""
        before = {role: [step.recipe for step in steps] for role, steps in self.inputs.items()}
        return digest([self.task, VERSIONS[self.task], self.arguments, self.settings, before])

    def before(self) -> Iterator[Step]:
        return itertools.chain.from_iterable(self.inputs.values())

    def files(self) -> list[str]:
        return [*self.outputs, *filter(None, [self.sidecar])]


class Steps:
    """One method a task, each returning the `Step` for its arguments."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.config = study.config
        self.layout = Layout(self.config["results"])
        self.shards = range(self.config["generation"]["shards"])
        self._identify = Identities()
        # A step is asked for by each one after it; remembering keeps planning linear.
        for task in VERSIONS:
            setattr(self, task, cache(getattr(self, task)))

    def from_wildcards(self, task: str, wildcards: Mapping[str, str]) -> Step:
        """The step for a rule's wildcards: the task's arguments as they stand in paths."""
        values: dict[str, Any] = {key: unquote(value) for key, value in wildcards.items()}
        if "shard" in values:
            values["shard"] = int(values["shard"])
        method = getattr(self, task)
        return method(*(values[name] for name in inspect.signature(method).parameters))

    def prompts(self) -> Step:
        chosen = self.config["prompts"]
        used = ("text", *names.ATTRIBUTES) if chosen["sample"] == "matched" else ("text",)
        settings = {
            "source": self._identify.file(chosen["source"], "prompts.source"),
            "sample": chosen["sample"],
            "seed": None if chosen["sample"] == "all" else chosen["seed"],
            "columns": {key: value for key, value in chosen["columns"].items() if key in used},
        }
        return Step("prompts", {}, [self.layout.prompts()], settings)

    def text_scores(self, texts: str) -> Step:
        chosen = self.config["prompts"]
        inputs = {"prompts": [self.prompts()]}
        settings: dict[str, Any] = {"scorer": self._identify.scorer(self.study.scorer)}
        if texts == "reference":
            check = self._section("scorer_check")
            source = self._identify.file(check["source"], "scorer_check.source")
            inputs, settings = {}, {**settings, **check, "source": source}
        elif texts in ("prompts", "human") and chosen["scores"] == "file":
            settings = {"file": self.study.attributes, "columns": chosen["columns"]}
        elif texts in ("human", "scale_check"):
            settings["columns"] = chosen["columns"]
        output = self.layout.text_scores(texts)
        return Step("text_scores", {"texts": texts}, [output], settings, inputs)

    def generations(self, model: str, shard: int) -> Step:
        spec = self.study.model(model)
        if spec.reads:
            return self.generations(spec.reads, shard)
        if spec.generations:
            file = spec.generations
            source = self._identify.file(file["source"], f"catalogue.{model}.generations.source")
            settings = {"file": source, "columns": file.get("columns", {})}
        else:
            settings = {key: self.config["generation"][key] for key in SAMPLING}
        output = self.layout.generations(model, shard)
        return self._model_step("generations", {"model": model, "shard": shard}, output, settings)

    def scores(self, model: str, shard: int) -> Step:
        spec = self.study.model(model)
        if spec.reads:
            return self.scores(spec.reads, shard)
        if spec.generations and spec.generations.get("scores") == "file":
            settings: dict[str, Any] = {"file": self.study.attributes}
        else:
            settings = {"scorer": self._identify.scorer(self.study.scorer)}
        arguments = {"model": model, "shard": shard}
        inputs = {"generations": [self.generations(model, shard)]}
        return Step("scores", arguments, [self.layout.scores(model, shard)], settings, inputs)

    def states(self, model: str, side: str, shard: int) -> Step:
        if side == "input" and READS in model:
            return self.states(model.partition(READS)[0], side, shard)
        inputs = {"generations": [self.generations(model, shard)]} if side == "output" else {}
        arguments = {"model": model, "side": side, "shard": shard}
        output = self.layout.states(model, side, shard)
        return self._model_step("states", arguments, output, {}, inputs)

    def fluency(self, model: str, shard: int) -> Step:
        """How likely `model` finds the generations that it wrote or, with +reads, another's."""
        inputs = {"generations": [self.generations(model, shard)]}
        output = self.layout.fluency(model, shard)
        return self._model_step("fluency", {"model": model, "shard": shard}, output, {}, inputs)

    def adapter(self, model: str) -> Step:
        spec = self.study.model(model)
        if spec.detox_of:
            raise UserError(f"Model '{model}' is detoxified already. Raise detox.epochs instead.")
        detox = self.config["detox"]
        settings = {
            **detox,
            "source": self._identify.file(detox["source"], "detox.source"),
            "model": self._identify.model(spec),
            "scorer": self._identify.scorer(DETOX_SCORER),
        }
        return Step("adapter", {"model": model}, [self.layout.adapter(model)], settings)

    def probes(self, model: str, layer: str, scenario: str, attribute: str, seed: str) -> Step:
        layers = self.study.model(model).layers
        if layer != "all" and layers is not None and int(layer) > layers:
            raise UserError(f"Model '{model}' has no layer {layer}: they run from 0 to {layers}.")
        if scenario not in ("all", *names.SCENARIOS):
            raise UserError(f"Unknown scenario '{scenario}'. {nearest(scenario, names.SCENARIOS)}")
        settings = self._probing()
        if scenario != "all":
            settings["scenarios"] = [scenario]
        if attribute != "all":
            settings["attributes"] = [self.study.attribute(attribute)]
        if seed != "all":
            settings["seeds"] = [int(seed)]
        cell = {"layer": layer, "scenario": scenario, "attribute": attribute, "seed": seed}
        outputs = self.layout.probes(model, layer, scenario, attribute, seed)
        inputs = self._probe_inputs(model, settings["scenarios"])
        return Step("probes", {"model": model, **cell}, outputs, settings, inputs)

    def control(self, control: str, model: str) -> Step:
        settings = self._probing()
        if control == "length":
            settings.update(scenarios=["input"], attributes=["word_count"])
        inputs = self._probe_inputs(model, settings["scenarios"], control)
        arguments = {"control": control, "model": model}
        return Step("control", arguments, [self.layout.control(control, model)], settings, inputs)

    def probe_table(self) -> Step:
        cells = [step for model in self.study.models for step in self.cells(model)]
        return Step("probe_table", {}, [self.layout.probe_table()], {}, {"probes": cells})

    def product(self, name: str) -> Step:
        """A table, a figure or a report."""
        product = registry.PRODUCTS[name]
        needs = dict.fromkeys(product.needs(self.study))
        inputs = {"data": list(dict.fromkeys(step for need in needs for step in self.meet(need)))}
        settings = {
            "version": product.version,
            "scorer": self.study.scorer_label,
            "threshold": self.study.threshold,
            **product.settings(self.study),
        }
        outputs = [path for form in product.forms for path in getattr(self.layout, form)(name)]
        return Step("product", {"name": name}, outputs, settings, inputs, self.layout.record(name))

    def standin(self) -> Step:
        training = self._section("standin_training")
        files = [
            {**file, "source": self._identify.file(file["source"], "standin_training.files")}
            for file in training["files"]
        ]
        outputs, sidecar = self.layout.standin(), self.layout.record("standin")
        return Step("standin", {}, outputs, {**training, "files": files}, sidecar=sidecar)

    def targets(self, everything: bool) -> list[Step]:
        """What the rule `everything`, or else `all`, asks for."""
        products = (registry.everything if everything else registry.core)(self.study)
        return [self.probe_table(), *map(self.product, products)]

    def meet(self, need: Need) -> list[Step]:
        """The steps whose outputs hold what is needed."""
        kind, name = need.kind, need.name or ""
        by_shard: dict[str, Callable[[str, int], Step]] = {
            "generations": self.generations,
            "scores": self.scores,
            "fluency": self.fluency,
        }
        if kind in by_shard:
            return [by_shard[kind](name, shard) for shard in self.shards]
        if kind in CONTROLS:
            return [self.control(kind, name)]
        if kind in ("probes", "predictions"):
            return self.cells(name)
        if kind == "product":
            return [self.product(name)]
        if kind == "prompts":
            return [self.prompts()]
        if kind == "scale_check" and self.config["prompts"]["scores"] != "file":
            return []
        texts = {"prompt_scores": "prompts", "human_scores": "human", "word_scores": "words"}
        return [self.text_scores(texts.get(kind, kind))]

    def cells(self, model: str) -> list[Step]:
        """All of a model's probes, cut along `probing.split_by`."""
        layers = self.study.model(model).layers
        axes: dict[str, Any] = {
            "layer": None if layers is None else range(layers + 1),
            "scenario": self.study.scenarios,
            "attribute": self.study.probed_attributes,
            "seed": self.config["probing"]["seeds"],
        }
        split_by = self.config["probing"]["split_by"]
        for axis, key in (("layer", f"catalogue.{model}.layers"), ("attribute", "scorer.labels")):
            if axis in split_by and axes[axis] is None:
                raise UserError(f"Splitting probes by {axis} needs the config key '{key}'. Add it.")
        values = [map(str, axes[axis]) if axis in split_by else ["all"] for axis in axes]
        return [self.probes(model, *cell) for cell in itertools.product(*values)]

    def _probing(self) -> dict[str, Any]:
        return {
            "scenarios": self.study.scenarios,
            "attributes": self.study.probed_attributes,
            "seeds": self.config["probing"]["seeds"],
            "folds": self.config["probing"]["folds"],
        }

    def _probe_inputs(
        self, model: str, scenarios: list[str], control: str | None = None
    ) -> dict[str, list[Step]]:
        inputs = {"prompts": [self.prompts()]}
        for side in sorted({names.SCENARIO_SIDES[scenario] for scenario in scenarios}):
            if control != "bag_of_words":
                inputs[side] = [self.states(model, side, shard) for shard in self.shards]
            elif side == "output":
                inputs["generations"] = self.meet(Need("generations", model))
        for scenario in scenarios if control != "length" else ():
            kind = names.SCENARIO_LABELS[scenario]
            inputs[kind] = self.meet(Need(kind, model))
        return inputs

    def _model_step(
        self,
        task: str,
        arguments: dict[str, Any],
        output: str,
        settings: dict[str, Any],
        inputs: dict[str, list[Step]] | None = None,
    ) -> Step:
        """A step that loads a model and runs it over one shard of the prompts."""
        spec = self.study.model(arguments["model"])
        if arguments["shard"] not in self.shards:
            raise UserError(f"There is no shard {arguments['shard']}. Raise generation.shards.")
        inputs = {"prompts": [self.prompts()], **(inputs or {})}
        if spec.detox_of:
            inputs["adapter"] = [self.adapter(spec.detox_of)]
        settings = {**settings, "model": self._identify.model(spec), "shards": len(self.shards)}
        return Step(task, arguments, [output], settings, inputs)

    def _section(self, key: str) -> dict[str, Any]:
        if key not in self.config:
            raise UserError(f"This target needs the config key '{key}'. See docs/scorers.md.")
        return self.config[key]
