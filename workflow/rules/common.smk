from snakemake.exceptions import MissingRuleException

from aligned_probing.workflow import collector, fork_server, lifeline
from aligned_probing.base import shipped
from aligned_probing.base.job_log import why_failed
from aligned_probing.storage.paths import Wildcard
from aligned_probing.workflow.folder import Folder
from aligned_probing.workflow.plan import CONSTRAINTS, Plan, Snakemake
from aligned_probing.cli.terminal import handover


include: "internals.smk"


if not IS_MODULE:
    collector.slow_down()
handover.spare_tracebacks(logger)

PLAN = Plan(
    Folder(*config_layers()),
    Snakemake(force if IS_MAIN_PROCESS else None, ancient, local_cores, gres),
)
lifeline.offer()
if IS_MAIN_PROCESS and not IS_MODULE:  # a host's own jobs may outlive it
    own_the_locks(PLAN.study.paths.root)
handover.of_study(logger, PLAN.study, asked_for)
if not IS_MODULE:
    handover.explain_unknown_targets(logger, MissingRuleException, PLAN.study)

config.clear()
config.update(PLAN.study.given.model_dump())

PATHS = PLAN.study.paths
ENVIRONMENT = str(shipped.ROOT / "envs" / "environment.yaml")
MODEL, SHARD = Wildcard("{model}"), Wildcard("{shard}")


wildcard_constraints:
    **CONSTRAINTS,


onstart:
    note_slurm_name()
    if local_cores():
        fork_server.allow()
    handover.of_jobs(logger, PLAN, jobs_to_run())


onsuccess:
    for path in outputs():
        if path.endswith(".html"):
            logger.info(f"The report is {path}")


onerror:
    for path in failed_logs():
        logger.error(why_failed(path))
