import re
import subprocess
import sys

import pytest

from aligned_probing import shipped
from aligned_probing.errors import UserError
from aligned_probing.figures import needs, registry
from aligned_probing.figures.registry import PRODUCTS
from aligned_probing.planning.config import QUICK_START, resolve
from aligned_probing.planning.steps import Steps
from aligned_probing.planning.study import Study


def steps_of(*files, **config):
    return Steps(Study(resolve(files, config)))


def tasks(step):
    return {step.task}.union(*map(tasks, step.before()))


def test_planning_is_light_and_building_needs_no_torch():
    code = """
import importlib, sys
from aligned_probing.figures.registry import PRODUCTS
assert not {"matplotlib", "polars", "scipy", "numpy"} & set(sys.modules)
for product in PRODUCTS.values():
    module, _, name = product.function.partition(":")
    getattr(importlib.import_module("aligned_probing.figures." + module), name)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_papers_config_plans_every_table_and_figure():
    steps = steps_of(shipped.ROOT / "config" / "paper.yaml")
    assert set(PRODUCTS) - set(registry.everything(steps.study)) <= {"scorer_check"}
    assert steps.product("report_full").recipe


@pytest.mark.parametrize("name", [name for name in PRODUCTS if PRODUCTS[name].study])
def test_an_unset_study_names_its_key(name):
    steps = steps_of(models=["gpt2"])
    assert name not in registry.everything(steps.study)
    with pytest.raises(UserError, match=f"studies.{PRODUCTS[name].study}"):
        steps.product(name)


@pytest.mark.parametrize(
    "name",
    ["figure4_layers", "figure5_attributes", "figure7_instruction_tuning", "baselines"],
)
def test_input_probes_need_no_generations(name):
    step = steps_of(QUICK_START, probing={"scenarios": ["input"]}).product(name)
    assert tasks(step) - {"control"} == {"product", "probes", "states", "text_scores", "prompts"}


def test_how_a_run_is_carried_out_does_not_change_the_report():
    def report(qps=1, **config):
        scorer = {"kind": "perspective", "url": "http://127.0.0.1:9/private", "qps": qps}
        return steps_of(QUICK_START, scorer=scorer, **config).product("report")

    carried_out = {"results": "other", "generation": {"batch_size": 3}, "gpus": {"per_job": 2}}
    assert report(5, **carried_out, studies={"comparison": None}).recipe == report().recipe
    assert "private" not in repr(report().settings)


def test_roles_that_leave_the_needs_alone_still_change_the_recipe():
    def recipe(kind):
        catalogue = {"mine": {"source": "org/mine", "kind": kind}}
        step = steps_of(models=["gpt2", "mine"], catalogue=catalogue).product("table4_models")
        return step.settings

    assert recipe("base") != recipe("instruct")


@pytest.mark.parametrize("model", ["gpt2", "gpt2+4bit", "gpt2+random", "gpt2+reads-distilgpt2"])
def test_any_model_has_an_untrained_twin(model):
    twin = steps_of(models=[model]).study.model(needs.untrained(model))
    assert (twin.random, twin.reads) == (True, model)


def test_the_docs_list_every_target():
    documented = re.findall(r"`(\w+)`", (shipped.ROOT / "docs" / "figures.md").read_text())
    assert set(PRODUCTS) <= set(documented)
