from aligned_probing.compute.devices import asked_for
from aligned_probing.workflow.start_job import launch

launch(
    settings=snakemake.config,
    **snakemake.params.job,
    wildcards=dict(snakemake.wildcards.items()),
    log=snakemake.log[0],
    gpus=asked_for(snakemake.resources),
)
