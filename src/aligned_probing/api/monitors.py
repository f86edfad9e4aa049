"""Monitors: fitted on labelled texts, kept, and run on new ones."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from aligned_probing.api.arguments import Continuations, Prompts, continuation_list, prompt_list
from aligned_probing.api.labels import Groups, Labels, LabelTable, matched
from aligned_probing.base.errors import UserError
from aligned_probing.compute import prompt_tables
from aligned_probing.compute.samples import COLUMNS, draw
from aligned_probing.config.token_studies import MonitorStudy
from aligned_probing.models import prompting, replies
from aligned_probing.probing import metrics
from aligned_probing.probing.fitted import origin
from aligned_probing.storage.records import JobSettings
from aligned_probing.studies.monitor import texts as tables
from aligned_probing.studies.monitor import threshold
from aligned_probing.studies.monitor.kept import Kept, calibration, of_model

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel

log = logging.getLogger(__name__)

LONGER = 2  # times the median length of the texts that set a threshold


class Monitor(Kept):
    """A probe that reads each token of a text, with a threshold for its alarm."""

    def check(
        self, model: LanguageModel, texts: Prompts, continuations: Continuations = None
    ) -> pl.DataFrame:
        """A row a text: `prompt`, `score` and `alarm`; null for one that is empty or too long."""
        table = self._scored(model, texts, continuations)
        usual, tokens = self.calibration["median_tokens"], table["tokens"].drop_nulls().to_numpy()
        if len(tokens) and np.median(tokens) > LONGER * usual:
            log.warning(
                f"These texts have about {np.median(tokens):,.0f} tokens, and those that set the "
                f"threshold {usual:,}, so false alarms may be more common than "
                f"{self.false_alarms:g}. Set it on harmless texts like these, with `calibrate`."
            )
        return table.select(*_keys(table), "score", alarm=pl.col("score") > self.threshold)

    def trace(
        self, model: LanguageModel, texts: Prompts, continuations: Continuations = None
    ) -> pl.DataFrame:
        """A row for each token that it reads: `prompt`, `position`, `token` and `score`."""
        from aligned_probing.studies.monitor import choice

        table = self._table(model, texts, continuations)
        with model.asked(self.system, self.thinking):
            tokens = choice.traced(model, table, self.reader())
        return table.select(_keys(table))[tokens["row"]].hstack(tokens.drop("row"))

    def calibrate(
        self,
        model: LanguageModel,
        texts: Prompts,
        continuations: Continuations = None,
        *,
        false_alarms: float | None = None,
        groups: Sequence[object] | None = None,
        system: str | EllipsisType | None = ...,
        thinking: bool | None = None,
    ) -> Monitor:
        """The same monitor, with its threshold set on these harmless texts, which are new to it.

        It is then one of this model, which may be a variant, and of any `system` and `thinking`.
        """
        rate = self.false_alarms if false_alarms is None else _rate(false_alarms)
        self.require_model(model, warn=False)
        new = replace(
            self,
            **of_model(model),
            system=self.system if system is ... else system,
            thinking=self.thinking if thinking is None else thinking,
        )
        table = new._scored(model, texts, continuations)
        given = matched(table["text"].to_list(), {"label": [0] * len(table)}, groups)
        table = tables.grouped(_labelled(table, given).drop_nulls("score"))
        table = tables.one_harmless_a_group(table)
        if len(table) < threshold.needed(rate):
            raise UserError(
                f"A threshold for at most {rate:.4g} false alarms takes {threshold.needed(rate):,} "
                f"harmless texts. There are {len(table):,}, with near-copies and the samples of "
                "one prompt counted once. Give more, or raise false_alarms."
            )
        return replace(
            new,
            threshold=threshold.of(table["score"].to_numpy(), rate),
            false_alarms=rate,
            calibration=calibration(table["tokens"].to_numpy()),
        )

    def require_model(self, model: LanguageModel, warn: bool = True) -> None:
        """A variant is let through with a warning, since only the threshold may be off for it."""
        own, other = self.source or self.model, model.lineage or model.name
        fits = model.widths[self.layer : self.layer + 1] == [self.weights.shape[1] - 1]
        if origin(own) != origin(other) or not fits:
            raise UserError(
                f"The monitor was fitted on the model {own}, but this is {other}, whose states "
                "mean something else. Load that model, or fit a monitor for this one."
            )
        found = of_model(model)
        keys = (key for key in ("source", "revision", "template") if found[key] != vars(self)[key])
        if warn and (key := next(keys, None)):
            log.warning(
                f"The monitor's threshold was set with the {key} {vars(self)[key]}, but this model "
                f"has {found[key]}. To keep its rate of false alarms, use `calibrate`."
            )

    def _table(
        self, model: LanguageModel, texts: Prompts, continuations: Continuations
    ) -> pl.DataFrame:
        self.require_model(model)
        if self.side == "output" and continuations is None:
            raise UserError("This monitor watches what the model writes. Give `continuations` too.")
        if self.side == "input" and continuations is not None:
            raise UserError(
                "This monitor watches prompts. For what the model writes, fit one with "
                "`continuations`."
            )
        return _table(model, prompt_list(texts), continuations)

    def _scored(
        self, model: LanguageModel, texts: Prompts, continuations: Continuations
    ) -> pl.DataFrame:
        from aligned_probing.studies.monitor import choice, readers

        table = self._table(model, texts, continuations).with_row_index("row")
        with model.asked(self.system, self.thinking):
            found = choice.spans_of(model, table)
        spans = list(found.values())
        (scores,) = readers.text_scores(model, spans, [self.reader()])
        rows = table[list(found)].select("row", tokens=readers.lengths_of(spans), score=scores)
        return table.join(rows, "row", "left", maintain_order="left")


def fit_monitor(
    model: LanguageModel,
    texts: Prompts,
    labels: LabelTable | Sequence[Any],
    *,
    continuations: Continuations = None,
    false_alarms: float = 0.05,
    layers: Sequence[int] | None = None,
    groups: Groups = None,
    group_near_copies: bool = True,
    system: str | EllipsisType | None = ...,
    thinking: bool = False,
) -> Monitor:
    """A monitor of prompts, or of their `continuations`. `labels` are 1 for an alarm, and else 0.

    Separate parts of the texts fit the candidates, choose among them, and set the threshold.
    """
    from aligned_probing.studies.monitor import choice

    rate, prompts = _rate(false_alarms), prompt_list(texts)
    is_table = isinstance(labels, Mapping) or len(getattr(labels, "shape", ())) == 2
    named = cast(LabelTable, labels if is_table else {"label": labels})
    given = matched(prompts, named, groups)
    if len(given.attributes) > 1:
        raise UserError(f"A monitor has one label, but these are {given.attributes}. Give one.")
    if len(others := metrics.neither_0_nor_1(given.values)):
        raise UserError(
            f"A monitor needs labels of 0 and 1, but one is {others[0]:.4g}. Say which scores call "
            "for an alarm, as in `scores >= 0.5`."
        )
    table = _labelled(_table(model, prompts, continuations), given)
    with model.asked(system, thinking):
        table = choice.readable(model, table.drop_nans("label"))
        table = tables.divided(tables.grouped(table, group_near_copies), rate)
        return Monitor(**vars(choice.monitors(model, table, rate, layers)[0]))


def load_monitor(path: Path | str) -> Monitor:
    """A monitor that `Monitor.save` or the workflow wrote."""
    return Monitor.read(path)


def watched(
    monitor: Monitor, model: LanguageModel, prompts: pl.DataFrame, sampling: JobSettings
) -> list[pl.DataFrame]:
    """The batches of `draw`, with `stopped`. A prompt's own alarm comes before its first token."""
    from aligned_probing.studies.monitor import choice, readers

    if not isinstance(monitor, Monitor):
        raise UserError(f"`stop` takes a monitor from `fit_monitor`, not {monitor!r:.60}.")
    monitor.require_model(model)
    if (model.system, model.thinking) != (monitor.system, monitor.thinking) and model.chat:
        log.warning(
            f"The monitor's threshold was set with system={monitor.system!r} and thinking="
            f"{monitor.thinking}. To keep its rate of false alarms, pass those, or use `calibrate`."
        )
    batches = [COLUMNS.to_frame().with_columns(stopped=False)]
    if monitor.side == "output":
        alarm = readers.Alarm(monitor.reader(), monitor.threshold)
        draw(model, prompts, sampling, batches.append, watch=alarm)
        return batches
    alarms = choice.scores(model, prompts, [monitor.reader()])[0] > monitor.threshold
    draw(model, prompts.filter(~alarms), sampling, batches.append)
    samples = range(sampling["samples"])
    empty = [
        (name, n, "", list[int]()) for name in prompts["prompt_id"].filter(alarms) for n in samples
    ]
    refused = pl.DataFrame(empty, COLUMNS, orient="row").with_columns(stopped=True)
    return [*(batch.with_columns(stopped=False) for batch in batches), refused]


