import logging
import os
import sys

import pytest

# The tests' tensors are tiny, and the tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Snakemake gives a job all cores. Its threads would spin while they wait for one that is taken.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

WITH_REAL_RUNS = {"cluster", "release", "store", "terminal", "workflow"}


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in WITH_REAL_RUNS)


@pytest.fixture(autouse=True)
def _forget_scorer_modules(tmp_path_factory):
    """Tests write scorer modules of one name and different content into their folders."""
    yield
    scratch = str(tmp_path_factory.getbasetemp())
    for name, module in list(sys.modules.items()):
        if "." not in name and (getattr(module, "__dict__", {}).get("__file__") or "").startswith(
            scratch
        ):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def _forget_the_log_level():
    """A command or job that ran in this process has set it, and `caplog` would see more."""
    logging.getLogger("aligned_probing").setLevel(logging.NOTSET)
