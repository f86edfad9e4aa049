from pathlib import Path

from aligned_probing import lifeline
from aligned_probing.config import Config
from aligned_probing.job_log import reporting
from aligned_probing.preflight.download import download

lifeline.follow()
with reporting("download", Path(snakemake.log[0])):
    download(Config.checked(snakemake.config))
