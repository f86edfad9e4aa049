"""The GPU lease between real processes, on a pretend machine."""

import os
import subprocess
import sys

import pytest

from aligned_probing.compute import devices
from aligned_probing.workflow import leases

HOLDER = """
import logging, os, sys
from aligned_probing.compute import devices
from aligned_probing.workflow import leases

logging.basicConfig(stream=sys.stdout, level="INFO", format="%(message)s")
with leases.lease(*map(int, sys.argv[1:])):
    print(os.environ.get("CUDA_VISIBLE_DEVICES"), flush=True)
    sys.stdin.read()
"""
WAITING = "Waiting for a free GPU"


@pytest.fixture
def start(tmp_path):
    """Starts a job that holds its lease until its input is closed."""
    jobs = []

    def job(count=1, jobs_per_card=1, driver="0, GPU-a\n1, GPU-b", status=0, **variables):
        folder = tmp_path / f"bin{len(jobs)}"
        folder.mkdir()
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{driver}'\nexit {status}\n")
        (folder / "nvidia-smi").chmod(0o755)
        hidden = (devices.VISIBLE, *leases.SCHEDULER_JOBS)
        env = {key: value for key, value in os.environ.items() if key not in hidden}
        env |= {"PATH": str(folder), leases.LOCK_FOLDER: str(tmp_path / "locks"), **variables}
        command = [sys.executable, "-c", HOLDER, str(count), str(jobs_per_card)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        jobs.append(subprocess.Popen(command, env=env, text=True, **pipes))
        return jobs[-1]

    yield job
    for process in jobs:
        with process:
            process.kill()


def said(job):
    return job.stdout.readline().strip()


@pytest.mark.parametrize("end", [lambda job: job.stdin.close(), subprocess.Popen.kill])
def test_two_jobs_get_a_card_each_and_a_third_waits_until_one_ends(start, end):
    holders = {said(job): job for job in [start(), start()]}
    assert sorted(holders) == ["GPU-a", "GPU-b"]
    third = start()
    assert said(third) == WAITING
    end(holders["GPU-b"])
    assert said(third) == "GPU-b"


def test_twenty_jobs_that_start_together_get_twenty_cards(start):
    driver = "\n".join(f"{index}, GPU-{index}" for index in range(20))
    jobs = [start(driver=driver) for _ in range(20)]
    assert sorted(int(said(job).removeprefix("GPU-")) for job in jobs) == list(range(20))


def test_cards_are_shared_on_request_and_evenly(start):
    assert [said(start(jobs_per_card=2)) for _ in range(5)] == [*["GPU-a", "GPU-b"] * 2, WAITING]


def test_a_job_that_waits_for_two_cards_holds_none(start):
    first = start()
    assert said(first) == "GPU-a"
    double = start(2)
    assert said(double) == WAITING
    second = start()
    assert "GPU-b" in (said(second) for _ in range(2))  # it may meet the other's brief try
    first.kill()
    second.kill()
    assert said(double) == "GPU-a,GPU-b"


def test_more_cards_than_there_are_is_an_error(start):
    assert "gpus.per_job is 2, but 1 cards" in start(2, CUDA_VISIBLE_DEVICES="1,1").stderr.read()


def test_only_visible_cards_are_taken_under_any_of_their_names(start):
    assert said(start(CUDA_VISIBLE_DEVICES="1")) == "1"
    assert said(start(CUDA_VISIBLE_DEVICES="GPU-b")) == WAITING
    assert said(start(driver="0, GPU-c")) == "GPU-c"  # a container's own numbering
    assert said(start()) == "GPU-a"
    assert said(start(driver="0, [N/A]")) == "0"


def test_a_schedulers_choice_stands(start):
    def in_job(number):
        return said(start(CUDA_VISIBLE_DEVICES="0", SLURM_JOB_ID=number))

    # Slurm calls each job's card 0. Within one allocation, jobs still take turns.
    assert [in_job("7"), in_job("8"), in_job("8")] == ["0", "0", WAITING]


def test_with_no_card_nobody_waits(start):
    assert said(start(0, driver="NVIDIA-SMI has failed", status=9)) == "None"
    assert [said(start(CUDA_VISIBLE_DEVICES="-1")) for _ in range(2)] == ["-1", "-1"]
