"""The config's keys for probes."""

from typing import Literal

from aligned_probing.base import names
from aligned_probing.base.settings import Distinct, Index, Settings, Several
from aligned_probing.probing.kinds import DEFAULT, KindName


class Probing(Settings):
    kind: KindName = DEFAULT
    pooling: names.Pooling = "mean"
    """Which of a text's states make its one vector."""
    seeds: Distinct[Index] = [0, 1, 2, 3, 4]
    folds: Several = 4
    group_near_copies: bool = True
    """Whether prompts that are near-copies of each other are held out and resampled together."""
    scenarios: Literal["all"] | Distinct[names.Scenario] = "all"
    attributes: Literal["all"] | Distinct[str] = "all"
    layers: Distinct[Index] | None = None
    """The only layers that are probed. They are stored with layer 0, which is a baseline."""
    split_by: list[Literal["layer", "scenario", "attribute", "seed"]] = []
    """The axes that get a job a value."""

    def pooling_of(self, side: str) -> str:
        """A prompt has no thoughts, so its own text stands for them."""
        return "mean" if (self.pooling, side) == ("thinking", "input") else self.pooling

    def stored_layers(self) -> list[int] | None:
        return self.layers and sorted({0, *self.layers})
