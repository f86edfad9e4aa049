PDF, PNG, NUMBERS = PATHS.figure("{name}")
CSV, MARKDOWN, LATEX = PATHS.table("{name}")
LABELS = {"name": "{name}"}


rule figure:
    """Draw a figure, with its numbers beside it."""
    input:
        unpack(PLAN.inputs("exhibit")),
    output:
        report(PNG, caption="../report/figure.rst", category="Figures", labels=LABELS),
        PDF,
        NUMBERS,
        PATHS.record("{name}"),
    log:
        PATHS.log("figures", "{name}"),
    wildcard_constraints:
        name=PLAN.exhibits("figure"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("exhibit"),
    script:
        "../scripts/run_job.py"


rule table:
    """Write a table as CSV, Markdown and LaTeX."""
    input:
        unpack(PLAN.inputs("exhibit")),
    output:
        report(CSV, caption="../report/table.rst", category="Tables", labels=LABELS),
        MARKDOWN,
        LATEX,
        PATHS.record("{name}"),
    log:
        PATHS.log("figures", "{name}"),
    wildcard_constraints:
        name=PLAN.exhibits("table"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("exhibit"),
    script:
        "../scripts/run_job.py"


rule case_study:
    """Draw a figure that comes with a behaviour table."""
    input:
        unpack(PLAN.inputs("exhibit")),
    output:
        report(PNG, caption="../report/figure.rst", category="Figures", labels=LABELS),
        PDF,
        NUMBERS,
        report(CSV, caption="../report/table.rst", category="Tables", labels=LABELS),
        MARKDOWN,
        LATEX,
        PATHS.record("{name}"),
    log:
        PATHS.log("figures", "{name}"),
    wildcard_constraints:
        name=PLAN.exhibits("figure", "table"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("exhibit"),
    script:
        "../scripts/run_job.py"


rule report_page:
    """Gather tables, figures and findings on one page."""
    input:
        unpack(PLAN.inputs("exhibit")),
    output:
        PATHS.page("{name}"),
        PATHS.record("{name}"),
    log:
        PATHS.log("figures", "{name}"),
    wildcard_constraints:
        name=PLAN.exhibits("page"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("exhibit"),
    script:
        "../scripts/run_job.py"
