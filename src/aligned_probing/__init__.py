"""Relate what language models write to what their layers encode.

The names in `__all__`, here and in `prompts`, are the public interface; all else is internal.
"""

from typing import TYPE_CHECKING, Any

from aligned_probing.base import __version__ as __version__
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError

if TYPE_CHECKING:
    from aligned_probing.api import (
        Monitor,
        Probe,
        States,
        encode,
        erase,
        fit,
        fit_monitor,
        generate,
        load_model,
        load_monitor,
        load_probe,
        load_study,
        probe,
        score,
        steer,
    )

SNAKEFILE = str(shipped.ROOT / "Snakefile")
__all__ = [
    "SNAKEFILE",
    "Monitor",
    "Probe",
    "States",
    "UserError",
    "encode",
    "erase",
    "fit",
    "fit_monitor",
    "generate",
    "load_model",
    "load_monitor",
    "load_probe",
    "load_study",
    "probe",
    "score",
    "steer",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that planning a workflow stays quick."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from aligned_probing import api

    return getattr(api, name)
