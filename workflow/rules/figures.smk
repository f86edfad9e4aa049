PDF, PNG, NUMBERS = PATHS.figure("{name}")
CSV, MARKDOWN, LATEX = PATHS.table("{name}")
LABELS = {"name": "{name}"}


# Draw a figure, with its numbers beside it.
use rule prompts as figure with:
    input:
        unpack(PLAN.inputs("product")),
    output:
        report(PNG, caption="../report/figure.rst", category="Figures", labels=LABELS),
        PDF,
        NUMBERS,
        PATHS.record("{name}"),
    log:
        PATHS.log("figures", "{name}"),
    wildcard_constraints:
        name=PLAN.exhibits("figure"),
    params:
        job=PLAN.job("product"),


# Write a table as CSV, Markdown and LaTeX.
use rule figure as table with:
    output:
        report(CSV, caption="../report/table.rst", category="Tables", labels=LABELS),
        MARKDOWN,
        LATEX,
        PATHS.record("{name}"),
    wildcard_constraints:
        name=PLAN.exhibits("table"),


# Draw a figure that comes with a behaviour table.
use rule figure as case_study with:
    output:
        report(PNG, caption="../report/figure.rst", category="Figures", labels=LABELS),
        PDF,
        NUMBERS,
        report(CSV, caption="../report/table.rst", category="Tables", labels=LABELS),
        MARKDOWN,
        LATEX,
        PATHS.record("{name}"),
    wildcard_constraints:
        name=PLAN.exhibits("figure", "table"),


# Gather tables, figures and findings on one page.
use rule figure as report_page with:
    output:
        PATHS.page("{name}"),
        PATHS.record("{name}"),
    wildcard_constraints:
        name=PLAN.exhibits("page"),
