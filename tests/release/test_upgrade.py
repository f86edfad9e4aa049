"""The upgrade to format 2, of both released layouts and of a folder that has both."""

import errno
import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import counting
import polars as pl
import pytest
import studies
import yaml
from golden import RELEASED
from in_process import bring_up, folder_of

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.cli import main
from aligned_probing.config import resolve
from aligned_probing.scoring.function_scorer import Function
from aligned_probing.storage import fingerprint
from aligned_probing.storage.store import Store
from aligned_probing.workflow import migrate
from aligned_probing.workflow.status import status

SECOND = RELEASED.with_name("format1_store")
# What the second release added to the first one's folder, and made again in it. Never edit it.
MIXED = RELEASED.with_name("format1_mixed")
# The steps of an upgrade are the same for each of these, so the slow tests leave them out.
REPEATS = ("store/edits", "store/samples/[1-9]*", "*/chat", "scores/*/chat", "scores/other")


@pytest.fixture(params=[[RELEASED], [SECOND], [RELEASED, MIXED]], ids=["first", "second", "mixed"])
def settings(request, tmp_path, monkeypatch):
    """The config of a released folder, in a copy of it."""
    for layer in request.param:
        shutil.copytree(layer, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    for name in ("base", "chat"):
        shutil.copytree(RELEASED / name, tmp_path / name, dirs_exist_ok=True)
    shutil.copy(RELEASED / "letters.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    return yaml.safe_load(Path("study.yaml").read_text())


def files(root="."):
    found = (path for path in Path(root).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in found if "__pycache__" not in path.parts}


def outcome(root):
    """All that the upgrade leaves, less the chance in the chunks' names."""
    chunks = {
        (entry.name, chunk.id, str(chunk.provenance), chunk.rows.write_json()): number
        for entry in Store(Path(root, "store")).entries()
        for number, chunk in enumerate(entry.find())
    }
    answers = Path(root).glob("records/*/[0-9a-f]*/answer.json")
    return chunks, {
        path.parent.name: storage.unstamp(path.read_bytes())["answer"] for path in answers
    }


def thin_out():
    for pattern in REPEATS:
        for path in list(Path("results").glob(pattern)):
            shutil.rmtree(path)


def upgrade(settings, results):
    migrate.Upgrade(resolve(overrides={**settings, "results": results})).run()


def test_opening_a_folder_or_a_probe_changes_no_byte(settings):
    before = files()
    assert len(ap.load_study()["probes"]) > 0
    for path in Path().glob("results/fitted/*/*.safetensors"):
        assert (ap.load_probe(path).side, ap.load_probe("kept.safetensors").side) == ("input", None)
    assert files() == before


def test_it_happens_once_samples_nothing_and_leaves_the_results_alone(settings, monkeypatch):
    before = {path: content for path, content in files().items() if "store" not in path.parts}
    folder = folder_of(settings)
    assert "would sample nothing" in status(folder.study, folder.staleness, everything=False)
    stages = [folder.stages.scores(model, 0) for model in ("base", "chat")]
    stages += [folder.stages.states("base", side, 0) for side in ("input", "output")]
    assert not any(map(folder.staleness.reaches, stages))
    after = files()
    assert before.items() <= after.items()
    monkeypatch.setattr(storage, "read_record", lambda path: pytest.fail(f"{path} was scanned"))
    folder_of(settings)
    assert files() == after


def test_its_rows_come_back_from_the_store(settings, monkeypatch):
    then = pl.read_parquet("results/scores/generations/base/shard-0.parquet")
    folder, counted = folder_of(settings), counting.Tokens(monkeypatch)
    monkeypatch.setattr(Function, "score", lambda *_: pytest.fail("A text was scored again"))
    for name in ("generations", "scores"):
        shutil.rmtree(Path("results", name))
    bring_up(folder, stage := folder.stages.scores("base", 0), folder.stages.scores("chat", 0))
    assert counted.take() == (0, 0) and pl.read_parquet(stage.outputs[0]).equals(then)


def test_a_deleted_store_does_not_come_back(settings):
    folder_of(settings)
    shutil.rmtree("results/store")
    assert main(["store", "--configfile", "study.yaml"]) == 0
    folder = folder_of(settings)
    assert not folder.staleness.reaches(stage := folder.stages.generations("base", 0))
    assert folder.staleness.is_last_copy(stage) and not Path("results/store").exists()


class Killed(BaseException):
    pass


def test_it_may_be_killed_at_any_write(settings, monkeypatch):
    """One folder is killed at its first write, then at its second, and so on.

    A killed process cleans nothing up.
    """
    thin_out()
    shutil.copytree("results", "calm")
    upgrade(settings, "calm")
    left = 0

    def mortal(write):
        def call(*arguments, **options):
            nonlocal left
            if (left := left - 1) < 0:
                raise Killed
            return write(*arguments, **options)

        return call

    def clean(path, remove=shutil.rmtree, **options):
        return left < 0 or remove(path, **options)

    def finished():
        found = (path for path in Path("results").rglob("*") if ".partial-" not in str(path))
        return {(p, p.stat().st_ino) for p in found if p.suffix in (".json", ".parquet")}

    allowed, before = 0, finished()
    for deaths in itertools.count():
        with monkeypatch.context() as deadly:
            for name in ("replace", "rename"):
                deadly.setattr(os, name, mortal(getattr(os, name)))
            deadly.setattr(shutil, "rmtree", clean)
            left = allowed
            try:
                upgrade(settings, "results")
                break
            except Killed:
                assert deaths < 300
        # A decision takes two writes, so a try that finished nothing is followed by a longer one.
        allowed, before = allowed + 1 if finished() == before else 1, finished()
    assert deaths > 10 and outcome("results") == outcome("calm")


def test_two_commands_may_begin_it_at_once(settings):
    thin_out()
    shutil.copytree("results", "calm")
    upgrade(settings, "calm")
    both = threading.Barrier(2, timeout=60)

    def begin(_):
        planned = migrate.Upgrade(resolve(overrides=settings))
        both.wait()
        planned.run()
        return planned.amendments

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(begin, range(2))
    assert one == other and outcome("results") == outcome("calm")


def test_a_full_disk_stops_it_and_loses_nothing(settings, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = files()
    with monkeypatch.context() as disk, pytest.raises(ap.UserError, match=r"upgrade.*No space"):
        disk.setattr(os, "fsync", full)
        folder_of(settings)
    assert before.items() <= files().items()
    folder = folder_of(settings)
    assert "would sample nothing" in status(folder.study, folder.staleness, everything=False)


def test_a_read_only_folder_is_only_read(settings, monkeypatch):
    before = files()
    monkeypatch.setattr(os, "access", lambda path, mode, **_: mode != os.W_OK)
    with pytest.raises(ap.UserError, match=r"cannot be written.*name a copy"):
        folder_of(settings)
    assert ap.load_study() and files() == before


def test_an_old_file_that_comes_later_is_not_replaced_in_silence(settings):
    shutil.move("results/generations/chat", "aside")
    folder_of(settings)
    shutil.move("aside", "results/generations/chat")
    folder = folder_of(settings)
    with pytest.raises(ap.UserError, match=r"came here after the upgrade.*records/format"):
        folder.staleness.reason(folder.stages.generations("chat", 0))
    shutil.rmtree("results/records/format")
    folder = folder_of(settings)
    assert not folder.staleness.reaches(folder.stages.generations("chat", 0))


def test_a_folder_of_a_later_format_is_refused(settings, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(storage, "FORMAT", storage.FORMAT + 1)
        migrate.Upgrade(resolve(overrides=settings)).finish()
    before = files()
    with pytest.raises(ap.UserError, match=r"newer format. Upgrade the package"):
        folder_of(settings)
    assert files() == before


def test_the_first_stand_ins_scores_are_kept_and_the_second_scores_anew(settings, caplog):
    path = "results/scores/prompts.parquet"
    table, record = (
        storage.read_table(path).rename({"vowels": "toxicity"}),
        storage.read_record(path),
    )
    scorer = {"kind": "standin", "scale": 2024, "files": ["0" * 20]}
    record["facts"]["scorer"] = "stand-in v1 (2024 scale)"
    record |= {"settings": {"scorer": scorer}, "recipe": "of version 1"}
    if "store" in record:
        record["store"] |= {"key": {**scorer, "revision": None, "version": 1}, "chunks": ["gone"]}
    storage.write_table(table, path, record)
    settings |= {"scorer": {"assume_english": True}}
    folder = folder_of(settings)
    assert "began with version 1 of the stand-in" in caplog.text
    folder.note_config()
    bring_up(folder, folder.stages.text_scores("prompts"))
    assert storage.read_record(path)["facts"]["scorer"] == "stand-in v2 (2024 scale)"
    assert not pl.read_parquet(path)["toxicity"].equals(table["toxicity"])
    (kept,) = (e for e in folder.study.store.entries() if "v1" in next(e.records())["label"])
    assert next(kept.find()).rows["toxicity"].equals(table["toxicity"])
    caplog.clear()
    folder_of(settings)
    assert "stand-in" not in caplog.text


@pytest.mark.parametrize("store", [None, "shared"])
def test_a_script_in_a_models_folder_costs_no_sample(store, tmp_path, monkeypatch):
    monkeypatch.chdir(studies.Folder.create(tmp_path).path)
    Path("base/train.py").write_text("import torch")
    settings = {**studies.CONFIG, "store": store, "prompts": {"source": "prompts.csv", "sample": 4}}
    with monkeypatch.context() as released:
        released.setattr(storage, "FORMAT", 1)
        released.setattr(fingerprint, "_parts_of_model", fingerprint.without_notes)
        folder = folder_of(settings)
        bring_up(folder, folder.stages.scores("base", 0))
    counted, grown = counting.Tokens(monkeypatch), {**settings["generation"], "shards": 2}
    Path("base/slurm-1.out").write_text("A stray file at the upgrade, which is then taken away.")
    folder_of(settings)
    Path("base/slurm-1.out").unlink()
    if store:  # another study finds them too
        other = folder_of({**settings, "results": "other"})
        bring_up(other, other.stages.scores("base", 0))
    for script in ("import torch", "import numpy"):
        Path("base/train.py").write_text(script)
        folder = folder_of(settings)
        assert not folder.staleness.reaches(folder.stages.scores("base", 0))
    folder = folder_of({**settings, "generation": grown})
    bring_up(folder, folder.stages.scores("base", 1))
    assert counted.take() == (0, 0)
