"""`aligned-probing run` itself. tests/workflow/test_installed.py takes it through a whole study."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from commands import run_here
from studies import Folder

COMMAND = Path(sys.executable).with_name("aligned-probing")
SCORER = """
import os

def score(texts):
    os.write(1, b"chatter, with no end of line")
    raise KeyError("no luck")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Folder.create(tmp_path_factory.mktemp("command"))


def command(*arguments):
    return [COMMAND, "run", *arguments, "--configfile", "study.yaml"]


@pytest.mark.parametrize("flags", [["-n"], ["--summary"]])
def test_snakemakes_flags_print_what_they_print_without_us(folder, flags):
    arguments = ["results/scores/prompts.parquet", *flags]
    ours = run_here(command(*arguments), folder.path)
    plain = run_here(folder.command(*arguments), folder.path)
    assert ours.returncode == plain.returncode == 0 and "score_texts" in plain.stdout
    assert ours.stderr == plain.stderr
    # Each run has its own times, id and command.
    lines = (
        re.sub(r"  (Date|Workflow ID|Command):.*|\[.*:.*\]", "", done.stdout)
        for done in (ours, plain)
    )
    assert sorted(next(lines).splitlines()) == sorted(next(lines).splitlines())


def test_a_mistake_found_in_planning_has_no_traceback(folder):
    target = "results/figures/scorer_check.pdf"
    done = subprocess.run(command(target), cwd=folder.path, capture_output=True, text=True)
    assert done.returncode == 1 and len(done.stderr.splitlines()) <= 4
    for output in (done.stderr, folder.run(target, ok=False)):
        assert "\nError: This target needs the config key 'scorer_check'." in output
        assert "Traceback" not in output and "InputFunction" not in output


def test_a_failed_job_ends_the_run_with_its_cause_and_its_log(folder):
    (folder.path / "letters.py").write_text(SCORER)
    target = "results/scores/prompts.parquet"
    done = subprocess.run(command(target), cwd=folder.path, capture_output=True, text=True)
    assert done.returncode == 1 and not done.stdout
    assert "\nDevice: the CPU, since no job needs a GPU.\n" in done.stderr
    assert not any(word in done.stderr for word in ("Traceback", "chatter", "CalledProcess"))
    ending = r"\nError: .*KeyError.*no luck.*\n  Job: Scoring: prompts\n  Log: (.*)\n"
    log = (folder.path / re.search(ending, done.stderr)[1]).read_text()
    assert "chatter" in log and 'letters.py", line 6' in log
    full_log = folder.path / re.search(r"Snakemake's log is (.*)", done.stderr)[1]
    assert "Error in rule score_texts" in full_log.read_text()
