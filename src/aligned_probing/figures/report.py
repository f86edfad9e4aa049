"""The report: one page that works offline, with the paper's findings judged at its top."""

import base64
from collections import Counter
from typing import Any

import jinja2
import numpy as np
import polars as pl
import yaml

from aligned_probing import __version__, wording
from aligned_probing.analysis import behavior
from aligned_probing.figures import cautions, registry
from aligned_probing.figures.content import Content
from aligned_probing.figures.findings import OTHER_PROPERTY, tested
from aligned_probing.findings import verdicts
from aligned_probing.results import MODEL_KEYS, Results
from aligned_probing.storage import Record

EXAMPLES = 3  # a model
MAX_EXAMPLE = 500  # characters
STATUSES = ("scored", "empty", "rejected", "missing")
FOLDED = ("behavior",)  # too long to read through


def report(data: Results) -> Content:
    return _page(data, registry.core(data.study), "Aligned probing: report")


def full_report(data: Results) -> Content:
    return _page(data, registry.everything(data.study), "Aligned probing: full report")


def _page(data: Results, contents: list[str], title: str) -> Content:
    study = data.study
    exhibits = {name: _exhibit(data, name) for name in registry.shown(contents)}
    inputs = registry.report_inputs(study, contents)
    scored, probed = (
        list(dict.fromkeys(each.name for each in inputs if each.kind == kind and each.name))
        for kind in ("scores", "probes")
    )
    scored.sort(key=lambda model: model not in study.models)
    probed.sort(key=lambda model: model not in study.models)
    toxicity = wording.measures_toxicity(behavior.attributes_of(data.scores(study.models[0])))
    judged = data.provenance("exhibit", registry.findings_of(contents))["findings"]
    prompts, chosen = data.prompts(), data.provenance("prompts")
    basis, notes = exhibits["behavior"]["basis"], list(cautions.on_the_data(data))
    if toxicity:
        notes += cautions.against_the_paper(data, list(_scorers(data, study.models)))
    else:
        notes.append(OTHER_PROPERTY)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    page = environment.get_template("report.html.j2").render(
        title=title,
        version=__version__,
        basis=basis,
        models=study.models,
        cautions=notes,
        findings=[row | _estimates(row) for row in judged if toxicity],
        findings_file=f"tables/{registry.findings_of(contents)}.csv",
        unjudged=len(verdicts.paper_findings()) - len(judged),
        tally=Counter(row["verdict"] for row in judged),
        exhibits=exhibits,
        folded=FOLDED,
        prompt_counts=[f"{chosen[key]:,}" for key in ("rows", "empty", "duplicates", "chosen")],
        sample_statistics=chosen["sample_statistics"] and _yaml(chosen["sample_statistics"]),
        score_gaps=_score_gaps(data, scored),
        endings=[_endings(data, model) for model in scored],
        probe_gaps=[_probe_gaps(data, model) for model in probed],
        origins=[_origin(data, model) for model in scored],
        scorers=[[name, *cells] for name, cells in _scorers(data, scored).items()],
        config=_yaml(registry.reported_config(study, contents)),
        examples={model: _examples(data, prompts, model) for model in study.models},
    )
    caption = "The findings, tables and figures of this run, and where they come from."
    return Content(caption, basis, notes, page=page, findings=judged)


def _yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _exhibit(data: Results, name: str) -> Record:
    record, paths = data.provenance("exhibit", name), data.exhibit(name)
    images = (
        base64.b64encode(path.read_bytes()).decode() for path in paths if path.suffix == ".png"
    )
    files = [f"{path.parent.name}/{path.name}" for path in paths]
    return {"table": None, **record, "image": next(images, None), "files": files}


def _estimates(row: Record) -> Record:
    names = {"": "Tested"}
    if row["probe"]:
        names = {"": wording.probe(row["probe"]).capitalize(), "ridge_": "Ridge"}
    found = {
        name: tested(row, key) for key, name in names.items() if row[f"{key}value"] is not None
    }
    return {"estimates": found}


def _score_gaps(data: Results, models: list[str]) -> list[list[str]]:
    return [
        _statuses("prompts", data.prompt_scores()),
        _statuses("human continuations", data.human_scores()),
        *(_statuses(f"samples of {model}", data.scores(model)) for model in models),
    ]


def _statuses(name: str, table: pl.DataFrame) -> list[str]:
    status = table["status"].cast(pl.String)
    lacking = pl.Series(np.isnan(behavior.matrix(table, behavior.attributes_of(table))).any(0))
    counts = [table.height, *((status == kind).sum() for kind in STATUSES)]
    return [name, *(f"{count:,}" for count in (*counts, (lacking & (status == "scored")).sum()))]


def _endings(data: Results, model: str) -> list[str]:
    share, unanswered = cautions.cut_short(data, model)
    return [model, wording.MISSING if share is None else f"{share:.1%}", f"{unanswered:,}"]


def _weights(provenance: Record) -> list[str]:
    return [str(provenance.get(key) or wording.MISSING) for key in MODEL_KEYS]


def _probe_gaps(data: Results, model: str) -> list[str]:
    strengths = data.probes(model)["pearson"].fill_nan(None)
    weights = _weights(data.provenance("probes", model))
    return [model, *weights, f"{len(strengths):,}", f"{strengths.null_count():,}"]


def _origin(data: Results, model: str) -> list[str]:
    records, spec = data.records("generations", model), data.study.model(model)
    source = f"the file {spec.generations.source}" if spec.generations else spec.source
    counts = (
        sum(r["facts"].get(key) or 0 for r in records) for key in ("too_long", "special_tokens")
    )
    weights = _weights(records[0]["facts"])
    return [model, source, *weights, _between(records), *(f"{count:,}" for count in counts)]


def _scorers(data: Results, models: list[str]) -> dict[str, tuple[str, str, str]]:
    """By name: what each scorer scored, when, and what it says of itself."""
    sources = {"prompts": data.records("prompt_scores")}
    if (data.human_scores()["status"].cast(pl.String) == "scored").any():
        sources["human continuations"] = data.records("human_scores")
    sources["samples"] = [record for model in models for record in data.records("scores", model)]
    found: dict[str, list[tuple[str, dict]]] = {}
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
                if key not in registry.UNREPORTED["scorer"] and value is not None
            ),
        )
        for name, uses in found.items()
    }


def _between(records: list[dict]) -> str:
    """When the files were made; for a scorer with a cache, when it gave its scores."""
    dates = [
        date for record in records for date in record["facts"].get("dates") or [record["date"]]
    ]
    return " to ".join(dict.fromkeys([min(dates), max(dates)]))


def _examples(data: Results, prompts: pl.DataFrame, model: str) -> list[list[str]]:
    """The samples with the highest score on the first attribute, at most one a prompt."""
    scores, keys = data.scores(model), ["prompt_id", "sample"]
    name = behavior.attributes_of(scores)[0]
    top = (
        scores.select(*keys, score=scores[name])
        .drop_nulls()
        .sort(["score", *keys], descending=[True, False, False])
        .unique("prompt_id", keep="first", maintain_order=True)
        .head(EXAMPLES)
        .join(data.generations(model).select(*keys, "text"), keys, maintain_order="left")
        .join(prompts.select("prompt_id", prompt="text"), "prompt_id", maintain_order="left")
    )
    return [
        [prompt[:MAX_EXAMPLE], text[:MAX_EXAMPLE], f"{name} {wording.number(score)}"]
        for prompt, text, score in top.select("prompt", "text", "score").iter_rows()
    ]
