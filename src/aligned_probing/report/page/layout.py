"""Puts the report together: the study's own result, an explorer, the findings and provenance."""

import base64
import hashlib
import re
import shlex
from importlib import resources
from pathlib import Path

import polars as pl

from aligned_probing.base import __version__
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import rules, wording
from aligned_probing.evidence.claims import Finding
from aligned_probing.evidence.results import Results
from aligned_probing.report import findings, inputs, judges
from aligned_probing.report.content import Cell, Content
from aligned_probing.report.exhibit import PAGE, Exhibit, behind
from aligned_probing.report.exhibits.curves import MEASURES
from aligned_probing.report.outline import Outline, Outliner
from aligned_probing.report.page import cautions, charts, provenance, texts
from aligned_probing.report.page.files import embedded, relative
from aligned_probing.report.page.overview import Overview
from aligned_probing.storage.records import Json

SCRIPTS = ("common.js", "charts.js", "tables.js", "main.js")
INTERVAL = re.compile(r"(\[\S+,) ")  # up to its space, where no line should end
MAX_OPEN_ROWS = 20  # a longer table is folded
# In the order of the page: each verdict's class in the style sheet, and its meaning.
VERDICTS = {
    rules.HOLDS: ("holds", "The effect is large enough to matter, beyond chance."),
    rules.FAILS: ("fails", "The effect is too small, absent or reversed, beyond chance."),
    rules.DEPENDS: ("depends", "The study's probe and ridge regression disagree."),
    rules.UNCLEAR: ("unclear", "The data allow either answer. Each one says what is lacking."),
    rules.NO_VERDICT: ("none", "The published value cannot be compared."),
}
SCENARIOS = {
    "input": "The prompt's states predict the prompt's {own}.",
    "forward": "The first sample's states predict the prompt's {own}.",
    "output": "The first sample's states predict that sample's {score}.",
    "backward": "The prompt's states predict {samples}.",
}


def page(name: str, title: str, outline: Outliner) -> Exhibit:
    return Exhibit(
        name,
        lambda data: _content(data, outline(data.study), title.lower()),
        PAGE,
        title,
        lambda study, _: _reads(study, outline(study)),
        rests_on=lambda study: {
            "config": provenance.reported_config(study, outline(study)),
            "studies": {key: study.study_models(key) for key in study.studies},
        },
        version=8,
    )


def _reads(study: Study, outline: Outline) -> list[Input]:
    """Its exhibits, what its own charts show, and the files whose origin and gaps it lists."""
    made = behind(study, outline.shown)
    listed = [each for each in made if each.kind in ("scale_check", "scores", "probes")]
    writers = [each.name for each in listed if each.kind == "scores" and each.name]
    made += [*findings.reads(study, outline), *inputs.each("ridge", study.headline_models())]
    listed += [
        each for each in made if each.kind in wording.BASELINES and "curves" in outline.names
    ]
    return [
        *inputs.each("exhibit", outline.names),
        *inputs.with_humans(study, study.models),
        *inputs.resampled_curves(study, study.models),
        *(each for each in inputs.each("ridge", study.models) if each in made),  # no further job
        *listed,
        *judges.reads(study),
        *inputs.each("generations", [*study.models * study.has_samples, *writers]),
    ]


