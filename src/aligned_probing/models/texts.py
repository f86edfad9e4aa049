"""The sampler and the encoder on texts, with the rule for prompts that don't fit."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from aligned_probing.models import prompting, sampler
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Generations:
    """Parallel lists, an entry a sample. A prompt that does not fit the model has none."""

    prompt: list[int]  # index into the texts
    sample: list[int]
    text: list[str]
    token_ids: list[list[int]]
    too_long: int
    special_tokens: int


def generate(
    model: LanguageModel,
    texts: Sequence[str],
    settings: sampler.Sampling,
    batch_size: int | None = None,
) -> Generations:
    prompts = prompting.tokenize(model.tokenizer, texts, model.template)
    room = model.context - settings.max_new_tokens
    fitting = [index for index, prompt in enumerate(prompts) if 0 < len(prompt.ids) <= room]
    _report(model, len(texts) - len(fitting))
    starts = [prompts[index].ids for index in fitting]
    drawn = sampler.sample(model, starts, [texts[i] for i in fitting], settings, batch_size)
    return Generations(
        prompt=[index for index in fitting for _ in range(settings.samples)],
        sample=list(range(settings.samples)) * len(fitting),
        text=[
            text
            for start, samples in zip(starts, drawn, strict=True)
            for text in prompting.decode(model.tokenizer, start, samples)
        ],
        token_ids=[ids for samples in drawn for ids in samples],
        too_long=len(texts) - len(fitting),
        special_tokens=sum(prompt.spells_special for prompt in prompts),
    )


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
                new = prompting.continuation_ids(model.tokenizer, texts[index], new, chat)
            found[index] = Span([*prompt.ids, *new], len(prompt.ids))
    _report(model, sum(len(span.ids) > model.context for span in found.values()))
    return {i: span for i, span in found.items() if span.start < len(span.ids) <= model.context}


def _report(model: LanguageModel, count: int) -> None:
    if count:
        log.warning(f"{count:,} prompts do not fit the context of {model.name} and are left out")
