"""The sampling settings that a config leaves open.

A results folder keeps those that it began with, so that neither a new default nor another list of
models makes it sample again. It remembers them by model: a folder that goes on to other models
altogether has nothing to keep.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from aligned_probing.base.errors import UserError
from aligned_probing.config import Generation
from aligned_probing.config.catalogue import ModelName
from aligned_probing.models.spec import ModelSpec, default_length
from aligned_probing.storage.decisions import Decisions

LENGTH, SYSTEM = "max_new_tokens", "system"


class Defaults:
    """`generation` is the config's block with every setting filled in."""

    def __init__(
        self, given: Generation, models: Sequence[ModelSpec], decisions: Decisions
    ) -> None:
        self.models, self.decisions = models, decisions
        self.open = {LENGTH, SYSTEM} - given.model_fields_set
        found: dict[str, Any] = {LENGTH: default_length(all(m.kind == "instruct" for m in models))}
        for key in self.open:
            kept = {value: m.name for m in models if (value := self._kept(key, m)) is not None}
            if len(kept) > 1:
                began = " and ".join(f"'{name}' with {value}" for value, name in kept.items())
                raise UserError(
                    f"This results folder has sampled {began} as generation.{key}, so their scores "
                    "would not compare. Set that key; a model that had another is sampled again."
                )
            found[key] = next(iter(kept), found.get(key))
        self.generation = given.model_copy(update={key: found[key] for key in self.open})

    def _kept(self, key: str, model: ModelSpec) -> Any:
        answers = map(self.decisions.recall, _about(key, model.kind, model.name, model.source_name))
        return next((answer for answer in answers if answer is not None), None)

    def keep(self, loaded: ModelSpec) -> None:
        """Call it once a model has loaded."""
        # A model that was taken for a base model may yet turn out to be a chat model.
        if loaded.kind == "base" or not any(model.kind_guessed for model in self.models):
            for model in self.models:
                for key in self.open:
                    value = getattr(self.generation, key)
                    remember(
                        self.decisions, key, value, model.kind, (model.name, model.source_name)
                    )


def remember(decisions: Decisions, key: str, value: Any, kind: str, names: Iterable[str]) -> None:
    """`names` are a model's own and its source's, so that either may change."""
    for question in _about(key, kind, *names):
        decisions.settle(question, lambda: value)


def _about(key: str, kind: str, name: str, source: str) -> list[list[str]]:
    return [["default", key, kind, each] for each in (ModelName.parse(name).entry, source)]
