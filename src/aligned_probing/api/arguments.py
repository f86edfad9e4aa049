"""What the functions of the interface do with their arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aligned_probing import config
from aligned_probing.errors import UserError


def checked_config(**settings: Any) -> config.Config:
    """Arguments that are config keys too get the config's defaults and its errors."""
    return config.resolve(overrides={"models": ["none"], **settings})


def text_list(texts: Sequence[Any]) -> list[Any]:
    if isinstance(texts, str):
        raise UserError("Give a list of texts, not one text.")
    return ["" if text is None else text for text in texts]


def best_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
