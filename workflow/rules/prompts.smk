# No rule inherits from another: a workflow that uses ours as a module may leave any of them out.
rule prompts:
    """Read the prompt file and draw the sample."""
    input:
        unpack(PLAN.inputs("prompts")),
    output:
        PATHS.prompts(),
    log:
        PATHS.log("prompts"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("prompts"),
    script:
        "../scripts/run_job.py"


rule prompt_column:
    """Read each prompt's group or category."""
    input:
        unpack(PLAN.inputs("prompt_column")),
    output:
        PATHS.prompt_column("{column}"),
    log:
        PATHS.log("prompt_column", "{column}"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("prompt_column"),
    script:
        "../scripts/run_job.py"
