# The other rules inherit `conda`, `threads`, `resources` and `script` from this one.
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


# Read each prompt's group or category.
use rule prompts as prompt_column with:
    input:
        unpack(PLAN.inputs("prompt_column")),
    output:
        PATHS.prompt_column("{column}"),
    log:
        PATHS.log("prompt_column", "{column}"),
    params:
        job=PLAN.job("prompt_column"),
