"""A results folder and a script from the release with a store, in `format1_store`.

Never edit that folder. Its models and its first scorer are those in `format1`.
"""

import json
import re
import runpy
import shutil
from pathlib import Path

import counting
import numpy as np
import polars as pl
import pytest
import yaml
from golden import RELEASED
from in_process import bring_up, folder_of

from aligned_probing import storage
from aligned_probing.scoring.function_scorer import Function

PINNED = RELEASED.with_name("format1_store")
MODELS = ("base", "chat")


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    shutil.copytree(PINNED, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    for name in MODELS:
        shutil.copytree(RELEASED / name, tmp_path / name)
    shutil.copy(RELEASED / "letters.py", tmp_path)
    monkeypatch.chdir(tmp_path)


def test_every_file_opens_whole():
    tables, arrays = (list(Path("results").rglob(f"*.{end}")) for end in ("parquet", "safetensors"))
    assert (len(tables), len(arrays)) == (72, 7)
    for path in tables:
        assert storage.read_table(path).equals(pl.read_parquet(path))
    for path in arrays:
        assert all(storage.read_array(path, n).size for n in storage.read_record(path)["checksums"])


def test_the_script_gives_what_it_gave(capsys):
    runpy.run_path("interface.py", run_name="__main__")
    found = json.loads(capsys.readouterr().out)
    expected = json.loads(Path("interface.json").read_text())
    numbers = found.pop("numbers")
    for name, values in expected.pop("numbers").items():
        np.testing.assert_allclose(numbers[name], values, atol=2e-3, err_msg=name)
    assert found == expected


def test_its_samples_and_scores_come_back_from_the_store(monkeypatch):
    monkeypatch.setattr(Function, "score", lambda *_: pytest.fail("A text was scored again"))
    counted = counting.Tokens(monkeypatch)
    for name in ("generations", "scores"):
        shutil.rmtree(Path("results", name))
    folder = folder_of(yaml.safe_load(Path("study.yaml").read_text()))
    stages = [folder.stages.scores(model, 0) for model in MODELS]
    stages += [folder.stages.other_scores("second", model, 0) for model in MODELS]
    bring_up(folder, *stages)
    assert counted.take() == (0, 0)
    stages += [folder.stages.generations(model, 0) for model in MODELS]
    for path in (stage.outputs[0] for stage in stages):
        then = pl.read_parquet(PINNED / path)
        assert pl.read_parquet(path).select(then.columns).equals(then)


def test_its_steering_study_keeps_its_directions_and_their_samples():
    folder = folder_of(yaml.safe_load(Path("study.yaml").read_text()))
    bring_up(folder, folder.stages.exhibit("steering"))
    tables = (pl.read_csv(Path(root, "results/tables/steering.csv")) for root in (".", PINNED))
    now, then = (table.filter(edit="steer", direction="fitted") for table in tables)
    assert now["emt"].to_list() == pytest.approx(then["emt"].to_list())
    held = {path.relative_to(PINNED) for path in PINNED.glob("results/store/*/*/*.parquet")}
    assert all(pl.read_parquet(path).equals(pl.read_parquet(PINNED / path)) for path in held)
    entries = [e for e in folder.study.store.entries() if e.folder.parent.name == "samples"]
    steered = [e for e in entries if re.search("steer.*fitted", next(e.records())["label"])]
    assert len(steered) == 2
    assert all(set(entry.folder.glob("*.parquet")) <= held for entry in steered)
