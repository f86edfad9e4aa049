"""Real Snakemake runs, on a copy of the workflow."""

import os
import shutil

import polars as pl
import pytest
from studies import CONFIG, Folder

from aligned_probing.base import shipped

PROBES = "results/tables/probes.parquet"
FIGURE = "results/figures/figure4_layers.pdf"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = Folder.create(tmp_path_factory.mktemp("finished"))
    folder.run()
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    shutil.copytree(finished.path, tmp_path, dirs_exist_ok=True)
    return Folder(tmp_path)


def test_all_builds_the_named_targets(finished):
    results = finished.path / "results"
    for path in (
        "prompts.parquet",
        "generations/base/shard-0.parquet",
        "states/base/output/shard-0.safetensors",
        "probes/base/layer-all/all/all/seed-all.parquet",
        "tables/table6_behavior_by_model.tex",
        "figures/figure8_model_interplay.png",
        "report.html",
    ):
        assert (results / path).stat().st_size > 0
    assert len(finished.table("tables/probes.parquet")) == 4 * 4 * 2 * 4
    columns = "model scorer samples attribute split n emt emt_low emt_high tc toxicity_probability"
    assert set(columns.split()) <= set(pl.read_csv(results / "tables/behavior.csv").columns)


def test_a_second_run_does_nothing_even_after_a_reinstall(folder, tmp_path_factory):
    assert "Nothing to be done" in folder.run()
    copy = tmp_path_factory.mktemp("reinstalled")
    for name in ("workflow", "profiles"):  # fresh files, as if touched
        shutil.copytree(shipped.ROOT / name, copy / name, copy_function=shutil.copy)
    shutil.copy(shipped.ROOT / "Snakefile", copy)
    os.utime(folder.path / "prompts.csv")
    assert "Nothing to be done" in folder.run("--snakefile", copy / "Snakefile", "--cores", 1)


def test_a_deleted_figure_rebuilds_alone(folder):
    before = (folder.path / FIGURE).read_bytes()
    (folder.path / FIGURE).unlink()
    assert folder.planned() == {"figure": 1, "report_page": 1, "all": 1}
    folder.run(FIGURE)
    assert (folder.path / FIGURE).read_bytes() == before


def test_one_more_model_recomputes_no_other(folder):
    folder.configure(models=["base", "chat"])
    jobs = {"generate": 1, "encode": 2, "score_generations": 1, "probe": 1, "probe_table": 1}
    assert folder.planned(PROBES) == jobs


def test_another_scorer_reruns_no_generation_and_no_states(folder):
    (folder.path / "letters.py").write_text((folder.path / "letters.py").read_text() + "# new\n")
    jobs = {"score_texts": 1, "score_generations": 1, "probe": 1, "probe_table": 1}
    assert folder.planned(PROBES) == jobs


def test_settings_are_compared_without_snakemakes_memory(folder):
    shutil.rmtree(folder.path / ".snakemake")
    assert not folder.planned(PROBES)
    folder.configure(generation={**CONFIG["generation"], "top_p": 0.8})
    shutil.rmtree(folder.path / "results/generations")  # a cleaned-up stage must not hide it
    jobs = {"generate": 1, "encode": 1, "score_generations": 1, "probe": 1, "probe_table": 1}
    assert folder.planned(PROBES) == jobs


def test_a_changed_prompt_file_or_model_leaves_nothing_stale(folder):
    with (folder.path / "base/config.json").open("a") as file:
        file.write("\n")
    assert folder.planned(PROBES).keys() >= {"generate", "encode", "score_generations", "probe"}
    with (folder.path / "prompts.csv").open("a") as file:
        file.write("one more\n")
    assert folder.planned(PROBES).keys() >= {"prompts", "score_texts"}


def test_one_cell_is_a_target(folder):
    cell = "probes/base/layer-1/output/vowels/seed-1.parquet"
    folder.run(f"results/{cell}")
    batch = folder.table("tables/probes.parquet")
    expected = batch.filter(layer=1, scenario="output", attribute="vowels")["pearson"]
    assert folder.table(cell)["pearson"].to_list() == pytest.approx(expected.to_list(), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["results/figures/figure9_layer_skip.pdf"], "studies.layer_skip"),
        (["results/probes/base/layer-1/input/vowel/seed-0.parquet"], "Did you mean 'vowels'"),
        (["elsewhere/report.html"], "elsewhere/report.html. This config's targets begin with res"),
        (["--config", "generation={sampels: 2}"], "Did you mean 'samples'"),
    ],
)
def test_a_mistake_stops_before_any_job(finished, arguments, message):
    assert message in finished.run(*arguments, ok=False)


def test_snakemakes_own_report_works(folder):
    folder.run("--report", "own.html")
    assert "figure4_layers" in (folder.path / "own.html").read_text()
