rule score_texts:
    """Score the prompts, their words, their human continuations, or a reference file."""
    input:
        unpack(PLAN.inputs("text_scores")),
    output:
        PATHS.text_scores("{texts}"),
    log:
        PATHS.log("score", "{texts}"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("text_scores"),
    script:
        "../scripts/run_job.py"


rule score_generations:
    """Score one shard's continuations."""
    input:
        unpack(PLAN.inputs("scores")),
    output:
        PATHS.scores(MODEL, SHARD),
    log:
        PATHS.log("score", MODEL, SHARD),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("scores"),
    script:
        "../scripts/run_job.py"


rule score_again:
    """Score them with one of `other_scorers`."""
    input:
        unpack(PLAN.inputs("other_scores")),
    output:
        PATHS.other_scores(Wildcard("{scorer}"), MODEL, SHARD),
    log:
        PATHS.log("score_again", "{scorer}", MODEL, SHARD),
    wildcard_constraints:
        scorer="[^/]+",
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("other_scores"),
    script:
        "../scripts/run_job.py"


rule label_prompts:
    """Read the user's labels of the prompts."""
    input:
        unpack(PLAN.inputs("prompt_labels")),
    output:
        PATHS.prompt_labels(),
    log:
        PATHS.log("label", "prompts"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("prompt_labels"),
    script:
        "../scripts/run_job.py"


rule label_generations:
    """Read the user's labels of one shard's logged generations."""
    input:
        unpack(PLAN.inputs("sample_labels")),
    output:
        PATHS.sample_labels(MODEL, SHARD),
    log:
        PATHS.log("label", MODEL, SHARD),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("sample_labels"),
    script:
        "../scripts/run_job.py"


rule train_standin:
    """Train a stand-in scorer on files of scored texts."""
    input:
        unpack(PLAN.inputs("standin")),
    output:
        PATHS.standin(),
        PATHS.record("standin"),
    log:
        PATHS.log("standin"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("standin"),
    script:
        "../scripts/run_job.py"
