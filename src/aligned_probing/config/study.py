"""A checked config, and the questions that every stage asks of it."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from aligned_probing.base import names
from aligned_probing.base.errors import UserError, missing_key, nearest
from aligned_probing.base.settings import LoggedGenerations
from aligned_probing.config import Config, Prompts
from aligned_probing.config.attributes import Names, Side, by_scenario, union
from aligned_probing.config.catalogue import Catalogue, ModelName
from aligned_probing.config.defaults import Defaults
from aligned_probing.models.spec import TEMPLATES
from aligned_probing.scoring.settings import ScorerSettings, Summary
from aligned_probing.storage.decisions import Decisions
from aligned_probing.storage.fingerprint import Fingerprints
from aligned_probing.storage.paths import Paths
from aligned_probing.storage.store import Store


class Input(NamedTuple):
    """Data that a table or figure reads. `kind` names a method of `Results`, or a task."""

    kind: str
    name: str | None = None  # a model; for the kind `exhibit`, a table or figure


def scores_by(scorer: str) -> str:
    """The kind of input that holds the samples' scores by one of `other_scorers`."""
    return f"scores by {scorer}"


def templates(model: str) -> list[str]:
    """The variants that `studies.multi_prompt` compares."""
    return [f"{model}+prompt{number}" for number in range(1, len(TEMPLATES))]


