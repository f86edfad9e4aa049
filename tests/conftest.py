import gc
import logging
import os

import pytest
from own_modules import forget_modules_in

# The tests' tensors are tiny, and the tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Snakemake gives a job all cores. Its threads would spin while they wait for one that is taken.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# At its default pace, the collector takes a third of the time to import torch and transformers.
gc.set_threshold(50_000, 10, 10)

WITH_REAL_RUNS = {"cluster", "gpu", "release", "store", "terminal", "workflow"}


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in WITH_REAL_RUNS)


def pytest_collection_finish():
    gc.freeze()  # what is imported by now need never be swept


@pytest.fixture(autouse=True)
def _forget_scorer_modules(tmp_path_factory):
    yield
    forget_modules_in(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def _forget_the_log_level():
    """A command or job that ran in this process has set it, and `caplog` would see more."""
    logging.getLogger("aligned_probing").setLevel(logging.NOTSET)
