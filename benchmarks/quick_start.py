"""The quick start from an empty folder, here and in other checkouts, one after another.

All use this environment's libraries. Run `make run` once before, so that the models are
downloaded. Linux only.
"""

import argparse
import compileall
import ctypes
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parents[1]
PR_SET_CHILD_SUBREAPER = 36


def cpu_seconds() -> float:
    """Of all the processes that this one has started, once they have ended."""
    with suppress(ChildProcessError):
        while True:
            os.wait()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def quick_start(checkout: Path, keep: Path | None) -> tuple[float, float]:
    """Seconds on the clock, and of the CPU."""
    compileall.compile_dir(checkout / "src", quiet=1)
    program = "import sys; from aligned_probing.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "run", "--resources", "gpu=20"]
    env = {**os.environ, "PYTHONPATH": str(checkout / "src")}
    with tempfile.TemporaryDirectory() as folder:
        start, cpu = time.perf_counter(), cpu_seconds()
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode or not Path(folder, "results/report.html").exists():
            sys.exit(f"{done.stdout}{done.stderr}\nThe quick start of {checkout} failed.")
        if keep:
            shutil.copytree(folder, keep)
        return seconds, cpu_seconds() - cpu


def compare(others: list[Path], keep: Path | None = None) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # forked jobs outlive their parents
    print(f"Quick start ({len(os.sched_getaffinity(0))} cores)", flush=True)
    clocks = []
    for checkout in (HERE, *others):
        seconds, cpu = quick_start(checkout, None if clocks else keep)
        clocks.append(seconds)
        ratio = f"  {seconds / clocks[0]:.2f}x the first" * (len(clocks) > 1)
        print(f"  {checkout!s:<30}{seconds:>7.1f} s{cpu:>7.1f} s of CPU{ratio}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="*", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder, for a copy of this checkout's run")
    given = parser.parse_args()
    if given.keep and given.keep.exists():
        parser.error(f"{given.keep} exists already")
    compare([checkout.resolve() for checkout in given.checkouts], given.keep)