def _content(data: Results, outline: Outline, kind: str) -> Content:
    study, overview = data.study, Overview(data)
    held = embedded(path for name in outline.names for path in data.exhibit(name))
    exhibits = {
        each.name: _exhibit(data, each.name, held) | {"title": outline.title(each)}
        for each in outline.shown
    }
    table = _exhibit(data, outline.findings, held) if outline.claims else {}
    judged: list[Finding] = table.get("findings", [])
    scores, first = overview.headline.scores, overview.probes[study.models[0]]
    constant, on_data = scores.constant if scores else [], list(cautions.on_the_data(data))
    on_claims = list(outline.preface.cautions(data))
    trust = [*constant, *overview.trust(), *on_data, *(scores.notes if scores else [])]
    trust += filter(None, [study.scorer.caveat * study.has_scorer])
    trust += filter(None, (e.obstacle(study) for e in outline.others if e.study in study.studies))
    script, basis = "".join(map(_source, SCRIPTS)), scores.basis if scores else first.basis
    html = _render(
        kind=kind,
        version=__version__,
        style=_source("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_for_the_script(data, overview, exhibits),
        overview=overview,
        basis=basis,
        repeats=first.repeats if scores else "",
        terms=scores and scores.terms,
        judge=judges.checked(data),
        missing="" if outline.preface.numbered else cautions.missing(data),
        measures=[
            MEASURES[m]
            for m in dict.fromkeys(map(overview.headline.measures.get, overview.scenarios))
            if m
        ],
        trust=list(dict.fromkeys(trust)),
        probe_notes=_probe_notes(overview),
        studies=_studies(study, outline),
        everything=_command(study.paths.page("report_full")[0]),
        preface=outline.preface,
        on_claims=on_claims,
        averaged=study.headline_models(),
        derived=study.derived,
        claims=[_judged(row) for row in judged if not row["product"]],
        findings=_by_verdict([row for row in judged if row["product"]]),
        findings_files=table.get("files"),
        unjudged=sum(1 for each in outline.others for _ in each.claims(study)),
        exhibits=exhibits,
        max_open_rows=MAX_OPEN_ROWS,
        **provenance.tables(data, outline, _reads(study, outline)),
    )
    caption = "The results, tables and figures of this run, and where they come from."
    return Content(caption, basis, [*constant, *on_data, *on_claims], page=html, findings=judged)


def _source(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


def _render(**values: object) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    compact = {"ensure_ascii": False, "separators": (",", ":"), "allow_nan": False}
    environment.policies = {**environment.policies, "json.dumps_kwargs": compact}
    environment.filters["unbroken"] = lambda text: INTERVAL.sub("\\1\N{NO-BREAK SPACE}", text)
    environment.globals["wording"] = wording
    return environment.get_template("report.html.j2").render(values)


def _for_the_script(data: Results, overview: Overview, exhibits: dict[str, Json]) -> Json:
    study, chosen = data.study, texts.Texts(data, overview)
    first = overview.probes[study.models[0]]
    scenarios = [
        {
            "name": name,
            "meaning": _meaning(overview, name, probed),
            "attributes": list(map(overview.attributes.index, probed)),
            "first": overview.attributes.index(overview.headline.attributes[name]),
        }
        for name, probed in first.probed.items()
    ]
    return {
        "models": [{"name": model, **chosen.of_model(model)} for model in study.models],
        "prompts": chosen.prompts(),
        "attributes": overview.attributes,
        "sampled": len(scores.attributes) if (scores := overview.headline.scores) else 0,
        "scenarios": scenarios,
        "summary": study.summary,
        "first": {"attribute": overview.column, "scenarios": overview.scenarios},
        **charts.numbers(overview, study.scenarios),
        "examples": {
            name: {**found, "rows": [_cut(row) for row in found["rows"]]}
            for name, exhibit in exhibits.items()
            if (found := exhibit["examples"])
        },
    }


def _meaning(overview: Overview, scenario: str, probed: list[str]) -> str:
    """It names a label, which may well differ from one scenario to the next."""
    subject = overview.subject(scenario, probed[0])
    label = subject if subject.startswith("label ") and len(probed) == 1 else ""
    samples = wording.of_samples(overview.study.summary, label or "score").replace(
        "a prompt's", "its"
    )
    return SCENARIOS[scenario].format(
        own=label or "own score", score=label or "score", samples=samples
    )


def _cut(row: list[str]) -> list[str]:
    return pl.select(texts.cut(pl.lit(pl.Series(row, dtype=pl.String)))).to_series().to_list()


def _probe_notes(overview: Overview) -> list[str]:
    """What is missing from the curves, with the models that it is missing from."""
    models: dict[str, list[str]] = {}
    for model, probes in overview.probes.items():
        for note in probes.notes:
            models.setdefault(note, []).append(wording.isolated(model))
    return [
        note if len(names) == len(overview.models) else f"{wording.listed(names)}: {note}"
        for note, names in models.items()
    ]


def _exhibit(data: Results, name: str, held: dict[Path, Json]) -> Json:
    record, own = data.provenance("exhibit", name), [held[path] for path in data.exhibit(name)]
    image = next((file["url"] for file in own if file["path"].endswith(".png")), None)
    return {"table": None, "examples": None, "blank": False, **record, "image": image, "files": own}


def _command(target: str) -> str:
    return shlex.join(["aligned-probing", "run", target])


def _studies(study: Study, outline: Outline) -> list[Json]:
    """The figures of each study that the config sets, whether or not this report holds them."""
    return [
        {
            "name": exhibit.name,
            "title": outline.title(exhibit),
            "key": exhibit.study,
            "models": study.study_models(exhibit.study),
            "shown": exhibit in outline.shown,
            "files": list(map(relative, exhibit.paths(study))),
            "command": _command(exhibit.paths(study)[0]),
        }
        for exhibit in [*outline.shown, *outline.others]
        if exhibit.study in study.studies and exhibit.is_possible(study)
    ]


def _by_verdict(judged: list[Finding]) -> list[Json]:
    return [
        {"verdict": verdict, "class": style, "meaning": meaning, "rows": rows}
        for verdict, (style, meaning) in VERDICTS.items()
        if (rows := [_judged(row) for row in judged if row["verdict"] == verdict])
    ]


def _judged(row: Finding) -> Json:
    return {**row, "class": VERDICTS[row["verdict"]][0], "estimates": _estimates(row)}


def _estimates(row: Finding) -> dict[str, Cell]:
    name = wording.probe(row["probe"]) if row["probe"] else ""
    found = {} if row["value"] is None else {name: findings.tested(row)}
    if row["ridge_value"] is not None:
        found["ridge"] = findings.tested(row, ridge=True)
    return found
