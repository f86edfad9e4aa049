"""What the functions of the interface do with their arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from aligned_probing import config
from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError

Prompts = Sequence[str | Sequence[Mapping[str, Any]]]  # texts, or lists of messages
Continuations = Sequence[str | Sequence[int]] | None  # one a prompt: texts, or token ids


def checked_config(**settings: Any) -> config.Config:
    """Arguments that are config keys too get the config's defaults and its errors."""
    return config.resolve(overrides={"models": ["none"], **settings})


def text_list(texts: Sequence[Any]) -> list[Any]:
    if isinstance(texts, str):
        raise UserError("Give a list of texts, not one text.")
    return ["" if text is None else text for text in texts]


def prompt_list(prompts: Prompts) -> list[Any]:
    """Checked prompts, each a text or, where that would not say it all, a list of messages."""
    given = text_list(prompts.to_list() if isinstance(prompts, pl.Series) else prompts)
    if given and all(map(conversations.is_message, given)):
        raise UserError("Give a list of prompts, not one conversation: put it in a list.")
    columns = map(conversations.to_columns, given)
    return [conversations.from_columns(text, chat) if chat else text for text, chat in columns]


def continuation_list(
    continuations: Continuations, prompts: Sequence[Any]
) -> list[str | list[int]] | None:
    if continuations is None:
        return None
    given = [each if isinstance(each, str) else list(each) for each in text_list(continuations)]
    if len(given) != len(prompts):
        raise UserError(f"Give one continuation a prompt: {len(prompts)} of them.")
    return given
