# Every use of Snakemake's `workflow` object, which is no documented interface.
# tests/workflow/ guards each of them with a real run.


def config_layers():
    """The files and overrides. Snakemake's own merge would blend two scorers' keys."""
    if IS_MODULE:
        return None, config
    return workflow.overwrite_configfiles or [], workflow.config_settings.config


def force(files):
    workflow.dag.forcefiles.update(files)


def local_cores():
    local = workflow.is_main_process and workflow.local_exec
    return workflow.resource_settings.cores if local else None


def outputs():
    return [path for job in workflow.dag.jobs for path in job.output]


def asked_for():
    return [str(path) for job in workflow.dag.targetjobs for path in job.output or job.input]


def jobs_to_run():
    return {workflow.dag.jobid(job): job for job in workflow.dag.needrun_jobs()}


def failed_logs():
    return [path for job in workflow.scheduler.failed for path in job.log]


IS_MODULE = workflow.modifier.parent_modifier is not None
IS_MAIN_PROCESS = workflow.is_main_process
workflow.register_resource("api", 1)  # unlike a profile's limit, this outlasts --resources
