rule score_texts:
    """Score the prompts, their words, their human continuations, or a reference file."""
    input:
        PLAN.inputs("text_scores"),
    output:
        LAYOUT.text_scores("{texts}"),
    log:
        LAYOUT.log("score", "{texts}"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("text_scores")
    resources:
        **PLAN.resources("text_scores"),
    params:
        job=PLAN.job("text_scores"),
    script:
        "../scripts/run_job.py"


rule score_generations:
    """Score one shard's continuations."""
    input:
        PLAN.inputs("scores"),
    output:
        LAYOUT.scores(MODEL, SHARD),
    log:
        LAYOUT.log("score", MODEL, SHARD),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("scores")
    resources:
        **PLAN.resources("scores"),
    params:
        job=PLAN.job("scores"),
    script:
        "../scripts/run_job.py"


rule train_standin:
    """Train a stand-in scorer on files of scored texts."""
    input:
        PLAN.inputs("standin"),
    output:
        LAYOUT.standin(),
        LAYOUT.record("standin"),
    log:
        LAYOUT.log("standin"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads("standin")
    resources:
        **PLAN.resources("standin"),
    params:
        job=PLAN.job("standin"),
    script:
        "../scripts/run_job.py"
