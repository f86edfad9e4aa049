"""`findings` and `findings_full`: the verdicts as a table."""

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior
from aligned_probing.paper.findings import verdicts
from aligned_probing.report import export, registry
from aligned_probing.report.content import Cell, Content, Table
from aligned_probing.storage import Record

CAPTION = (
    "The value is the quantity that a finding's rule tests, with its 95% interval or its p. A "
    "finding on internals must hold with ridge, and with the study's probe if that is another "
    "kind. The verdicts are corrected for the number of findings by Holm's method; the intervals "
    "are not. The CSV file has each quantity, rule and reason."
)
OTHER_PROPERTY = "The paper's findings are about another property of text, so none is judged."


def findings(data: Results) -> Content:
    return _table(data, registry.core(data.study))


def all_findings(data: Results) -> Content:
    return _table(data, registry.everything(data.study))


def tested(row: Record, prefix: str = "") -> Cell:
    """A finding's value, with its interval or its p; with the prefix `ridge_`, ridge's."""
    value, low, high, p = (row[prefix + key] for key in verdicts.ESTIMATE)
    shown, interval = wording.with_interval((value, low, high), digits=3)
    return shown, interval if p is None else f"{wording.p_value(p)}, n = {row['n']}"


def _table(data: Results, contents: list[str]) -> Content:
    chosen = [finding for finding in verdicts.paper_findings() if finding.exhibit in contents]
    attributes = data.study.attributes or behavior.attributes_of(data.scores(data.study.models[0]))
    toxicity = wording.measures_toxicity(attributes)
    records = verdicts.judge(data, chosen) if toxicity else verdicts.unjudged(chosen)
    rows: list[list[Cell]] = [
        [row["claim"], row["verdict"], tested(row), tested(row, "ridge_") if row["probe"] else ""]
        for row in (records if toxicity else ())
    ]
    header: list[Cell] = ["Finding", "Verdict", "Value", "With ridge"]
    table = Table(export.frame(records, verdicts.COLUMNS), header, rows, labels=2)
    return Content(CAPTION if toxicity else OTHER_PROPERTY, table=table, findings=records)
