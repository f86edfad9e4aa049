"""Reads a sample's states and scores its text up to each position, and continues from there."""

import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base import names
from aligned_probing.base.errors import UserError
from aligned_probing.base.progress import Progress
from aligned_probing.compute import samples
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.scorer import StudyScorer, scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.config.study import Study
from aligned_probing.config.token_studies import OnsetStudy
from aligned_probing.evidence import rules
from aligned_probing.evidence.statistics import behavior
from aligned_probing.models import prompting
from aligned_probing.probing import metrics, near_copies, recall, splits
from aligned_probing.stages import prompt_labels, scores
from aligned_probing.storage.paths import Paths
from aligned_probing.storage.records import Facts, JobSettings
from aligned_probing.studies.onset import curve
from aligned_probing.studies.stage import TokenStage, left_out, scores_of

if TYPE_CHECKING:
    from aligned_probing.models.encoder import Span
    from aligned_probing.models.language_model import LanguageModel

# Of a text to score. `draw` is 0 for a prefix, and from 1 on for its new continuations.
PIECES = pl.Schema(
    [("row", int), ("position", int), ("draw", int), ("token_ids", pl.List(pl.Int32))]
)


def files(paths: Paths) -> list[str]:
    return [f"{paths.root}/onset/{name}.parquet" for name in ("predictions", "continuations")]