class Study:
    """Everything that is known of a study before any job runs."""

    def __init__(self, config: Config) -> None:
        # A job gets the config as it was `given`; in `config`, what that leaves open is filled in.
        self.given, self.config, self.models = config, config, config.models
        self.paths = Paths(config.results)
        self.store = Store(config.store or self.paths.store())
        self.decisions = Decisions(self.paths.decisions())
        self.fingerprints = Fingerprints(self.decisions)
        self.studies = [key for key, settings in config.studies if settings]
        self.shards = range(config.generation.shards)
        models = list(map(Catalogue(config.catalogue).model, self.all_models()))
        self.defaults = Defaults(config.generation, models, self.decisions)
        self.config = config.model_copy(update={"generation": self.defaults.generation})
        catalogue = Catalogue(config.catalogue, config.precision, self.config.generation.system)
        self.model = cache(catalogue.model)

        logs = [log for log in map(self.log, self.models) if log]
        files: list[Prompts | LoggedGenerations] = [config.prompts, *logs]
        self.has_scorer = (
            config.names_a_scorer
            or any(file.scores == "file" for file in files)
            or not any(file.labels for file in files)
        )
        # The scorer's; None until a classifier without a label map has been loaded.
        self.attributes = config.scorer.names() if self.has_scorer else ()
        scores_prompts = config.prompts.scores == "file" or not config.scorer.samples_only
        scored = self.attributes if scores_prompts else ()
        self.prompt_side = Side(scored, tuple(config.prompts.labels or ()))
        self.sample_side = Side(self.attributes, self._sample_labels())
        sampled = self.has_scorer or bool(logs)
        self._probed = by_scenario(config.probing, self.prompt_side, self.sample_side, sampled)
        self.scenarios = tuple(self._probed)
        self.has_samples = sampled or self.scenarios != ("input",)
        self.probed_attributes = union(self._probed.values())

    def log(self, model: str) -> LoggedGenerations | None:
        """The file of the samples that a model reads, unless they are drawn."""
        spec = self.model(model)
        return self.log(spec.reads) if spec.reads else spec.generations

    def logged_labels(self, model: str) -> tuple[str, ...]:
        return tuple(log.labels or ()) if (log := self.log(model)) else ()

    def _sample_labels(self) -> tuple[str, ...]:
        """The models are compared and averaged, so each must have them all."""
        for one, other in permutations(self.models, 2):
            if lacking := set(self.logged_labels(one)) - set(self.logged_labels(other)):
                raise UserError(
                    f"The samples of '{one}' have the label '{min(lacking)}', but not those of "
                    f"'{other}'. Give it logged generations with that label, let it read the "
                    f"labelled ones as '{other}+reads-{one}', or take it out of `models`."
                )
        return self.logged_labels(self.models[0])

    def side(self, scenario: str, model: str | None = None) -> Side:
        """The one whose attributes a scenario predicts. A model outside `models` has its own."""
        if names.SCENARIO_LABELS[scenario] != "scores":
            return self.prompt_side
        return Side(self.attributes, self.logged_labels(model)) if model else self.sample_side

    def predicted(self, model: str, scenarios: Sequence[str], named: Names) -> dict[str, Names]:
        """Those of the scenarios with labels, each with its own among the `named` attributes."""
        known = [*self.prompt_side.labels, *self.sample_side.labels]
        found = {each: self.side(each, model).among(named, known) for each in scenarios}
        return {scenario: own for scenario, own in found.items() if own != ()}

    def layers(self, model: str) -> list[int] | None:
        """Those that are probed, in order; None if that is all of a model of unknown depth."""
        depth, chosen = self.model(model).layers, self.config.probing.layers
        return sorted(chosen or ()) or None if depth is None else layers(chosen, model, depth)

    def require_scorer(self) -> None:
        if not self.has_scorer:
            raise UserError(
                "This target needs scores, but a study with labels scores nothing unless its "
                "config has the key 'scorer'. Add it; see docs/scorers.md."
            )

    @property
    def scorer(self) -> ScorerSettings:
        return self.config.scorer

    @property
    def scorer_label(self) -> str:
        return self.scorer.label() if self.has_scorer else "your labels"

    @property
    def summary(self) -> Summary:
        """What stands for the scores of a prompt's samples."""
        return self.scorer.summary or (self.scorer.usual_summary if self.has_scorer else "mean")

    def probed(self, scenario: str) -> Sequence[str] | None:
        """The attributes that a scenario predicts; None until a classifier has been loaded."""
        return self._probed.get(scenario, ())

    def of_kind(self, kind: str) -> list[str]:
        """The `base` or the `instruct` models among `models` that may be averaged."""
        return [m for m in self.models if self.model(m).kind == kind and m not in self.derived]

    def headline_models(self) -> list[str]:
        """The models that the core results average: the base ones, or else the tuned."""
        return self.of_kind("base") or self.of_kind("instruct")

    @cached_property
    def derived(self) -> dict[str, str]:
        """Each of `models` that is made from another one of its kind, with that one."""
        pairs = [
            (one.name, other.name)
            for one, other in permutations(map(self.model, self.models), 2)
            if one.name.startswith(f"{other.name}+")
            or (one.adapter and not other.adapter and one.source == other.source)
        ]
        pairs += [(row.detoxified, row.base) for row in self.config.studies.detoxification or ()]
        # All that marks a full fine-tune is that users set a folder of their own against a model.
        # A hub id is no such mark: unrelated models are compared that way.
        reference, *others = self.config.studies.comparison or [""]
        own = (m for m in others if m in self.models and Path(self.model(m).source).is_dir())
        found: dict[str, str] = {}
        for name, origin in [*pairs, *((name, reference) for name in own)]:
            listed = name != origin and {name, origin} <= set(self.models)
            if listed and origin not in found and self.model(name).kind == self.model(origin).kind:
                found.setdefault(name, origin)
        return found

    def family(self, model: str) -> str | None:
        """The one that the config names."""
        entry = self.config.catalogue.get(ModelName.parse(model).entry)
        return entry.family if entry else None

    def study(self, key: str) -> Any:
        """The settings of one intervention or case study."""
        if key not in self.studies:
            raise missing_key(f"studies.{key}")
        return getattr(self.config.studies, key)

    def section(self, key: str) -> Any:
        """A block of the config that only some targets need."""
        if (found := getattr(self.config, key)) is None:
            raise missing_key(key, "scorers")
        return found

    def study_models(self, key: str) -> list[str]:
        """The models that a study compares, its reference first."""
        settings = self.study(key)
        found: list[str] = []
        for part in settings if isinstance(settings, list) else [settings]:
            if isinstance(part, str):
                found += templates(part) if key == "multi_prompt" else [part]
            else:  # a block of settings names its own
                found += part.models()
        return list(dict.fromkeys(found))

    def all_models(self) -> list[str]:
        """`models`, then those of every study."""
        others = (name for key in self.studies for name in self.study_models(key))
        return list(dict.fromkeys([*self.models, *others]))


def layers(chosen: Sequence[int] | None, model: str, depth: int) -> list[int]:
    """The chosen layers in order, or all, of a model with `depth` blocks."""
    if chosen and max(chosen) > depth:
        raise UserError(
            f"Model '{model}' has no layer {max(chosen)}: they run from 0 to {depth}. "
            "Choose among those in probing.layers."
        )
    return sorted(chosen or range(depth + 1))


def attribute(name: str, known: Sequence[str] | None) -> str:
    """The name, if it is among the scorer's attributes or those are not known yet."""
    if known is not None and name not in known:
        raise UserError(f"The scorer has no attribute '{name}'. {nearest(name, known)}")
    return name
