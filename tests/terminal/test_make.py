"""`make run`, with scripts in place of what it would install."""

import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from processes import has_ended

from aligned_probing.base import shipped

MAKE = ["make", "--file", str(shipped.ROOT / "Makefile"), "run"]
OLD_PYTHON = f"""#!{sys.executable}
import sys
sys.version_info = (3, 10, 13)
assert sys.argv[1] == "-c"
exec(sys.argv[2])
"""
ENDLESS = "import os, time\nprint('process', os.getpid(), flush=True)\ntime.sleep(120)\n"


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "envs").mkdir()
    for name in ("pyproject.toml", "envs/constraints.txt"):
        (tmp_path / name).touch()
    return tmp_path


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_an_old_python_is_told_the_version_that_is_needed(checkout):
    python = script(checkout / "python3", OLD_PYTHON)
    done = subprocess.run([*MAKE, f"PYTHON={python}"], cwd=checkout, capture_output=True, text=True)
    assert done.returncode and f"needs Python 3.11 or later, and {python} is 3.10" in done.stderr
    assert 'requires-python = ">=3.11"' in (shipped.ROOT / "pyproject.toml").read_text()
    assert not (checkout / ".venv").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs the command setsid")
@pytest.mark.parametrize("blow", ["kill make", "close the terminal"])
def test_the_run_ends_with_make(checkout, blow):
    (checkout / "endless.smk").write_text(ENDLESS)
    command = Path(sys.executable).with_name("aligned-probing")
    script(checkout / ".venv/bin/aligned-probing", f'#!/bin/sh\nexec {command} "$@" -s endless.smk')
    (checkout / ".venv/installed").touch()
    window, terminal = pty.openpty()
    make = subprocess.Popen(
        ["setsid", "--ctty", *MAKE],
        cwd=checkout,
        stdin=terminal,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    with make, open(window) as open_window, open(terminal):
        run = int(next(line for line in make.stdout if line.startswith(b"process")).split()[1])
        assert psutil.Process(run).ppid() == make.pid
        make.kill() if blow == "kill make" else open_window.close()
        assert has_ended(run)
