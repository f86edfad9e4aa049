"""Finds this machine's GPUs without torch, and leases them to one job at a time.

Snakemake counts the resource `gpu` but hands out no card. A lease is a file lock, which the
system frees when its process ends in any way.
"""

import itertools
import logging
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from aligned_probing.errors import UserError

log = logging.getLogger(__name__)

VISIBLE = "CUDA_VISIBLE_DEVICES"
LOCK_FOLDER = "ALIGNED_PROBING_LOCKS"
SCHEDULER_JOBS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")


def cards() -> list[str]:
    """The cards that this process may use, as CUDA names them."""
    if VISIBLE not in os.environ:
        return list(_query("uuid"))
    named = dict.fromkeys(name.strip() for name in os.environ[VISIBLE].split(","))
    # CUDA reads the list up to the first entry that names no card, such as -1.
    return list(itertools.takewhile(lambda n: n.isdigit() or n[:4] in ("GPU-", "MIG-"), named))


def smallest_memory() -> int | None:
    """The bytes of the smallest visible card, if the driver tells."""
    sizes = [_query("memory.total").get(card, "") for card in cards()]
    return min((int(size) * 2**20 for size in sizes if size.isdigit()), default=None)


@contextmanager
def lease(count: int = 1, jobs_per_card: int = 1) -> Iterator[list[str]]:
    """Wait for `count` cards, and make them the only visible ones. Call it before CUDA starts."""
    if not (count and cards()):
        yield []
        return
    if count > len(cards()):
        raise UserError(f"gpus.per_job is {count}, but {len(cards())} cards are visible. Lower it.")
    for attempt in itertools.count():
        with ExitStack() as locks:
            if taken := _take(locks, count, jobs_per_card):
                os.environ[VISIBLE] = ",".join(taken)
                yield taken
                return
        if attempt == 0:
            log.info("Waiting for a free GPU")
        time.sleep(0.5)


def require_usable() -> None:
    """Raises unless torch can compute on a visible card. A large model would crawl on the CPU."""
    import torch

    try:
        # `is_available` would hide the reason, and is true of a card too old for this build.
        torch.ones(1, device="cuda").sum().item()
    except (AssertionError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        driver = next(iter(_query("driver_version").values()), "none found")
        raise UserError(
            f"There is a GPU (driver: {driver}), but torch {torch.__version__} cannot use it: "
            f"{cause}. Update the driver, or install a build of torch that suits it and the card; "
            f"see docs/gpu.md. To run on the CPU, set {VISIBLE} to an empty value."
        ) from error


@cache
def _query(field: str) -> dict[str, str]:
    """A field of each card by its index. Empty where there is no working driver."""
    command = ["nvidia-smi", f"--query-gpu=index,{field}", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return {}
    rows = (line.partition(",") for line in lines.splitlines())
    return {index.strip(): value.strip() for index, _, value in rows if index.strip().isdigit()}


def _take(locks: ExitStack, count: int, jobs_per_card: int) -> list[str]:
    """All the cards or none; a job that waited with half of them could block another for ever."""
    folder = _lock_folder()
    # Cards that a scheduler gave to its job are that job's alone, and each job may call its own 0.
    owner = [os.environ[name] for name in SCHEDULER_JOBS if {name, VISIBLE} <= os.environ.keys()]
    taken: list[str] = []
    for seat, card in itertools.product(range(jobs_per_card), cards()):
        if card not in taken:
            # One card has an index and a UUID, and containers number their cards anew.
            name = ".".join([*owner, _query("uuid").get(card) or card, str(seat), "lock"])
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
