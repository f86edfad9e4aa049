# Every use of Snakemake's `workflow` object, which is no documented interface.
# tests/workflow/ guards each of them with a real run.

import os
from pathlib import Path

from aligned_probing.compute import devices
from aligned_probing.workflow.locks import Locks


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


def gres(rule):
    settings = workflow.resource_settings
    own = settings._parsed_overwrite_resources.get(rule, {})
    chosen = own if "gres" in own.keys() else settings._parsed_default_resources
    return str(chosen["gres"].raw).strip("'\"") if "gres" in chosen.keys() else ""


def own_the_locks(results):
    """Snakemake has no hook between choosing its executor and taking its lock."""
    build_dag = workflow._build_dag

    def lift_and_build():
        persistence = workflow.persistence
        if workflow.executor_plugin and hasattr(persistence, "_lockdir"):  # a run, with lock files
            workflow.locks = locks = Locks(
                Path(persistence._lockdir), results, not workflow.local_exec
            )

            def lock():
                if persistence.locked:
                    raise locks.refusal()
                return locks.holding(persistence.all_inputfiles(), persistence.all_outputfiles())

            is_locking = workflow.execution_settings.lock and not workflow.dryrun
            locks.lift_dead(cancel=is_locking)
            if is_locking:
                persistence.lock = lock
        build_dag()

    workflow._build_dag = lift_and_build


def note_slurm_name():
    """Not of jobs that go to other clusters, which `squeue` would not show."""
    names = {name for rule in workflow.rules for name in rule.resources.keys()}
    if hasattr(workflow, "locks") and not names & {"cluster", "clusters", "slurm_cluster"}:
        workflow.locks.note_slurm_name(getattr(workflow.scheduler._executor, "run_uuid", None))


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
if IS_MAIN_PROCESS:  # a submitted job does not get --resources, but it gets the environment
    limit = workflow.global_resources.get("gpu")
    os.environ[devices.CPU_ONLY] = "1" if limit is not None and limit.value == 0 else ""
    os.environ.pop(devices.SUBMITTED, None)
elif workflow.remote_exec:
    os.environ[devices.SUBMITTED] = "1"
workflow.register_resource("api", 1)  # unlike a profile's limit, this outlasts --resources
