"""Whose locks a run lifts, with real processes as their owners."""

import json
import os
import subprocess
import sys

import pytest

from aligned_probing.base.errors import UserError
from aligned_probing.workflow.locks import Locks

OWNER = """
import pathlib, sys
from aligned_probing.workflow.locks import Locks

locks = Locks(pathlib.Path("locks"), "results", submits=len(sys.argv) > 1)
with locks.holding(["read"], ["written"]):
    locks.note_slurm_name("".join(sys.argv[1:]))
    print(flush=True)
    sys.stdin.read()
"""
# The queue holds one job of the run `ours`, which outlasts its cancelling by one look.
SLURM = {
    "squeue": '[ "$1" = --name=ours ] && cat queue; [ -e cancelled ] && : > queue; exit 0',
    "scancel": 'echo "$@" > cancelled',
}


@pytest.fixture
def owner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "queue").write_text("17\n")
    for name, script in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    started = []

    def start(*slurm_name, dead=True):
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        started.append(
            process := subprocess.Popen([sys.executable, "-c", OWNER, *slurm_name], **pipes)
        )
        assert process.stdout.readline()
        if dead:
            process.kill()
            process.wait()
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def locks(tmp_path):
    return Locks(tmp_path / "locks", str(tmp_path / "results"), submits=False)


def left(locks, cancel=True):
    locks.lift_dead(cancel)
    return sorted(path.read_text() for path in locks.folder.glob("*.lock"))


def test_only_a_dead_owners_lock_goes(owner, locks):
    living = owner(dead=False)
    owner()
    (locks.folder / "0.output.lock").write_text("of another workflow")
    with locks.holding(["mine"], ["mine too"]):
        pass
    assert left(locks) == ["of another workflow", "read", "written"]
    assert f"process {living.pid} on" in str(locks.refusal())


def test_another_machines_lock_holds(owner, locks):
    owner()
    (path,) = locks.folder.glob("*.owner")
    path.write_text(json.dumps(["elsewhere", "its boot", *json.loads(path.read_text())[2:]]))
    assert left(locks) == ["read", "written"]
    assert "on elsewhere" in str(locks.refusal()) and "--unlock" in str(locks.refusal())


def test_a_dead_runs_slurm_jobs_end_before_its_lock_goes(owner, locks, tmp_path):
    owner("ours")
    assert left(locks, cancel=False) and left(Locks(locks.folder, "another study", submits=True))
    assert not (tmp_path / "cancelled").exists()
    assert not left(locks)
    assert (tmp_path / "cancelled").read_text() == "--name=ours\n"
    assert not (tmp_path / "queue").read_text()


def test_the_lock_holds_while_nobody_can_tell_whether_submitted_jobs_run(owner, locks, tmp_path):
    owner("")
    assert left(locks) and "jobs that it submitted may still write" in str(locks.refusal())
    owner("ours")
    (tmp_path / "squeue").write_text("#!/bin/sh\necho 'No controller.' >&2; exit 1")
    with pytest.raises(UserError, match="squeue failed: No controller"):
        left(locks)
    assert len(left(locks, cancel=False)) == 4


def test_a_run_that_stops_leaves_no_slurm_job(owner, locks, tmp_path):
    with pytest.raises(KeyboardInterrupt), locks.holding([], ["written"]):
        locks.note_slurm_name("ours")
        raise KeyboardInterrupt
    assert not (tmp_path / "queue").read_text() and not list(locks.folder.iterdir())
