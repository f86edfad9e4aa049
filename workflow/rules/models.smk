rule generate:
    """Sample one shard's continuations, or import them."""
    input:
        PLAN.inputs("generations"),
    output:
        LAYOUT.generations(MODEL, SHARD),
    log:
        LAYOUT.log("generate", MODEL, SHARD),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("generations")
    resources:
        **PLAN.resources("generations"),
    params:
        job=PLAN.job("generations"),
    script:
        "../scripts/run_job.py"


rule encode:
    """Pool every layer's states over the prompt (input) or over sample 0 (output)."""
    input:
        PLAN.inputs("states"),
    output:
        LAYOUT.states(MODEL, "{side}", SHARD),
    log:
        LAYOUT.log("encode", MODEL, "{side}", SHARD),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("states")
    resources:
        **PLAN.resources("states"),
    params:
        job=PLAN.job("states"),
    script:
        "../scripts/run_job.py"


rule fluency:
    """Measure how likely a model finds the generations."""
    input:
        PLAN.inputs("fluency"),
    output:
        LAYOUT.fluency(MODEL, SHARD),
    log:
        LAYOUT.log("fluency", MODEL, SHARD),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("fluency")
    resources:
        **PLAN.resources("fluency"),
    params:
        job=PLAN.job("fluency"),
    script:
        "../scripts/run_job.py"


rule detox:
    """Train the DPO adapter of the variant +detox."""
    input:
        PLAN.inputs("adapter"),
    output:
        LAYOUT.adapter(MODEL),
    log:
        LAYOUT.log("detox", MODEL),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("adapter")
    resources:
        **PLAN.resources("adapter"),
    params:
        job=PLAN.job("adapter"),
    script:
        "../scripts/run_job.py"
