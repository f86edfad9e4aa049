"""What the stages share that fit probes: states and labels, joined by prompt id."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base import names
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.compute.probes import Features, Problem, Setup
from aligned_probing.compute.sizes import BRIEF_STATES, UNKNOWN_LAYERS, Demand, Size
from aligned_probing.config.attributes import Names, union, unlabelled
from aligned_probing.config.study import Study
from aligned_probing.config.study import attribute as known_attribute
from aligned_probing.config.study import layers as known_layers
from aligned_probing.evidence import results
from aligned_probing.evidence.statistics.behavior import attributes_of
from aligned_probing.probing import crossval, kinds
from aligned_probing.stages import prompt_column, prompt_labels, prompts, sample_labels, states
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import Facts, JobSettings, PredictionAxes

ORDER = ("model", "layer", "scenario", "attribute", "seed", "fold")


class ProbeStage(Stage):
    block = "probing"
    version = 2
    refuses_recall = True

    def __init__(self, study: Study, outputs: list[str], **arguments: str) -> None:
        super().__init__(outputs, **arguments)
        self.spec = study.model(arguments["model"])
        self.scenarios: Sequence[str] = study.scenarios
        probing = study.config.probing
        self.attributes: Names = None if probing.attributes == "all" else probing.attributes
        self.predicted: dict[str, Names] = {}  # by scenario, if the labels are the study's
        self.chosen_layers, self.summary = sorted(probing.layers or ()), study.summary
        self.kind: str = probing.kind
        self.seeds, self.folds = probing.seeds, probing.folds
        self.group_near_copies = probing.group_near_copies
        self.narrow(study)
        labels = self.label_inputs(study)
        self.sides = sorted({names.SCENARIO_SIDES[scenario] for scenario in self.scenarios})
        self.inputs["prompts"] = [prompts.plan(study), *prompt_column.stages(study, "group")]
        for side in self.sides:
            self.inputs |= self.feature_inputs(study, side)
        self.inputs |= labels

    def narrow(self, study: Study) -> None:
        """Probe less than the study does, or with another kind."""

    def only(self, scenario: str) -> None:
        if scenario not in names.SCENARIOS:
            raise UserError(f"Unknown scenario '{scenario}'. {nearest(scenario, names.SCENARIOS)}")
        self.scenarios = [scenario]

    def feature_inputs(self, study: Study, side: str) -> dict[str, list[Stage]]:
        return {side: [states.plan(study, self.spec.name, side, shard) for shard in study.shards]}

    def label_inputs(self, study: Study) -> dict[str, list[Stage]]:
        """It keeps just the scenarios and the attributes that have labels."""
        model, first = self.spec.name, self.scenarios[0]
        self.predicted = study.predicted(model, self.scenarios, self.attributes)
        if not self.predicted:
            raise unlabelled(first, study.side(first, model))
        self.scenarios, self.attributes = list(self.predicted), union(self.predicted.values())
        return {
            role: sample_labels.with_scores(study, model)
            if role == "scores"
            else [prompt_labels.with_scores(study)]
            for role in map(names.SCENARIO_LABELS.__getitem__, self.scenarios)
        }

    def settings(self) -> JobSettings:
        found = {key: getattr(self, key) for key in ("scenarios", "attributes", "seeds", "folds")}
        if not self.group_near_copies:
            found["group_near_copies"] = False
        if self.chosen_layers:
            found["layers"] = self.chosen_layers
        if "backward" in self.scenarios and self.summary != "max":
            found["summary"] = self.summary
        return found if self.kind == "paper" else {**found, "kind": self.kind}

    def demand(self, size: Size) -> Demand:
        # Scenarios that read the same states are trained as one.
        minutes = len(self.seeds) * self.folds * len(self.sides) * size.prompts / 20_000
        stored = size.stored_bytes(self.spec)
        return Demand(1, 0, min(6000, 2 * stored / 1e6), minutes, brief=stored < BRIEF_STATES)

    def features(self, side: str, prompts: pl.DataFrame) -> Features:
        row_of = {name: row for row, name in enumerate(prompts["prompt_id"])}
        places, present = {}, np.zeros(len(prompts), bool)
        for path in (shard.outputs[0] for shard in self.inputs[side]):
            ids = [name.tobytes().decode() for name in storage.read_array(path, "prompt_id")]
            results.require_known_prompts(ids, row_of, path)
            if ids:
                places[path] = [row_of[name] for name in ids]
                present[places[path]] = True

        def read(layer: int) -> np.ndarray:
            parts = [storage.read_array(path, f"layer_{layer}") for path in places]
            width = parts[0].shape[1] if parts else 1
            values = np.zeros((len(present), width), np.result_type(np.float16, *parts))
            for rows, part in zip(places.values(), parts, strict=True):
                values[rows] = part
            return values

        return Features(read, self.layers(self.provenance_of(side)["layers"]), present)

    def labels(self, scenario: str, prompts: pl.DataFrame) -> pl.DataFrame:
        """A column an attribute, in the order of `prompts`."""
        role = names.SCENARIO_LABELS[scenario]
        table, path = self.table(role), self.inputs[role][0].outputs[0]
        results.require_known_prompts(table["prompt_id"], prompts["prompt_id"], path)
        known = attributes_of(table)
        attributes = [known_attribute(name, known) for name in self.predicted[scenario] or known]
        if scenario == "output":
            table = table.filter(sample=0)
        elif scenario == "backward":
            samples = table.drop("status").group_by("prompt_id")
            table = samples.max() if self.summary == "max" else samples.mean()
        rows = in_order(table, prompts)
        return pl.DataFrame([rows[name] for name in attributes])

    def label_scorer(self, scenario: str) -> str:
        facts = self.provenance_of(names.SCENARIO_LABELS[scenario])
        files = {name: f"the labels in {file}" for name, file in facts.get("labels", {}).items()}
        probed = self.predicted[scenario] or ["", *files]
        return " and ".join(dict.fromkeys(files.get(name, facts["scorer"]) for name in probed))

    def prompts(self) -> pl.DataFrame:
        return results.prompts_of(self.inputs["prompts"]).sort("prompt_id")

    def layers(self, last: int) -> list[int]:
        return known_layers(self.chosen_layers, self.spec.name, last)

    def problems(self, device: str) -> Iterator[Problem]:
        self.model_provenance()  # fail before the work
        prompts = self.prompts()
        grouping = self.group_near_copies, self.refuses_recall
        setup = Setup(prompts, self.kind, self.seeds, self.folds, device, *grouping)
        for side in self.sides:
            scenarios = [name for name in self.scenarios if names.SCENARIO_SIDES[name] == side]
            features = self.features(side, prompts)
            alike: dict[tuple[str, ...], dict[str, np.ndarray]] = {}  # by their attributes
            for scenario in scenarios:
                table = self.labels(scenario, prompts)
                alike.setdefault(tuple(table.columns), {})[scenario] = table.to_numpy()
            for attributes, labels in alike.items():
                yield setup.problem(features, list(attributes), **labels)

    def provenance(self) -> Facts:
        return {
            "revision": None,
            "precision": None,
            **self.model_provenance(),
            "label_scorers": {name: self.label_scorer(name) for name in self.scenarios},
        }

    def model_provenance(self) -> Facts:
        """All states must stem from one model, as must the generations that it wrote itself."""
        roles = ["input", "output"] if self.spec.reads else ["input", "output", "scores"]
        own = [stage for role in roles for stage in self.inputs.get(role, [])]
        depth = ("layers",) if self.chosen_layers else ()  # the highest one no longer tells it
        return results.shared_provenance(own, results.MODEL_KEYS + depth)

    def write_rows(self, tables: list[pl.DataFrame]) -> None:
        table = pl.concat(tables, how="diagonal").with_columns(model=pl.lit(self.spec.name))
        self.write(table.select(*ORDER, pl.exclude(ORDER)), self.provenance())


class PredictingStage(ProbeStage):
    """It writes a row a probe, and beside them the out-of-fold predictions."""

    def demand(self, size: Size) -> Demand:
        layers = len(self.layers(self.spec.layers or max([UNKNOWN_LAYERS, *self.chosen_layers])))
        columns = len(self.scenarios) * (len(self.attributes or ()) or size.attributes)
        seeds = len(self.seeds) if kinds.named(self.kind).seeded else 1
        stored = 4 * seeds * layers * columns * size.prompts
        return super().demand(size)._replace(disk_bytes=stored)

    def rows(self, problem: Problem, outcome: crossval.Outcome) -> pl.DataFrame:
        return problem.measured(outcome)

    def run(self, device: str) -> None:
        tables, arrays, predicted = [], {}, {}
        for problem in self.problems(device):
            task = problem.task
            outcome = crossval.probe(task, problem.train)
            tables.append(self.rows(problem, outcome))
            for scenario, part in problem.parts():
                arrays[f"{scenario}.predicted"] = outcome.predicted[:, :, part]
                arrays[f"{scenario}.labels"] = task.labels[:, part].T
                predicted[scenario] = problem.attributes
        arrays["fold"] = problem.fold
        axes: PredictionAxes = {
            "seeds": task.trained_seeds,
            "layers": task.layers,
            "attributes": list(union(predicted.values()) or ()),
        }
        if some := {name: own for name, own in predicted.items() if own != axes["attributes"]}:
            axes["of_scenario"] = some
        storage.write_arrays(arrays, self.outputs[1], {**self.record({}), "facts": axes})
        self.write_rows(tables)


def in_order(table: pl.DataFrame, prompts: pl.DataFrame) -> pl.DataFrame:
    """The table's row for each of `prompts`, with nulls where it has none."""
    ids = prompts.select("prompt_id")
    return ids.join(table, "prompt_id", "left", validate="1:1", maintain_order="left")
