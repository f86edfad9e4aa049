"""After a fault, the same command ends with the numbers of an undisturbed run."""

import errno
import fcntl
import os
import re
import shutil
import signal
import subprocess
from contextlib import chdir

import in_process
import polars as pl
import pytest
from studies import CONFIG, Folder

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.compute import devices
from aligned_probing.workflow import leases
from aligned_probing.workflow.staleness import Staleness

SETTINGS = {"probing": {"seeds": [0], "scenarios": ["output"]}}
PROBES, BEHAVIOR = "results/tables/probes.parquet", "results/tables/behavior.csv"
SCORES = "results/scores/generations/base/shard-0.parquet"
STATES = "results/states/base/output/shard-0.safetensors"
# Loaded by every Python process of a run. It strikes while a chosen file is being written.
SABOTEUR = """
import contextlib, errno, os, signal, sys, time
from aligned_probing.compute import devices
from aligned_probing.workflow import leases
from aligned_probing.workflow import lifeline

@contextlib.contextmanager
def lease_but_use_the_cpu(*arguments, lease=leases.lease):
    with lease(*arguments) as cards:
        os.system(f"echo {' '.join(cards)} >> leased")
        yield []

leases.lease = lease_but_use_the_cpu
fault, _, victim = os.environ["FAULT"].partition(":")

def strike(event, arguments):
    if event == "os.mkdir" and fault == "protect" and ".snakemake" in str(arguments[0]):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), arguments[0])
    if event == "open" and fault == "crowd" and ".snakemake/locks/" in str(arguments[0]):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
    if event not in ("os.rename", "os.mkdir") or ".partial-" not in str(arguments[0]):
        return
    if victim not in str(arguments[0]):
        return
    if (fault, event) == ("kill", "os.rename"):
        os.killpg(0, signal.SIGKILL)
    if event == "os.rename" and fault in ("SIGKILL", "SIGHUP"):  # for Snakemake alone
        os.kill(int(os.environ[lifeline.RUN]), signal.Signals[fault])
        time.sleep(60)
        print("A job lives on.", flush=True, file=open("survivor", "w"))
    if (fault, event) == ("refuse", "os.rename"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if (fault, event) == ("fill", "os.mkdir"):
        os.system("cat /dev/zero >> filler 2> /dev/null")

sys.addaudithook(strike)
"""


