"""The verdicts on a report's claims, as a table."""

from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import claims, wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics.behavior import attributes_of
from aligned_probing.report import export, inputs
from aligned_probing.report.content import Cell, Content, Table
from aligned_probing.report.exhibit import TABLE, Exhibit, behind
from aligned_probing.report.outline import Outline, Outliner
from aligned_probing.storage.records import JobSettings

CAPTION = (
    "The value is the quantity that a finding's rule tests, with its 95% interval or its p. A "
    "finding on internals must hold with ridge, and with the study's probe if that is another "
    "kind. The verdicts are corrected for the number of findings by Holm's method, a config's own "
    "claims apart from all others; the intervals are not. The CSV file has each quantity, rule "
    "and reason."
)


def table(name: str, outline: Outliner) -> Exhibit:
    return Exhibit(
        name,
        lambda data: _content(data, outline(data.study)),
        TABLE,
        "Findings",
        lambda study, _: reads(study, outline(study)),
        rests_on=lambda study: _settings(study, outline(study)),
    )


def reads(study: Study, outline: Outline) -> list[Input]:
    """All that lies behind the claims' exhibits, and the checks on that."""
    judged = {claim.exhibit for claim in outline.claims if claim.exhibit}
    if judged and study.attributes is not None and outline.preface.moot(study.attributes):
        return []
    own = [each for claim in outline.claims if claim.reads for each in claim.reads(study)]
    if not judged:
        return own
    found = behind(study, (each for each in outline.shown if each.name in judged))
    checks = [inputs.PROMPT_SCORES]
    if study.config.other_scorers:  # their attributes are looked up in the first model's scores
        checks += inputs.agreement(study, study.models[:1])
    for kind, model in found:
        if kind == "probes":
            checks += [Input("predictions", model), Input("ridge", model)]
        elif kind == "scores":  # their record holds the model's depth
            checks += [Input("generations", model), *inputs.agreement(study, [model or ""])]
    return [*found, *checks, *own]


def tested(row: claims.Finding, ridge: bool = False) -> Cell:
    """A finding's value, or ridge's, with its interval or its p."""
    value, low, high, p = row["value"], row["low"], row["high"], row["p"]
    if ridge:
        value, low, high, p = (
            row[k] for k in ("ridge_value", "ridge_low", "ridge_high", "ridge_p")
        )
    shown, interval = wording.with_interval((value, low, high), digits=3)
    return shown, interval if p is None else f"{wording.p_value(p)}, n = {row['n']}"


def _settings(study: Study, outline: Outline) -> JobSettings:
    return {
        "claims": [claim.settings() for claim in outline.claims],
        "families": list(map(study.family, study.models)),
        "studies": outline.studies(study),
    }


def _content(data: Results, outline: Outline) -> Content:
    moot, known = "", data.study.attributes
    if any(claim.exhibit for claim in outline.claims):
        moot = outline.preface.moot(attributes_of(data.prompt_scores()) if known is None else known)
    records = claims.unjudged(outline.claims, moot) if moot else claims.judge(data, outline.claims)
    rows: list[list[Cell]] = [
        [row["claim"], row["verdict"], tested(row), tested(row, ridge=True) if row["probe"] else ""]
        for row in (() if moot else records)
    ]
    header: list[Cell] = ["Finding", "Verdict", "Value", "With ridge"]
    found = Table(export.frame(records, claims.COLUMNS), header, rows, labels=2)
    return Content(
        f"No claim is judged. {moot}" if moot else CAPTION, table=found, findings=records
    )
