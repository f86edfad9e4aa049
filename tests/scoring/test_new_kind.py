"""A new kind of scorer is one module and one line, which a copy of the package gets here."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import tiny_models

import aligned_probing as ap
from aligned_probing.base import shipped

MODULE = """
import json
from typing import Literal

import numpy as np

from aligned_probing.scoring.settings import ScorerSettings
from aligned_probing.scoring.words import ScorerWords


class ExactSettings(ScorerSettings):
    kind: Literal["exact"] = "exact"
    gold: str

    samples_only = True

    def load(self, device):
        return Exact()

    def names(self):
        return Exact.attributes

    def label(self):
        return f"equal to {self.gold}"

    def sees(self, facts):
        return *super().sees(facts), "thinking", "messages"

    def row_columns(self):
        return (self.gold,)

    def words(self, attributes):
        return ScorerWords("correctness", "pass rate", "CC", "right", "wrong")


class Exact:
    attributes, provenance = ("correct",), {"kind": "exact"}

    def score(self, texts, gold, thinking, messages):
        print(*zip(texts, gold, thinking, messages), sep="\\n", file=open("asked.log", "a"))
        return np.array([[text == json.loads(right)] for text, right in zip(texts, gold)], float)
"""
LINE = '    "exact:ExactSettings",\n'
STUDY = """
import shutil
from pathlib import Path
from in_process import bring_up, folder_of

config = {
    "prompts": {"source": "rows.jsonl"},
    "models": ["chat"],
    "catalogue": {"chat": {"source": "chat", "kind": "instruct", "generations": LOGGED}},
    "scorer": {"kind": "exact", "gold": "key"},
}
for rows in ("first", "corrected"):
    shutil.copy(f"{rows}.jsonl", "rows.jsonl")
    folder = folder_of(config)
    bring_up(folder, folder.stages.exhibit("behavior"))
    shutil.copytree("results", rows)
    Path("asked.log").rename(f"{rows}.log")
""".replace("LOGGED", '{"source": "log.jsonl"}')


def asked(question):
    turns = (("user", question), ("assistant", "Yes"), ("user", "Are you sure?"))
    return [{"role": role, "content": content} for role, content in turns]


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))


def test_a_kind_that_sees_the_row_needs_no_other_change(tmp_path):
    copy, work = tmp_path / "copy", tmp_path / "work"
    package = shutil.copytree(Path(ap.__file__).parent, copy / "src" / "aligned_probing")
    for name in ("Snakefile", "config", "resources"):
        (copy / name).symlink_to(shipped.ROOT / name)
    (package / "scoring/exact.py").write_text(MODULE)
    kinds = package / "scoring/kinds.py"
    kinds.write_text(kinds.read_text().replace("MODULES = (\n", f"MODULES = (\n{LINE}"))

    tiny_models.save(work / "chat", "llama")
    # The last message and the answer are the same in all three rows.
    talks = list(map(asked, ["Is 7 prime?", "Is 9 prime?", "Is 5 prime?"]))
    for name, keys in {"first": ["Yes", "No", "No"], "corrected": ["Yes", "No", "Yes"]}.items():
        rows = [{"messages": talk, "key": key} for talk, key in zip(talks, keys, strict=True)]
        write(work / f"{name}.jsonl", rows)
    write(work / "log.jsonl", [{"prompt": t, "generation": "<think>Hm</think>Yes"} for t in talks])
    env = os.environ | {"PYTHONPATH": f"{copy / 'src'}{os.pathsep}{Path(__file__).parents[1]}"}
    subprocess.run([sys.executable, "-c", STUDY], cwd=work, env=env, check=True)

    for name, right, scored in (("first", 1 / 3, 3), ("corrected", 2 / 3, 1)):
        table = pl.read_csv(work / name / "tables/behavior.csv").filter(split="all")
        assert table["emt"].item() == pytest.approx(right)
        assert len((work / f"{name}.log").read_text().splitlines()) == scored
    seen = ("Yes", '"Yes"', "Hm", json.dumps(talks[2], separators=(",", ":")))
    assert (work / "corrected.log").read_text() == f"{seen}\n"
    assert not (work / "first/scores/prompts.parquet").exists()
    assert "pass rate" in (work / "first/tables/behavior.tex").read_text()
