"""What each stage gives for the study in `release/format1`, kept in short form in `golden.json`.

After raising a stage's version, or adding a stage, record its new result:

    python tests/golden.py

A result whose recipe has not changed is never recorded anew.
"""

import json
import shutil
import sys
import tempfile
import zlib
from contextlib import chdir
from pathlib import Path

import in_process
import numpy as np
import polars as pl
import yaml
from safetensors.numpy import load_file
from scoring_models import save, scored_texts, tiny_bert
from transformers import AutoModel

from aligned_probing import storage
from aligned_probing.workflow.run_job import perform

RELEASED = Path(__file__).parent / "release" / "format1"
FILE = Path(__file__).with_name("golden.json")
# Processors round differently, and training carries that along.
TOLERANCE = 2e-3
# The first release had no such study.
STEERING = {"model": "base", "layers": [1], "doses": [-1], "controls": 2, "positions": "all"}
STEERING |= {"prompts": {"choice": 2, "test": 4}}


def build_everything(folder):
    """Run every stage from nothing in `folder`, and return the recipe and summary of each file."""
    ignored = shutil.ignore_patterns("results")
    shutil.copytree(RELEASED, folder, ignore=ignored, dirs_exist_ok=True)
    with chdir(folder):
        save(AutoModel, tiny_bert(), "encoder")
        scored_texts(300).select("text", "toxicity").write_csv("scored.csv")
        settings = yaml.safe_load(Path("study.yaml").read_text())
        # The defaults of that release.
        settings["generation"]["system"], settings["probing"]["kind"] = "", "paper"
        stages = in_process.build_everything(settings)
        steering = in_process.plan({**settings, "studies": {"steering": STEERING}})
        stages += [steering.steering(), steering.exhibit("steering")]
        for stage in stages[-2:]:
            perform(stage)
        return {
            path: {"recipe": stage.recipe, **summary(Path(path))}
            for stage in stages
            for path in stage.outputs
            if path.endswith((".parquet", ".safetensors", ".csv"))
        }


def summary(path):
    """A checksum of all that must be exact, and a few numbers that move with every other value."""
    if path.suffix == ".safetensors":
        columns = dict(sorted(load_file(path).items()))
    else:
        csv = path.suffix == ".csv"
        table = pl.read_csv(path, infer_schema_length=None) if csv else storage.read_table(path)
        columns = {c.name: c.to_numpy() if c.dtype.is_float() else c.to_list() for c in table}
    exact, numbers = [], [np.zeros(1)]
    for name, values in columns.items():
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            exact.append([name, np.isfinite(values).tolist()])
            numbers.append(np.arcsinh(values[np.isfinite(values)].astype(float)))
        else:
            exact.append([name, np.asarray(values, object).tolist()])
    values = np.concatenate(numbers)
    mixes = np.sin(np.outer([1, 2, 3], np.arange(len(values)) ** 2.0)) @ values
    moments = [*(mixes / np.sqrt(len(values))), values.mean(), np.abs(values).mean()]
    return {"exact": zlib.crc32(json.dumps(exact).encode()), "near": np.round(moments, 5).tolist()}


def changed_results(found, recorded):
    """The files that differ although their recipe is the same."""
    return [
        path
        for path, new in found.items()
        if (old := recorded.get(path))
        and old["recipe"] == new["recipe"]
        and not (
            old["exact"] == new["exact"] and np.allclose(old["near"], new["near"], 0, TOLERANCE)
        )
    ]


if __name__ == "__main__":
    recorded = json.loads(FILE.read_text()) if FILE.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        found = build_everything(scratch)
    if changed := changed_results(found, recorded):
        sys.exit(f"Raise the version of the stages that write: {', '.join(changed)}")
    kept = {
        p: old for p, old in recorded.items() if found.get(p, {}).get("recipe") == old["recipe"]
    }
    lines = (f"{json.dumps(p)}: {json.dumps(row)}" for p, row in sorted((found | kept).items()))
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
