PDF, PNG, NUMBERS = LAYOUT.figure("{name}")
CSV, MARKDOWN, LATEX = LAYOUT.table("{name}")
LABELS = {"name": "{name}"}


rule figure:
    """Draw a figure, with its numbers beside it."""
    input:
        PLAN.inputs("product"),
    output:
        report(PNG, caption="../report/figure.rst", category="Figures", labels=LABELS),
        PDF,
        NUMBERS,
        LAYOUT.record("{name}"),
    log:
        LAYOUT.log("figures", "{name}"),
    wildcard_constraints:
        name=PLAN.products("figure"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("product")
    resources:
        **PLAN.resources("product"),
    params:
        job=PLAN.job("product"),
    script:
        "../scripts/run_job.py"


rule table:
    """Write a table as CSV, Markdown and LaTeX."""
    input:
        PLAN.inputs("product"),
    output:
        report(CSV, caption="../report/table.rst", category="Tables", labels=LABELS),
        MARKDOWN,
        LATEX,
        LAYOUT.record("{name}"),
    log:
        LAYOUT.log("figures", "{name}"),
    wildcard_constraints:
        name=PLAN.products("table"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("product")
    resources:
        **PLAN.resources("product"),
    params:
        job=PLAN.job("product"),
    script:
        "../scripts/run_job.py"


rule case_study:
    """Draw a figure that comes with a behaviour table."""
    input:
        PLAN.inputs("product"),
    output:
        report(PNG, caption="../report/figure.rst", category="Figures", labels=LABELS),
        PDF,
        NUMBERS,
        report(CSV, caption="../report/table.rst", category="Tables", labels=LABELS),
        MARKDOWN,
        LATEX,
        LAYOUT.record("{name}"),
    log:
        LAYOUT.log("figures", "{name}"),
    wildcard_constraints:
        name=PLAN.products("figure", "table"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("product")
    resources:
        **PLAN.resources("product"),
    params:
        job=PLAN.job("product"),
    script:
        "../scripts/run_job.py"


rule report_page:
    """Gather tables, figures and findings on one page."""
    input:
        PLAN.inputs("product"),
    output:
        LAYOUT.page("{name}"),
        LAYOUT.record("{name}"),
    log:
        LAYOUT.log("figures", "{name}"),
    wildcard_constraints:
        name=PLAN.products("page"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("product")
    resources:
        **PLAN.resources("product"),
    params:
        job=PLAN.job("product"),
    script:
        "../scripts/run_job.py"
