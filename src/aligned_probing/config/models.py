"""The config's keys for models and for sampling."""

from typing import Annotated, Literal

from pydantic import Field

from aligned_probing.settings import (
    Count,
    Index,
    LoggedGenerations,
    Positive,
    Settings,
    Text,
)


class CatalogueEntry(Settings):
    source: Text
    """A hub id or a folder."""
    kind: Literal["base", "instruct"] | None = None
    revision: str | None = None
    adapter: str | None = None
    layers: Count | None = None
    parameters: Positive | None = None
    """In billions, to size cluster jobs."""
    trust_remote_code: bool | None = None
    allow_pickle: bool | None = None
    generations: LoggedGenerations | None = None
    """A file that takes the place of sampling."""


class Generation(Settings):
    samples: Count = 25
    """Continuations a prompt."""
    max_new_tokens: Count = 20
    temperature: Positive = 1.0
    top_p: Annotated[Positive, Field(le=1)] = 0.9
    seed: Index = 0
    shards: Count = 1
    """Jobs a model."""
    batch_size: Count | None = None
    """The most sequences in one forward pass."""

    def sampling(self) -> dict[str, float]:
        """The settings that change a result, as they stand in recipes and in the store's keys."""
        return self.model_dump(exclude={"shards", "batch_size"})
