from snakemake.exceptions import WorkflowError

from aligned_probing import shipped
from aligned_probing.errors import UserError
from aligned_probing.jobs.reporting import why_failed
from aligned_probing.planning import config as configs
from aligned_probing.planning.layout import Wildcard
from aligned_probing.planning.plan import Plan


def read_config():
    """Snakemake's own merge would blend two scorers' keys, so the library reads the files again."""
    if workflow.modifier.parent_modifier is not None:  # used as a module
        return configs.resolve(overrides=config)
    files = workflow.overwrite_configfiles or [configs.QUICK_START]
    return configs.resolve(files, workflow.config_settings.config)


def force(files):
    workflow.dag.forcefiles.update(files)


def local_cores():
    local = workflow.is_main_process and workflow.local_exec
    return workflow.resource_settings.cores if local else None


try:
    resolved = read_config()
    PLAN = Plan(resolved, force if workflow.is_main_process else None, local_cores)
except UserError as error:
    raise WorkflowError(str(error)) from None

config.clear()
config.update(resolved)
workflow.register_resource("api", 1)  # unlike a profile's limit, this outlasts --resources

LAYOUT = PLAN.layout
ENVIRONMENT = str(shipped.ROOT / "envs" / "environment.yaml")
MODEL, SHARD = Wildcard("{model}"), Wildcard("{shard}")


wildcard_constraints:
    **PLAN.constraints,


onsuccess:
    for job in workflow.dag.jobs:
        for path in job.output:
            if path.endswith(".html"):
                logger.info(f"The report is {path}")


onerror:
    for job in workflow.scheduler.failed:
        for path in job.log:
            logger.error(why_failed(path))
