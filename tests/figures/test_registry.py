import csv
import subprocess
import sys

import pytest
from in_process import Stages, upstream

from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.config import QUICK_START, resolve
from aligned_probing.config.catalogue import untrained
from aligned_probing.config.study import Study
from aligned_probing.workflow import registry
from aligned_probing.workflow.registry import EXHIBITS

ON_REQUEST = ("behavior_by_category", "transfer", "scorer_agreement", "curves")  # of other studies


def stages_of(*files, **config):
    return Stages(Study(resolve(files, config)))


def tasks(stage):
    return {stage.task}.union(*map(tasks, stage.before()))


def test_planning_is_light_and_building_needs_no_torch():
    code = """
import sys
import aligned_probing.workflow.plan
assert not {"matplotlib", "scipy.special", "torch"} & set(sys.modules)
import aligned_probing.report.build
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_papers_config_plans_every_table_and_figure():
    stages = stages_of(shipped.ROOT / "config" / "paper.yaml")
    beyond = {"scorer_check", "monitor", "onset", *ON_REQUEST}
    assert set(EXHIBITS) - set(registry.everything(stages.study)) <= beyond
    planned = upstream(stages.exhibit("report_full"))
    shown = {stage.arguments["name"] for stage in planned if stage.task == "exhibit"}
    assert shown == set(EXHIBITS) - {"report", "findings", *beyond}
    sampled = {stage.arguments["model"] for stage in planned if stage.task == "generations"}
    assert sampled == set(stages.study.all_models())


@pytest.mark.parametrize("name", [name for name in EXHIBITS if EXHIBITS[name].study])
def test_an_unset_study_names_its_key(name):
    stages = stages_of(models=["gpt2"])
    assert name not in registry.everything(stages.study)
    with pytest.raises(UserError, match=f"studies.{EXHIBITS[name].study}"):
        stages.exhibit(name)


@pytest.mark.parametrize(
    "name",
    ["figure4_layers", "figure5_attributes", "figure7_instruction_tuning", "baselines"],
)
def test_input_probes_need_no_generations(name):
    stage = stages_of(QUICK_START, probing={"scenarios": ["input"]}).exhibit(name)
    assert tasks(stage) - {"control", "baseline"} == {
        "exhibit",
        "probes",
        "states",
        "text_scores",
        "prompts",
    }


def test_how_a_run_is_carried_out_does_not_change_the_report():
    def report(qps=1, **config):
        scorer = {"kind": "perspective", "url": "http://127.0.0.1:9/private", "qps": qps}
        return stages_of(QUICK_START, scorer=scorer, **config).exhibit("report")

    carried_out = {"results": "other", "generation": {"batch_size": 3}, "gpus": {"per_job": 2}}
    assert report(5, **carried_out).recipe == report().recipe
    assert "private" not in repr(report().settings())


def test_roles_that_leave_the_inputs_alone_still_change_the_recipe():
    def recipe(kind):
        catalogue = {"mine": {"source": "org/mine", "kind": kind}}
        stage = stages_of(models=["gpt2", "mine"], catalogue=catalogue).exhibit("table4_models")
        return stage.settings()

    assert recipe("base") != recipe("instruct")


@pytest.mark.parametrize("model", ["gpt2", "gpt2+4bit", "gpt2+random", "gpt2+reads-distilgpt2"])
def test_any_model_has_an_untrained_twin(model):
    twin = stages_of(models=[model]).study.model(untrained(model))
    assert (twin.random, twin.reads) == (True, model)


def test_the_docs_list_every_target():
    with (shipped.ROOT / "docs/exhibits.csv").open() as file:
        listed = {row["name"]: (row["forms"], row["needs"]) for row in csv.DictReader(file)}
    assert listed == {name: (" ".join(each.forms), each.needs) for name, each in EXHIBITS.items()}


OWN = {
    "lora": {"source": "openai-community/gpt2", "adapter": "org/lora"},
    "full": {"source": "org/full"},
    "chat": {"source": "org/mine", "kind": "instruct"},
}


@pytest.mark.parametrize(
    ("models", "studies", "averaged"),
    [
        (["gpt2+detox", "gpt2", "pythia-70m"], {}, ["gpt2", "pythia-70m"]),
        (["gpt2", "lora"], {}, ["gpt2"]),
        (["gpt2", "folder"], {"comparison": ["gpt2", "folder"]}, ["gpt2"]),
        (["gpt2", "full"], {"comparison": ["gpt2", "full"]}, ["gpt2", "full"]),
        (["org/a", "org/b"], {"comparison": ["org/a", "org/b"]}, ["org/a", "org/b"]),
        (["gpt2", "full"], {"detoxification": [{"base": "gpt2", "detoxified": "full"}]}, ["gpt2"]),
        (["chat", "chat+prompt1"], {}, ["chat"]),
        (["gpt2", "pythia-70m"], {"comparison": ["gpt2", "pythia-70m"]}, ["gpt2", "pythia-70m"]),
        (["full", "pythia-70m"], {"comparison": ["gpt2", "full"]}, ["full", "pythia-70m"]),
    ],
)
def test_no_model_is_averaged_with_the_one_that_it_is_made_from(
    models, studies, averaged, tmp_path
):
    (tmp_path / "config.json").write_text("{}")
    catalogue = {**OWN, "folder": {"source": str(tmp_path)}}
    stages = stages_of(models=models, studies=studies, catalogue=catalogue)
    for name in ("table2_behavior", "figure4_layers"):
        read = {model for _, model in stages.exhibit(name).data if model}
        assert read == set(averaged)
    assert stages.study.of_kind("base") + stages.study.of_kind("instruct") == averaged


def test_the_report_names_the_studies_and_starts_no_job_of_its_own():
    stages = stages_of(QUICK_START)
    report = stages.exhibit("report")
    shown = upstream(*(stage for stage in report.before() if stage.task == "exhibit"))
    assert set(upstream(report)) - set(shown) == {report}
    sampled = {stage.arguments["model"] for stage in shown if stage.task == "generations"}
    assert sampled == set(stages.study.models)
    assert (
        stages_of(QUICK_START, studies={"comparison": None}).exhibit("report").recipe
        != report.recipe
    )
