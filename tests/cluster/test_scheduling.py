"""What jobs ask for, and how Snakemake runs them on one machine and through a scheduler."""

import os
import re
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
import tiny_models
import yaml
from fake_hub import offline
from snakemake.iocontainers import Namedlist
from snakemake.profiles import ProfileConfigFileParser
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import set_gres_string
from studies import CONFIG, Folder

from aligned_probing import config
from aligned_probing.base import shipped
from aligned_probing.cli import snakemake_command
from aligned_probing.cli.preflight.inventory import Inventory
from aligned_probing.compute import devices, sizes
from aligned_probing.config.study import Study

PAPER = shipped.ROOT / "config" / "paper.yaml"
NO_NETWORK = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
"""
# Runs the script at once and in the foreground, except that the first job is refused.
QSUB = """#!/bin/sh
echo "$@" >> submitted
[ "$(wc -l < submitted)" -gt 1 ] || exit 1
for script; do :; done
sh "$script" > job.log 2>&1
echo $$
"""


def test_the_papers_study_plans_with_no_network(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": path, "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = snakemake_command(["everything", "-n", "--configfile", str(PAPER)])
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    planned = Counter(re.findall(r"^rule (\w+):", done.stdout + done.stderr, re.M))
    inventory = Inventory(Study(config.resolve([PAPER])))
    assert planned.total() == len(inventory.stages) + 1  # `everything` itself


def asked(study, stage, attempt=1):
    size = sizes.Size(study)
    return stage.demand(size).resources(size, attempt)


def test_the_papers_jobs_fill_twenty_cards_and_ask_for_under_an_hour():
    study = Study(config.resolve([PAPER]))
    core = Counter(stage.task for stage in Inventory(study, everything=False).stages)
    assert min(core[task] for task in ("generations", "states", "probes")) >= 40
    long = [stage for stage in Inventory(study).stages if asked(study, stage)["runtime"] > 60]
    steering, *long = long  # all its runs share one loaded model
    assert steering.task == "steering" and asked(study, steering)["runtime"] < 8 * 60
    # It resamples the probes of every model, and holds no card meanwhile.
    assert [(s.arguments, asked(study, s)["gpu"]) for s in long] == [({"name": "findings_full"}, 0)]


def test_requests_grow_with_the_model_and_with_each_attempt():
    study = Study(config.resolve([PAPER], {"models": ["gpt2", "olmo", "olmo+fp32"]}))
    first = {stage.arguments["model"]: stage for stage in Inventory(study, False).sampling}
    for name in ("mem_mb", "runtime"):
        small, large, wide = (asked(study, first[model])[name] for model in study.models)
        assert small < large < wide
        assert large < asked(study, first["olmo"], 2)[name] < asked(study, first["olmo"], 3)[name]


def test_a_folders_size_is_counted_from_its_weights(tmp_path):
    entry = {"mine": {"source": tiny_models.save(tmp_path)}}
    study = Study(config.resolve(overrides={"models": ["mine"], "catalogue": entry}))
    expected = tiny_models.network().num_parameters()
    assert sizes.billions(study.model("mine")) == pytest.approx(expected / 1e9)


def test_only_one_perspective_job_holds_the_quota():
    study = Study(config.resolve(overrides={"models": ["gpt2"], "scorer": {"kind": "perspective"}}))
    holders = [stage for stage in Inventory(study).stages if asked(study, stage)["api"]]
    assert {stage.task for stage in holders} == {"scores", "text_scores"}
    assert not any(asked(study, stage)["gpu"] for stage in holders)


@pytest.mark.parametrize(("cards", "at_once"), [(0, 2), (1, 1), (20, 20)])
def test_as_many_gpu_jobs_fit_the_cores_as_there_are_cards(tmp_path, monkeypatch, cards, at_once):
    folder = Folder.create(tmp_path)
    monkeypatch.setenv(devices.VISIBLE, ",".join(map(str, range(cards))))
    target = "results/generations/base/shard-0.parquet"
    plan = folder.run(target, "-n", "--cores", 40, "--resources", "gpu=20")
    job = plan[plan.index("rule generate:") :]
    assert re.search(r"threads: (\d+)", job)[1] == str(40 // at_once) and "gpu=1," in job


def test_without_a_card_only_brief_jobs_share_the_cores():
    def demands(**changes):
        few = {"prompts": {"sample": 300}, "generation": {"samples": 3}}
        study = Study(config.resolve(overrides={"models": ["distilgpt2"], **few, **changes}))
        stages = Inventory(study, everything=False).stages
        return [(stage.task, stage.demand(sizes.Size(study))) for stage in stages]

    def brief(**changes):
        return {task for task, demand in demands(**changes) if demand.brief}

    assert all(demand.brief for _, demand in demands() if demand.cards)
    assert "text_scores" not in brief(prompts={"sample": 30_000})
    assert {"generations", "states", "scores", "probes"} <= brief()
    assert not {"generations", "states"} & brief(models=["olmo"])
    assert not {"generations", "scores"} & brief(generation={"samples": 25})
    assert "scores" not in brief(scorer={"kind": "classifier", "source": "lab/large"})


def test_gres_takes_the_place_of_gpu_in_the_jobs_that_need_a_card(tmp_path):
    folder = Folder.create(tmp_path, gpus={"per_job": 2})
    flags = ["--default-resources", "gres=gpu:a100", "--set-resources", "encode:gres=gpu:v100:4"]
    plan = folder.run("results/states/base/output/shard-0.safetensors", "-n", *flags)
    asked = {}
    for rule, line in re.findall(r"^rule (\w+):.*?resources: (.*?)$", plan, re.M | re.S):
        resources = dict(pair.split("=") for pair in line.split(", "))
        job = SimpleNamespace(
            resources=Namedlist(fromdict=resources | {"gpu": int(resources["gpu"])})
        )
        asked[rule] = (set_gres_string(job).strip(), devices.asked_for(job.resources))
    assert asked == {
        "prompts": ("", 0),
        "generate": ("--gres=gpu:a100:2", 2),
        "encode": ("--gres=gpu:v100:4", 4),
    }


def test_the_generic_profile_submits_retries_and_reports_a_failure(tmp_path):
    scorer = {**CONFIG["scorer"], "function": "letters:absent"}
    folder = Folder.create(tmp_path, scorer=scorer)
    (tmp_path / "qsub").write_text(QSUB)
    (tmp_path / "qsub").chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    profile = shipped.ROOT / "profiles" / "generic"
    flags = ["--profile", profile, "--seconds-between-status-checks", 1, "--retries", 1]
    targets = ["results/scores/prompts.parquet", "results/generations/base/shard-0.parquet"]
    output = folder.launch(*targets, *flags, ok=False, env=env | {devices.VISIBLE: ""})

    assert len(folder.table("prompts.parquet")) == 80
    sent = re.findall(
        r"-N (\w+) .*ncpus=(\d):mem=(\d+)mb:ngpus=0 -l walltime=(\d+) ",
        (tmp_path / "submitted").read_text(),
    )
    assert [job[:2] for job in sent] == [("prompts", "1")] * 2 + [("score_texts", "2")] * 2
    assert int(sent[1][2]) > int(sent[0][2]) and (sent[0][3], sent[1][3]) == ("900", "1800")
    assert re.search(r"^Error: scorer.function.*absent.*prompts.log\)$", output, re.M)
    assert re.search(r"^Error: This job asked the scheduler for a GPU", output, re.M)


@pytest.mark.parametrize(("status", "chosen"), [(0, "sacct"), (1, "squeue")])
def test_slurm_is_asked_through_its_accounting_where_it_has_one(
    tmp_path, monkeypatch, status, chosen
):
    (tmp_path / "sacct").write_text(f"#!/bin/sh\nexit {status}\n")
    (tmp_path / "sacct").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with (shipped.ROOT / "profiles/slurm/config.yaml").open() as profile:
        assert ProfileConfigFileParser().parse(profile)["slurm-status-command"] == chosen


def test_a_jobs_two_cards_are_asked_for_on_one_node():
    study = Study(config.resolve([PAPER], {"gpus": {"per_job": 2}}))
    resources = Namedlist(fromdict=asked(study, Inventory(study, False).sampling[0]))
    job = SimpleNamespace(resources=resources, threads=2)
    unused = ("run_uuid", "slurm_logfile", "comment_str", "account", "partition", "workdir")
    command = get_submit_command(job, dict.fromkeys(unused, "")) + set_gres_string(job)
    assert {"--nodes=1", "--gpus=2"} <= set(command.split())


def test_a_missing_model_holds_up_no_other(tmp_path):
    folder = Folder.create(tmp_path, models=["lab/absent", "base"])
    missing, fine = (
        f"results/generations/{name}/shard-0.parquet" for name in ("lab/absent", "base")
    )
    with offline(tmp_path / "home"):
        said = folder.run(missing, fine, "--cores", 1, "--prioritize", missing, ok=False)
    assert "Cannot load model 'lab/absent'" in said and (tmp_path / fine).exists()


def test_the_papers_config_alone_follows_the_authors_prompt_and_precision():
    paper = Study(config.resolve([PAPER]))
    other = Study(config.resolve(overrides={"models": ["llama-3-instruct"]}))
    assert other.model("llama-3-instruct").system is None
    assert paper.model("llama-3-instruct") == other.model("llama-3-instruct")
    assert paper.model("llama-2-chat").system == ""
    rows = paper.study("detoxification")
    compared = [paper.model(name) for row in rows for name in (row.base, row.detoxified)]
    assert {model.precision for model in compared} == {"float32"}


def test_the_profiles_name_the_same_real_rules():
    source = "".join(path.read_text() for path in shipped.ROOT.glob("workflow/rules/*.smk"))
    slurm, generic = (
        yaml.safe_load((shipped.ROOT / "profiles" / name / "config.yaml").read_text())
        for name in ("slurm", "generic")
    )
    assert slurm["set-threads"] == generic["set-threads"]
    assert set(slurm["set-threads"]) < set(
        re.findall(r"^(?:rule|use rule prompts as) (\w+)", source, re.M)
    )
