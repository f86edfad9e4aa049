"""The jobs that load a language model for one shard of the prompts."""

import logging
from typing import Any

import numpy as np
import polars as pl

from aligned_probing import prompts, results, shipped, storage
from aligned_probing.errors import UserError
from aligned_probing.jobs.job import Job
from aligned_probing.jobs.prompts import with_ids
from aligned_probing.model_spec import ModelSpec
from aligned_probing.models import encoder, loading, prompting, texts
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.sampler import Sampling
from aligned_probing.planning.fingerprint import digest
from aligned_probing.planning.steps import SAMPLING

log = logging.getLogger(__name__)

COLUMNS = pl.Schema(
    [("prompt_id", str), ("sample", int), ("text", str), ("token_ids", pl.List(pl.Int32))]
)


def generate(job: Job) -> None:
    spec, chosen = job.study.model(job.step.arguments["model"]), job.prompts()
    if spec.generations:
        _import(job, spec, spec.generations)
        return
    model = _load(job)
    settings = Sampling(**{key: job.step.settings[key] for key in SAMPLING})
    batch_size = job.study.config["generation"]["batch_size"]
    ids = chosen["prompt_id"].to_list()
    drawn = texts.generate(model, chosen["text"].to_list(), settings, batch_size)
    table = pl.DataFrame([(ids[index], *rest) for index, *rest in drawn], COLUMNS, orient="row")
    counts = {
        "too_long": len(ids) - table["prompt_id"].n_unique(),
        "special_tokens": sum(
            prompting.spelling_special(model.tokenizer, chosen["text"].to_list())
        ),
    }
    job.write(table, {**model.provenance, **counts, "vocabulary": _vocabulary(model.tokenizer)})


def encode(job: Job) -> None:
    model = _load(job)
    ids, spans = _spans(job, model)
    layers = encoder.pooled_states(model, spans)
    arrays = {f"layer_{number}": states for number, states in enumerate(layers)}
    arrays["prompt_id"] = np.array(ids, "S16").view(np.uint8).reshape(-1, 16)
    storage.write_arrays(arrays, job.step.outputs[0], job.record(model.provenance))


def fluency(job: Job) -> None:
    model = _load(job)
    ids, spans = _spans(job, model)
    columns = [ids, [len(s.ids) - s.start for s in spans], encoder.log_losses(model, spans)]
    schema = {"prompt_id": pl.String, "tokens": pl.Int64, "log_loss": pl.Float64}
    job.write(pl.DataFrame(columns, schema, orient="col"), model.provenance)


def _load(job: Job) -> LanguageModel:
    model = loading.load(job.study.model(job.step.arguments["model"]), job.device())
    if "adapter" in job.step.inputs:
        from aligned_probing.models import dpo

        (step,) = job.step.inputs["adapter"]
        record = results.record_of(step)
        if record["facts"]["revision"] != model.provenance["revision"]:
            raise UserError(
                f"{step.outputs[0]} was trained on revision {record['facts']['revision']}, but the "
                f"model is now at {model.provenance['revision']}. Pin its revision."
            )
        arrays = {name: storage.read_array(step.outputs[0], name) for name in record["checksums"]}
        dpo.apply(model, arrays, step.settings["rank"])
    return model


def _spans(job: Job, model: LanguageModel) -> tuple[list[str], list[encoder.Span]]:
    """The span of each prompt, or of its sample 0 where the job reads generations."""
    rows, continuations = job.prompts(), None
    if "generations" in job.step.inputs:
        first = job.table("generations").filter(sample=0).rename({"text": "continuation"})
        path = job.step.inputs["generations"][0].outputs[0]
        results.require_known_prompts(first["prompt_id"], rows["prompt_id"], path)
        rows = rows.join(first, "prompt_id", maintain_order="left")
        same_tokens = job.facts_of("generations")["vocabulary"] == _vocabulary(model.tokenizer)
        continuations = rows["token_ids" if same_tokens else "continuation"].to_list()
    spans, ids = texts.spans(model, rows["text"].to_list(), continuations), rows["prompt_id"]
    return [ids[index] for index in spans], list(spans.values())


def _import(job: Job, spec: ModelSpec, file: dict[str, Any]) -> None:
    path = shipped.find(file["source"])
    logged = with_ids(prompts.read_generations(path, columns=file.get("columns")), "prompt")
    if logged.join(job.table("prompts"), "prompt_id", "semi").is_empty():
        raise UserError(
            f"{path} has generations for none of the study's prompts. "
            "Name it as prompts.source too, or make the prompts' texts equal."
        )
    chosen = job.prompts().select("prompt_id")
    rows = chosen.join(logged, "prompt_id", maintain_order="left_right")
    rows = rows.with_columns(pl.col("text").fill_null(""))
    if lacking := len(chosen) - rows["prompt_id"].n_unique():
        log.warning(f"{path} has no generations for {lacking:,} prompts; they stay missing")
    tokenizer, chat = loading.load_tokenizer(spec), spec.kind == "instruct"
    tokens = prompting.continuation_ids(
        tokenizer, rows["prompt"].to_list(), rows["text"].to_list(), chat
    )
    table = rows.select(
        "prompt_id", "sample", "text", pl.Series("token_ids", tokens, COLUMNS["token_ids"])
    )
    facts = {
        **dict.fromkeys(["revision", "precision", "parameters"]),
        "source": f"the generations in {path.name}",
        "layers": spec.layers,
        "too_long": 0,
        "special_tokens": 0,
        "vocabulary": _vocabulary(tokenizer),
    }
    job.write(table.cast(COLUMNS), facts)


def _vocabulary(tokenizer: Any) -> str:
    """Another model may reuse our token ids only if this is the same."""
    return digest(tokenizer.get_vocab())
