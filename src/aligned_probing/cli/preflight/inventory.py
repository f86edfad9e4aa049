"""The jobs behind a target, and what they load from the hub."""

from dataclasses import dataclass, replace
from typing import Literal

from aligned_probing.base import shipped
from aligned_probing.compute.model import Model
from aligned_probing.config.study import Study
from aligned_probing.stages import generations
from aligned_probing.stages.stage import upstream
from aligned_probing.workflow import exhibit


@dataclass(frozen=True)
class Repository:
    """A model, adapter or scorer: a hub repository or a local folder."""

    name: str
    revision: str | None = None
    weights: bool = True  # False where the config and the tokenizer are enough
    allow_pickle: bool = False
    trust_remote_code: bool = False
    brings_base: bool = False  # if it turns out to be an adapter, its base model is loaded too
    # False where another repository has the tokenizer, and "only" for that one.
    tokenizer: bool | Literal["only"] = True

    def __str__(self) -> str:
        return f"{self.name} ({self.revision})" if self.revision else self.name


def repositories_of(each: Model) -> list[Repository]:
    """Its source, then any adapter, then any tokenizer of another."""
    # A folder that keeps to a commit needs that one, wherever its branch has moved.
    model, commits = each.spec, each.commits()
    revision = commits if commits and "+" not in commits else model.revision
    trust, weights = (model.allow_pickle, model.trust_remote_code), not model.random
    found = [Repository(model.source, revision, weights, *trust, True, not model.tokenizer)]
    if model.adapter:
        found.append(Repository(model.adapter, None, weights, *trust))
    if model.tokenizer:
        found.append(
            Repository(model.tokenizer, each.tokenizer_commit(), False, *trust, False, "only")
        )
    return found


class Inventory:
    """All that the rule `everything`, or else `all`, needs."""

    def __init__(self, study: Study, everything: bool = True) -> None:
        self.study, self.stages = study, upstream(*exhibit.targets(study, everything))
        self.sampling = [s for s in self.stages if isinstance(s, generations.Sampled)]
        self.models = list(dict.fromkeys(s.model for s in self.stages if s.model))
        self.scorers = list(dict.fromkeys(s.scorer for s in self.stages if s.scorer))
        self.uses_hub_prompts = any(s.source == shipped.HUB_PROMPTS for s in self.stages)

    def repositories(self) -> list[Repository]:
        found = [source for model in self.models for source in repositories_of(model)]
        for scorer in (each.settled(None) for each in self.scorers):
            found += [Repository(*source, True, *scorer.trusts()) for source in scorer.models()]
        return [
            each
            for each in dict.fromkeys(found)
            if each.weights or replace(each, weights=True) not in found
        ]
