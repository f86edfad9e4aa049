"""A tiny study in a folder of its own, run through the real Snakemake."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import tiny_models
import yaml
from commands import run_here

from aligned_probing.cli import snakemake_command

SCORER = """
def score(texts):
    return {
        "vowels": [sum(c in "aeiou" for c in text) / len(text) for text in texts],
        "loud & <clear>": [sum(c.isupper() for c in text) / len(text) for text in texts],
    }
"""
CONFIG = {
    "prompts": {"source": "prompts.csv"},
    "models": ["base"],
    "catalogue": {
        "base": {"source": "base", "kind": "base"},
        "chat": {"source": "chat", "kind": "instruct"},
    },
    "scorer": {
        "kind": "function",
        "function": "letters:score",
        "attributes": ["vowels", "loud & <clear>"],
        "threshold": 0.3,
    },
    "generation": {"samples": 3, "max_new_tokens": 6},
    "probing": {"seeds": [0, 1]},
}


def prompt_texts(count=80):
    random = np.random.default_rng(0)
    words = ["aeiou", "Queue", "RHYTHM", "crwth", "area", "Sky", "idea", "BUZZ"]
    return [" ".join(random.choice(words, 2 + row % 3)) + f" {row}" for row in range(count)]


@dataclass
class Folder:
    path: Path

    @classmethod
    def create(cls, path, **config):
        path.mkdir(exist_ok=True)
        tiny_models.save(path / "base", "gpt2")
        tiny_models.save(path / "chat", "llama", num_hidden_layers=4)
        (path / "letters.py").write_text(SCORER)
        pl.DataFrame({"text": prompt_texts()}).write_csv(path / "prompts.csv")
        folder = cls(path)
        folder.configure(**config)
        return folder

    def configure(self, **config):
        """Write the config: `CONFIG`, with these top-level keys replaced."""
        (self.path / "study.yaml").write_text(yaml.safe_dump({**CONFIG, **config}))

    def command(self, *arguments):
        return snakemake_command([*map(str, arguments), "--configfile", "study.yaml"])

    def run(self, *arguments, ok=True, env=None):
        """Snakemake's output. It runs in this process, unless it gets an environment of its own."""
        if env is not None:
            return self.launch(*arguments, ok=ok, env=env)
        return _output(run_here(self.command(*arguments), self.path), ok)

    def launch(self, *arguments, ok=True, env=None):
        """The output of Snakemake as a process of its own, which costs seconds."""
        captured = {"capture_output": True, "text": True}
        done = subprocess.run(self.command(*arguments), cwd=self.path, env=env, **captured)
        return _output(done, ok)

    def planned(self, *arguments):
        """How many jobs of each rule a dry run lists."""
        return Counter(re.findall(r"^(?:local)?rule (\w+):", self.run(*arguments, "-n"), re.M))

    def table(self, path):
        return pl.read_parquet(self.path / "results" / path)


def _output(done, ok):
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == ok, output
    return output
