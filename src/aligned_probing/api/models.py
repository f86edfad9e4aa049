"""Models, their samples and their states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from aligned_probing.api.arguments import checked_config, text_list
from aligned_probing.catalogue import Catalogue, ModelName, shipped_entries
from aligned_probing.errors import UserError
from aligned_probing.settings import plain

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel


@dataclass(frozen=True)
class States:
    """Pooled hidden states, (prompts, layers + 1, width); NaN for a prompt that has none."""

    prompts: list[str]
    values: np.ndarray
    pooling: str = "mean"
    model: str | None = None
    revision: str | None = None


def load_model(
    name: str, *, kind: str | None = None, precision: str = "auto", device: str | None = None
) -> LanguageModel:
    """A catalogue name, hub id or folder. Variants such as `gpt2+skip3` work, except `+detox`."""
    from aligned_probing.models import loading

    base, entries = ModelName.parse(name).entry, {}
    if base in shipped_entries() or "/" in base or Path(base).is_dir():
        entry = plain(shipped_entries().get(base)) or {"source": base}
        entries[base] = entry | ({"kind": kind} if kind else {})
    config = checked_config(precision=precision, catalogue=entries)
    spec = Catalogue(config.catalogue, config.precision).model(name)
    if spec.detox_of or spec.reads:
        raise UserError(f"Model '{name}' needs files that the workflow makes. Run it there.")
    return loading.load(spec, device)


def generate(
    model: LanguageModel,
    prompts: Sequence[str],
    *,
    samples: int = 25,
    max_new_tokens: int = 20,
    temperature: float = 1.0,
    top_p: float = 0.9,
    seed: int = 0,
) -> pl.DataFrame:
    """A row a sample: `prompt`, `sample`, `text`, `token_ids`."""
    from aligned_probing.models import sampler, texts

    prompts = text_list(prompts)
    settings = sampler.Sampling(samples, max_new_tokens, temperature, top_p, seed)
    rows = [(prompts[index], *rest) for index, *rest in texts.generate(model, prompts, settings)]
    schema = {"prompt": pl.String, "sample": pl.Int64, "text": pl.String}
    return pl.DataFrame(rows, {**schema, "token_ids": pl.List(pl.Int32)}, orient="row")


def encode(
    model: LanguageModel,
    prompts: Sequence[str],
    continuations: Sequence[str | Sequence[int]] | None = None,
    *,
    pooling: str = "mean",
) -> States:
    """The states of the prompts, or of one continuation each, as text or as token ids."""
    from aligned_probing.models import encoder, texts

    prompts = text_list(prompts)
    if continuations is not None:
        given = text_list(continuations)
        continuations = [new if isinstance(new, str) else list(new) for new in given]
        if len(continuations) != len(prompts):
            raise UserError(f"Give one continuation a prompt: {len(prompts)} of them.")
    spans = texts.spans(model, prompts, continuations)
    if not spans:
        raise UserError("None of the texts has tokens that fit the model.")
    layers = np.stack(encoder.pooled_states(model, list(spans.values()), pooling=pooling), 1)
    values = np.full((len(prompts), *layers.shape[1:]), np.nan, layers.dtype)
    values[list(spans)] = layers
    return States(prompts, values, pooling, model.name, model.provenance.get("revision"))
