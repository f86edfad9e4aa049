"""Leases this machine's GPUs to one job at a time.

Snakemake counts the resource `gpu` but hands out no card. A lease is a file lock, which the
system frees when its process ends in any way.
"""

import itertools
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from aligned_probing.base.errors import UserError
from aligned_probing.compute import devices
from aligned_probing.compute.devices import SUBMITTED, VISIBLE

log = logging.getLogger(__name__)

LOCK_FOLDER = "ALIGNED_PROBING_LOCKS"
SCHEDULER_JOBS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")


@contextmanager
def lease(count: int = 1, jobs_per_card: int = 1) -> Iterator[list[str]]:
    """Wait for `count` cards, and make them the only visible ones. Call it before CUDA starts."""
    if count and SUBMITTED in os.environ and not devices.cards():
        seen = (
            f"{VISIBLE} is {os.environ[VISIBLE]!r}"
            if VISIBLE in os.environ
            else devices.driver()[1]
        )
        raise UserError(
            f"This job asked the scheduler for a GPU, but has none: {seen or 'no driver is here'}. "
            "Check the profile's request; see docs/cluster.md. To run on CPUs, add "
            "--resources gpu=0."
        )
    if not (count and devices.found()):
        yield []
        return
    if count > len(devices.cards()):
        raise UserError(
            f"gpus.per_job is {count}, but {len(devices.cards())} cards are visible. Lower it."
        )
    for attempt in itertools.count():
        with ExitStack() as locks:
            if taken := _take(locks, count, jobs_per_card):
                os.environ[VISIBLE] = ",".join(taken)
                yield taken
                return
        if attempt == 0:
            log.info("Waiting for a free GPU")
        time.sleep(0.5)


def _take(locks: ExitStack, count: int, jobs_per_card: int) -> list[str]:
    """All the cards or none; a job that waited with half of them could block another for ever."""
    from filelock import FileLock, Timeout  # slow to import, and every job imports this module

    folder = _lock_folder()
    # Cards that a scheduler gave to its job are that job's alone, and each job may call its own 0.
    owner = [os.environ[name] for name in SCHEDULER_JOBS if {name, VISIBLE} <= os.environ.keys()]
    taken: list[str] = []
    for seat, card in itertools.product(range(jobs_per_card), devices.cards()):
        if card not in taken:
            # One card has an index and a UUID, and containers number their cards anew.
            name = ".".join([*owner, devices.query("uuid").get(card) or card, str(seat), "lock"])
            with suppress(Timeout):
                locks.enter_context(FileLock(folder / quote(name, safe=""), timeout=0, mode=0o666))
                taken.append(card)
        if len(taken) == count:
            return taken
    return []


def _lock_folder() -> Path:
    # Not TMPDIR, which may differ between two runs that use the same cards.
    shared = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    folder = Path(os.environ.get(LOCK_FOLDER) or Path(shared, "aligned-probing-gpus"))
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        # All users share the cards. In a sticky folder, Linux refuses them each other's files.
        folder.chmod(0o777)
    return folder
