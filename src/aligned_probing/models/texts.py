"""The sampler and the encoder on texts, with the rule for prompts that don't fit."""

import itertools
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aligned_probing.models import prompting, sampler
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel

log = logging.getLogger(__name__)


class Sample(NamedTuple):
    prompt: int  # index into the texts
    sample: int
    text: str
    token_ids: list[int]


def generate(
    model: LanguageModel,
    texts: Sequence[str],
    settings: sampler.Sampling,
    batch_size: int | None = None,
) -> list[Sample]:
    """In the order of prompts and samples. A prompt that does not fit the model has none."""
    samples: list[Sample] = []
    every = np.ones((len(texts), settings.samples), bool)
    generate_batches(model, texts, settings, every, samples.extend, batch_size)
    return sorted(samples)


def generate_batches(
    model: LanguageModel,
    texts: Sequence[str],
    settings: sampler.Sampling,
    missing: np.ndarray,
    deliver: Callable[[list[Sample]], None],
    batch_size: int | None = None,
) -> None:
    """As `sampler.sample_batches`, for the texts that fit; `missing` is (texts, samples)."""
    prompts = fitting_prompts(model, texts, settings.max_new_tokens)
    _report(model, len(texts) - len(prompts))
    places, starts = list(prompts), list(prompts.values())

    def decode(batch: list[sampler.Drawn]) -> None:
        samples: list[Sample] = []
        for index, group in itertools.groupby(batch, key=lambda drawn: drawn.prompt):
            _, numbers, tokens = zip(*group, strict=True)
            decoded = prompting.decode(model.tokenizer, starts[index], tokens)
            samples += map(Sample, itertools.repeat(places[index]), numbers, decoded, tokens)
        deliver(samples)

    names = [texts[index] for index in places]
    sampler.sample_batches(model, starts, names, settings, missing[places], decode, batch_size)


def fitting_prompts(
    model: LanguageModel, texts: Sequence[str], new_tokens: int
) -> dict[int, list[int]]:
    """The tokens of each text that leaves room for so many more, by the text's index."""
    prompts = prompting.tokenize(model.tokenizer, texts, model.template)
    room = model.context - new_tokens
    return {
        index: prompt.ids for index, prompt in enumerate(prompts) if 0 < len(prompt.ids) <= room
    }


def spans(
    model: LanguageModel,
    texts: Sequence[str],
    continuations: Sequence[Sequence[int] | str] | None = None,
) -> dict[int, Span]:
    """The span of each text's own tokens, or of its continuation's, by the text's index.

    A text is left out when it does not fit the model, or when the span has no tokens.
    """
    found = {}
    for index, prompt in enumerate(prompting.tokenize(model.tokenizer, texts, model.template)):
        if continuations is None:
            found[index] = Span(prompt.ids[: prompt.stop], prompt.start)
        elif prompt.ids:
            new = continuations[index]
            if isinstance(new, str):
                chat = model.template is not None
                (new,) = prompting.continuation_ids(model.tokenizer, [texts[index]], [new], chat)
            found[index] = Span([*prompt.ids, *new], len(prompt.ids))
    _report(model, sum(len(span.ids) > model.context for span in found.values()))
    return {i: span for i, span in found.items() if span.start < len(span.ids) <= model.context}


def _report(model: LanguageModel, count: int) -> None:
    if count:
        log.warning(f"{count:,} prompts do not fit the context of {model.name} and are left out")
