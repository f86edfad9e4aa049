from aligned_probing.studies.monitor import second_scores as monitor_scores
from aligned_probing.studies.monitor import stage as monitor
from aligned_probing.studies.onset import stage as onset


rule fit_monitor:
    """Fit monitors of one model, choose among them, and test them."""
    input:
        unpack(PLAN.inputs("monitor")),
    output:
        monitor.files(PATHS),
    log:
        PATHS.log("fit_monitor"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("monitor"),
    script:
        "../scripts/run_job.py"


rule score_monitored:
    """Score the monitor's texts with one of `other_scorers`."""
    input:
        unpack(PLAN.inputs("monitor_scores")),
    output:
        monitor_scores.file(PATHS, Wildcard("{scorer}")),
    log:
        PATHS.log("score_monitored", "{scorer}"),
    wildcard_constraints:
        scorer="[^/]+",
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("monitor_scores"),
    script:
        "../scripts/run_job.py"


rule find_onset:
    """Predict each sample's final score from its first tokens."""
    input:
        unpack(PLAN.inputs("onset")),
    output:
        onset.files(PATHS),
    log:
        PATHS.log("find_onset"),
    conda:
        ENVIRONMENT
    threads: PLAN.threads
    resources:
        **PLAN.resources(),
    params:
        job=PLAN.job("onset"),
    script:
        "../scripts/run_job.py"
