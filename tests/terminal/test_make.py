"""`make run`, with scripts in place of what it would install."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from processes import has_ended

from aligned_probing.base import shipped

MAKE = ["make", "--file", str(shipped.ROOT / "Makefile")]
OLD_PYTHON = f"""#!{sys.executable}
import sys
sys.version_info = (3, 10, 13)
assert sys.argv[1] == "-c"
exec(sys.argv[2])
"""
# Stands for Python, and for all that an environment holds.
RECORDER = """#!/bin/sh
case "$1" in
-c) ;;
-m) mkdir -p .venv/bin
    for name in python pip pytest aligned-probing; do cp $0 .venv/bin/$name; done ;;
install) for last; do :; done; echo "$last" >> calls; [ ! -e no-network ] ;;
*) echo "${0##*/}$PYTHONDONTWRITEBYTECODE" >> calls ;;
esac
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


@pytest.fixture
def make(checkout):
    """Makes a target, and returns what that has installed and started."""
    python = script(checkout / "python3", RECORDER)
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}  # which must not reach the jobs

    def calls(target):
        (checkout / "calls").write_text("")
        subprocess.run([*MAKE, target, f"PYTHON={python}"], cwd=checkout, env=env)
        return (checkout / "calls").read_text().split()

    return calls


def test_a_run_installs_no_tools_and_the_tests_add_them(make):
    assert make("run") == [".[quantization]", "aligned-probing"]
    assert make("run") == ["aligned-probing"]
    assert make("test") == [".[dev]", "pytest"]
    assert make("test") == ["pytest"]


def test_a_run_after_the_tests_installs_nothing_until_a_pin_changes(make, checkout):
    assert make("test") == [".[dev]", "pytest"]
    assert make("run") == ["aligned-probing"]
    for stamp in checkout.glob(".venv/installed*"):
        os.utime(stamp, (1, 1))
    assert make("run") == [".[quantization]", "aligned-probing"]
    assert make("test") == [".[dev]", "pytest"]


def test_a_failed_install_is_tried_again(make, checkout):
    (checkout / "no-network").touch()
    assert make("run") == [".[quantization]"]
    (checkout / "no-network").unlink()
    assert make("run") == [".[quantization]", "aligned-probing"]


def test_an_old_python_is_told_the_version_that_is_needed(checkout):
    python = script(checkout / "python3", OLD_PYTHON)
    done = subprocess.run(
        [*MAKE, "run", f"PYTHON={python}"], cwd=checkout, capture_output=True, text=True
    )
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
        ["setsid", "--ctty", *MAKE, "run"],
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
