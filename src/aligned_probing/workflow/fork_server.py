"""Forks a run's local jobs from a process that has already imported their libraries.

Importing torch and transformers takes longer than most jobs of a small study. So the first job
leaves a *template* behind: a copy of itself that only imports and forks. Later jobs ask it for a
fork, and wait in that fork's place. Libraries read their settings, such as the number of threads,
when they are imported, so a template serves only jobs with its own environment.

This module imports little, since every job pays for that.
"""

import atexit
import ctypes
import gc
import hashlib
import os
import pickle
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from aligned_probing.workflow import collector, lifeline

FOLDER = "ALIGNED_PROBING_TEMPLATES"  # set for a run's jobs; the user turns forks off with "0"
STARTED = b"s"
CUDA_NOT_INITIALIZED = 3


def allow() -> None:
    """Let the jobs that this process starts on this machine share templates, until it ends."""
    if sys.platform != "linux" or os.environ.get(FOLDER) == "0":  # macOS cannot fork safely
        return
    with suppress(OSError):
        # Not TMPDIR, which may be too long for the name of a socket.
        folder = tempfile.mkdtemp(prefix="aligned-probing-", dir="/tmp")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        os.environ[FOLDER] = folder


def call(function: str, arguments: dict[str, Any], libraries: Sequence[str]) -> None:
    """Call `module:name` in a fork that has the libraries, or else in this process.

    If it returns True, a fork exits quickly, and flushes no file that was left open.
    """
    collector.slow_down()
    try:
        folder = os.environ.get(FOLDER, "")
        address = _template(folder) if os.path.isabs(folder) else None
        # Only now, since a template must be forked from a single thread.
        lifeline.follow(last_act=lambda: shutil.rmtree(folder, True) if address else None)
        if address:
            with socket.socket(socket.AF_UNIX) as template:
                if _asked(template, address, (function, arguments, libraries)):
                    sys.exit(_exit_code(template))
        _perform(function, arguments)
    except KeyboardInterrupt:  # the run says that it was stopped; no job need add a traceback
        sys.exit(128 + signal.SIGINT)


def _perform(function: str, arguments: dict[str, Any]) -> object:
    module, _, name = function.partition(":")
    return getattr(import_module(module), name)(**arguments)


def _listen(address: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(address)
    except OSError:
        listener.close()
        raise
    listener.listen(socket.SOMAXCONN)
    return listener


def _template(folder: str) -> str:
    """The address of the template for this environment. The first job to ask leaves it behind."""
    setting = (sys.executable, os.getcwd(), sorted(os.environ.items()))
    address = os.path.join(folder, hashlib.sha256(ascii(setting).encode()).hexdigest()[:16])
    try:
        listener = _listen(address)
        is_template = os.fork() == 0
    except OSError:  # as a rule, an earlier job has made it
        listener, is_template = None, False
    if listener:
        if is_template:
            _work(*_serve(listener, folder))
        listener.close()
    return address


def _asked(template: socket.socket, address: str, request: tuple) -> bool:
    """Whether a fork has taken the job. It has not if the template is gone, or never came to be."""
    try:
        template.connect(address)
        template.sendall(pickle.dumps(request))
        return template.recv(1) == STARTED
    except OSError:
        return False


def _exit_code(fork: socket.socket) -> int:
    """Return only once the fork has ended, since Snakemake then deletes a failed job's files."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the fork by itself
    with fork.makefile("rb") as replies:
        code = replies.read()
    return code[0] if code else 128 + signal.SIGKILL


def _serve(listener: socket.socket, folder: str) -> tuple[socket.socket, str, dict[str, Any]]:
    """Be the template. This returns only in its forks, each with its job."""
    try:
        run_is_alive = lifeline.watch()
        with listener:
            while run_is_alive():
                if not select.select([listener], [], [], lifeline.PULSE)[0]:
                    continue
                waiter, _ = listener.accept()
                with waiter.makefile("rb") as requests:
                    function, arguments, libraries = pickle.load(requests)
                for library in libraries:
                    import_module(library)
                if _cuda_has_started():
                    os._exit(0)
                gc.freeze()  # or each fork's collector would copy all the template's memory
                if os.fork() == 0:
                    return waiter, function, arguments
                waiter.close()
                with suppress(ChildProcessError):
                    while os.waitpid(-1, os.WNOHANG)[0]:
                        pass
        shutil.rmtree(folder, ignore_errors=True)  # in case the run was killed
    except BaseException:  # the jobs now run by themselves, and meet any error in their own logs
        os._exit(1)
    lifeline.die()  # a fork that is stuck in a library's call cannot end itself


def _cuda_has_started() -> bool:
    """If an import has started it, no fork can use a card, nor choose which ones it sees."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != CUDA_NOT_INITIALIZED


def _work(waiter: socket.socket, function: str, arguments: dict[str, Any]) -> NoReturn:
    threading.Thread(target=_die_with, args=(waiter,), daemon=True).start()
    os.register_at_fork(after_in_child=waiter.close)
    # Unseeded draws, as in a user's scorer, must not be the same in every job.
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    waiter.sendall(STARTED)
    try:
        quick_exit = _perform(function, arguments)
    except BaseException:
        waiter.sendall(b"\1")
        raise
    waiter.sendall(b"\0")
    if quick_exit:
        atexit.register(_leave)
    sys.exit(0)


def _leave() -> NoReturn:
    """Exit without clearing the modules, which takes longer than many a job."""
    atexit.unregister(_leave)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _die_with(waiter: socket.socket) -> None:
    """The waiting process is the one that Snakemake and its user know, and may kill."""
    with suppress(OSError):
        waiter.recv(1)
    lifeline.die()
