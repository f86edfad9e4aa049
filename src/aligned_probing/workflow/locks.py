"""Snakemake's locks on the working folder, with an owner, so that a dead run's can be lifted.

A run writes `N.input.lock` and `N.output.lock` as Snakemake does, and beside them `N.owner`, on
which it holds a file lock. The system frees that however the run ends.
"""

import fcntl
import json
import logging
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from aligned_probing.base.errors import UserError
from aligned_probing.evidence.wording import some

log = logging.getLogger(__name__)

BOOT = Path("/proc/sys/kernel/random/boot_id")  # containers share it, but not their host names
PATIENCE = 120.0  # seconds for Slurm to end a dead run's jobs
UNLOCK = "run this command once with --unlock, and then without"


class Owner(NamedTuple):
    host: str
    boot: str
    pid: int
    results: str
    submits: bool  # its jobs go to a scheduler, and so outlive it
    slurm_name: str | None = None  # of all those jobs


class Locks:
    """One run's view of the locks in `folder`."""

    def __init__(self, folder: Path, results: str, submits: bool) -> None:
        boot = BOOT.read_text().strip() if os.access(BOOT, os.R_OK) else ""
        self.me = Owner(socket.gethostname(), boot, os.getpid(), os.path.realpath(results), submits)
        self.folder, self._path = folder, folder / f"{uuid.uuid4().int}.owner"

    def lift_dead(self, cancel: bool) -> None:
        """Remove the locks under which nothing writes. `cancel` ends a dead run's Slurm jobs."""
        for path, owner in self._owners():
            if not self._is_dead(path, owner):
                continue
            if owner.submits:
                if not (cancel and owner.slurm_name and owner.results == self.me.results):
                    continue
                if left := _cancel(owner.slurm_name):
                    log.warning(f"Cancelled the Slurm jobs that a dead run had left: {some(left)}.")
            _remove(path)

    @contextmanager
    def holding(self, inputs: Iterable[str], outputs: Iterable[str]) -> Iterator[None]:
        """Unlike Snakemake, it leaves other runs' locks in place when it ends."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with self._path.open("x") as own:
                with suppress(OSError):  # without file locks, no one will take this run for dead
                    fcntl.flock(own, fcntl.LOCK_EX)
                print(json.dumps(self.me), file=own, flush=True)
                for kind, files in (("input", inputs), ("output", outputs)):
                    self._path.with_suffix(f".{kind}.lock").write_text("\n".join(map(str, files)))
                yield
        except BaseException:
            if self.me.slurm_name:  # Snakemake may miss some jobs, and waits for none
                _cancel(self.me.slurm_name)  # if this fails, the lock stays
            _remove(self._path)
            raise
        _remove(self._path)

    def note_slurm_name(self, name: str | None) -> None:
        """Call it before the first job is submitted."""
        if name and self._path.exists():
            self.me = self.me._replace(slurm_name=name)
            with self._path.open("a") as own:
                print(json.dumps(self.me), file=own)

    def refusal(self) -> UserError:
        """For a run that needs files which are locked."""
        start = "Another run has locked files that this one needs."
        for path, owner in self._owners():
            if owner.results != self.me.results:
                continue
            if self._is_dead(path, owner):
                return UserError(
                    f"{start} It has died, but the jobs that it submitted may still write. "
                    f"Cancel them or let them end; then {UNLOCK}."
                )
            return UserError(
                f"{start} It is process {owner.pid} on {owner.host}; wait for it, or stop it."
                + f" If it and its jobs have ended, {UNLOCK}." * (owner.host != self.me.host)
            )
        return UserError(f"{start} If it and its jobs have ended, {UNLOCK}.")

    def _owners(self) -> Iterator[tuple[Path, Owner]]:
        for path in sorted(self.folder.glob("*.owner")):
            try:
                owner = Owner(*json.loads(path.read_text().splitlines()[-1]))
            except (OSError, ValueError, IndexError, TypeError):  # it is being written or removed
                continue
            yield path, owner

    def _is_dead(self, path: Path, owner: Owner) -> bool:
        """Never of another machine's run: a shared file system may keep its file locks apart."""
        if owner.host == self.me.host or (owner.boot and owner.boot == self.me.boot):
            with suppress(OSError), path.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return True
        return False


def _remove(owner: Path) -> None:
    for suffix in (".input.lock", ".output.lock", ".owner"):
        owner.with_suffix(suffix).unlink(missing_ok=True)


def _cancel(name: str) -> list[str]:
    """Returns the Slurm jobs that had this name, once all have ended."""
    queued = partial(_slurm, "squeue", name, "--noheader", "--all", "--format=%i")
    if found := queued():
        _slurm("scancel", name)
        deadline = time.monotonic() + PATIENCE
        while queued():
            if time.monotonic() > deadline:
                raise UserError(f"The Slurm jobs named {name} are still ending. Run again later.")
            time.sleep(1)
    return found


def _slurm(command: str, name: str, *flags: str) -> list[str]:
    # A user's defaults, such as SQUEUE_PARTITION, would hide jobs.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    options: dict[str, Any] = {"capture_output": True, "text": True, "timeout": PATIENCE}
    try:
        done = subprocess.run([command, f"--name={name}", *flags], env=env, check=True, **options)
    except (OSError, subprocess.SubprocessError) as error:
        said = " ".join(str(getattr(error, "stderr", None) or error).split()).rstrip(".")
        raise UserError(
            f"A stopped run may have left Slurm jobs named {name}, and {command} failed: {said}. "
            f"Run again, or cancel them and {UNLOCK}."
        ) from error
    return done.stdout.split()
