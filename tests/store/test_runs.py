"""The store through whole runs, with the real Snakemake where a kill or a plan needs it."""

import os
import shutil
import signal
import subprocess
import sys
import warnings
from contextlib import chdir

import counting
import polars as pl
import pytest
from fake_hub import FakeHub, files_of
from in_process import Stages, bring_up
from studies import CONFIG, Folder

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.cli import main
from aligned_probing.compute.stored_function import WITNESSES
from aligned_probing.stages.stage import upstream
from aligned_probing.storage.store import Entry
from aligned_probing.workflow import folder as workflow
from aligned_probing.workflow.status import announcement

SAMPLES = "results/generations/base/shard-0.parquet"
SCORES = "results/scores/generations/base/shard-0.parquet"
SCORING = ("scores", "base", 0)
GENERATION = {"samples": 7, "max_new_tokens": 6, "batch_size": 40}
# Loaded by every Python process of a run: each batch is saved, and the fourth save is fatal.
KILLER = """
import os, signal, sys

saves = []

def strike(event, arguments):
    if store := sys.modules.get("aligned_probing.storage.store"):
        store.SAVE_SECONDS = 0
    if scores := sys.modules.get("aligned_probing.compute.stored_scores"):
        scores.SAVE_SECONDS = float("inf")  # so that the blocks double on a busy machine too
    if event == "os.rename" and os.environ["VICTIM"] in str(arguments[0]):
        saves.append(arguments)
        if len(saves) == 4:
            os.killpg(0, signal.SIGKILL)

sys.addaudithook(strike)
"""
# The hub's address is read on import, so these runs need a process of their own.
RUNS = """
import sys
from in_process import bring_up, folder_of
from studies import CONFIG

for results, samples in map(str.split, sys.stdin):
    own = {"models": ["mine"], "catalogue": {"mine": {"source": "lab/base", "kind": "base"}}}
    generation = {"samples": samples, "max_new_tokens": 6}
    folder = folder_of({**CONFIG, **own, "results": results, "generation": generation})
    bring_up(folder, folder.stages.generations("mine", 0))
    print("done", flush=True)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # a scorer adds its folder, with the killer
    folder = Folder.create(tmp_path / "study", generation=GENERATION)
    (folder.path / "letters.py").write_text(counting.SCORER)
    return folder


def stored(folder, kind):
    chunks = (folder.path / "results/store" / kind).glob("*/0*.parquet")
    return sum(storage.read_record(path)["rows"] for path in chunks)


def run_here(folder, *stages, **changes):
    """As a run of `study.yaml` with these changes would. Returns what that says at its start."""
    with chdir(folder.path):
        opened = workflow.Folder(["study.yaml"], changes)
        staleness, planned = opened.staleness, Stages(opened.study)
        targets = [getattr(planned, task)(*arguments) for task, *arguments in stages]
        to_run = [s for s in upstream(*targets) if staleness.reaches(s) or not s.exists()]
        said = announcement(to_run, staleness, {}, local=True)
        opened.note_config()
        bring_up(opened, *targets)
        workflow.note_recipes(opened.study)
    return said


def test_killed_jobs_go_on_and_end_with_the_rows_of_whole_ones(folder):
    run_here(folder, SCORING, results="calm")
    counting.scored(folder.path)
    (folder.path / "sitecustomize.py").write_text(KILLER)
    for kind, saved in (("samples", 3 * 40), ("scores", 8 + 16 + 32)):
        env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(folder.path), *sys.path]),
            "VICTIM": f"store/{kind}",
        }
        command = folder.command(SCORES, "--nolock")
        done = subprocess.run(command, cwd=folder.path, env=env, start_new_session=True)
        assert (done.returncode, stored(folder, kind)) == (-signal.SIGKILL, saved)
        if kind == "samples":
            said = run_here(folder, ("generations", "base", 0))
            assert "will sample 440 continuations with base; 120 are in the store" in said
    run_here(folder, SCORING)
    for path in (SAMPLES, SCORES):
        whole = pl.read_parquet(folder.path / path.replace("results", "calm"))
        assert pl.read_parquet(folder.path / path).equals(whole)
    assert stored(folder, "samples") == 80 * 7
    texts = counting.scored(folder.path)
    assert len(texts) - len(set(texts)) == 64 + WITNESSES  # and the block that was cut short


def test_two_studies_fill_one_store_at_once(folder, monkeypatch):
    """The second does all its work between the first's look into the store and its first save."""
    add, others = Entry.add, ["two"]

    def overtaken(entry, *arguments):
        if others:
            run_here(folder, SCORING, results=others.pop(), store="both")
        return add(entry, *arguments)

    monkeypatch.setattr(Entry, "add", overtaken)
    run_here(folder, SCORING, results="one", store="both")
    one, two = (pl.read_parquet(folder.path / SCORES.replace("results", n)) for n in ("one", "two"))
    assert one.equals(two) and len(one) == 80 * 7
    assert len(list(folder.path.glob("both/samples/*/*.parquet"))) >= 2


def test_a_run_names_its_cause_and_old_tables_are_told_apart(folder, monkeypatch, capsys):
    tables = [("exhibit", "table1_attributes"), ("exhibit", "behavior")]
    assert "This run will sample 560 continuations with base.\n" in run_here(folder, *tables)
    with warnings.catch_warnings(action="error"):
        ap.load_study(folder.path / "results")

    folder.configure(
        generation={**GENERATION, "samples": 8}, scorer={**CONFIG["scorer"], "threshold": 0.4}
    )
    output = run_here(folder, tables[1])
    assert "will sample 80 continuations with base; 560 are in the store already." in output
    assert "Cause: generation.samples changed from 7 to 8." in output
    with pytest.warns(UserWarning, match="different configs: table1_attributes did not"):
        ap.load_study(folder.path / "results")

    # A copy whose files are the newer the earlier they were made.
    copy = Folder(shutil.copytree(folder.path, folder.path.with_name("copy")))
    for path in (copy.path / "results").rglob("*"):
        os.utime(path, (0, 2e9 - path.stat().st_mtime))
    assert not copy.planned("results/tables/behavior.csv")

    monkeypatch.chdir(folder.path)
    assert main(["status"]) == 1
    assert "results was made with study.yaml" in capsys.readouterr().err
    shutil.move("base", "moved")
    with pytest.raises(ap.UserError, match="base is not there any more"):
        run_here(folder, tables[1])
    assert len(pl.read_parquet(SAMPLES)) == 80 * 8


def test_a_folder_keeps_to_the_commit_that_it_began_with(folder):
    path = "results/generations/mine/shard-0.parquet"
    repositories = {"lab/base": files_of(folder.path / "base")}
    with FakeHub(repositories, folder.path / "home") as hub:
        env = {**hub.env, "PYTHONPATH": os.pathsep.join(sys.path)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, "-c", RUNS], cwd=folder.path, env=env, **pipes
        ) as runs:

            def run(results, samples):
                print(results, samples, file=runs.stdin, flush=True)
                assert runs.stdout.readline() == "done\n"
                file = folder.path / path.replace("results", results)
                return pl.read_parquet(file), storage.read_record(file)["facts"]

            pilot, before = run("results", 1)
            hub.push("lab/base", files_of(folder.path / "chat"))
            (_, moved), (grown, after) = run("new", 1), run("results", 2)
    assert (after["revision"], after["layers"], moved["layers"]) == (before["revision"], 3, 4)
    assert grown.filter(sample=0).equals(pilot)
