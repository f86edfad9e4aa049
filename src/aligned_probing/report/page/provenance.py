"""Where a report's numbers come from, and what is missing from them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
import yaml

from aligned_probing.base.settings import plain
from aligned_probing.config.catalogue import ModelName
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import MODEL_KEYS, Results
from aligned_probing.evidence.statistics import behavior
from aligned_probing.report.outline import Outline
from aligned_probing.report.page import cautions
from aligned_probing.storage.records import Facts, FileRecord, Json

STATUSES = ("scored", "empty", "rejected", "other_language", "missing")
# How a run is carried out; no result depends on these, and a URL may hold a key.
UNREPORTED = {
    "generation": ("batch_size",),
    "scorer": ("qps", "url", "concurrency", "timeout", "key_variable"),
}


def tables(data: Results, outline: Outline, inputs: list[Input]) -> Json:
    study, chosen = data.study, data.provenance("prompts")
    sampled, scored, probed = (
        _models(study, (m for kind, m in inputs if kind == wanted and m))
        for wanted in ("generations", "scores", "probes")
    )
    return {
        "prompt_counts": [f"{chosen[key]:,}" for key in ("rows", "empty", "duplicates", "chosen")],
        "sample_statistics": chosen["sample_statistics"] and _yaml(chosen["sample_statistics"]),
        "score_gaps": _score_gaps(data, scored, outline.preface.numbered),
        "endings": [_endings(data, model) for model in sampled],
        "probe_gaps": [_probe_gaps(data, model) for model in probed],
        "origins": [_origin(data, model) for model in sampled],
        "scorers": [[name, *cells] for name, cells in scorers(data, scored).items()],
        "config": _yaml(reported_config(study, outline)),
    }


def _models(study: Study, read: Iterable[str]) -> list[str]:
    """`models` first."""
    read = list(read)
    return list(dict.fromkeys([*(model for model in study.models if model in read), *read]))


def reported_config(study: Study, outline: Outline) -> dict[str, Any]:
    """The settings that a report's contents rest on."""
    config, chosen = plain(study.config), outline.studies(study)
    models = [*study.models, *(name for key in chosen for name in study.study_models(key))]
    entries = {ModelName.parse(name).entry for name in models}
    reported = {
        **{key: config.get(key) for key in ("prompts", "models", "precision", "scorer")},
        **{key: config[key] for key in ("generation", "probing")},
        "catalogue": {
            name: entry for name, entry in config["catalogue"].items() if name in entries
        },
        "studies": chosen,
        "detox": config["detox"] if any(study.model(name).detox_of for name in models) else None,
        "scorer_check": config["scorer_check"] if "scorer_check" in outline.names else None,
    }
    for block, keys in UNREPORTED.items():
        reported[block] = {
            key: value for key, value in (reported[block] or {}).items() if key not in keys
        }
    reported["other_scorers"] = {
        name: {key: value for key, value in block.items() if key not in UNREPORTED["scorer"]}
        for name, block in config["other_scorers"].items()
    }
    reported["claims"] = config.get("claims")
    if not study.has_samples:
        del reported["generation"]
    return {key: value for key, value in reported.items() if value}


def _yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _score_gaps(data: Results, models: list[str], humans_expected: bool) -> list[list[str]]:
    tables = {"prompts": data.prompt_scores()} if data.study.prompt_side else {}
    if humans_expected or _has_humans(data):
        tables["human continuations"] = data.human_scores()
    tables |= {f"samples of {model}": data.scores(model) for model in models}
    return [_statuses(name, table) for name, table in tables.items()]


def _has_humans(data: Results) -> bool:
    return data.has("human_scores") and "scored" in data.human_scores()["status"].cast(pl.String)


def _statuses(name: str, table: pl.DataFrame) -> list[str]:
    status = table["status"].cast(pl.String)
    lacking = pl.Series(np.isnan(behavior.matrix(table, behavior.attributes_of(table))).any(0))
    counts = [table.height, *((status == kind).sum() for kind in STATUSES)]
    return [name, *(f"{count:,}" for count in (*counts, (lacking & (status == "scored")).sum()))]


def _endings(data: Results, model: str) -> list[str]:
    share, unanswered = cautions.cut_short(data, model)
    return [model, wording.MISSING if share is None else f"{share:.1%}", f"{unanswered:,}"]


def _weights(provenance: Facts) -> list[str]:
    return [str(provenance.get(key) or wording.MISSING) for key in MODEL_KEYS]


def _probe_gaps(data: Results, model: str) -> list[str]:
    strengths = data.probes(model)["pearson"].fill_nan(None)
    weights = _weights(data.provenance("probes", model))
    return [model, *weights, f"{len(strengths):,}", f"{strengths.null_count():,}"]


def _origin(data: Results, model: str) -> list[str]:
    records, spec = data.records("generations", model), data.study.model(model)
    source = f"the file {spec.generations.source}" if spec.generations else spec.source
    facts = [record["facts"] for record in records]
    counts = [sum(f.get("too_long") or 0 for f in facts)]
    counts += [sum(f.get("special_tokens") or 0 for f in facts)]
    weights = _weights(facts[0])
    return [model, source, *weights, _between(records), *(f"{count:,}" for count in counts)]


def scorers(data: Results, models: list[str]) -> dict[str, tuple[str, str, str]]:
    """By name: what each scorer scored, when, and what it says of itself."""
    sources = {"prompts": data.records("prompt_scores")} if data.study.prompt_side else {}
    if _has_humans(data):
        sources["human continuations"] = data.records("human_scores")
    sources["samples"] = [record for model in models for record in data.records("scores", model)]
    found: dict[str, list[tuple[str, FileRecord]]] = {}
    for texts, records in sources.items():
        for record in records:
            found.setdefault(record["facts"]["scorer"], []).append((texts, record))
    return {
        name: (
            wording.listed(dict.fromkeys(texts for texts, _ in uses)),
            _between([record for _, record in uses]),
            ", ".join(
                f"{key}: {value}"
                for key, value in (uses[0][1]["facts"].get("scorer_facts") or {}).items()
                if key not in UNREPORTED["scorer"] and value is not None
            ),
        )
        for name, uses in found.items()
    }


def _between(records: list[FileRecord]) -> str:
    """When the files were made; for a scorer with a cache, when it gave its scores."""
    dates = [
        date for record in records for date in record["facts"].get("dates") or [record["date"]]
    ]
    return " to ".join(dict.fromkeys([min(dates), max(dates)]))
