"""`make gpu-check` with no card, and the pretend card that it then uses."""

import os
import re
import subprocess
import sys
from importlib import metadata

import pytest
import torch
from gpu import pretend
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from aligned_probing.base import shipped

# Makes the environment one with nothing else installed, this package included.
BARE = """
import sys
sys.modules.update(dict.fromkeys({blocked}))
sys.path[:] = [folder for folder in sys.path if not folder.endswith("src")]
"""


def with_requirements(*names):
    found, queue = set(), list(names)
    for name in map(canonicalize_name, queue):
        if name not in found:
            found.add(name)
            needs = map(Requirement, metadata.requires(name) or ())
            queue += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return found


def test_it_runs_with_only_torch_transformers_numpy_and_pytest(tmp_path):
    kept = with_requirements("torch", "transformers", "numpy", "pytest") | {"aligned-probing"}
    blocked = [
        module
        for module, packages in metadata.packages_distributions().items()
        if module.isidentifier() and not module.startswith("_")
        if kept.isdisjoint(map(canonicalize_name, packages))
    ]
    assert {"polars", "scipy", "peft", "accelerate", "snakemake"} < set(blocked)
    (tmp_path / "sitecustomize.py").write_text(BARE.format(blocked=blocked))
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    command = ["make", "-C", shipped.ROOT, "gpu-check", f"CHECK_PYTHON={sys.executable}"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\d+ passed, 7 skipped", done.stdout)
    assert "Passed. There is no GPU here" in done.stdout
    for row in (
        "ours",
        "transformers.generate",
        "floor",
        "uneven",
        "in one batch",
        "one at a time",
    ):
        assert f"\n  {row}" in done.stdout


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.cat([x.cpu(), x]),
        lambda x: torch.ones(2)[x.long()],
        lambda x: (2 * x[:1]).numpy(),
    ],
)
def test_the_pretend_card_refuses_what_a_real_one_does(mistake):
    with pretend.card():
        x = torch.ones(2, device="cuda")
        assert (x + torch.ones(2).to(x.device)).cpu().numpy().tolist() == [2, 2]
        with pytest.raises((RuntimeError, TypeError), match="the card"):
            mistake(x)
