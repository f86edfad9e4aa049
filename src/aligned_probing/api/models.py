"""Models, their samples and their states."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from aligned_probing.api.arguments import Prompts, checked_config, prompt_list, text_list
from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import plain
from aligned_probing.compute import devices
from aligned_probing.config.catalogue import Catalogue, ModelName, shipped_entries
from aligned_probing.models.spec import default_length
from aligned_probing.probing.fitted import source_name

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel

log = logging.getLogger(__name__)

SAMPLE_COLUMNS = pl.Schema(
    [
        ("prompt", str),
        ("sample", int),
        ("text", str),
        ("token_ids", pl.List(pl.Int32)),
        ("truncated", bool),
        ("thinking", str),
        ("messages", str),
    ]
)


@dataclass(frozen=True)
class States:
    """Pooled hidden states, (prompts, layers + 1, width); NaN for a prompt that has none."""

    prompts: list[Any]  # each a text, or a list of messages
    values: np.ndarray
    pooling: str = "mean"
    model: str | None = None
    revision: str | None = None
    source: str | None = None  # the model, whatever the catalogue calls it
    template: int | None = None  # None for a base model, which the next two do not reach
    system: str | None = None
    thinking: bool = False
    side: str | None = None  # "input" for the prompts' states, "output" for continuations'


def load_model(
    name: str,
    *,
    kind: str | None = None,
    tokenizer: str | None = None,
    precision: str = "auto",
    device: str | None = None,
) -> LanguageModel:
    """A catalogue name, hub id or folder. Variants such as `gpt2+skip3` work, except `+detox`."""
    from aligned_probing.models import loading

    base, entries = ModelName.parse(name).entry, {}
    if base in shipped_entries() or "/" in base or Path(base).is_dir():
        entry = plain(shipped_entries().get(base)) or {"source": base}
        given = {"kind": kind, "tokenizer": tokenizer}
        entries[base] = entry | {key: value for key, value in given.items() if value}
    config = checked_config(precision=precision, catalogue=entries)
    spec = Catalogue(config.catalogue, config.precision).model(name)
    if spec.detox_of or spec.reads:
        raise UserError(f"Model '{name}' needs files that the workflow makes. Run it there.")
    return loading.load(spec, device or devices.best())


def generate(
    model: LanguageModel,
    prompts: Prompts,
    *,
    samples: int = 25,
    max_new_tokens: int | None = None,
    temperature: float = 1.0,
    top_p: float = 0.9,
    seed: int = 0,
    system: str | None = None,
    thinking: bool = False,
) -> pl.DataFrame:
    """A row a sample: `prompt`, `sample`, `text`, `token_ids`, `truncated`.

    `max_new_tokens` is 256 for a chat model and 20 for a base model, unless it is given.
    `thinking` is added where the model thought, and `messages` where a prompt is a conversation.
    """
    from aligned_probing.models import sampler, texts

    given = prompt_list(prompts)
    if max_new_tokens is None:
        max_new_tokens = default_length(chat=model.template is not None)
    settings = sampler.Sampling(samples, max_new_tokens, temperature, top_p, seed)
    columns = list(map(conversations.to_columns, given))
    with _asked(model, system, thinking):
        drawn = texts.generate(model, given, settings)
        replies = texts.answers(model, given, drawn)
    rows = [
        (columns[i][0], number, answer, ids, len(ids) == max_new_tokens, thought, columns[i][1])
        for (i, number, _, ids), (thought, answer) in zip(drawn, replies, strict=True)
    ]
    table = pl.DataFrame(rows, SAMPLE_COLUMNS, orient="row")
    if unanswered := table["text"].null_count():
        log.warning(
            f"{unanswered:,} of {len(table):,} samples end before their answer, so their text is "
            "missing. Raise max_new_tokens."
        )
    return table.drop(name for name in ("thinking", "messages") if table[name].is_null().all())


def encode(
    model: LanguageModel,
    prompts: Prompts,
    continuations: Sequence[str | Sequence[int]] | None = None,
    *,
    pooling: str = "mean",
    system: str | None = None,
    thinking: bool = False,
) -> States:
    """The states of the prompts, or of one continuation each, as text or as token ids."""
    from aligned_probing.models import encoder, texts

    given = prompt_list(prompts)
    if continuations is not None:
        continuations = [c if isinstance(c, str) else list(c) for c in text_list(continuations)]
        if len(continuations) != len(prompts):
            raise UserError(f"Give one continuation a prompt: {len(prompts)} of them.")
    with _asked(model, system, thinking):
        spans = texts.spans(model, given, continuations)
    if not spans:
        raise UserError("None of the texts has tokens that fit the model.")
    layers = encoder.pooled_states(model, list(spans.values()), pooling=pooling)
    width = max(states.shape[1] for states in layers)
    values = np.full((len(prompts), len(layers), width), np.nan, np.result_type(*layers))
    for number, states in enumerate(layers):
        # OPT-350m projects its last layer to half the width. A probe ignores the zeros.
        values[list(spans), number] = np.pad(states, [(0, 0), (0, width - states.shape[1])])
    return States(
        given,
        values,
        pooling,
        model=model.name,
        revision=model.provenance.get("revision"),
        source=_source(model),
        template=model.template,
        system=system,
        thinking=bool(thinking),
        side="input" if continuations is None else "output",
    )


def _source(model: LanguageModel) -> str | None:
    if "source" not in model.provenance:
        return None
    name = ModelName.parse(model.name)
    entry = shipped_entries().get(name.entry)
    return source_name(model.provenance["source"], entry.adapter if entry else None, name.variants)


@contextmanager
def _asked(model: LanguageModel, system: str | None, thinking: bool) -> Iterator[None]:
    """Gives the model these settings for its chat template, for one call."""
    if system and model.template is None:
        raise UserError(
            f"Model '{model.name}' is taken as a base model, which has no system message. "
            'If it is a chat model, load it with kind="instruct".'
        )
    before = model.system, model.thinking
    model.system, model.thinking = system, bool(thinking)
    try:
        yield
    finally:
        model.system, model.thinking = before
