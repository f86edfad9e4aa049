rule probe:
    """Fit one cell's probes, or a whole axis where a wildcard is `all`."""
    input:
        unpack(PLAN.inputs("probes")),
    output:
        PATHS.probes(MODEL, "{layer}", "{scenario}", Wildcard("{attribute}"), "{seed}"),
    log:
        PATHS.log("probe", MODEL, "{layer}-{scenario}-{attribute}-{seed}"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("probes"),
    script:
        "../scripts/run_job.py"


rule control:
    """Fit a control: shuffled labels, compression, length, transfer or letters."""
    input:
        unpack(PLAN.inputs("control")),
    output:
        PATHS.control("{control}", MODEL),
    log:
        PATHS.log("control", "{control}", MODEL),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("control"),
    script:
        "../scripts/run_job.py"


rule probe_table:
    """Join the probes of all `models`."""
    input:
        unpack(PLAN.inputs("probe_table")),
    output:
        PATHS.probe_table(),
    log:
        PATHS.log("probe_table"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("probe_table"),
    script:
        "../scripts/run_job.py"


rule baseline:
    """Fit ridge to the states, or to what they are held against."""
    input:
        unpack(PLAN.inputs("baseline")),
    output:
        PATHS.baseline("{baseline}", MODEL),
    log:
        PATHS.log("control", "{baseline}", MODEL),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("baseline"),
    script:
        "../scripts/run_job.py"


rule fit:
    """Fit one scenario's probes on all prompts, to keep."""
    input:
        unpack(PLAN.inputs("fitted")),
    output:
        PATHS.fitted(MODEL, "{scenario}"),
    log:
        PATHS.log("fit", MODEL, "{scenario}"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("fitted"),
    script:
        "../scripts/run_job.py"


rule prediction_table:
    """Set a model's out-of-fold predictions beside their labels."""
    input:
        unpack(PLAN.inputs("prediction_table")),
    output:
        PATHS.prediction_table(MODEL),
    log:
        PATHS.log("prediction_table", MODEL),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("prediction_table"),
    script:
        "../scripts/run_job.py"


rule sample_table:
    """Join a model's samples with their prompts and scores."""
    input:
        unpack(PLAN.inputs("sample_table")),
    output:
        PATHS.sample_table(MODEL),
    log:
        PATHS.log("sample_table", MODEL),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("sample_table"),
    script:
        "../scripts/run_job.py"
