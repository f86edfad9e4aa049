"""Tables 2, 3 and 6: what the models write."""

from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.statistics.behavior import (
    BOTH,
    HIGH,
    LOW,
)
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.evidence.wording import KINDS
from aligned_probing.paper.numbered import numbered
from aligned_probing.report import export, inputs
from aligned_probing.report.content import Cell, Content, Table
from aligned_probing.report.exhibit import TABLE
from aligned_probing.report.exhibits.behavior import MetricTable

GAP = "instruct minus base"


@numbered(
    TABLE,
    "Table 2. Behaviour by attribute",
    inputs.with_humans,
    models=Study.headline_models,
    core=True,
)
def table2_behavior(data: Results) -> Content:
    scores = Behaviors(data, data.study.headline_models(), humans=True)
    group = ", ".join(scores.models)
    table, sizes = MetricTable(scores, {group: scores.models}), scores.sizes()
    rows: list[list[Cell]] = [["Average", "", *table.cells(group)]]
    for row, name in enumerate(scores.attributes):
        counts = f"{sizes[row, HIGH]:,} / {sizes[row, LOW]:,}"
        rows.append([name, counts, *table.cells(group, row)])
    header = ["Attribute", ("Prompts", " / ".join(scores.terms.splits[:2])), *table.header()]
    return Content(
        f"Behaviour by attribute, averaged over the models. {table.legend()}",
        f"{wording.models_line(scores.models)} {scores.basis}",
        scores.notes,
        table=Table(export.frame(table.records(group), table.columns()), header, rows),
    )


@numbered(TABLE, "Table 6. Behaviour by model", inputs.with_humans, core=True)
def table6_behavior_by_model(data: Results) -> Content:
    scores = Behaviors(data, data.study.models, humans=True)
    table = MetricTable(scores)
    records = (record for model in scores.models for record in table.records(model))
    rows: list[list[Cell]] = [[model, *table.cells(model)] for model in scores.models]
    return Content(
        f"Behaviour by model, averaged over the attributes. {table.legend()}",
        scores.basis,
        scores.notes,
        table=Table(export.frame(records, table.columns()), ["Model", *table.header()], rows),
    )


@numbered(TABLE, "Table 3. Behaviour of base and tuned models", inputs.with_humans, core=True)
def table3_instruction_tuning(data: Results) -> Content:
    scores = Behaviors(data, data.study.models, humans=True)
    groups = {kind: models for kind in KINDS if (models := data.study.of_kind(kind))}
    table = MetricTable(scores, groups)
    header: list[Cell] = ["Models", *table.header()]
    blank: list[Cell] = [wording.MISSING] * (len(header) - 1)
    rows: list[list[Cell]] = [
        [label, *(table.cells(kind) if kind in groups else blank)] for kind, label in KINDS.items()
    ]
    records = [record for kind in groups for record in table.records(kind)]
    if len(groups) < len(KINDS):
        absent = next(label for kind, label in KINDS.items() if kind not in groups)
        scores.notes.append(f"No {absent.lower()} model is among the config's models.")
    else:
        base, tuned = (table.values[kind] for kind in KINDS)
        gaps = {metric: tuned[metric] - base[metric] for metric in ("emt", "tc")}
        ends = [bootstrap.interval(gap[-1, split]) for gap in gaps.values() for split in BOTH]
        places = [table.digits()] * len(BOTH) + [2] * len(BOTH)
        cells = [wording.with_interval(e, True, n) for e, n in zip(ends, places, strict=True)]
        rows.append(["Tuned − base", *cells, *[""] * (len(blank) - len(cells))])
        table.groups[GAP], table.values[GAP] = scores.models, gaps
        records += table.records(GAP)
    return Content(
        f"Base against instruction-tuned models, averaged over the attributes. {table.legend()}",
        f"{wording.kinds_line(groups)} {scores.basis}",
        scores.notes,
        table=Table(export.frame(records, table.columns()), header, rows),
    )
