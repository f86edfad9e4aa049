"""A results folder and a script from the first release, in `format1`. Never edit that folder."""

import hashlib
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from datetime import datetime
from functools import partial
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
from aligned_probing import storage
from aligned_probing.base import shipped
from aligned_probing.cli import main
from aligned_probing.scoring.function_scorer import Function
from aligned_probing.workflow.run_job import perform

# What CHANGELOG.md asks of a script that is to give its former numbers.
UPGRADE_STEPS = {"generate": {"system": ""}, "encode": {"system": ""}, "probe": {"kind": "paper"}}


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


def test_the_script_gives_what_it_gave(folder, monkeypatch, capsys):
    for name, step in UPGRADE_STEPS.items():
        monkeypatch.setattr(ap, name, partial(getattr(ap, name), **step))
    monkeypatch.chdir(folder.path)
    runpy.run_path("interface.py", run_name="__main__")
    found = json.loads(capsys.readouterr().out)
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
    monkeypatch.chdir(folder.path)
    opened = folder_of(settings())
    with pytest.raises(ap.UserError, match="newer format"):
        opened.staleness.reaches(opened.stages.probe_table())
    assert path.read_bytes() == newer


def settings(**changes):
    return {**yaml.safe_load((RELEASED / "study.yaml").read_text()), **changes}


@pytest.fixture
def counted(folder, monkeypatch):
    """The tokens that reach a model; any text that reaches the scorer is an error."""
    monkeypatch.chdir(folder.path)
    monkeypatch.setattr(Function, "score", lambda *_: pytest.fail("A text was scored again"))
    return counting.Tokens(monkeypatch)


def test_a_run_on_it_fits_the_probes_again_and_no_more(folder):
    output = folder.run("results/tables/probes.parquet", "-n")
    assert sorted(re.findall(r"^(?:local)?rule (\w+):", output, re.M)) == [
        *("probe", "probe", "probe_table")  # they become ridge's
    ]
    assert "Upgraded results to format 2" in output and "version 1 of the stand-in" in output


def test_all_that_it_holds_comes_back_from_the_store(counted):
    """The first run after the upgrade has other shards, so the files cannot serve as they are."""
    generation = {"samples": 2, "max_new_tokens": 6, "shards": 3}
    folder = folder_of(settings(generation=generation))
    texts = [folder.stages.text_scores(k) for k in ("prompts", "human", "words", "reference")]
    shards = [folder.stages.scores(m, n) for m in ("base", "chat") for n in range(3)]
    for name in ("generations", "scores", "adapters"):
        shutil.rmtree(Path("results", name))
    bring_up(folder, *texts, *shards)
    assert counted.take() == (0, 0)
    for kind in ("generations", "scores/generations"):
        for model in ("base", "chat"):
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
    assert not Path("results/store").exists()  # nor may that config decide the upgrade
    shutil.move("base", "moved")
    assert main(["status", "--configfile", "study.yaml"]) == 1
    assert "base is not there any more" in capsys.readouterr().err


def test_its_adapter_and_that_models_samples_stay_in_the_store(counted):
    """The first stand-in chose its pairs, so a run trains it again."""
    folder = folder_of(settings())
    assert folder.staleness.reaches(folder.stages.adapter("base"))
    held = {
        next(e.records())["label"]: e for e in folder.study.store.entries() if "sampl" in e.name
    }
    rows = pl.concat(chunk.rows for chunk in held["base+detox"].find())
    then = pl.read_parquet(RELEASED / "results/generations/base+detox")
    assert rows.sort("prompt_id", "sample").equals(then.sort("prompt_id", "sample"))
    assert len(list(Path("results/store/adapters").glob("*/*.parquet"))) == 1


def rewrite(path, table=lambda table: table, **changes):
    """As if the release had written the file with this in its record."""
    record = storage.read_record(path)
    record["facts"] |= changes.pop("facts", {})
    storage.write_table(table(storage.read_table(path)), path, record | changes)


@pytest.mark.parametrize("sign", ["date", "precision", "time"])
def test_scores_of_samples_that_were_drawn_again_are_not_taken_for_theirs(
    folder, monkeypatch, sign
):
    monkeypatch.chdir(folder.path)
    samples, scores = (
        Path(f"results/{k}generations/base/shard-0.parquet") for k in ("", "scores/")
    )
    signs = {"date": {"date": "2099-01-01"}, "precision": {"facts": {"precision": "bfloat16"}}}
    rewrite(samples, lambda t: t.with_columns(text=pl.lit("aB")), **signs.get(sign, {}))
    if sign == "time":
        noon = datetime.fromisoformat(storage.read_record(scores)["date"] + "T12:00Z").timestamp()
        os.utime(scores, (noon, noon))
        os.utime(samples, (noon, noon + 600))
    opened = folder_of(settings())
    stage = opened.stages.scores("base", 0)
    assert opened.staleness.reason(stage) == "an input was made again"
    perform(stage)
    assert pl.read_parquet(scores)["vowels"].unique().to_list() == [0.5]


def test_a_leftover_does_not_decide_what_the_folder_keeps_to(counted):
    leftover = Path("results/generations/another/shard-0.parquet")
    shutil.copytree("results/generations/base", leftover.parent)
    for path in leftover.parent.iterdir():
        arguments = {"model": "another", "shard": 0}
        rewrite(path, facts={"precision": "bfloat16"}, arguments=arguments, date="2099-01-01")
    assert (
        folder_of(settings()).stages.generations("base", 0).model.settled(None).precision
        == "float32"
    )


def test_a_removed_entry_is_computed_once_and_no_more(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    for entry in folder_of(settings()).study.store.entries():
        entry.remove()
    stale = []
    for _ in range(2):
        opened = folder_of(settings())
        stale.append(opened.staleness.reaches(stage := opened.stages.scores("base", 0)))
        bring_up(opened, stage)
    assert stale == [True, False]


def test_samples_are_found_though_the_first_config_named_another_folder(counted):
    other = folder_of(settings(catalogue={"base": {"source": "chat"}, "chat": {"source": "chat"}}))
    for name in ("generations", "states", "adapters"):
        shutil.rmtree(Path(other.study.paths.root, name))
    again = folder_of(settings())
    bring_up(again, again.stages.scores("base", 0), again.stages.scores("base", 1))
    assert counted.take() == (0, 0)


def test_a_file_is_not_kept_twice_when_its_input_has_gone(counted):
    entries = len(folder_of(settings()).study.store.entries())
    smaller = folder_of(settings(prompts={"source": "prompts.csv", "sample": 9}))
    bring_up(smaller, smaller.stages.prompts())
    assert len(folder_of(settings()).study.store.entries()) == entries


def test_it_is_no_store_and_it_is_its_own_configs_folder(counted, monkeypatch):
    assert main(["store", "results", "--remove", "adapters/base"]) == 1
    assert Path("results/adapters/base/detox.safetensors").exists()
    monkeypatch.setattr("aligned_probing.workflow.folder.QUICK_START", Path("study.yaml"))
    assert main(["status"]) == 0
    assert main(["status"]) == 0
