"""Jobs that are forked from a template behave like processes of their own."""

import gzip
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from processes import has_ended
from studies import SCORER, Folder, prompt_texts

from aligned_probing.workflow import fork_server, run_job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked on Linux only")

FILES = {
    # Stands for torch: it is slow to import, and reads the environment then.
    "library": """
import os, numpy.random
PID, THREADS = os.getpid(), os.environ["THREADS"]
""",
    "broken": "raise ImportError('no such library')",
    "starts_cuda": """
import ctypes, types
ctypes.CDLL = lambda name, mode: types.SimpleNamespace(cuDeviceGetCount=lambda count: 0)
""",
    "work": """
import atexit, gzip, json, os, signal, subprocess, sys, time, library, numpy

def work(how):
    if how == "tidy":
        notes = gzip.open("notes.gz", "wt")
        notes.write("closed at exit")
        atexit.register(notes.close)
    seen = {"pid": os.getpid(), "template": library.PID, "threads": library.THREADS}
    seen |= {"draw": numpy.random.rand(), "card": os.environ.get("CARD")}
    if how == "wait":
        seen["helper"] = subprocess.Popen(["sleep", "120"]).pid
    print(json.dumps(seen), flush=True)
    os.environ["CARD"] = "leased"
    if how == "fail":
        sys.exit(1)
    if how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "wait":
        time.sleep(120)
    return how == "tidy"
""",
    "job": """
import sys
from aligned_probing.workflow import fork_server
fork_server.call("work:work", {"how": sys.argv[1]}, sys.argv[2:])
""",
    # Stands for Snakemake.
    "run": """
import os, subprocess, sys
from aligned_probing.workflow import fork_server, lifeline
lifeline.offer()
fork_server.allow()
print(os.environ[fork_server.FOLDER], flush=True)
for threads, *job in map(str.split, sys.argv[1:]):
    env = {**os.environ, "THREADS": threads}
    print(subprocess.run([sys.executable, "job.py", *job], env=env).returncode, flush=True)
""",
}


@pytest.fixture
def start(tmp_path):
    for name, source in FILES.items():
        (tmp_path / f"{name}.py").write_text(source)

    def started(*jobs):
        run = subprocess.Popen(
            [sys.executable, "run.py", *jobs],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        return run, run.stdout.readline().strip()

    return started


def finish(run):
    """What each job saw, and the exit codes. The pipe closes with the run's last process."""
    lines = list(map(json.loads, run.communicate(timeout=60)[0].splitlines()))
    return lines[::2], lines[1::2]


def test_jobs_share_imports_and_nothing_else(start):
    run, folder = start(*(f"{job} library" for job in ("1 ok", "1 fail", "1 die", "2 ok", "1 ok")))
    seen, codes = finish(run)
    assert codes == [0, 1, 137, 0, 0]
    assert [job["threads"] for job in seen] == list("11121")
    assert len({job["template"] for job in seen}) == 2
    assert len({job["pid"] for job in seen}) == len({job["draw"] for job in seen}) == 5
    assert not any(job["card"] for job in seen)
    assert all(has_ended(job["template"]) for job in seen) and not os.path.exists(folder)


def test_a_quick_exit_still_runs_what_was_registered(start, tmp_path):
    (seen,), codes = finish(start("1 tidy library")[0])
    assert codes == [0] and seen["pid"] != seen["template"]
    assert gzip.decompress((tmp_path / "notes.gz").read_bytes()) == b"closed at exit"


def test_a_file_that_a_scorer_leaves_open_is_whole(tmp_path):
    folder = Folder.create(tmp_path)
    noting = "notes = open('notes.txt', 'w')\n" + SCORER.replace(
        "    return", "    print(*texts, sep='\\n', file=notes)\n    return"
    )
    (tmp_path / "letters.py").write_text(noting)
    folder.launch("results/scores/prompts.parquet")
    assert set((tmp_path / "notes.txt").read_text().splitlines()) == set(prompt_texts())


def test_only_a_job_that_imports_the_scorer_exits_slowly(tmp_path, monkeypatch):
    quick, run = {}, run_job.run
    monkeypatch.setattr(run_job, "run", lambda **job: quick.update({job["task"]: run(**job)}))
    Folder.create(tmp_path).run("results/scores/prompts.parquet")
    assert quick == {"prompts": True, "text_scores": False}


@pytest.mark.parametrize("obstacle", ["broken", "starts_cuda", "turned off"])
def test_without_a_template_each_job_runs_once_by_itself(start, obstacle, monkeypatch):
    if obstacle == "turned off":
        monkeypatch.setenv(fork_server.FOLDER, "0")
    job = f"1 ok library {obstacle.replace('turned off', '')}"
    seen, codes = finish(start(job, job)[0])
    assert codes == [0, 0]
    assert all(job["pid"] == job["template"] for job in seen)


@pytest.mark.parametrize(
    "blow", ["Ctrl-C", "kill the group", "kill the run", "kill an unforked run"]
)
def test_no_process_is_left_behind(start, blow, capfd, monkeypatch):
    if unforked := "unforked" in blow:
        monkeypatch.setenv(fork_server.FOLDER, "0")
    run, folder = start("1 wait library")
    job = json.loads(run.stdout.readline())
    (waiter,) = psutil.Process(run.pid).children()
    assert len({waiter.pid, job["pid"], job["template"]}) == (1 if unforked else 3)
    if blow.endswith("run"):
        run.kill()
    else:
        os.killpg(run.pid, signal.SIGINT if blow == "Ctrl-C" else signal.SIGKILL)
    assert all(map(has_ended, (waiter.pid, job["pid"], job["template"], job["helper"])))
    run.wait(60)  # it removes the folder as it exits
    assert blow == "kill the group" or not os.path.exists(folder)
    run.communicate()
    assert "work.py" not in capfd.readouterr().err  # no traceback of the job


def test_a_template_holds_no_polars_and_has_started_no_thread():
    program = """
import importlib, sys, psutil
from aligned_probing.workflow import start_job
for name in [*start_job.ALWAYS, *sum(start_job.LIBRARIES.values(), ())]:
    importlib.import_module(name)
print("polars" in sys.modules, psutil.Process().num_threads())
"""
    env = {**os.environ, "OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}  # that one can fork
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["False", "1"], done.stderr
