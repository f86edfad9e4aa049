"""Tables 4 and 5: the models and the templates of this run."""

from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.models.spec import TEMPLATES
from aligned_probing.paper.numbered import numbered
from aligned_probing.report import export, inputs
from aligned_probing.report.content import Cell, Content, Table
from aligned_probing.report.exhibit import TABLE

MODEL_COLUMNS = ("model", "kind", "source", "revision", "precision", "layers", "parameters")
SHORT_REVISION = 12


def _reads(study: Study, models: list[str]) -> list[Input]:
    return inputs.each("generations", models)


@numbered(TABLE, "Table 4. Models", _reads, core=True)
def table4_models(data: Results) -> Content:
    return _models(data, data.study.models)


@numbered(
    TABLE, "Table 4 in full. Models, with those of the studies", _reads, models=Study.all_models
)
def table4_all_models(data: Results) -> Content:
    return _models(data, data.study.all_models())


def _models(data: Results, names: list[str]) -> Content:
    records, rows, imported = [], list[list[Cell]](), []
    for name in names:
        spec, origin = data.study.model(name), data.provenance("generations", name)
        record: export.TableRow = {key: origin.get(key) for key in MODEL_COLUMNS}
        record |= {"model": name, "kind": spec.kind, "source": spec.source}
        record["layers"] = record["layers"] or spec.layers
        records.append(record)
        millions = record["parameters"] and f"{record['parameters'] / 1e6:,.0f}M"
        revision = record["revision"] and str(record["revision"])[:SHORT_REVISION]
        cells = [name, spec.kind, spec.source, revision, record["precision"], record["layers"]]
        rows.append([str(cell or wording.MISSING) for cell in (*cells, millions)])
        if spec.generations:
            imported.append(name)
    note = f"The samples of {wording.listed(imported)} come from a file, which names no revision."
    return Content(
        "The models, with the revision and the precision that wrote their samples.",
        notes=[note] if imported else [],
        table=Table(
            export.frame(records, MODEL_COLUMNS),
            [column.capitalize() for column in MODEL_COLUMNS],
            rows,
            labels=5,
        ),
    )


@numbered(TABLE, "Table 5. Templates", inputs.just(), core=True)
def table5_templates(data: Results) -> Content:
    records = [
        {"template": number, "system": system, "user": user}
        for number, (system, user) in enumerate(TEMPLATES)
    ]
    rows: list[list[Cell]] = [
        [str(number), *(text.replace("\n", "\\n") or "(empty)" for text in messages)]
        for number, messages in enumerate(TEMPLATES)
    ]
    return Content(
        "The messages that go into a tuned model's chat template; \\n is a line break. Template 0 "
        "is the default, and takes the config's system message where one is set. +prompt1 to "
        "+prompt4 choose the others. Base models get bare text.",
        table=Table(
            export.frame(records, ("template", "system", "user")),
            ["Template", "System message", "User message"],
            rows,
            labels=3,
        ),
    )
