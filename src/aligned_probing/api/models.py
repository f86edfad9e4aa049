"""Models, their samples and their states."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from aligned_probing.api.arguments import (
    Continuations,
    Prompts,
    checked_config,
    continuation_list,
    prompt_list,
)
from aligned_probing.api.monitors import Monitor, watched
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.base.names import POOLINGS
from aligned_probing.base.settings import plain
from aligned_probing.compute import devices, prompt_tables
from aligned_probing.compute.samples import COLUMNS, answers, draw, with_truncated
from aligned_probing.config.catalogue import Catalogue, ModelName, shipped_entries
from aligned_probing.config.models import CatalogueEntry, Generation
from aligned_probing.models.spec import default_length
from aligned_probing.probing.states import States

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel

log = logging.getLogger(__name__)

System = str | EllipsisType | None  # left out, it is the one that the model was loaded with


def load_model(
    name: str, *, precision: str = "auto", device: str | None = None, **entry: Any
) -> LanguageModel:
    """A catalogue name, hub id or folder. Variants such as `gpt2+skip3` work, except `+detox`.

    `entry` takes the keys of a catalogue entry, such as `kind`, `revision` or `adapter`. They are
    laid over the shipped entry of that name, unless `source` makes it another model. `family` and
    `generations` are checked too, but only a study has a use for them.
    """
    from aligned_probing.models import loading

    base, entries = ModelName.parse(name).entry, {}
    given = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in entry.items()
        if value is not None or key not in CatalogueEntry.model_fields
    }
    if "source" in given:
        entries[base] = given
    elif base in shipped_entries() or "/" in base or Path(base).is_dir():
        known = plain(shipped_entries().get(base)) or {"source": base}
        if "adapter" in given:  # it may make a chat model, so the kind is found anew
            known.pop("kind", None)
        entries[base] = known | given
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
    system: System = ...,
    thinking: bool = False,
    stop: Monitor | None = None,
) -> pl.DataFrame:
    """A row a sample: `prompt`, `sample`, `text`, `token_ids`, `truncated`.

    `max_new_tokens` is 256 for a chat model and 20 for a base model, unless it is given.
    `thinking` is added where the model thought, and `messages` where a prompt is a conversation.
    With a monitor as `stop`, a sample ends at its first alarm, and `stopped` says which did.
    """
    given = prompt_tables.of_given(prompt_list(prompts))
    # A prompt may be given twice, so its place stands for it.
    given = given.with_columns(prompt_id=pl.int_range(pl.len()).cast(pl.String))
    if max_new_tokens is None:
        max_new_tokens = default_length(chat=model.template is not None)
    lot = {"temperature": temperature, "top_p": top_p, "seed": seed}
    checked = Generation.checked({"samples": samples, "max_new_tokens": max_new_tokens, **lot})
    settings, batches = checked.sampling(), [COLUMNS.to_frame()]
    with model.asked(system, thinking):
        if stop is None:
            draw(model, given, settings, batches.append)
        else:
            batches += watched(stop, model, given, settings)
        rows = with_truncated(pl.concat(batches, how="diagonal").drop_nulls("token_ids"), settings)
        rows = answers(rows.sort("sample"), given, model.tokenizer, model.chat)
    table = given.rename({"text": "prompt"}).join(rows, "prompt_id", maintain_order="left_right")
    by_itself = table if stop is None else table.filter(~pl.col("stopped"))
    if unanswered := by_itself["text"].null_count():
        log.warning(
            f"{unanswered:,} of {len(table):,} samples end before their answer, so their text is "
            "missing. Raise max_new_tokens."
        )
    rare = [name for name in ("thinking", "messages") if name in table and table[name].count()]
    return table.select("prompt", "sample", "text", "token_ids", "truncated", "^stopped$", *rare)


def encode(
    model: LanguageModel,
    prompts: Prompts,
    continuations: Continuations = None,
    *,
    pooling: str = "mean",
    system: System = ...,
    thinking: bool = False,
) -> States:
    """The states of the prompts, or of one continuation each, as text or as token ids."""
    from aligned_probing.models import encoder, texts

    given = prompt_list(prompts)
    if pooling not in POOLINGS:
        raise UserError(f"There is no pooling '{pooling}'. {nearest(pooling, POOLINGS)}")
    with model.asked(system, thinking):
        spans = texts.spans(model, given, continuation_list(continuations, given), part=pooling)
    if pooling == "thinking" and not (spans and continuations is not None):
        raise UserError(
            "The pooling `thinking` needs continuations with thoughts. Give the `token_ids` of "
            "`generate(..., thinking=True)`, and pass thinking=True here too."
        )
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
        source=model.lineage,
        template=model.template,
        system=model.system if system is ... else system,
        thinking=bool(thinking),
        side="input" if continuations is None else "output",
    )
