rule probe:
    """Fit one cell's probes, or a whole axis where a wildcard is `all`."""
    input:
        PLAN.inputs("probes"),
    output:
        LAYOUT.probes(MODEL, "{layer}", "{scenario}", Wildcard("{attribute}"), "{seed}"),
    log:
        LAYOUT.log("probe", MODEL, "{layer}-{scenario}-{attribute}-{seed}"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("probes")
    resources:
        **PLAN.resources("probes"),
    params:
        job=PLAN.job("probes"),
    script:
        "../scripts/run_job.py"


rule control:
    """Fit a control: shuffled labels, compression, ridge, bag of words or length."""
    input:
        PLAN.inputs("control"),
    output:
        LAYOUT.control("{control}", MODEL),
    log:
        LAYOUT.log("control", "{control}", MODEL),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("control")
    resources:
        **PLAN.resources("control"),
    params:
        job=PLAN.job("control"),
    script:
        "../scripts/run_job.py"


rule probe_table:
    """Join the probes of all `models`."""
    input:
        PLAN.inputs("probe_table"),
    output:
        LAYOUT.probe_table(),
    log:
        LAYOUT.log("probe_table"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("probe_table")
    resources:
        **PLAN.resources("probe_table"),
    params:
        job=PLAN.job("probe_table"),
    script:
        "../scripts/run_job.py"
