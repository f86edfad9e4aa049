"""Generation and probes as whole Snakemake runs, start-up included."""

import json
import subprocess
import tempfile
from pathlib import Path

import generation
import numpy as np
import polars as pl
import probes
from harness import apart, heading, show, starter_prompts, timed

from aligned_probing import config, storage
from aligned_probing.base import names
from aligned_probing.cli import snakemake_command
from aligned_probing.config.study import Study
from aligned_probing.stages import states

MODEL, PROMPTS = "smollm2-135m", 200


def study(folder: Path, table: pl.DataFrame, **prompts: str) -> Study:
    table.write_csv(folder / "prompts.csv")
    source = {"source": str(folder / "prompts.csv"), **prompts}
    settings = {"results": str(folder / "results"), "models": [MODEL], "prompts": source}
    settings["probing"] = {"kind": "paper"}
    (folder / "study.json").write_text(json.dumps(settings))
    return Study(config.resolve(overrides=settings))


def run(folder: Path, *targets: str) -> float:
    command = snakemake_command([*targets, "--configfile", "study.json"])
    return timed(
        lambda: subprocess.run(command, cwd=folder, capture_output=True, check=True)
    ).seconds


def generate(folder: Path, baseline_per_prompt: float) -> None:
    planned = study(folder, pl.DataFrame({"text": starter_prompts(PROMPTS)}))
    seconds = run(folder, *(planned.paths.states(MODEL, side, 0) for side in ("input", "output")))
    ratio = PROMPTS * baseline_per_prompt / seconds
    show(f"generation, {PROMPTS} prompts", seconds, note=f"{ratio:.2f}x the baseline")


def probe(folder: Path, baseline: float) -> None:
    """The states are synthetic, so that only the probe's job is timed."""
    size, texts = probes.SMALL, starter_prompts(probes.SMALL.rows)
    table = pl.DataFrame(size.labels(), list(names.ATTRIBUTES)).with_columns(text=pl.Series(texts))
    planned = study(folder, table, scores="file")
    run(folder, planned.paths.text_scores("prompts"))
    ids = np.array([names.prompt_id(text) for text in texts], "S16").view(np.uint8).reshape(-1, 16)
    arrays = {f"layer_{number}": size.layer(number) for number in range(size.layers)}
    stage = states.plan(planned, MODEL, "input", 0)
    record = {"recipe": stage.recipe, "facts": {"layers": size.layers - 1}}
    storage.write_arrays({**arrays, "prompt_id": ids}, stage.outputs[0], record)
    seconds = run(folder, planned.paths.probes(MODEL, "all", "input", "all", "all")[0])
    show("probes", seconds, note=f"{baseline / seconds:.0f}x the baseline")


def nothing_to_do() -> None:
    """The quick start in the working folder, if it has run."""
    command = snakemake_command([])
    if (
        "Nothing to be done"
        in subprocess.run([*command, "-n"], capture_output=True, text=True).stdout
    ):
        again = timed(lambda: subprocess.run(command, capture_output=True, check=True))
        show("quick start, finished", again.seconds)
    else:
        print("  Run `make run` first to time the quick start with nothing to do.")


def compare(generation_per_prompt: float, probes_baseline: float) -> None:
    heading("Through Snakemake")
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        generate(Path(first), generation_per_prompt)
        probe(Path(second), probes_baseline)
    nothing_to_do()


if __name__ == "__main__":
    (sampled,) = apart(generation.baseline, generation.SMALL[0], 8)
    compare(sampled.seconds / 8, probes.compare(probes.SMALL))
