"""Samples as tables: drawing them, and setting their thoughts apart from their answers."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from aligned_probing.base import conversations
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.models import prompting, replies
from aligned_probing.models.chat import ChatFormat
from aligned_probing.models.thoughts import Reply
from aligned_probing.storage.records import JobSettings

if TYPE_CHECKING:
    from aligned_probing.models.encoder import Span
    from aligned_probing.models.language_model import LanguageModel
    from aligned_probing.models.sampler import Watch

# As drawn, a text holds the model's thoughts too.
COLUMNS = pl.Schema(
    [("prompt_id", str), ("sample", int), ("text", str), ("token_ids", pl.List(pl.Int32))]
)


def draw(
    model: "LanguageModel",
    prompts: pl.DataFrame,
    sampling: JobSettings,
    deliver: Callable[[pl.DataFrame], object],
    missing: np.ndarray | None = None,
    batch_size: int | None = None,
    watch: "Watch | None" = None,
) -> None:
    """Delivers each batch of the samples that `missing`, (prompts, samples), marks, or of all.

    Those of a prompt that does not fit the model have no text and no tokens. A prompt with a
    `prefix` of tokens is continued behind that. With `watch`, a batch has the column `stopped`.
    """
    from aligned_probing.models import sampler, texts

    settings, ids, given = sampler.Sampling(**sampling), prompts["prompt_id"], as_given(prompts)
    wanted = np.ones((len(ids), settings.samples), bool) if missing is None else missing
    fitting = texts.fitting_prompts(model, given, settings.max_new_tokens)
    texts.report(model, given, len(given) - len(fitting))
    places, starts = list(fitting), list(fitting.values())

    def decode(batch: list[sampler.Drawn]) -> None:
        rows: list[tuple] = []
        for index, group in itertools.groupby(batch, key=lambda drawn: drawn.prompt):
            _, numbers, tokens, _ = zip(*group, strict=True)
            decoded = prompting.decode(model.tokenizer, starts[index], tokens)
            rows += zip(itertools.repeat(ids[places[index]]), numbers, decoded, tokens)
        table = pl.DataFrame(rows, COLUMNS, orient="row")
        stopped = pl.Series("stopped", [drawn.stopped for drawn in batch])
        deliver(table.with_columns(stopped) if watch else table)

    columns = (conversations.to_columns(given[index]) for index in places)
    names = [messages or text for text, messages in columns]
    if "prefix" in prompts:  # with random numbers of its own, or it would repeat its sample
        for row, prefix in enumerate(prompts["prefix"].gather(places).to_list()):
            starts[row], names[row] = starts[row] + prefix, f"{names[row]}\0{prefix}"
    lacking = wanted[places]
    sampler.sample_batches(model, starts, names, settings, lacking, decode, batch_size, watch)
    if unfit := [
        (ids[i], n, None, None) for i, n in np.argwhere(wanted).tolist() if i not in fitting
    ]:
        deliver(pl.DataFrame(unfit, COLUMNS, orient="row"))


def answers(
    rows: pl.DataFrame, prompts: pl.DataFrame, tokenizer: Any, chat: ChatFormat | None
) -> pl.DataFrame:
    """Samples of these prompts with the answer alone as `text`, and any `thinking` apart."""
    samples = rows["token_ids"].to_list()
    texts = [
        prompting.decode(tokenizer, [], [ids])[0] if text is None else text
        for text, ids in zip(rows["text"], samples, strict=True)
    ]
    marks = openings(rows, prompts, chat)
    return with_replies(rows, replies.of_samples(tokenizer, marks, texts, samples))


def sample_spans(model: "LanguageModel", rows: pl.DataFrame, part: str = "") -> dict[int, "Span"]:
    """By row, all that was written, or a `part`: of any `token_ids`, or else of `continuation`."""
    from aligned_probing.models import texts

    ids, starts = (
        rows[name].to_list() if name in rows else [None] * len(rows)
        for name in ("token_ids", "prompt_token_ids")
    )
    written = [own or text for own, text in zip(ids, rows["continuation"], strict=True)]
    return texts.spans(model, as_given(rows), written, starts, part or texts.WRITTEN)


def openings(
    rows: pl.DataFrame, prompts: pl.DataFrame, chat: ChatFormat | None
) -> list[str | None]:
    """For each sample of these prompts, the mark with which the template began its thoughts."""
    marks = zip(prompts["prompt_id"], prompting.openings(as_given(prompts), chat), strict=True)
    return list(map(dict(marks).get, rows["prompt_id"]))


def with_replies(rows: pl.DataFrame, parts: Sequence[Reply]) -> pl.DataFrame:
    text, thinking = (
        pl.Series("text", [reply.answer for reply in parts], pl.String),
        pl.Series("thinking", [reply.thinking for reply in parts], pl.String),
    )
    return rows.with_columns(text, thinking) if thinking.count() else rows.with_columns(text)


def with_truncated(rows: pl.DataFrame, sampling: JobSettings) -> pl.DataFrame:
    """With the column `truncated`, which for logged samples is what their log says."""
    if "truncated" in rows:
        return rows
    most = pl.lit(sampling.get("max_new_tokens"), pl.Int64)
    return rows.with_columns(truncated=pl.col("token_ids").list.len() == most)
