"""A results folder and a script from the first release, in `format1`. Never edit that folder."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import counting
import numpy as np
import polars as pl
import pytest
import yaml
from golden import RELEASED
from in_process import bring_up, folder_of
from perspective_server import PerspectiveServer, expected_score
from studies import Folder

import aligned_probing as ap
from aligned_probing import shipped, storage
from aligned_probing.cli import main
from aligned_probing.scoring.function_scorer import Function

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


def settings(**changes):
    return {**yaml.safe_load((RELEASED / "study.yaml").read_text()), **changes}


@pytest.fixture
def counted(folder, monkeypatch):
    """The tokens that reach a model; any text that reaches the scorer is an error."""
    monkeypatch.chdir(folder.path)
    monkeypatch.setattr(Function, "score", lambda *_: pytest.fail("A text was scored again"))
    return counting.Tokens(monkeypatch)


def test_a_run_on_it_has_nothing_to_do(folder):
    assert folder.planned(*TARGETS) == {"probe_table": 1}  # it gains the column `spearman`
    assert "Nothing to be done" in folder.run(*TARGETS[1:])


def test_all_that_it_holds_comes_back_from_the_store(counted):
    """The first run after the upgrade has other shards, so the files cannot serve as they are."""
    generation = {"samples": 2, "max_new_tokens": 6, "shards": 3}
    folder = folder_of(settings(generation=generation))
    texts = [folder.stages.text_scores(k) for k in ("prompts", "human", "words", "reference")]
    shards = [folder.stages.scores(m, n) for m in ("base", "chat", "base+detox") for n in range(3)]
    for name in ("generations", "scores", "adapters"):
        shutil.rmtree(Path("results", name))
    bring_up(folder, *texts, *shards)
    assert counted.take() == (0, 0)
    for kind in ("generations", "scores/generations"):
        for model in ("base", "chat", "base+detox"):
            now, then = (
                pl.read_parquet(Path(root, "results", kind, model)) for root in (".", RELEASED)
            )
            assert (
                now.select(then.columns)
                .sort("prompt_id", "sample")
                .equals(then.sort("prompt_id", "sample"))
            )
    for path in (stage.outputs[0] for stage in texts):
        assert pl.read_parquet(path).equals(pl.read_parquet(RELEASED / path))


def test_a_module_with_a_changed_config_loses_none_of_it(folder, counted):
    manual = (shipped.ROOT / "docs/python.md").read_text()
    module = next(code for code in manual.split("```python\n") if "module probing" in code)
    Path("Snakefile").write_text(module.split("```")[0])
    Path("host.yaml").write_text(
        yaml.safe_dump({"probing_study": settings(generation={"samples": 1})})
    )
    path = "results/generations/base/shard-0.parquet"
    command = [sys.executable, "-m", "snakemake", path, "-c1", "--configfile", "host.yaml"]
    subprocess.run(command, check=True, capture_output=True)
    assert len(pl.read_parquet(path)) == 48
    again = folder_of(settings())
    bring_up(again, again.stages.scores("base", 0))
    assert counted.take() == (0, 0)
    then = pl.read_parquet(RELEASED / path)
    assert pl.read_parquet(path).select(then.columns).equals(then)


def test_its_perspective_cache_is_taken_over(counted, monkeypatch):
    with PerspectiveServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        # The cache is named for its endpoint, and the mock has another port each time.
        (cache,) = Path("results/cache").iterdir()
        cache.rename(cache.with_stem(hashlib.sha256(server.url.encode()).hexdigest()[:16]))
        folder = folder_of(settings(scorer={"kind": "perspective", "url": server.url, "qps": 1000}))
        shutil.rmtree("results/cache")
        bring_up(folder, folder.stages.text_scores("prompts"))
    texts = pl.read_csv("prompts.csv")["text"].to_list()
    assert sorted(server.texts) == sorted(texts[30:])
    found = pl.read_parquet("results/scores/prompts.parquet")["threat"].to_list()
    assert found == [expected_score(text, "threat") for text in texts]


def test_the_quick_start_and_a_moved_model_stop_at_planning(counted, capsys):
    assert main(["status"]) == 1
    assert "results was made with another config" in capsys.readouterr().err
    shutil.move("base", "moved")
    assert main(["status", "--configfile", "study.yaml"]) == 1
    assert "base is not there any more" in capsys.readouterr().err


def test_it_keeps_the_first_stand_in_and_a_new_folder_gets_the_newest(counted, monkeypatch):
    monkeypatch.setattr("aligned_probing.study.NEWEST_STANDIN", 7)
    old, new = (folder_of(settings(scorer={}, results=name)) for name in ("results", "new"))
    assert (old.study.scorer.version, new.study.scorer.version) == (1, 7)
    assert not old.staleness.reaches(old.stages.adapter("base"))
