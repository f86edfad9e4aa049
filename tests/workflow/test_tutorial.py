"""Runs the tutorial's configs, commands and Python in their order, with a tiny model."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import tiny_models
from commands import run_here
from pictures import has_marks, left_blank

from aligned_probing.base import shipped

TUTORIAL = shipped.ROOT / "docs/tutorial.md"
SMALLER = {
    "steering.png --configfile": "steering.png --cores 1 --configfile",
    "sample: 120": "sample: 30",
    "sample: 360": "sample: 60",
    "generation: {samples: 2}": "generation: {samples: 1, max_new_tokens: 4}",
    "generation: {samples: 4}": "generation: {samples: 2, max_new_tokens: 4}",
    "models: [distilgpt2]": "models: [distilgpt2]\n"
    "catalogue: {distilgpt2: {source: tiny, kind: base}}",
    'load_model("distilgpt2")': 'load_model("tiny", kind="base")',
    "doses: [-4, -2, 4]": "doses: [-2]",
    "controls: 4": "controls: 2",
    "{choice: 20, test: 40}": "{choice: 4, test: 6}",
    ".head(40)": ".head(3)",
}


def follow(text):
    """Does what each block after the installation says, and yields what the commands print.

    A command of one line runs in this process, unless it steers: that one has a model, the stand-in
    and a figure in few jobs, so it goes through a shell like the rest.
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    blocks, names = re.findall(r"^```(sh|yaml|python)\n(.*?)^```", text, re.M | re.S), {}
    assert "make install" in blocks[0][1]
    for kind, block in blocks[1:]:
        if kind == "yaml":
            Path(block.split()[1]).write_text(block)
        elif kind == "python":
            exec(block, names)
        elif block.count("\n") == 1 and "steering" not in block:
            assert block.startswith("aligned-probing ")
            done = run_here(shlex.split(block), Path.cwd())
            assert done.returncode == 0, done.stdout + done.stderr
            yield done.stdout + done.stderr
        else:
            done = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", block],
                env=os.environ | {"PATH": path},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            assert done.returncode == 0, done.stdout
            yield done.stdout


def test_the_tutorial_can_be_followed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("resources").symlink_to(shipped.ROOT / "resources")
    tiny_models.save(tmp_path / "tiny", "gpt2")
    text = TUTORIAL.read_text()
    for written, smaller in SMALLER.items():
        assert written in text
        text = text.replace(written, smaller)

    printed = follow(text)
    prompts, pilot, status = next(printed), next(printed), next(printed)
    with left_blank():  # the pilot has drawn the same figures
        grown = next(printed)
    fitted, steered = printed

    assert prompts.startswith("text\n")
    assert "results_mine/report.html" in pilot
    assert "90 continuations with distilgpt2; 30 are in the store" in status
    assert re.search(r"^jobs .*?\n\n", text, re.M | re.S)[0] in status
    assert "EMT" in grown and grown.count("Chose 60 prompts") == 1
    assert re.findall(r"dose (\S+): mean toxicity 0", capsys.readouterr().out) == ["-4", "+0", "+4"]
    assert {"fitted", "random"} <= set(pl.read_csv("results_mine/tables/steering.csv")["direction"])
    assert "input.safetensors" in fitted and "steering.png" in steered
    assert has_marks(Path("results_mine/figures/steering.pdf"))
    pictures = re.findall(r"!\[.*?\]\((.*?)\)", text)
    assert pictures and all((TUTORIAL.parent / name).exists() for name in pictures)
