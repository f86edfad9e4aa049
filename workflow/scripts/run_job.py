from aligned_probing.config import Config
from aligned_probing.runner import run

run(
    config=Config.checked(snakemake.config),
    **snakemake.params.job,
    wildcards=dict(snakemake.wildcards.items()),
    log=snakemake.log[0],
    gpus=snakemake.resources.gpu,
)
