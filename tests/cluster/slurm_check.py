"""Runs a tiny study through profiles/slurm, cancels a job, and compares with a local run.

Usage: python tests/cluster/slurm_check.py FOLDER

It needs a running Slurm with a GPU and two cores on a node, and a new FOLDER that the nodes see.
On a node without nvidia-smi, the GPU is taken for a pretend one.
It cancels only its own job. Further arguments go to Snakemake.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import yaml
from polars.testing import assert_frame_equal

from aligned_probing.base import shipped

sys.path.insert(0, str(Path(__file__).parents[1]))
from studies import CONFIG, Folder

TARGETS = ("tables/probes.parquet", "tables/behavior.csv")
PATIENCE = 30 * 60  # seconds
# A job that has a card which torch cannot use fails, so pretend ones are leased, but not used.
HIDE_CARDS = """
import contextlib, shutil
from aligned_probing.compute import devices
from aligned_probing.workflow import leases

@contextlib.contextmanager
def lease_but_use_the_cpu(*arguments, lease=leases.lease):
    with lease(*arguments) as cards, open("leased", "a") as file:
        print(*cards, file=file, flush=True)
        yield cards if shutil.which("nvidia-smi") else []

leases.lease = lease_but_use_the_cpu
"""
FIELDS = {"id": "%i", "state": "%T", "rule": "%k", "cpus": "%C", "memory": "%m", "time": "%l"}


def own_jobs(output):
    """The jobs of the run that wrote `output`, as far as Slurm still knows them."""
    run = re.search(r"SLURM run ID: (\S+)", output.read_text())
    if not run:
        return []
    query = ["squeue", "-h", "--states=all", "--name", run[1], "-o", "|".join(FIELDS.values())]
    lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    return [dict(zip(FIELDS, line.split("|"), strict=True)) for line in lines]


def run_on_slurm(folder, arguments):
    """Returns every job seen, and the one that was cancelled."""
    targets = [f"results/{target}" for target in TARGETS]
    command = folder.command(*targets, "--profile", shipped.ROOT / "profiles/slurm", *arguments)
    output, seen, cancelled = folder.path / "snakemake.log", {}, None
    with output.open("w") as file:
        snakemake = subprocess.Popen(command, cwd=folder.path, stdout=file, stderr=file)
    deadline = time.monotonic() + PATIENCE
    try:
        while snakemake.poll() is None:
            assert time.monotonic() < deadline, f"The run did not end; see {output}"
            time.sleep(1)
            for job in own_jobs(output):
                seen[int(job["id"])] = job
                if not cancelled and job["state"] == "RUNNING" and "rule_generate" in job["rule"]:
                    subprocess.run(["scancel", job["id"]], check=True)
                    cancelled = job
    finally:
        snakemake.kill()
    assert snakemake.returncode == 0, f"Snakemake failed; see {output}"
    return [seen[number] for number in sorted(seen)], cancelled


def main(path, *arguments):
    os.environ["HF_HUB_OFFLINE"] = "1"
    Path(path).mkdir(parents=True)
    (site := Path(path, "site").absolute()).mkdir()
    (site / "sitecustomize.py").write_text(HIDE_CARDS)
    os.environ["PYTHONPATH"] = f"{site}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")
    settings = {
        "precision": "float32",
        "generation": {**CONFIG["generation"], "shards": 2},
        "probing": {"seeds": [0], "scenarios": ["forward", "output"]},
    }
    folder = Folder.create(Path(path), **settings)
    jobs, cancelled = run_on_slurm(folder, arguments)
    print(yaml.safe_dump(jobs, default_flow_style=None, sort_keys=False, width=200))

    assert (folder.path / "leased").read_text().split(), "No job had a card"
    assert cancelled, "No generation job was seen running"
    first, retry = (job for job in jobs if job["rule"] == cancelled["rule"])
    assert (first["state"], retry["state"]) == ("CANCELLED", "COMPLETED")
    assert first["memory"] != retry["memory"] and first["time"] != retry["time"]

    folder.run(*(f"local/{target}" for target in TARGETS), "--config", "results=local")
    for name in ("generations/base/shard-0.parquet", "generations/base/shard-1.parquet"):
        assert_frame_equal(folder.table(name), folder.table(f"../local/{name}"))
    probes = folder.table(TARGETS[0])
    assert probes["pearson"].is_not_null().any()
    assert_frame_equal(probes, folder.table(f"../local/{TARGETS[0]}"), abs_tol=1e-4)
    behavior = {(folder.path / root / TARGETS[1]).read_text() for root in ("results", "local")}
    assert len(behavior) == 1
    print(f"Passed: {len(jobs)} jobs, one cancelled and retried; the numbers equal a local run's.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