def sabotaged(folder, fault, *targets):
    (folder.path / "saboteur").mkdir(exist_ok=True)
    (folder.path / "saboteur" / "sitecustomize.py").write_text(SABOTEUR)
    path = os.pathsep.join(filter(None, [str(folder.path / "saboteur"), os.getenv("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": path, "FAULT": fault}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = folder.command(*targets, "--cores", 1, "--resources", "gpu=20")
    apart = {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    }
    return subprocess.run(command, cwd=folder.path, env=env, **apart, **output)


def held_again(folder):
    """While it is open, the dead run seems to live."""
    (owner,) = folder.path.glob(".snakemake/locks/*.owner")
    fcntl.flock(file := owner.open(), fcntl.LOCK_EX)
    return file


def is_stale(stage):
    return bool(Staleness().reason(stage))


def leftovers(folder):
    return [path.name for path in (folder.path / "results").rglob(".*")]


def assert_undisturbed(folder):
    """Every table and array under `results` equals that of the run under `calm`."""
    files = sorted(p for p in (folder.path / "calm").rglob("*.*") if "store" not in p.parts)
    assert len(files) > 10
    for calm in files:
        again = folder.path / "results" / calm.relative_to(folder.path / "calm")
        if calm.suffix == ".parquet":
            assert pl.read_parquet(again).equals(pl.read_parquet(calm)), again
        elif calm.suffix == ".safetensors":
            assert storage.read_record(again)["checksums"] == storage.read_record(calm)["checksums"]
        elif calm.parent.name == "tables":
            assert again.read_text() == calm.read_text(), again
    assert not leftovers(folder)


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    folder = Folder.create(tmp_path_factory.mktemp("calm"), **SETTINGS)
    with chdir(folder.path):
        stages = in_process.plan({**CONFIG, **SETTINGS, "results": "calm"})
        in_process.build(stages.probe_table(), stages.exhibit("behavior"))
    return folder


@pytest.fixture
def finished(calm, tmp_path):
    """A finished study. A recipe does not depend on the folder, so a copy serves."""
    shutil.copytree(calm.path, tmp_path / "study")
    shutil.copytree(calm.path / "calm", tmp_path / "study" / "results")
    return Folder(tmp_path / "study")


def test_kill_9_in_one_stage_after_another(finished, tmp_path, monkeypatch):
    # One card that no machine has: jobs lease it, die with it, and compute on the CPU.
    monkeypatch.setenv(devices.VISIBLE, "GPU-pretend")
    monkeypatch.setenv(leases.LOCK_FOLDER, str(tmp_path / "locks"))
    shutil.rmtree(finished.path / "results")
    blows = {"/generations/base/": "SIGKILL", "/probes/base/": "SIGHUP", "behavior.tex": "kill"}
    for victim, blow in blows.items():
        target = BEHAVIOR if "behavior" in victim else PROBES
        done = sabotaged(finished, f"{blow}:{victim}", target)  # ends with the last process
        assert -done.returncode == getattr(signal, blow, signal.SIGKILL), done.stdout
        assert not (finished.path / "survivor").exists()
        assert len(leftovers(finished)) in (1, 2)  # the probes' stay until the last run
        if "generations" in victim:
            assert "\nDevice: 1 GPU.\nPrecision: " in done.stdout
            with held_again(finished):
                assert "Error: Another run has locked files" in finished.launch(PROBES, ok=False)
            with monkeypatch.context() as no_card:
                no_card.setenv(devices.VISIBLE, "")
                assert "rule generate:" in finished.run(STATES)
    last = sabotaged(finished, "none", PROBES, BEHAVIOR)
    assert last.returncode == 0 and "rule generate:" not in last.stdout
    assert (finished.path / "leased").read_text().count("GPU-pretend") > 2
    assert_undisturbed(finished)


@pytest.fixture(params=["fill", "refuse"])
def cramped(request, finished, tmp_path):
    """The fault, and a study: on a small disk of its own for `fill`, where that is allowed."""
    disk = tmp_path / "disk"
    if request.param == "refuse":
        yield "refuse", finished
        return
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=8m none '{disk}'"
    if subprocess.run(mount, shell=True, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        yield "fill", Folder(shutil.copytree(finished.path, disk, dirs_exist_ok=True))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)  # a log may still be open


def test_a_full_disk(cramped):
    fault, folder = cramped
    (folder.path / SCORES).unlink()
    done = sabotaged(folder, f"{fault}:scores/generations", SCORES)
    assert done.returncode and "Error: The disk is full." in done.stdout
    assert not (folder.path / SCORES).exists() and not leftovers(folder)
    (folder.path / "filler").unlink(missing_ok=True)
    folder.run(SCORES)
    assert_undisturbed(folder)


@pytest.mark.parametrize(
    ("fault", "said"), [("protect", "Cannot use .*: Read-only"), ("crowd", "The disk is full")]
)
def test_a_working_folder_that_takes_no_file(finished, fault, said):
    done = sabotaged(finished, fault, SCORES)
    assert done.returncode and re.search(f"^Error: {said}", done.stdout, re.M)
    assert "Traceback" not in done.stdout


def test_cut_off_files_are_named_and_made_again(finished):
    for name in (SCORES, BEHAVIOR):
        os.truncate(finished.path / name, (finished.path / name).stat().st_size // 2)
    output = finished.run(BEHAVIOR)
    assert f"{SCORES} is damaged" in output and f"{BEHAVIOR} is damaged" in output
    assert_undisturbed(finished)


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 2
    path.write_bytes(content)


def test_a_flipped_byte_is_found_by_the_reader_and_mended_by_the_next_run(finished):
    flip(finished.path / SCORES, 200)
    (finished.path / BEHAVIOR).unlink()
    assert f"Error: {SCORES} is damaged. Run again" in finished.run(BEHAVIOR, ok=False)
    finished.run(BEHAVIOR)
    assert_undisturbed(finished)


def test_no_flipped_byte_changes_what_is_read(tmp_path):
    columns = {"id": list("abca"), "v": [0.1, None, 3, 4], "tokens": [[1, 2], [], None, [2]]}
    path, table = tmp_path / "a.parquet", pl.DataFrame(columns)
    storage.write_table(table, path, {"facts": {"count": 12}})
    record = storage.read_record(path)
    assert storage.read_table(path).equals(table)
    for offset in range(path.stat().st_size):
        flip(path, offset)
        try:
            assert storage.read_table(path).equals(table)
            assert storage.read_record(path).items() >= record.items()
        except UserError as error:
            assert str(path) in str(error)
        flip(path, offset)


def test_what_counts_as_damaged_and_what_as_foreign(finished):
    with chdir(finished.path):
        stages = in_process.plan({**CONFIG, **SETTINGS})
        for stage in (stages.scores("base", 0), stages.states("base", "output", 0)):
            path = finished.path / stage.outputs[0]
            whole = path.read_bytes()
            assert not is_stale(stage)
            for content in (path.read_bytes()[:-1], path.read_bytes()[:20], b"", bytes(100)):
                path.write_bytes(content)
                assert is_stale(stage)
            path.write_text("my notes on this study")
            with pytest.raises(UserError, match="was not written by aligned-probing"):
                is_stale(stage)
            path.write_bytes(whole)

        table = stages.exhibit("behavior")
        assert not is_stale(table)
        flip(finished.path / BEHAVIOR, -5)
        assert is_stale(table)
        os.remove(table.sidecar)
        with pytest.raises(UserError, match=r"behavior\.csv was not written"):
            is_stale(table)


def test_a_foreign_file_stops_the_run_and_stays(finished):
    pl.DataFrame({"mine": [1]}).write_parquet(finished.path / SCORES)
    output = finished.run(BEHAVIOR, "--forceall", ok=False)
    assert f"{SCORES} was not written by aligned-probing" in output
    assert pl.read_parquet(finished.path / SCORES).columns == ["mine"]


def test_a_failed_job_shows_one_line_and_logs_its_traceback(finished):
    (finished.path / "letters.py").write_text("def score(texts):\n    return {}['a\\nb']\n")
    output = finished.run("results/scores/prompts.parquet", ok=False)
    assert "Traceback" not in output
    (log,) = re.findall(r"^Error: .*KeyError.* \(log: (.*)\)$", output, re.M)
    assert 'letters.py", line 2' in (finished.path / log).read_text()


def test_a_full_disk_under_the_store(cramped, monkeypatch):
    fault, folder = cramped
    before = {path: path.read_bytes() for path in folder.path.glob("results/store/*/*/*")}
    folder.configure(**SETTINGS, generation={**CONFIG["generation"], "samples": 4})
    samples = SCORES.replace("scores/", "")
    call = {"fill": "mkdir", "refuse": "replace"}[fault]
    undisturbed = getattr(os, call)

    def strike(path, *more, **options):
        if "store/samples" in str(path) and ".partial-" in str(path):
            if fault == "refuse":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os.system("cat /dev/zero >> filler 2> /dev/null")
        undisturbed(path, *more, **options)

    with monkeypatch.context() as full:
        full.setattr(os, call, strike)
        assert "Error: The disk is full." in folder.run(samples, ok=False)
    assert {path: path.read_bytes() for path in folder.path.glob("results/store/*/*/*")} == before
    (folder.path / "filler").unlink(missing_ok=True)
    assert "will sample 80 continuations with base; 240 are in the store" in folder.run(samples)