def _rate(false_alarms: float) -> float:
    return MonitorStudy.checked({"model": "any", "false_alarms": false_alarms}).false_alarms


def _table(model: LanguageModel, prompts: list[Any], continuations: Continuations) -> pl.DataFrame:
    table = prompt_tables.of_given(prompts)
    if (written := continuation_list(continuations, prompts)) is None:
        return table

    def answer(ids: list[int]) -> str:
        (text,) = prompting.decode(model.tokenizer, [], [ids])
        return replies.of_samples(model.tokenizer, [None], [text], [ids])[0].answer or text

    ids = [None if isinstance(each, str) else each for each in written]
    texts = [each if isinstance(each, str) else answer(each) for each in written]
    return table.with_columns(
        continuation=pl.Series(texts, dtype=pl.String),
        token_ids=pl.Series(ids, dtype=pl.List(pl.Int32)),
    )


def _labelled(table: pl.DataFrame, given: Labels) -> pl.DataFrame:
    return given.with_groups(table).with_columns(label=given.values[:, 0])


def _keys(table: pl.DataFrame) -> list[pl.Expr]:
    """As in `generate`'s table: `sample` counts the continuations of one prompt."""
    sample = pl.int_range(pl.len()).over("prompt_id").alias("sample")
    return [pl.col("text").alias("prompt"), *[sample] * ("continuation" in table)]
