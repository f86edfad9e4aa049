from aligned_probing.studies.steering import second_scores, stage as steering


rule steer:
    """Steer and erase an attribute in one model, with controls."""
    input:
        unpack(PLAN.inputs("steering")),
    output:
        steering.files(PATHS),
    log:
        PATHS.log("steer"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("steering"),
    script:
        "../scripts/run_job.py"


rule score_steered:
    """Score its test samples with one of `other_scorers`."""
    input:
        unpack(PLAN.inputs("steering_scores")),
    output:
        second_scores.file(PATHS, Wildcard("{scorer}")),
    log:
        PATHS.log("score_steered", "{scorer}"),
    wildcard_constraints:
        scorer="[^/]+",
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("steering_scores"),
    script:
        "../scripts/run_job.py"
