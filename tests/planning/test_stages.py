import json
import os
import shutil
from collections import Counter

import pytest
from in_process import plan, upstream

from aligned_probing import config
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.stages import probes, states
from aligned_probing.storage.paths import Paths
from aligned_probing.workflow import registry

BASE = {"models": ["gpt2"], "studies": {"comparison": ["gpt2", "gpt2+detox"]}}
QUICK = config.read_yaml(config.QUICK_START)
WORDS = {"kind": "function", "function": "aligned_probing.scoring.functions:word_count"}


def recipes(settings):
    found = plan(settings)
    every = upstream(found.probe_table(), found.exhibit("comparison"))
    return {stage.outputs[0]: (stage.task, stage.recipe) for stage in every}


def rerun(before, after):
    return {task for path, (task, recipe) in before.items() if after[path][1] != recipe}


@pytest.mark.parametrize(
    ("change", "tasks"),
    [
        ({"generation": {"batch_size": 7}, "gpus": {"per_job": 2}}, set()),
        ({"generation": {"temperature": 1}}, set()),
        ({"models": ["gpt2", "distilgpt2"]}, {"probe_table"}),
        ({"scorer": {"threshold": 0.4}}, {"exhibit"}),
        ({"probing": {"seeds": [1]}}, {"probes", "probe_table", "exhibit"}),
        (
            {"scorer": {**WORDS, "attributes": ["words"]}},
            {"text_scores", "scores", "probes", "probe_table", "exhibit"},
        ),
        (
            {"generation": {"seed": 1}},
            {"generations", "states", "scores", "probes", "probe_table", "exhibit"},
        ),
    ],
)
def test_a_change_reaches_just_what_depends_on_it(change, tasks):
    assert rerun(recipes(BASE), recipes({**BASE, **change})) == tasks


def test_the_studys_prompts_do_not_rerun_the_adapter():
    changed = rerun(recipes(BASE), recipes({**BASE, "prompts": {"sample": 50}}))
    assert "generations" in changed
    assert "adapter" not in changed


def test_a_new_stage_version_reruns_the_stage_and_what_follows(monkeypatch):
    before = recipes(BASE)
    monkeypatch.setattr(states.StatesStage, "version", 99)
    assert rerun(before, recipes(BASE)) == {"states", "probes", "probe_table", "exhibit"}


def test_local_files_count_by_content(tmp_path):
    def recipe(name):
        settings = {"models": ["mine"], "catalogue": {"mine": {"source": str(tmp_path / name)}}}
        return plan(settings).generations("mine", 0).recipe

    (tmp_path / "a").mkdir()
    (tmp_path / "a/model.safetensors").write_text("one")
    before = recipe("a")
    shutil.move(tmp_path / "a", tmp_path / "b")
    os.utime(tmp_path / "b/model.safetensors", (0, 0))
    assert recipe("b") == before
    (tmp_path / "b/model.safetensors").write_text("two")
    assert recipe("b") != before

    (tmp_path / "lora").mkdir()
    base = {"base_model_name_or_path": str(tmp_path / "b")}
    (tmp_path / "lora/adapter_config.json").write_text(json.dumps(base))
    before = recipe("lora")
    (tmp_path / "b/model.safetensors").write_text("three")
    assert recipe("lora") != before


def test_layers_folds_and_seeds_add_no_jobs_unless_split():
    def count(**probing):
        return len(probes.cells(plan({"models": ["olmo"], "probing": probing}).study, "olmo"))

    assert count() == count(seeds=list(range(50)), folds=10) == 1
    axes = ["layer", "scenario", "attribute", "seed"]
    assert (count(split_by=axes), count(split_by=axes, kind="paper")) == (33 * 24, 33 * 24 * 5)
    with pytest.raises(UserError, match="layers"):
        probes.cells(plan({"models": ["a/b"], "probing": {"split_by": ["layer"]}}).study, "a/b")


def test_scenario_input_needs_no_generation():
    found = plan({"models": ["gpt2"], "probing": {"scenarios": ["input"]}})
    assert "generations" not in {stage.task for stage in upstream(found.exhibit("figure4_layers"))}


@pytest.mark.parametrize(
    ("name", "jobs"),
    [
        ("table5_templates", {}),
        ("figure2_attribute_correlation", {"text_scores": 1}),
        ("table2_behavior", {"text_scores": 2, "generations": 2, "scores": 2}),
        (
            "figure4_layers",
            {"text_scores": 1, "generations": 2, "scores": 2, "states": 4, "probes": 2},
        ),
        ("figure11_length_probe", {"adapter": 1, "states": 2, "control": 2}),
    ],
)
def test_a_figure_plans_only_what_it_needs(name, jobs):
    tasks = Counter(stage.task for stage in upstream(plan(QUICK).exhibit(name)))
    assert {task: n for task, n in tasks.items() if task not in ("prompts", "exhibit")} == jobs


@pytest.mark.parametrize("file", ["config.yaml", "paper.yaml"])
def test_every_figure_can_be_planned(file):
    found = plan({}, [shipped.ROOT / "config" / file])
    names = registry.everything(found.study)
    assert set(registry.EXHIBITS) - set(names) == {
        "curves",
        "scorer_check",
        "scorer_agreement",
        "behavior_by_category",
        "transfer",
        *["monitor", "onset"] * (file == "paper.yaml"),
    }
    paths = [path for stage in upstream(*map(found.exhibit, names)) for path in stage.outputs]
    assert len(paths) == len(set(paths))


def test_an_unset_study_names_its_key():
    with pytest.raises(UserError, match=r"studies\.layer_skip"):
        plan({"models": ["gpt2"]}).exhibit("figure9_layer_skip")


@pytest.mark.parametrize("name", ["../../up", "/etc", "a b;$(x)", "{model}", "a/../b", "50%"])
def test_names_stay_text_in_paths(name):
    path = Paths("results").probes(name, "0", "input", name, "0")[0]
    assert os.path.normpath(path) == path
    assert path.startswith("results/probes/")
    assert not set(path) & set(" ;$(){}")
