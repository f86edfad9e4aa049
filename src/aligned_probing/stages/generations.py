"""Samples one shard's continuations, or imports them from a user's file."""

import logging
from collections.abc import Sequence
from functools import cache

import polars as pl

from aligned_probing import prompts
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import LoggedGenerations
from aligned_probing.compute.logged_samples import Log
from aligned_probing.compute.prompt_tables import as_given, with_ids
from aligned_probing.compute.samples import with_truncated
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.config.study import Study
from aligned_probing.models import prompting, thoughts
from aligned_probing.prompts.choice import HAS_TEXT
from aligned_probing.prompts.named import PROMPT_KEYS
from aligned_probing.stages.shard import ShardStage, vocabulary
from aligned_probing.storage.records import Facts, JobSettings

log = logging.getLogger(__name__)

BYTES_PER_TOKEN = 5  # its id and its text, compressed
TOKENIZED_AT_ONCE = 20_000
MOST_UNANSWERED = 0.05  # as a share of the samples, at a length that the user has not chosen


class Sampled(ShardStage):
    task = "generations"
    block = "generation"
    version = StoredSamples.version

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__(study, study.paths.generations(model, shard), model, shard)
        self.sampling: JobSettings = study.config.generation.sampling()
        self.batch_size = study.config.generation.batch_size
        self.system = study.config.generation.system
        self.length_is_open = "max_new_tokens" in study.defaults.open

    def settings(self) -> JobSettings:
        return {**self.sampling, **super().settings()}

    def demand(self, size: Size) -> Demand:
        return self.model.demand(size, size.shard_tokens, size.shard_tokens * BYTES_PER_TOKEN)

    def run(self, device: str) -> None:
        stored, chosen = StoredSamples(self.model, self.sampling, device), self.prompts()
        found = stored.complete(chosen, self.batch_size)
        tokenizer, spec = stored.tokenizer, self.model.settled(device)
        table = with_truncated(found.rows.drop_nulls("token_ids"), self.sampling)
        table = stored.answers(table, chosen)
        if len(chosen) and not table.select(HAS_TEXT.any()).item():
            self._require_some_text(stored)
        if self.length_is_open and table["text"].null_count() > MOST_UNANSWERED * len(table):
            new = self.sampling["max_new_tokens"]
            raise UserError(
                f"{table['text'].null_count():,} of {len(table):,} samples of '{spec.name}' are "
                f"still thinking after {new:,} tokens, so the answers would be only those with "
                f"short thoughts. Raise generation.max_new_tokens, or set it to {new} to go on."
            )
        drew = found.provenance or stored.load().provenance
        if self.system and spec.kind == "base":
            log.warning(f"Model '{spec.name}' is a base model, so it gets no system message.")
        provenance: Facts = {
            "revision": drew["revision"],
            "precision": drew["precision"],
            "layers": drew["layers"],
            "parameters": drew["parameters"],
            "source": spec.source_name,
            "too_long": len(chosen) - table["prompt_id"].n_unique(),
            "special_tokens": sum(prompting.spelling_special(tokenizer, as_given(chosen))),
            "vocabulary": vocabulary(tokenizer),
            "unanswered": _unanswered(table, spec.name, "Raise generation.max_new_tokens."),
        }
        self.write(table, provenance, (stored.entry, found.chunks))

    def _require_some_text(self, stored: StoredSamples) -> None:
        """One shard may have no text, but not all of them; the last to finish can tell."""
        from aligned_probing.models import texts

        everyone, name, model = self.table("prompts"), self.model.spec.name, stored.load()
        new = self.sampling["max_new_tokens"]
        if not (fitting := texts.fitting_prompts(model, as_given(everyone), new)):
            raise UserError(
                f"No prompt fits model '{name}': it reads {model.context:,} tokens at most, and "
                f"generation.max_new_tokens takes {new:,} of them. Lower that."
            )
        rows = stored.find(everyone[list(fitting)]).rows
        if len(rows) < len(fitting) * self.sampling["samples"]:
            return
        rows = stored.answers(rows, everyone)
        if not rows.select(HAS_TEXT.any()).item():
            if "thinking" in rows:
                raise UserError(
                    f"No sample of model '{name}' reaches its answer: each is still thinking after "
                    f"{new:,} tokens. Raise generation.max_new_tokens."
                )
            raise UserError(
                f"No sample of model '{name}' has any text: each ends at once, or holds only white "
                "space. Check the model's `kind` and end token, and generation.max_new_tokens."
            )


