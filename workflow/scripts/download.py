from pathlib import Path

from aligned_probing.base.job_log import reporting
from aligned_probing.cli.preflight.download import download
from aligned_probing.config import Config
from aligned_probing.workflow import lifeline

lifeline.follow()
with reporting("download", Path(snakemake.log[0])):
    download(Config.checked(snakemake.config))
