"""Fills the hub cache, after which a study needs no network."""

import logging
import os
from functools import partial
from pathlib import Path

from aligned_probing.config import Config
from aligned_probing.errors import UserError
from aligned_probing.preflight import hub
from aligned_probing.preflight.inventory import Inventory, Repository
from aligned_probing.prompts import hub_prompts
from aligned_probing.study import Study

log = logging.getLogger(__name__)


def download(config: Config) -> None:
    """Fetch all that `everything` needs. One refusal does not hold up the others."""
    inventory = Inventory(Study(config))
    queue, failed = inventory.repositories(), []
    for source in queue:
        try:
            if (base := _fetch(source)) and base not in queue:
                queue.append(base)
        except UserError as error:
            log.warning(str(error))
            failed.append(str(source))
    if inventory.uses_hub_prompts:
        log.info(f"The prompts are at {hub_prompts()}")
    if failed:
        raise UserError(f"Could not download {', '.join(failed)}. The log says why for each.")
    log.info("All is downloaded. The study now runs with HF_HUB_OFFLINE=1.")


def _fetch(source: Repository) -> Repository | None:
    """Download a source, and return the base model that it needs."""
    folder = Path(source.name)
    if not folder.is_dir():
        try:
            files = hub.needed_files(source, hub.listing(source))
        except hub.Unreachable:
            if not (kept := hub.cached_folder(source)):
                raise
            folder = kept
        else:
            log.info(f"Fetching {source}")
            for file in files:
                hub.fetch(source, file)
            return hub.base_of(source, files, partial(hub.fetch, source))
    return hub.base_of(source, os.listdir(folder), folder.joinpath)
