"""Ends a job with the run that started it. A run that is killed cannot end its jobs itself."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

RUN = "ALIGNED_PROBING_RUN"  # the process id of the Snakemake that starts the jobs
PULSE = 0.2  # seconds between two looks at it


def offer() -> None:
    """Let the jobs that this process starts end with it."""
    os.environ[RUN] = str(os.getpid())


def watch(variable: str = RUN) -> Callable[[], bool]:
    """A test of whether the process that the variable names still runs. True if it names none."""
    if variable not in os.environ:
        return lambda: True
    try:
        process = psutil.Process(int(os.environ[variable]))
        # A terminal that closes tells only its session's leader. If that is `make`, it waits on.
        leads = os.getsid(0) == process.pid and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
        needs_terminal = leads and process.terminal()
    except psutil.NoSuchProcess:
        return lambda: False

    def is_alive() -> bool:
        try:
            runs = process.is_running() and process.status() != psutil.STATUS_ZOMBIE
            return runs and not (needs_terminal and not process.terminal())
        except psutil.NoSuchProcess:
            return False

    return is_alive


def follow(variable: str = RUN, last_act: Callable[[], object] = lambda: None) -> None:
    """From now on, die with the process that the variable names."""
    is_alive = watch(variable)

    def following() -> None:
        while is_alive():
            time.sleep(PULSE)
        last_act()
        die()

    if not is_alive():
        following()
    threading.Thread(target=following, daemon=True).start()


def die() -> NoReturn:
    """Kill this process and all that it has started, such as a scorer's workers."""
    try:
        # The youngest first: if this one is killed halfway, no orphan is left that none can find.
        for child in reversed(psutil.Process().children(recursive=True)):
            with suppress(psutil.Error):
                child.kill()
    finally:
        os.kill(os.getpid(), signal.SIGKILL)
        os._exit(1)
