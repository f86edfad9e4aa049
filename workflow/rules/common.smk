from snakemake.exceptions import WorkflowError

from aligned_probing import forks, shipped
from aligned_probing.errors import UserError
from aligned_probing.job_log import why_failed
from aligned_probing.paths import Wildcard
from aligned_probing.planning.folder import Folder
from aligned_probing.planning.plan import CONSTRAINTS, Plan, Snakemake


include: "internals.smk"


try:
    PLAN = Plan(
        Folder(*config_layers()),
        Snakemake(force if IS_MAIN_PROCESS else None, ancient, local_cores),
    )
except UserError as error:
    raise WorkflowError(str(error)) from None

config.clear()
config.update(PLAN.study.config.model_dump())

PATHS = PLAN.study.paths
ENVIRONMENT = str(shipped.ROOT / "envs" / "environment.yaml")
MODEL, SHARD = Wildcard("{model}"), Wildcard("{shard}")


wildcard_constraints:
    **CONSTRAINTS,


onstart:
    if local_cores():
        forks.allow()
    if announcement := PLAN.start(outputs_to_make()):
        logger.info(announcement)


onsuccess:
    for path in outputs():
        if path.endswith(".html"):
            logger.info(f"The report is {path}")


onerror:
    for path in failed_logs():
        logger.error(why_failed(path))
