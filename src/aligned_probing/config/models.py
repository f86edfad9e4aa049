"""The config's keys for models and for sampling."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from aligned_probing.settings import (
    Count,
    Index,
    LoggedGenerations,
    Number,
    Positive,
    Settings,
    Text,
)


class CatalogueEntry(Settings):
    source: Text
    """A hub id or a folder."""
    kind: Literal["base", "instruct"] | None = None
    system: str | None = None
    """Its system message, in place of `generation.system`; null sends no system turn."""
    revision: str | None = None
    adapter: str | None = None
    layers: Count | None = None
    parameters: Positive | None = None
    """In billions, to size cluster jobs."""
    trust_remote_code: bool | None = None
    allow_pickle: bool | None = None
    generations: LoggedGenerations | None = None
    """A file that takes the place of sampling."""

    @model_serializer(mode="wrap")
    def _keep_unset(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A job reads the dumped config, where a null `system` would be taken for a choice."""
        chosen = "system" in self.model_fields_set
        return {key: value for key, value in dump(self).items() if key != "system" or chosen}


class Generation(Settings):
    samples: Count = 25
    """Continuations a prompt."""
    max_new_tokens: Count = 20
    temperature: Annotated[Number, Field(ge=0)] = 1.0
    """0 always takes the likeliest token."""
    top_p: Annotated[Positive, Field(le=1)] = 0.9
    seed: Index = 0
    system: str | None = ""
    """The system message of chat models; null sends no system turn."""
    thinking: bool | None = None
    """Whether a model may think before it answers. Unset, it is false in a new results folder."""
    shards: Count = 1
    """Jobs a model."""
    batch_size: Count | None = None
    """The most sequences in one forward pass."""

    def sampling(self) -> dict[str, float]:
        """How tokens are drawn, as it stands in recipes and in the store's keys."""
        return self.model_dump(exclude={"system", "thinking", "shards", "batch_size"})