class OnsetStage(TokenStage):
    task = "onset"
    version = 1 + StoredSamples.version + StudyScorer.version
    model_tasks = ("generations", "states")
    design: OnsetStudy

    def __init__(self, study: Study) -> None:
        super().__init__(study, files(study.paths), "output")
        generation, log = study.config.generation, study.log(self.design.model)
        self.sampling, self.batch_size = generation.sampling(), generation.batch_size
        self.folds, self.size = study.config.probing.folds, Size(study)
        if self.attribute not in self.side.labels:
            self.scorer, self.chosen_prompts = scorer_of(study), self.chosen
        is_drawn = not (log or self.model.spec.reads)  # we cannot continue as another writer would
        self.prefixes = self.design.ceiling.prefixes * (self.by_scorer and is_drawn)
        if study.prompt_side:
            self.inputs["prompt_scores"] = [prompt_labels.with_scores(study)]
        if self.model.spec.layers:
            self.layer(self.model.spec.layers)

    def settings(self) -> JobSettings:
        scorer = self.scorer and self.scorer.settings
        return super().settings() | {"scorer": scorer, "folds": self.folds}

    def layer(self, depth: int) -> int:
        if (layer := self.design.layer or math.ceil(2 * depth / 3)) > depth:
            raise UserError(
                f"Model '{self.design.model}' has no layer {layer}. Give a number from 1 to "
                f"{depth} as studies.onset.layer."
            )
        return layer

    def positions(self, longest: int) -> list[int]:
        given = self.design.positions or curve.usual_positions(longest)
        return [*sorted(position for position in given if position < longest), longest]

    def _each_position(self, texts: int) -> int:
        return texts * (len(self.positions(int(self.sampling["max_new_tokens"]))) - 1)

    def further_samples(self) -> int:
        prefixes = min(self.prefixes, self.size.prompts)
        return self._each_position(prefixes * self.design.ceiling.samples)

    def further_scores(self) -> int:
        texts = min(self.design.texts, self.size.texts) * (1 + self.model.spec.thinking)
        return self.further_samples() + self._each_position(texts)

    def demand(self, size: Size) -> Demand:
        texts, new = min(self.design.texts, size.texts), self.sampling["max_new_tokens"]
        own = self.model.demand(size, (3 * texts + self.further_samples()) * new)
        one_layer = size.state_bytes(self.model.spec) / size.prompts / (self.model.spec.layers or 1)
        scoring = self.scorer.demand(size, self.further_scores()) if self.scorer else Demand()
        return own._replace(
            quota=scoring.quota,
            megabytes=own.megabytes
            + (4 * self._each_position(texts) + 50 * texts) * one_layer / 1e6,
            minutes=own.minutes + scoring.minutes + self._each_position(texts) / 2000,
        )

    def run(self, device: str) -> None:
        from aligned_probing.models import texts
        from aligned_probing.studies.onset import states

        model = self.model.load(device)
        table, facts = self.labelled(model)
        found, own = samples.sample_spans(model, table), texts.spans(model, as_given(table))
        left_out(facts, "the study", len(table) - len(found), "empty or too long for the model")
        table = table[list(found)]
        spans = [  # from the start of the prompt's own text
            span._replace(start=min(own[row].start if row in own else 0, span.start - 1))
            for row, span in found.items()
        ]
        values, folds = table["value"].to_numpy(writable=True), self._folds(table, facts)
        lengths = np.array([span.generated for span in spans])
        positions = self.positions(int(lengths.max()))
        facts["layer"] = self.layer(len(model.layers.blocks))
        ended = (lengths[:, None] < positions) | (np.array(positions) == positions[-1])
        settled = ended & self.by_scorer  # only then does a finished text tell its final score
        written = [span.ids[span.prompt_length :] for span in spans]
        pieces = [
            (row, positions[place], 0, written[row][: positions[place]])
            for row, place in np.argwhere(~settled).tolist()
        ]
        prefixes = pl.DataFrame(pieces, PIECES, orient="row")
        chosen = prefixes.with_columns(table["prompt_id"][prefixes["row"]])
        chosen = chosen.unique(["position", "prompt_id"], keep="first", maintain_order=True)
        chosen = chosen.filter(pl.int_range(pl.len()).over("position") < self.prefixes)
        drawn, chunks = self._continued(model, table, chosen.drop("prompt_id"), device)
        scored = self._scored(model, table, spans, pl.concat([prefixes, drawn]), facts, device)
        facts["chunks"] = facts.get("chunks", {}) | chunks

        embeddings, hidden = states.so_far(model, spans, positions, [0, facts["layer"]])
        of_prompts, tables = self._prompt_scores(table), []
        progress = Progress(len(positions), "positions")
        for place, position in enumerate(positions):
            rows = scored.filter(position=position, draw=0)
            so_far = np.full((len(table), 2), np.nan)
            so_far[rows["row"].to_numpy()] = rows["score", "of_thoughts"].to_numpy()
            visible = np.column_stack([of_prompts, so_far, ended[:, place]])
            features = states.at(hidden, place), states.at(embeddings, place), visible
            predicted = curve.predictions(*features, values, settled[:, place], folds, device)
            keys = table.select("prompt_id", "sample", position=position, ended=ended[:, place])
            tables.append(keys.hstack(predicted))
            progress.advance()
        record = self.record(facts)
        storage.write_table(pl.concat(tables), self.outputs[0], record)
        own_endings = chosen.with_columns(score=table["value"][chosen["row"]])
        endings = pl.concat([own_endings, scored.filter(pl.col("draw") > 0)], how="diagonal")
        endings = endings.select("position", "row", "draw", "text", "score")
        endings = endings.with_columns(table["prompt_id"][endings["row"]])
        storage.write_table(endings.sort("position", "row", "draw"), self.outputs[1], record)

    def _folds(self, table: pl.DataFrame, facts: Facts) -> list[splits.Split]:
        if self.group_near_copies:
            named, table = "group" in table, near_copies.grouped(table)
            recall.require_none(table, table.select("value").to_numpy(), named)
        groups = table.get_column("group", default=table["prompt_id"])
        least, values = rules.MIN_PROMPTS + self.folds, table.select("value").to_numpy()
        if groups.n_unique() < least or not metrics.varying(values).all():
            raise UserError(
                f"The study of onset needs samples of at least {least} unrelated prompts, whose "
                f"'{facts['attribute']}' varies. It has {groups.n_unique():,} such prompts, with "
                f"{len(np.unique(values)):,} different values. Give more prompts."
            )
        return splits.cross_validation(table["prompt_id"].to_list(), self.folds, groups.to_list())

    def _prompt_scores(self, table: pl.DataFrame) -> np.ndarray:
        """(samples, attributes)."""
        if "prompt_scores" not in self.inputs:
            return np.empty((len(table), 0))
        own = self.table("prompt_scores")
        rows = table.select("prompt_id").join(own, "prompt_id", "left", maintain_order="left")
        return behavior.matrix(rows, behavior.attributes_of(own)).T

    def _continued(
        self, model: "LanguageModel", table: pl.DataFrame, prefixes: pl.DataFrame, device: str
    ) -> tuple[pl.DataFrame, dict[str, list[str]]]:
        """New samples that begin with those prefixes, and their chunks in the store by entry."""
        drawn, chunks = [prefixes.clear()], {}
        for (position,), rows in prefixes.group_by("position", maintain_order=True):
            left = self.sampling["max_new_tokens"] - position
            sampling = self.sampling | {
                "samples": self.design.ceiling.samples,
                "max_new_tokens": left,
            }
            stored = StoredSamples(self.model, sampling, device)
            key, label = stored.entry.key or {}, f"{self.model.spec.name}, from token {position}"
            stored.entry = self.model.store.entry("samples", {**key, "behind": position}, label)
            stored.loaded = model
            asked = table[rows["row"]].select("prompt_id", "text", "^messages$")
            pairs = zip(asked["prompt_id"], rows["token_ids"].to_list(), strict=True)
            ids = pl.Series("prompt_id", [names.prompt_id(str(pair)) for pair in pairs])
            found = stored.complete(
                asked.with_columns(ids, prefix=rows["token_ids"]), self.batch_size
            )
            chunks[stored.entry.name] = found.chunks
            new = found.rows.select("prompt_id", "sample", new="token_ids")
            whole = rows.with_columns(ids).join(new, "prompt_id", maintain_order="left_right")
            ends = {"draw": pl.col("sample") + 1, "token_ids": pl.concat_list("token_ids", "new")}
            drawn.append(whole.with_columns(**ends).select(*PIECES))
        return pl.concat(drawn), chunks

    def _scored(
        self,
        model: "LanguageModel",
        table: pl.DataFrame,
        spans: list["Span"],
        pieces: pl.DataFrame,
        facts: Facts,
        device: str,
    ) -> pl.DataFrame:
        """With the answer so far as `text`, its `score`, and a prefix's score `of_thoughts`."""
        nothing = pl.lit(None, pl.Float64)
        if not self.scorer:
            return pieces.with_columns(text=pl.lit(""), score=nothing, of_thoughts=nothing)
        leads = [span.ids[: span.prompt_length][-4:] for span in spans]
        rows = zip(pieces["row"], pieces["token_ids"].to_list(), strict=True)
        decoded = [prompting.decode(model.tokenizer, leads[row], [ids])[0] for row, ids in rows]
        pieces = pieces.with_columns(table["prompt_id"][pieces["row"]], pl.Series("text", decoded))
        pieces = samples.answers(pieces, table, model.tokenizer, model.chat)
        is_prefix = pl.col("draw") == 0
        answers = pieces.with_columns(pl.when(~is_prefix | (pl.col("position") > 0)).then("text"))
        # A reader sees the thoughts too, so they are scored as if they were an answer.
        thought = (
            pl.when(is_prefix).then("thinking") if "thinking" in pieces else pl.lit(None, pl.String)
        )
        thoughts = pieces.select("prompt_id", text=thought)
        both = pl.concat([answers, thoughts], how="diagonal")
        found, said = scores_of(
            self, both["text"], facts["attribute"], device, scores.context(both, self)
        )
        facts |= said
        own = found["score"]
        return pieces.with_columns(score=own.head(len(pieces)), of_thoughts=own.tail(len(pieces)))


plan = cache(OnsetStage)
