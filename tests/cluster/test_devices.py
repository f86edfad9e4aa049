"""No fault leads to the CPU in silence, and a run says what it computes on."""

import os

import in_process
import pytest
import torch
from studies import CONFIG, Folder

import aligned_probing as ap
from aligned_probing import cli
from aligned_probing.base.errors import UserError
from aligned_probing.compute import devices
from aligned_probing.workflow import leases
from aligned_probing.workflow.staleness import Staleness
from aligned_probing.workflow.status import announcement

BROKEN = "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"
TWO_CARDS = "echo '0, GPU-a, 81920, 580.1, Card 80GB'; echo '1, GPU-b, 81920, 580.1, Card 80GB'"
OPEN = "bfloat16 or float32, as the first job decides, for large"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Sets what nvidia-smi does. Until then, the machine has none."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv(leases.LOCK_FOLDER, str(tmp_path / "locks"))
    monkeypatch.delenv(devices.VISIBLE, raising=False)
    monkeypatch.setattr(devices, "DEVICE_FILES", folder)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def install(script):
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "nvidia-smi").chmod(0o755)
        devices.driver.cache_clear()

    devices.driver.cache_clear()
    yield install
    devices.driver.cache_clear()


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return Folder.create(tmp_path_factory.mktemp("devices"))


@pytest.fixture
def folder(template, monkeypatch):
    monkeypatch.chdir(template.path)
    return template


def leased():
    with leases.lease() as cards:
        return cards


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (BROKEN, "failed: Failed to initialize NVML: Driver/library version mismatch"),
        ("echo 'No devices were found' >&2", "failed: No devices were found"),
        ("echo '0, GPU-a'; echo 'GPU 1 is lost'; exit 15", "GPU 1 is lost"),
        ("exec /bin/sleep 100", "no answer within"),
    ],
)
def test_a_failing_driver_stops_the_work_until_the_cpu_is_asked_for(
    driver, monkeypatch, script, said
):
    driver(script)
    monkeypatch.setattr(devices, "PATIENCE", 0.1 if "sleep" in script else 60)
    for start in (leased, devices.best, devices.described):
        with pytest.raises(UserError, match=f"{said}.*set CUDA_VISIBLE_DEVICES to an empty value"):
            start()
    monkeypatch.setenv(devices.VISIBLE, "")
    assert (leased(), devices.best()) == ([], "cpu")


def test_a_failing_driver_stops_check_and_python_but_no_plan(driver, folder, capsys):
    driver(BROKEN)
    assert cli.main(["status", "--configfile", "study.yaml"]) == 0
    assert cli.main(["check", "--configfile", "study.yaml", "--cluster-gpus", "1"]) == 0
    assert cli.main(["check", "--configfile", "study.yaml"]) == 1
    assert "Problem: nvidia-smi failed: Failed to initialize" in capsys.readouterr().out
    with pytest.raises(UserError, match="NVML"):
        ap.load_model("base")
    model = ap.load_model("base", device="cpu")
    with pytest.raises(UserError, match="NVML"):
        ap.probe(ap.encode(model, [f"text {row}" for row in range(20)]), list(range(20)))


def test_a_card_that_is_out_of_sight_by_mistake_stops_the_job(driver, tmp_path, monkeypatch):
    assert leased() == []
    (tmp_path / "bin" / "nvidia0").touch()
    devices.driver.cache_clear()
    with pytest.raises(UserError, match="nvidia-smi is not on the PATH"):
        leased()
    monkeypatch.setenv(devices.VISIBLE, "cuda:0")
    with pytest.raises(UserError, match="'cuda:0', which names no card"):
        leased()


def test_a_submitted_job_gets_the_card_that_it_asked_for_or_stops(driver, monkeypatch):
    monkeypatch.setenv(devices.SUBMITTED, "1")
    with pytest.raises(UserError, match=r"asked the scheduler for a GPU.*--resources gpu=0"):
        leased()
    monkeypatch.setenv(devices.VISIBLE, "")  # as a scheduler sets it for a job with no card
    with pytest.raises(UserError, match="asked the scheduler for a GPU"):
        leased()
    monkeypatch.setenv(devices.VISIBLE, "1")
    assert leased() == ["1"]


def test_cards_are_counted_in_gres_too():
    counts = {"gpu": 1, "gpu:2": 2, "gpu:a100": 1, "gpu:1g.5gb:3": 3, "gpu:2080": 2080, "mps:50": 1}
    for gres, count in (counts | {"gpu:0": 0, "scratch:10G": 0}).items():
        assert devices.asked_for({"gpu": 0, "gres": gres}) == count
    assert devices.asked_for({"gpu": 2, "gres": "scratch:10G"}) == 2
    asked = [devices.as_gres("gpu:a100:1", count) for count in range(3)]
    assert asked == [None, "gpu:a100:1", "gpu:a100:2"]


def test_the_start_names_the_device_and_only_a_known_precision_as_fact(driver, folder, tmp_path):
    def said(local=True, cards=1, models=("large",)):
        entry = {"source": "lab/large", "kind": "base", "parameters": 7}
        settings = {"models": list(models), "catalogue": {"large": entry}}
        stages = in_process.plan({**CONFIG, **settings, "results": str(tmp_path / "results")})
        jobs = {stages.states(model, "input", 0): cards for model in models}
        lines = announcement(list(jobs), Staleness(), jobs, local).splitlines()
        assert devices.VISIBLE not in os.environ
        return [line.partition(": ")[2].removesuffix(".") for line in lines[1:]]

    assert said() == ["the CPU, since no NVIDIA GPU was found", "float32 for large"]
    driver(TWO_CARDS)
    assert said(models=["large", "large+fp16"]) == [
        "2 GPUs (Card 80GB)",
        f"{OPEN}; float16 for large+fp16",
    ]
    driver(BROKEN)
    assert said(local=False) == ["the GPUs that the scheduler gives", OPEN]
    assert said(cards=0) == ["the CPU, since no job asks for a GPU", "float32 for large"]
    with pytest.raises(UserError, match="NVML"):
        said()
