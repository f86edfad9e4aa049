"""Checks a GPU against the CPU, then times it. This is `make gpu-check`; see docs/gpu.md.

It needs only torch, transformers, numpy and pytest, and takes the package from this checkout.
"""

import os
import sys
from pathlib import Path

import pytest
import torch
import transformers

HERE = Path(__file__).resolve().parent
sys.path[:1] = [str(HERE.parents[1] / folder) for folder in ("src", "benchmarks")]

NO_CARD = (
    "There is no GPU here, so this run says nothing of one. The checks use a pretend card, and the "
    "timings a tiny model on the CPU."
)


def main():
    from aligned_probing import UserError
    from aligned_probing.compute import devices

    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    try:
        if on_gpu := devices.best() == "cuda":
            devices.require_usable()
    except UserError as error:
        sys.exit(f"Error: {error}")
    print(torch.cuda.get_device_name() if on_gpu else NO_CARD, flush=True)

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    files = [str(HERE / name) for name in ("checks.py", "test_loaded_models.py")]
    if pytest.main(
        [*files, "-q", "-rfEs", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"]
    ):
        sys.exit("A check has failed. Don't start a study on this machine.")

    import gpu_speed

    gpu_speed.main()
    print("The card has passed." if on_gpu else f"Passed. {NO_CARD}")


if __name__ == "__main__":
    main()
