from pathlib import Path

from aligned_probing.jobs.reporting import reporting
from aligned_probing.preflight.download import download

with reporting("download", Path(snakemake.log[0])):
    download(snakemake.config)
