"""Runs a command line in this process, which spares a run and each of its jobs their imports.

The parser, the rules, the plan, the scripts and the jobs are the real ones. Only a process of its
own shows a kill, a fork, or what a library reads from the environment: see `Folder.launch`.
"""

import io
import logging
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import threading
import warnings
from contextlib import ExitStack, chdir, nullcontext, redirect_stderr, redirect_stdout
from unittest.mock import patch

from own_modules import forget_modules_in

from aligned_probing import cli
from aligned_probing.base import job_log
from aligned_probing.workflow import collector, fork_server

ONE_JOB_AT_A_TIME = threading.Lock()  # they share the loggers


def run_here(command, folder):
    """As `subprocess.run` with the text captured, for `aligned-probing ...` or `python -m ...`."""
    command, stdout, stderr = list(map(str, command)), io.StringIO(), io.StringIO()
    forget_modules_in(folder)
    with chdir(folder), redirect_stdout(stdout), redirect_stderr(stderr), _as_a_process():
        try:
            status = _module(command) if command[1] == "-m" else cli.main(command[1:])
        except SystemExit as end:
            status = end.code
    return subprocess.CompletedProcess(command, status, stdout.getvalue(), stderr.getvalue())


def _as_a_process():
    """Keeps the jobs here, and afterwards undoes what a run changes in its process."""
    from snakemake.logging import logger
    from snakemake.script import PythonScript

    stack = ExitStack()
    for change in (
        patch.object(os, "execv", lambda _, command: _module(command)),
        patch.object(PythonScript, "execute_script", _script),
        patch.object(fork_server, "call", _job),
        patch.object(collector, "slow_down", lambda: None),
        patch.object(job_log, "_printing_to", nullcontext),  # it would take the display's stream
        patch.dict(os.environ, {fork_server.FOLDER: "0"}),
        patch.object(sys, "path", [*sys.path]),
        patch.object(logging, "raiseExceptions", logging.raiseExceptions),
        patch.object(logging.root, "handlers", []),  # pytest's would take what a user sees
        patch.object(logging.lastResort, "filters", []),
        patch.multiple(logging.getLogger("aligned_probing"), handlers=[]),
        patch.multiple(logger, filters=[], handlers=[]),
        warnings.catch_warnings(),
    ):
        stack.enter_context(change)
    for unseen in (DeprecationWarning, PendingDeprecationWarning):  # by Python's default
        warnings.simplefilter("ignore", unseen)
    stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    stack.callback(logging.captureWarnings, False)
    return stack


def _module(command):
    with patch.object(sys, "argv", command[2:]):
        runpy.run_module(command[2], run_name="__main__")


def _script(script, path, edit=False):
    with ONE_JOB_AT_A_TIME, patch.object(sys, "path", [*sys.path]):  # each script doubles it
        try:
            runpy.run_path(path)
        except SystemExit as end:
            raise subprocess.CalledProcessError(end.code, path) from None


def _job(function, arguments, libraries):
    pkgutil.resolve_name(function)(**arguments)
