"""The jobs behind a target, and what they load from the hub."""

from dataclasses import dataclass, replace
from typing import Any

from aligned_probing import shipped
from aligned_probing.model_spec import ModelSpec
from aligned_probing.planning.resources import MODEL_TASKS
from aligned_probing.planning.steps import DETOX_SCORER, Step, Steps
from aligned_probing.planning.study import Study
from aligned_probing.scoring import spec as scorer_spec


@dataclass(frozen=True)
class Source:
    """A model, adapter or scorer: a hub repository or a local folder."""

    name: str
    revision: str | None = None
    weights: bool = True  # False where the config and the tokenizer are enough
    allow_pickle: bool = False
    trust_remote_code: bool = False
    brings_base: bool = False  # if it turns out to be an adapter, its base model is loaded too

    def __str__(self) -> str:
        return f"{self.name} ({self.revision})" if self.revision else self.name


class Inventory:
    """All that the rule `everything`, or else `all`, needs."""

    def __init__(self, study: Study, everything: bool = True) -> None:
        self.study = study
        self.steps = upstream(*Steps(study).targets(everything))

    def of_task(self, *tasks: str) -> list[Step]:
        return [step for step in self.steps if step.task in tasks]

    def sampling(self) -> list[Step]:
        """The jobs that generate, without those that read generations from a file."""
        return [step for step in self.of_task("generations") if "file" not in step.settings]

    def models(self) -> list[ModelSpec]:
        names = (step.arguments["model"] for step in self.of_task(*MODEL_TASKS))
        return [self.study.model(name) for name in dict.fromkeys(names)]

    def uses_scorer(self) -> bool:
        return any("scorer" in step.settings for step in self.of_task("scores", "text_scores"))

    def sources(self) -> list[Source]:
        found = []
        for model in self.models():
            trust = {
                "allow_pickle": model.allow_pickle,
                "trust_remote_code": model.trust_remote_code,
            }
            weights = not model.random
            found.append(Source(model.source, model.revision, weights, **trust, brings_base=True))
            if model.adapter:
                found.append(Source(model.adapter, None, weights, **trust))
        scorers: list[dict[str, Any]] = [self.study.scorer] if self.uses_scorer() else []
        for scorer in scorers + [DETOX_SCORER] * bool(self.of_task("adapter")):
            trust = {key: bool(scorer.get(key)) for key in ("allow_pickle", "trust_remote_code")}
            found += [Source(name, at, **trust) for name, at in scorer_spec.hub_models(scorer)]
        return [
            source
            for source in dict.fromkeys(found)
            if source.weights or replace(source, weights=True) not in found
        ]

    def uses_hub_prompts(self) -> bool:
        return any(step.settings.get("source") == shipped.HUB_PROMPTS for step in self.steps)


def upstream(*targets: Step) -> list[Step]:
    """The steps and all before them, in an order in which they can run."""
    found: dict[Step, None] = {}

    def visit(step: Step) -> None:
        if step not in found:
            for before in step.before():
                visit(before)
            found[step] = None

    for target in targets:
        visit(target)
    return list(found)
