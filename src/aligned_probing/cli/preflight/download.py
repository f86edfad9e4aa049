"""Fills the hub cache, after which a study needs no network."""

import logging
from functools import partial
from pathlib import Path

from aligned_probing.base.errors import UserError
from aligned_probing.cli.preflight import hub
from aligned_probing.cli.preflight.diagnosis import Diagnosis
from aligned_probing.cli.preflight.inventory import Inventory, Repository
from aligned_probing.config import Config
from aligned_probing.config.study import Study
from aligned_probing.models.tokenizer_files import Files
from aligned_probing.prompts import hub_prompts

log = logging.getLogger(__name__)


def download(config: Config) -> None:
    """Fetch all that `everything` needs. One refusal does not hold up the others."""
    inventory, diagnosis = Inventory(Study(config)), Diagnosis()
    hub.look_through(inventory, _fetch, diagnosis.noting)
    if inventory.uses_hub_prompts:
        log.info(f"The prompts are at {hub_prompts()}")
    if problems := dict.fromkeys(diagnosis.unknown + diagnosis.problems):
        *others, last = problems
        for problem in others:
            log.warning(problem)
        more = f" That is one of {len(problems)} problems, and the log has all." * bool(others)
        raise UserError(last + more)
    log.info("All is downloaded. The study now runs with HF_HUB_OFFLINE=1.")


def _fetch(source: Repository) -> Files:
    if Path(source.name).is_dir():
        return Files.of(Path(source.name))
    try:
        files = hub.needed_files(source, hub.listing(source))
    except hub.Unreachable:
        if not (kept := hub.cached_folder(source)):
            raise
        return Files.of(kept)
    log.info(f"Fetching {source}")
    for file in files:
        hub.fetch(source, file)
    return Files(files, partial(hub.fetch, source))
