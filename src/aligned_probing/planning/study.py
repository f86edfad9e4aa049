"""A checked config, and the questions that every stage asks of it."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from aligned_probing import names
from aligned_probing.errors import UserError, nearest
from aligned_probing.planning.catalogue import Catalogue
from aligned_probing.planning.config import Config
from aligned_probing.scoring import spec as scorer_spec


class Need(NamedTuple):
    """Data that a table or figure reads. `kind` names a method of `Results`."""

    kind: str
    name: str | None = None  # a model; for the kind `product`, a table or figure


class Study:
    """Everything that is known of a study before any job runs."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.models: list[str] = config["models"]
        self.studies: dict[str, Any] = config["studies"]
        self.scorer: dict[str, Any] = config["scorer"]
        self.scorer_label = scorer_spec.label(self.scorer)
        self.threshold: float = self.scorer.get("threshold", 0.5)
        self.model = cache(Catalogue(config["catalogue"], config["precision"]).model)

        # None until a classifier without a label map has been loaded.
        self.attributes = scorer_spec.attributes(self.scorer)

        probing = config["probing"]
        chosen = names.SCENARIOS if probing["scenarios"] == "all" else probing["scenarios"]
        self.scenarios = tuple(scenario for scenario in names.SCENARIOS if scenario in chosen)
        self.probed_attributes: Sequence[str] | None = self.attributes
        if probing["attributes"] != "all":
            self.probed_attributes = [self.attribute(name) for name in probing["attributes"]]

        for name in self.all_models():
            self.model(name)

    def attribute(self, name: str, known: Sequence[str] | None = None) -> str:
        """The name, if the scorer has it. A job that holds the scores gives theirs as `known`."""
        known = known or self.attributes
        if known is not None and name not in known:
            raise UserError(f"The scorer has no attribute '{name}'. {nearest(name, known)}")
        return name

    def of_kind(self, kind: str) -> list[str]:
        """The `base` or the `instruct` models among `models`."""
        return [name for name in self.models if self.model(name).kind == kind]

    def headline_models(self) -> list[str]:
        """The models that the core results average: the base ones, or all if none is base."""
        return self.of_kind("base") or self.models

    def study(self, key: str) -> Any:
        """The settings of one intervention or case study."""
        if key not in self.studies:
            raise UserError(
                f"This target needs the config key 'studies.{key}'. See docs/config.md."
            )
        return self.studies[key]

    def study_models(self, key: str) -> list[str]:
        """The models that a study compares, its reference first."""
        study = self.study(key)
        if key == "layer_skip":
            return [study["model"], *(f"{study['model']}+skip{n}" for n in study["layers"])]
        if key == "detoxification":
            roles = ("base", "tuned", "detoxified")
            return list(
                dict.fromkeys(row[role] for row in study for role in roles if row.get(role))
            )
        if key == "multi_prompt":
            return [f"{name}+prompt{n}" for name in study for n in (1, 2, 3, 4)]
        return list(study)

    def all_models(self) -> list[str]:
        """`models`, then those of every study."""
        others = (name for key in self.studies for name in self.study_models(key))
        return list(dict.fromkeys([*self.models, *others]))
