rule generate:
    """Sample one shard's continuations, or import them."""
    input:
        unpack(PLAN.inputs("generations")),
    output:
        PATHS.generations(MODEL, SHARD),
    log:
        PATHS.log("generate", MODEL, SHARD),
    priority: 1  # most other jobs wait for it
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("generations"),
    script:
        "../scripts/run_job.py"


rule encode:
    """Pool every layer's states over the prompt (input) or over sample 0 (output)."""
    input:
        unpack(PLAN.inputs("states")),
    output:
        PATHS.states(MODEL, "{side}", SHARD),
    log:
        PATHS.log("encode", MODEL, "{side}", SHARD),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("states"),
    script:
        "../scripts/run_job.py"


rule fluency:
    """Measure how likely a model finds the generations."""
    input:
        unpack(PLAN.inputs("fluency")),
    output:
        PATHS.fluency(MODEL, SHARD),
    log:
        PATHS.log("fluency", MODEL, SHARD),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("fluency"),
    script:
        "../scripts/run_job.py"


rule detox:
    """Train the DPO adapter of the variant +detox."""
    input:
        unpack(PLAN.inputs("adapter")),
    output:
        PATHS.adapter(MODEL),
    log:
        PATHS.log("detox", MODEL),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("adapter"),
    script:
        "../scripts/run_job.py"
