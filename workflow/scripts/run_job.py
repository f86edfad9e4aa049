from aligned_probing.jobs.runner import run

run(
    config=snakemake.config,
    **snakemake.params.job,
    wildcards=dict(snakemake.wildcards.items()),
    log=snakemake.log[0],
    gpus=snakemake.resources.gpu,
)
