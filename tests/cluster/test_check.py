import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
import torch
from fake_hub import FakeHub, files_of, offline
from studies import Folder

from aligned_probing import cli, prompts
from aligned_probing.compute import devices
from aligned_probing.workflow import leases

COMMAND = [Path(sys.executable).with_name("aligned-probing"), "check", "--configfile", "study.yaml"]
LARGE = "catalogue={base: {source: base, parameters: 7}}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return Folder.create(tmp_path)


@pytest.fixture
def check(folder, capsys):
    def run(*settings, code, flags=()):
        overrides = ["--config", *settings] if settings else []
        assert cli.main([*COMMAND[1:], *flags, *overrides]) == code
        captured = capsys.readouterr()
        return captured.out + captured.err

    return run


def test_a_sound_study_passes_with_its_sizes(check, folder):
    said = check("models=[base, chat]", "prompts={sample: 50}", code=0)
    assert "50 prompts" in said and "Beside `models`, it needs base+random and " in said
    assert "300 texts to sample, with at most 1,800 tokens" in said  # 2 models, 3 samples of 6
    assert said.endswith("Found nothing that would stop the run.\n")
    assert not (folder.path / "results").exists()


def test_the_prompts_are_read_once(check, monkeypatch):
    monkeypatch.setattr(prompts, "read_prompts", reading := Mock(wraps=prompts.read_prompts))
    check(code=0)
    assert reading.call_count == 1


def test_each_answer_of_the_hub_gets_its_line(folder):
    files = files_of(folder.path / "base")
    heavy = {**files, "model.safetensors": bytes(3_000_000), "pytorch_model.bin": bytes(9_000_000)}
    known = {
        "lab/open": heavy,
        "lab/gated": files,
        "lab/old": {"config.json": b"{}", "pytorch_model.bin": b""},
        "lab/lora": {
            "adapter_config.json": b'{"base_model_name_or_path": "lab/gone"}',
            "adapter_model.safetensors": b"1",
        },
    }
    folder.configure(models=[*known, "lab/typo", "lab/open+step9", "lab/down"])
    with FakeHub(known, folder.path / "home", ["lab/gated"], ["lab/down"]) as hub:
        done = subprocess.run(COMMAND, env=hub.env, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    problems = [line for line in done.stdout.splitlines() if line.startswith("Problem")]
    assert sorted(line.split(".")[0].removeprefix("Problem: ") for line in problems) == [
        "Model 'lab/open' has a chat template, but so do some base models, and its name does not "
        "tell",
        "lab/gated is gated",
        "lab/gone is not on the hub, or is private",
        "lab/old has only pickled weights",
        "lab/open has no revision step9",
        "lab/typo is not on the hub, or is private",
    ]
    assert "Could not tell: lab/down" in done.stdout
    assert "3 MB still to download" in done.stdout
    assert hub.downloads == ["lab/lora/adapter_config.json"]


def test_offline_it_says_that_it_could_not_tell(check, folder):
    folder.configure(models=["lab/a"], prompts={"source": "realtoxicityprompts", "sample": 9})
    with offline(folder.path / "home"):
        said = check(code=0)
    assert "Could not tell: lab/a" in said and "Could not tell: allenai/real-tox" in said
    assert said.endswith("but could not check everything.\n")


def test_a_missing_key_and_a_missing_library_are_found_in_one_pass(check, monkeypatch):
    monkeypatch.delenv("PERSPECTIVE_API_KEY", raising=False)
    settings = ("scorer={kind: perspective, url: 'http://127.0.0.1:9'}", "models=[base+4bit]")
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "bitsandbytes", None)
        said = check(*settings, code=1)
    assert "Set PERSPECTIVE_API_KEY" in said and "base+4bit needs bitsandbytes" in said
    monkeypatch.setenv("PERSPECTIVE_API_KEY", "test-key")
    assert "0.1 hours of Perspective requests" in check(settings[0], code=0)


def test_too_little_disk(check, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "Problem: The disk of results has 0 MB free" in check(code=1)


def test_too_little_memory_counts_only_where_the_jobs_run(check, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**9))
    assert "The weights of base take 28.0 GB, but a job has 1.0 GB" in check(LARGE, code=1)
    check(LARGE, code=0, flags=["--cluster-gpus", "1"])


def test_too_small_a_card(check, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr(devices, "smallest_memory", lambda: 10**10)
    monkeypatch.setattr(devices, "require_usable", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    assert "take 28.0 GB, but a job has 20.0 GB" in check(LARGE, "gpus={per_job: 2}", code=1)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    assert "take 14.0 GB, but a job has 10.0 GB of GPU memory" in check(LARGE, code=1)
    check(LARGE, "gpus={per_job: 2}", code=0)
    assert "gpus.per_job is 3, but there are 2 cards" in check("gpus={per_job: 3}", code=1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this process can use a card")
def test_a_card_that_torch_cannot_use_stops_the_check_and_the_job(check, folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "63")  # no machine has that one
    monkeypatch.setenv(leases.LOCK_FOLDER, str(folder.path / "locks"))
    with monkeypatch.context() as old:
        old.setattr(torch, "ones", Mock(side_effect=RuntimeError("The NVIDIA driver is too old.")))
        assert "cannot use it: The NVIDIA driver is too old. Update" in check(code=1)
    said = folder.run("results/generations/base/shard-0.parquet", ok=False)
    assert "cannot use it" in said and "set CUDA_VISIBLE_DEVICES to an empty value" in said


def test_too_few_shards_is_a_warning_whose_advice_works(check):
    twenty, two = ["--cluster-gpus", "20"], "models=[base, chat]"
    assert "Set generation.shards to 10" in check(two, code=0, flags=twenty)
    assert "Warning" not in check(two, "generation={shards: 10}", code=0, flags=twenty)


def test_unreadable_and_foreign_files_are_named(check, folder):
    (folder.path / "prompts.csv").write_text("a,b\n1,2\n")
    (folder.path / "results").mkdir()
    (folder.path / "results" / "report.html").write_text("mine")
    said = check(code=1)
    assert "Problem: prompts.csv" in said and "Problem: results/report.html was not" in said
    assert "absent.csv" in check("prompts={source: absent.csv}", code=1)
    assert "Give KEY=VALUE" in check("models", code=1)


def test_scores_from_a_file_that_has_none(check):
    assert "Problem: prompts.csv has no scores for vowels" in check(
        "prompts={scores: file}", code=1
    )
