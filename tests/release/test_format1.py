"""A results folder and a script from the first release, in `format1`. Never edit that folder."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from golden import RELEASED
from studies import Folder

import aligned_probing as ap
from aligned_probing import storage

TARGETS = ["results/tables/probes.parquet", "results/scores/generations/base+detox/shard-0.parquet"]


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    return Folder(tmp_path)


def test_every_file_opens_whole(folder):
    tables = list((folder.path / "results").rglob("*.parquet"))
    arrays = list((folder.path / "results").rglob("*.safetensors"))
    assert (len(tables), len(arrays)) == (22, 11)
    for path in tables:
        assert storage.read_table(path).equals(pl.read_parquet(path))
    for path in arrays:
        assert all(storage.read_array(path, n).size for n in storage.read_record(path)["checksums"])


def test_the_script_gives_what_it_gave(folder):
    found = json.loads(subprocess.check_output([sys.executable, "interface.py"], cwd=folder.path))
    expected = json.loads((RELEASED / "interface.json").read_text())
    np.testing.assert_allclose(found.pop("states"), expected.pop("states"), atol=1e-3)
    for row, released in zip(found.pop("probes"), expected.pop("probes"), strict=True):
        assert row == pytest.approx(released, abs=2e-3)
    assert found == expected


def test_a_newer_format_is_refused_and_left_alone(folder, monkeypatch):
    path = folder.path / "results/prompts.parquet"
    table, record = storage.read_table(path), storage.read_record(path)
    storage.write_table(table, path, {**record, "format": storage.FORMAT + 1})
    newer = Path(path).read_bytes()
    with pytest.raises(ap.UserError, match="newer format"):
        ap.load_study(folder.path / "results")
    assert "newer format" in folder.run(*TARGETS, ok=False)
    assert path.read_bytes() == newer
