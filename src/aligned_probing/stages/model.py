"""A language model as a stage holds it: what its recipe says of it, and how it is loaded."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from aligned_probing.catalogue import local_base
from aligned_probing.stages import sizes
from aligned_probing.stages.sizes import Demand, Size
from aligned_probing.storage import Record
from aligned_probing.study import Study

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel

# What a `ModelSpec` says of the weights and of the way that prompts reach them.
SETTINGS = ("kind", "revision", "precision", "template", "skip", "four_bit", "random")


class Model:
    def __init__(self, study: Study, name: str) -> None:
        self.spec = spec = study.model(name)
        self.settings: Record = {key: getattr(spec, key) for key in SETTINGS}
        parts = {"source": spec.source, "adapter": spec.adapter}
        if base := local_base(spec.source):
            parts["base"] = str(base)
        for key, part in parts.items():
            self.settings[key] = study.fingerprints(part) if part and Path(part).is_dir() else part

    def load(self, device: str) -> "LanguageModel":
        from aligned_probing.models import loading

        return loading.load(self.spec, device)

    def demand(self, size: Size, tokens: float, disk_bytes: float = sizes.SMALL_FILE) -> Demand:
        """Of a job that puts so many tokens through the model."""
        spec, billions = self.spec, sizes.billions(self.spec)
        # Twice the weights, which is also what float32 takes on a CPU.
        megabytes = billions * 2000 * (4 if spec.precision == "float32" else 2)
        megabytes += 2 * size.state_bytes(spec) / size.shards / 1e6
        rate = 10e12 if spec.precision == "float32" or spec.four_bit else 20e12  # FLOP/s
        minutes = billions * (1 + 2e9 * tokens / rate / 60)
        return Demand(size.cards_per_model, 0, megabytes, minutes, disk_bytes)


model_of = cache(Model)
