"""A change to a stage's result must raise its version, or users would keep their old files."""

import json

import golden
import pictures
import pytest

import aligned_probing as ap

RECORDED = json.loads(golden.FILE.read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("golden")


@pytest.fixture(scope="module")
def found(folder):
    with pictures.left_blank():  # only numbers are recorded
        return golden.build_everything(folder)


def test_no_result_changes_while_its_version_stays(found):
    assert golden.changed_results(found, RECORDED) == []


def test_no_recipe_changes_unnoticed(found):
    """A new recipe reruns every user's jobs. If that is meant, run `python tests/golden.py`."""
    recipes = [{path: row["recipe"] for path, row in side.items()} for side in (found, RECORDED)]
    assert recipes[0] == recipes[1]


def test_the_detox_job_trains_an_adapter_that_changes_the_samples(found, folder):
    record = ap.storage.read_record(folder / "results/adapters/base/detox.safetensors")
    assert record["facts"]["pairs"] == 8 and record["facts"]["margin_gain"] > 1
    before, after = (
        found[f"results/generations/{name}/shard-0.parquet"] for name in ("base", "base+detox")
    )
    assert before["exact"] != after["exact"]
