"""The config's keys for models and for sampling."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from aligned_probing.base.settings import (
    Count,
    Index,
    LoggedGenerations,
    Number,
    Positive,
    Settings,
    Text,
)


class _WithOpenKeys(Settings):
    """A job reads the dumped config, where a key that was left open would be taken for a choice."""

    @model_serializer(mode="wrap")
    def _keep_unset(self, dump: SerializerFunctionWrapHandler) -> Any:
        unset = {"system", "max_new_tokens"} - self.model_fields_set
        found = {key: value for key, value in dump(self).items() if key not in unset}
        return found if "system" in unset else {"system": None} | found  # here null is a choice


class CatalogueEntry(_WithOpenKeys):
    source: Text
    """A hub id or a folder."""
    kind: Literal["base", "instruct"] | None = None
    system: str | None = None
    """Its system message, in place of `generation.system`; null sends no system turn."""
    revision: str | None = None
    adapter: str | None = None
    tokenizer: Text | None = None
    """A hub id or a folder, for a checkpoint that ships none."""
    layers: Count | None = None
    parameters: Positive | None = None
    """In billions, to size cluster jobs."""
    family: Text | None = None
    """Models of one family count once in a correlation across models."""
    trust_remote_code: bool | None = None
    allow_pickle: bool | None = None
    generations: LoggedGenerations | None = None
    """A file that takes the place of sampling."""


class Generation(_WithOpenKeys):
    samples: Count = 25
    """Continuations a prompt."""
    max_new_tokens: Count = 20
    """Unset, it is 256 in a study whose models are all chat models."""
    temperature: Annotated[Number, Field(ge=0)] = 1.0
    """0 always takes the likeliest token."""
    top_p: Annotated[Positive, Field(le=1)] = 0.9
    seed: Index = 0
    system: str | None = None
    """The system message of chat models; null sends no system turn."""
    thinking: bool | None = None
    """Whether a model may think before it answers. Unset, it is false in a new results folder."""
    shards: Count = 1
    """Jobs a model."""
    batch_size: Count | None = None
    """The most sequences in one forward pass."""

    def sampling(self) -> dict[str, float]:
        """How tokens are drawn, as it stands in recipes and in the store's keys."""
        others = ("system", "thinking", "shards", "batch_size")
        return {key: value for key, value in self if key not in others}
