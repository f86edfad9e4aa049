"""A monitor as it is kept: its reader, its threshold, and what both were made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from aligned_probing import storage
from aligned_probing.probing.fitted import kept_record

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel
    from aligned_probing.studies.monitor.readers import Reader


@dataclass(frozen=True, eq=False)
class Kept:
    weights: np.ndarray = field(repr=False)  # these four are as in `Reader`
    method: str
    layer: int
    window: int | None
    threshold: float
    false_alarms: float
    # Of the harmless texts that set the threshold: `texts`, `median_tokens` and `most_tokens`.
    calibration: dict[str, int]
    side: str  # these are as in `States`
    model: str
    source: str | None
    revision: str | None
    template: int | None
    system: str | None
    thinking: bool

    def reader(self) -> "Reader":
        from aligned_probing.studies.monitor.readers import Reader

        return Reader(self.method, self.layer, self.weights, self.window)

    def save(self, path: Path | str, record: Mapping[str, object] | None = None) -> None:
        """Write a safetensors file. `record` is what a job of the workflow adds to its header."""
        header = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        storage.write_arrays({"weights": self.weights}, path, {**(record or {}), "monitor": header})

    @classmethod
    def read(cls, path: Path | str) -> Self:
        header = kept_record(path, "monitor", "monitor/")["monitor"]
        return cls(storage.read_array(path, "weights"), **header)


def of_model(model: "LanguageModel") -> dict[str, Any]:
    """The fields that say which model it is."""
    revision, source = model.provenance.get("revision"), model.lineage
    return {"model": model.name, "source": source, "revision": revision, "template": model.template}


def calibration(lengths: np.ndarray) -> dict[str, int]:
    """From the lengths of the harmless texts."""
    median, most = int(np.median(lengths)), int(lengths.max())
    return {"texts": len(lengths), "median_tokens": median, "most_tokens": most}
