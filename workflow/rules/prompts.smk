rule prompts:
    """Read the prompt file and draw the sample."""
    input:
        PLAN.inputs("prompts"),
    output:
        LAYOUT.prompts(),
    log:
        LAYOUT.log("prompts"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("prompts")
    resources:
        **PLAN.resources("prompts"),
    params:
        job=PLAN.job("prompts"),
    script:
        "../scripts/run_job.py"
