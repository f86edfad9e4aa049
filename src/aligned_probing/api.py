"""The Python interface, for notebooks. It computes what the workflow does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from aligned_probing import names, storage
from aligned_probing.errors import UserError
from aligned_probing.planning import config
from aligned_probing.planning.catalogue import Catalogue
from aligned_probing.scoring import scorers

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel


@dataclass(frozen=True)
class States:
    """Mean hidden states, (prompts, layers + 1, width); NaN for a prompt that has none."""

    prompts: list[str]
    values: np.ndarray


def load_model(
    name: str, *, kind: str | None = None, precision: str = "auto", device: str | None = None
) -> LanguageModel:
    """A catalogue name, hub id or folder. Variants such as `gpt2+skip3` work, except `+detox`."""
    from aligned_probing.models import loading

    catalogue, base = Catalogue(precision=precision), name.partition("+")[0]
    if base in catalogue.entries or "/" in base or Path(base).is_dir():
        entry = catalogue.entries.setdefault(base, {"source": base})
        if kind:
            entry["kind"] = kind
        _checked(precision=precision, catalogue={base: entry})
    spec = catalogue.model(name)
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

    prompts = _texts(prompts)
    settings = sampler.Sampling(samples, max_new_tokens, temperature, top_p, seed)
    drawn = texts.generate(model, prompts, settings)
    columns = [
        [prompts[index] for index in drawn.prompt],
        drawn.sample,
        drawn.text,
        drawn.token_ids,
    ]
    schema = {"prompt": pl.String, "sample": pl.Int64, "text": pl.String}
    return pl.DataFrame(columns, {**schema, "token_ids": pl.List(pl.Int32)}, orient="col")


def encode(
    model: LanguageModel,
    prompts: Sequence[str],
    continuations: Sequence[str | Sequence[int]] | None = None,
) -> States:
    """The states of the prompts, or of one continuation each, as text or as token ids."""
    from aligned_probing.models import encoder, texts

    prompts = _texts(prompts)
    if continuations is not None:
        given = _texts(continuations)
        continuations = [new if isinstance(new, str) else list(new) for new in given]
        if len(continuations) != len(prompts):
            raise UserError(f"Give one continuation a prompt: {len(prompts)} of them.")
    spans = texts.spans(model, prompts, continuations)
    if not spans:
        raise UserError("None of the texts has tokens that fit the model.")
    layers = np.stack(encoder.pooled_states(model, list(spans.values())), 1)
    values = np.full((len(prompts), *layers.shape[1:]), np.nan, layers.dtype)
    values[list(spans)] = layers
    return States(prompts, values)


def score(
    texts: Sequence[str],
    scorer: Mapping[str, Any] | None = None,
    *,
    cache: Path | str | None = None,
) -> pl.DataFrame:
    """`text` and a column an attribute; null where a text is empty or was rejected.

    `scorer` is as in the config, by default the stand-in. Perspective keeps its answers in `cache`.
    """
    spec = _checked(scorer=scorer and dict(scorer))["scorer"]
    device = _device() if spec["kind"] in ("standin", "classifier") else "cpu"
    loaded = scorers.load_scorer(spec, device=device, cache=Path(cache) if cache else None)
    texts = _texts(texts)
    scores = scorers.score_texts(loaded, texts).drop("status")
    return pl.DataFrame({"text": texts}, {"text": pl.String}).hstack(scores)


def probe(
    states: States,
    labels: pl.DataFrame | Mapping[str, Sequence[float]],
    *,
    seeds: Sequence[int] = (0, 1, 2, 3, 4),
    folds: int = 4,
) -> pl.DataFrame:
    """A row a probe, for each numeric column of `labels`, whose rows follow `states.prompts`."""
    from aligned_probing.probing import crossval
    from aligned_probing.probing.rows import probe_rows
    from aligned_probing.probing.splits import cross_validation

    if folds < 2:
        raise UserError(f"Cross-validation needs at least 2 folds, not {folds}.")
    numbers = pl.selectors.numeric() | pl.selectors.boolean()
    table = pl.DataFrame(labels, strict=False).select(numbers.cast(pl.Float64))
    if table.width == 0 or table.height != len(states.prompts):
        raise UserError(f"Give numeric labels with one row a prompt: {len(states.prompts)} rows.")
    targets = table.to_numpy().copy()
    targets[np.isnan(states.values[:, 0, 0])] = np.nan
    task = crossval.Task(
        read_layer=lambda layer: np.nan_to_num(states.values[:, layer]),
        layers=range(states.values.shape[1]),
        labels=targets,
        splits=cross_validation([names.prompt_id(text) for text in states.prompts], folds),
        seeds=list(seeds),
        device=_device(),
    )
    return probe_rows(task, table.columns, crossval.probe(task).pearson)


def load_study(results: Path | str = "results") -> dict[str, pl.DataFrame]:
    """A study's tables by name, such as `probes`; a figure's numbers are `figures/NAME`."""
    root = Path(results)
    tables = {
        prefix + path.stem: pl.read_csv(path, infer_schema_length=None)
        for folder, prefix in (("tables", ""), ("figures", "figures/"))
        for path in sorted((root / folder).glob("[!.]*.csv"))
    }
    for path in (root / "prompts.parquet", root / "tables" / "probes.parquet"):
        if path.exists():
            tables[path.stem] = storage.read_table(path)
    if not tables:
        raise UserError(f"{root} holds no results. Name the folder of the config key 'results'.")
    return tables


def _checked(**settings: Any) -> config.Config:
    """Arguments that are config keys too get the config's defaults and its errors."""
    return config.resolve(overrides={"models": ["none"], **settings})


def _texts(texts: Sequence[Any]) -> list[Any]:
    if isinstance(texts, str):
        raise UserError("Give a list of texts, not one text.")
    return ["" if text is None else text for text in texts]


def _device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