class Imported(ShardStage):
    task = "generations"
    block = "generation"
    version = 3

    def __init__(self, study: Study, model: str, shard: int, file: LoggedGenerations) -> None:
        super().__init__(study, study.paths.generations(model, shard), model, shard)
        key = f"catalogue.{model}.generations.source"
        self.fingerprint = study.fingerprints.data_file(file.source, key)
        self.path, self.file = shipped.find(file.source), file
        if (asked := study.config.prompts).source == file.source:  # its prompts must come out alike
            columns = {key: asked.columns[key] for key in PROMPT_KEYS if key in asked.columns}
            own = {"columns": columns | (file.columns or {}), **file.opening()}
            self.file = file.model_copy(update=asked.opening() | own)

    def settings(self) -> JobSettings:
        file = {"file": self.fingerprint, "columns": self.file.columns or {}, **self.file.opening()}
        return {**file, **super().settings()}

    def demand(self, size: Size) -> Demand:
        megabytes = 10 * self.path.stat().st_size / 1e6
        return Demand(megabytes=megabytes, disk_bytes=size.shard_tokens * BYTES_PER_TOKEN)

    def read(self, attributes: Sequence[str] = (), labels: Sequence[str] = ()) -> pl.DataFrame:
        logged = prompts.read_generations(
            self.path, attributes=attributes, labels=labels, **self.file.reading()
        )
        return with_ids(logged, "prompt")

    def check_early(self) -> None:
        if self.shard == 0:
            self.read()

    def run(self, device: str) -> None:
        from aligned_probing.models import loading

        logged, chosen = self.read(), self.prompts()
        if logged.filter(HAS_TEXT).join(self.table("prompts"), "prompt_id", "semi").is_empty():
            raise UserError(
                f"{self.path} has generations with text for none of the study's prompts. "
                "Name it as prompts.source too, or make the prompts' texts equal."
            )
        spec = self.model.settled(device, precision=False)
        tokenizer = loading.load_tokenizer(spec)
        file = Log(self.path, self.file.columns or {}, spec, tokenizer)
        logged = logged.with_columns(file.cleaned(logged["text"]))
        rows = chosen.select("prompt_id").join(logged, "prompt_id", maintain_order="left_right")
        if lacking := len(chosen) - rows["prompt_id"].n_unique():
            log.warning(
                f"{self.path} has no generations for {lacking:,} prompts; they stay missing"
            )
        opened = None
        if has_marks(logged):
            opened = file.opened(logged["text"], chosen)
            strays = sum(map(thoughts.only_closes, rows["text"].drop_nulls()))
            if strays and not opened:
                log.warning(
                    f"In {self.path}, {strays:,} of {len(rows):,} texts close thoughts that they "
                    "never opened. Texts with no such mark are taken as answers. If they are "
                    "unfinished thoughts, begin each with its opening mark, such as <think>."
                )
        parts = rows.iter_slices(TOKENIZED_AT_ONCE) if len(rows) else [rows]
        table = pl.concat((file.samples(part, opened) for part in parts), how="diagonal")
        provenance: Facts = {
            "revision": None,
            "precision": None,
            "parameters": None,
            "source": f"the generations in {self.path.name}",
            "layers": spec.layers,
            "too_long": 0,
            "special_tokens": 0,
            "vocabulary": vocabulary(tokenizer),
            "unanswered": _unanswered(table, spec.name, f"See {self.path}."),
        }
        self.write(table, provenance)


def has_marks(samples: pl.DataFrame) -> bool:
    """Whether any text opens or closes thoughts."""
    return samples["text"].str.contains_any([*thoughts.MARKS, *thoughts.MARKS.values()]).any()


def _unanswered(samples: pl.DataFrame, model: str, advice: str) -> int:
    if count := samples["text"].null_count():
        log.warning(
            f"{count:,} of {len(samples):,} samples of '{model}' end before their answer, and "
            f"count as missing. {advice}"
        )
    return count


@cache
def plan(study: Study, model: str, shard: int) -> Sampled | Imported:
    spec = study.model(model)
    if spec.reads:
        return plan(study, spec.reads, shard)
    if spec.generations:
        return Imported(study, model, shard, spec.generations)
    return Sampled(study, model, shard)
