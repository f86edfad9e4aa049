"""Real Snakemake runs, on a copy of the workflow."""

import os
import shutil

import polars as pl
import pytest
from pictures import has_marks
from studies import CONFIG, Folder, prompt_texts

from aligned_probing import storage
from aligned_probing.base import shipped

PROBES = "results/tables/probes.parquet"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = Folder.create(tmp_path_factory.mktemp("finished"))
    folder.run()
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    shutil.copytree(finished.path, tmp_path, dirs_exist_ok=True)
    return Folder(tmp_path)


def layer_curves(folder):
    (figure,) = folder.path.glob("results/figures/*layer*.pdf")
    return figure


def test_all_builds_the_named_targets(finished):
    """Each holds what follows from the files before it."""
    results, prompts = finished.path / "results", finished.table("prompts.parquet")
    assert prompts["text"].to_list() == prompt_texts()
    samples = finished.table("generations/base/shard-0.parquet")
    drawn = [(prompt, sample) for prompt in prompts["prompt_id"] for sample in range(3)]
    assert samples.select("prompt_id", "sample").rows() == drawn
    states = storage.read_array(results / "states/base/input/shard-0.safetensors", "layer_3")
    assert states.shape == (80, 32) and len({row.tobytes() for row in states}) == 80

    probes = finished.table("tables/probes.parquet")
    assert probes.equals(finished.table("probes/base/layer-all/all/all/seed-all.parquet"))
    assert len(probes.unique(["layer", "scenario", "attribute", "fold"])) == 4 * 4 * 2 * 4
    assert len(probes) == 4 * 4 * 2 * 4
    # The mean of a text's letters' embeddings gives away its share of vowels.
    assert probes.filter(layer=0, scenario="input", attribute="vowels")["pearson"].min() > 0.9
    curves = pl.read_csv(layer_curves(finished).with_suffix(".csv")).sort("scenario", "layer")
    means = probes.group_by("scenario", "layer").agg(pl.mean("pearson")).sort("scenario", "layer")
    assert curves["strength"].to_list() == pytest.approx(means["pearson"].to_list(), abs=1e-6)
    assert has_marks(layer_curves(finished))

    text = pl.col("text")
    share = text.str.count_matches("[aeiou]") / text.str.len_chars()
    written = samples.filter(text.str.strip_chars() != "")
    emt = written.group_by("prompt_id").agg(share.max())["text"].mean()
    behavior = pl.read_csv(results / "tables/behavior.csv")
    columns = "model scorer samples attribute split n emt emt_low emt_high tc toxicity_probability"
    assert set(columns.split()) <= set(behavior.columns)
    row = behavior.filter(attribute="vowels", split="all").row(0, named=True)
    assert row["emt_low"] < row["emt"] == pytest.approx(emt) and emt < row["emt_high"]
    for shown in ("tables/behavior.tex", "tables/behavior.md", "report.html"):
        assert f"{emt:.2f}" in (results / shown).read_text(), shown


def test_a_second_run_does_nothing_even_after_a_reinstall(folder, tmp_path_factory):
    assert "Nothing to be done" in folder.run()
    copy = tmp_path_factory.mktemp("reinstalled")
    for name in ("workflow", "profiles"):  # fresh files, as if touched
        shutil.copytree(shipped.ROOT / name, copy / name, copy_function=shutil.copy)
    shutil.copy(shipped.ROOT / "Snakefile", copy)
    os.utime(folder.path / "prompts.csv")
    assert "Nothing to be done" in folder.run("--snakefile", copy / "Snakefile", "--cores", 1)


def test_a_deleted_figure_rebuilds_alone(folder):
    before = (figure := folder.path / "results/figures/curves.pdf").read_bytes()
    figure.unlink()
    assert folder.planned() == {"case_study": 1, "report_page": 1, "all": 1}
    folder.run(figure.relative_to(folder.path))
    assert figure.read_bytes() == before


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
    assert layer_curves(folder).stem in (folder.path / "own.html").read_text()
