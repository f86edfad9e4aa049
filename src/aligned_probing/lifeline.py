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
    except psutil.NoSuchProcess:
        return lambda: False

    def is_alive() -> bool:
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return is_alive


def follow(variable: str = RUN) -> None:
    """From now on, die with the process that the variable names."""
    is_alive = watch(variable)

    def following() -> None:
        while is_alive():
            time.sleep(PULSE)
        die()

    if not is_alive():
        die()
    threading.Thread(target=following, daemon=True).start()


def die() -> NoReturn:
    """Kill this process and all that it has started, such as a scorer's workers."""
    try:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    finally:
        os.kill(os.getpid(), signal.SIGKILL)
        os._exit(1)
