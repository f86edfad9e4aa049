"""Finds this machine's GPUs without torch."""

import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from aligned_probing.base.errors import UserError

VISIBLE = "CUDA_VISIBLE_DEVICES"
SUBMITTED = "ALIGNED_PROBING_SUBMITTED"  # set in a job that the workflow has sent to a scheduler
CPU_ONLY = "ALIGNED_PROBING_CPU_ONLY"  # not empty in a run with --resources gpu=0, and in its jobs
FOR_THE_CPU = f"To run on the CPU, set {VISIBLE} to an empty value."
FIELDS = ("index", "uuid", "memory.total", "driver_version", "name")
PATIENCE = 60.0  # seconds; a healthy nvidia-smi may need many to wake eight cards
DEVICE_FILES = Path("/dev")
# Slurm's NAME[:TYPE][:COUNT]. `mps` and `shard` are parts of one card.
GRES = re.compile(r"(?P<kind>(?P<name>gpu|mps|shard)(?::(?!\d+$)[\w.]+)?)(?::(?P<count>\d+))?")


def cards() -> list[str]:
    """The cards that this process may use, as CUDA names them. For plans: it never raises."""
    if VISIBLE not in os.environ:
        # Where cards differ, CUDA numbers them in another order than nvidia-smi.
        return [_uuid(row) for row in driver()[0]]
    named = dict.fromkeys(name.strip() for name in os.environ[VISIBLE].split(","))
    # CUDA reads the list up to the first entry that names no card, such as -1.
    return list(itertools.takewhile(lambda n: n.isdigit() or n[:4] in ("GPU-", "MIG-"), named))


def found() -> list[str]:
    """The cards to compute on. Raises where it is only a fault that leaves none."""
    if VISIBLE not in os.environ:
        if fault := driver()[1]:
            raise UserError(f"{fault}. Repair that to use the GPU; see docs/gpu.md. {FOR_THE_CPU}")
    elif not cards() and not re.fullmatch(r"(-\d.*)?", named := os.environ[VISIBLE].strip()):
        raise UserError(
            f"{VISIBLE} is {named!r}, which names no card. Give numbers, as in 0,1. {FOR_THE_CPU}"
        )
    return cards()


def best() -> str:
    """The device for work outside the workflow."""
    import torch

    if not torch.cuda.is_available():
        if not found():
            return "cpu"
        require_usable()
    return "cuda"


def described() -> str:
    """What this machine's jobs compute on, such as `2 GPUs (NVIDIA A100)`."""
    if not (usable := found()):
        why = f"{VISIBLE} hides all GPUs" if VISIBLE in os.environ else "no NVIDIA GPU was found"
        return f"the CPU, since {why}"
    rows = (row for row in driver()[0] if {row["index"], row.get("uuid")} & set(usable))
    models = ", ".join(dict.fromkeys(filter(None, (row.get("name") for row in rows))))
    return f"{len(usable)} GPU{'s' * (len(usable) > 1)}" + f" ({models})" * bool(models)


@contextmanager
def supposing(card: bool) -> Iterator[None]:
    """Plan as if this machine had a card, or had none. No job may start meanwhile."""
    before = os.environ.get(VISIBLE)
    os.environ[VISIBLE] = "0" if card else ""
    try:
        yield
    finally:
        del os.environ[VISIBLE]
        os.environ.update({} if before is None else {VISIBLE: before})


def asked_for(resources: Mapping[str, Any]) -> int:
    """How many cards a job's resources ask for, as `gpu` or as Slurm's `gres`."""
    if gres := GRES.fullmatch(str(resources.get("gres", ""))):
        count = int(gres["count"] or 1)
        return count if gres["name"] == "gpu" else min(1, count)
    return int(resources.get("gpu", 0))


def as_gres(pattern: str, count: int) -> str | None:
    """`pattern`, which `GRES` matches, for a job that needs so many cards."""
    gres = GRES.fullmatch(pattern)
    if count and gres and gres["name"] == "gpu":
        return f"{gres['kind']}:{max(count, int(gres['count'] or 1))}"
    return pattern if count else None


def smallest_memory() -> int | None:
    """The bytes of the smallest visible card, if the driver tells."""
    sizes = [query("memory.total").get(card, "") for card in cards()]
    return min((int(size) * 2**20 for size in sizes if size.isdigit()), default=None)


def require_usable() -> None:
    """Raises unless torch can compute on a visible card. A large model would crawl on the CPU."""
    import torch

    try:
        # `is_available` would hide the reason, and is true of a card too old for this build.
        torch.ones(1, device="cuda").sum().item()
    except (AssertionError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        version = next(iter(query("driver_version").values()), "none found")
        raise UserError(
            f"There is a GPU (driver: {version}), but torch {torch.__version__} cannot use it: "
            f"{cause}. Update the driver, or install a build of torch that suits it and the card; "
            f"see docs/gpu.md. {FOR_THE_CPU}"
        ) from error


def query(field: str) -> dict[str, str]:
    """A field of each card by its index and its UUID. Empty where there is no working driver."""
    return {name: row.get(field, "") for row in driver()[0] for name in (row["index"], _uuid(row))}


def _uuid(row: Mapping[str, str]) -> str:
    """Or the index, where the driver tells none."""
    return uuid if (uuid := row.get("uuid", "")).startswith("GPU-") else row["index"]


@cache
def driver() -> tuple[list[dict[str, str]], str | None]:
    """What nvidia-smi says of each card, or else what is wrong with it."""
    if not shutil.which("nvidia-smi"):
        card = next(DEVICE_FILES.glob("nvidia[0-9]*"), None)
        return [], f"There is a GPU ({card}), but nvidia-smi is not on the PATH" if card else None
    command = ["nvidia-smi", f"--query-gpu={','.join(FIELDS)}", "--format=csv,noheader,nounits"]
    output: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        process = subprocess.Popen(command, text=True, errors="replace", **output)
        said = process.communicate(timeout=PATIENCE)[0]
    except OSError as error:
        return [], f"nvidia-smi cannot be started: {error.strerror}"
    except subprocess.TimeoutExpired:
        process.kill()  # but don't wait: a process that hangs in the driver may never end
        return [], f"nvidia-smi gave no answer within {PATIENCE:g} seconds"
    lines = (map(str.strip, line.split(",")) for line in said.splitlines())
    rows = [dict(zip(FIELDS, line, strict=False)) for line in lines]
    if (rows := [row for row in rows if row["index"].isdigit()]) and not process.returncode:
        return rows, None
    message = " ".join(said.split())[:300].rstrip(".") or f"exit status {process.returncode}"
    return [], f"nvidia-smi failed: {message}"
