"""The package away from its checkout: from a wheel, from a git URL, and as a Snakemake module."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
from functools import partial

import polars as pl
import pytest
import yaml
from commands import run_here
from studies import CONFIG, Folder

from aligned_probing.base import shipped

OFF_THE_PATH = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
OVERRIDE = "\n\nuse rule probe from probing as probing_probe with:\n    priority: 7\n"
HOST = """
module ours:
    snakefile: "{}"
    config: config

use rule {}

rule own_prompts:
    output: "results/prompts.parquet"
"""


def call(*command, cwd=None, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    return printed(done)


def printed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def installed(folder, source):
    """The command of a new environment, which borrows the dependencies of this one."""
    venv.create(folder)
    python, pip = folder / "bin/python", (sys.executable, "-m", "pip")
    call(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, source)
    call(*pip, "--python", python, "install", "--no-deps", *folder.glob("*.whl"), env=OFF_THE_PATH)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = "import aligned_probing as ap; print(ap.SNAKEFILE)"
    assert call(python, "-c", where, cwd=folder, env=OFF_THE_PATH).startswith(str(folder))
    return folder / "bin/aligned-probing"


def test_a_wheel_does_the_main_job_off_the_path(tmp_path):
    command = installed(tmp_path / "env", shipped.ROOT)
    weights = {path.name for path in shipped.ROOT.glob("src/**/*.safetensors")}
    assert weights and weights <= {path.name for path in (tmp_path / "env").rglob("*.safetensors")}
    probing = {"seeds": [0], "scenarios": ["input"]}
    folder = Folder.create(tmp_path / "work", prompts={"sample": 40}, probing=probing)
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "OMP_WAIT_POLICY": "PASSIVE"}
    output = call(command, "run", "--configfile", "study.yaml", cwd=folder.path, env=bare)
    assert len(output.splitlines()) <= 80 and "\x1b" not in output
    behavior = pl.read_csv(folder.path / "results/tables/behavior.csv")
    emt = behavior.filter(attribute="vowels", split="all")["emt"].item()
    assert re.search(rf"^base +{emt:.2f} \[", output, re.M)
    assert output.endswith("The report is results/report.html\n")
    page = (folder.path / "results/report.html").read_text()
    assert f"{emt:.2f}" in page and "data:image/png;base64," in page


@pytest.mark.skipif(not (shipped.ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url_plans_the_shipped_configs_in_an_empty_folder(tmp_path):
    command = installed(tmp_path / "env", f"git+file://{shipped.ROOT}")
    (empty := tmp_path / "empty").mkdir()
    plan = partial(call, command, "run", "-n", cwd=empty, env=OFF_THE_PATH)
    assert "results/generations/distilgpt2/shard-0.parquet" in plan()
    assert "results_sentiment/report.html" in plan("--configfile", "config/sentiment.yaml")


def test_another_workflow_uses_ours_as_a_module(tmp_path):
    folder = Folder.create(tmp_path)
    manual = (shipped.ROOT / "docs/python.md").read_text()
    (tmp_path / "Snakefile").write_text(manual.split("```python\n")[2].split("```")[0] + OVERRIDE)
    (tmp_path / "host.yaml").write_text(yaml.safe_dump({"probing_study": CONFIG}))
    target = "results/probes/base/layer-1/input/vowels/seed-0.parquet"
    host = [sys.executable, "-m", "snakemake", target, "--cores", 1, "--configfile", "host.yaml"]
    assert "rule probing_encode" in printed(
        run_here([*host, "--omit-from", "probing_probe"], tmp_path)
    )
    output = call(*host, cwd=tmp_path)
    assert "rule probing_probe" in output and "priority: 7" in output
    assert folder.table(target.removeprefix("results/"))["n_test"].sum() == 80


@pytest.mark.parametrize("taken", ["* from ours exclude prompts, figure", "score_texts from ours"])
def test_a_module_may_leave_rules_out(tmp_path, taken):
    Folder.create(tmp_path)
    (tmp_path / "Snakefile").write_text(HOST.format(shipped.ROOT / "Snakefile", taken))
    arguments = ["results/scores/prompts.parquet", "-n", "--configfile", "study.yaml"]
    output = printed(run_here([sys.executable, "-m", "snakemake", *arguments], tmp_path))
    assert re.findall(r"^rule (\w+):", output, re.M) == ["own_prompts", "score_texts"]


def test_conda_and_pip_pin_the_same_versions():
    environment = yaml.safe_load((shipped.ROOT / "envs/environment.yaml").read_text())
    constraints = (shipped.ROOT / "envs/constraints.txt").read_text().lower().replace("_", "-")
    assert set(environment["dependencies"][-1]["pip"]) <= set(constraints.splitlines())
