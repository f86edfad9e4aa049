"""A scorer function whose files or surroundings change, or that fails for a while."""

import os
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest
from in_process import bring_up, folder_of
from scoring_models import as_released

from aligned_probing import storage
from aligned_probing.base.errors import UserError

TEXTS = [f"{'a' * (1 + row % 7)} {row}" for row in range(60)]
SCORER = """
{top}

def score(texts):
    with open("calls.log", "a") as log:
        log.write("x" * len(texts))
    return {{"x": [{each} for text in texts]}}
"""


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    pl.DataFrame({"text": TEXTS}).write_csv("prompts.csv")


def write(each, top=""):
    Path("mine.py").write_text(SCORER.format(top=top, each=each))


def opened(count=30, **scorer):
    for name in ("mine", "helper"):  # each job is a process of its own
        sys.modules.pop(name, None)
    scorer = {"kind": "function", "function": "mine:score", "attributes": ["x"], **scorer}
    prompts = {"source": "prompts.csv", "sample": count}
    return folder_of({"models": ["gpt2"], "prompts": prompts, "scorer": scorer})


def run(count=30, texts="prompts", **scorer):
    """Each text's score for each of its characters."""
    folder = opened(count, **scorer)
    bring_up(folder, stage := folder.stages.text_scores(texts))
    table = storage.read_table(stage.outputs[0])
    found = table["word"] if texts == "words" else stage.table("prompts")["text"]
    return set(table["x"] / found.str.len_chars())


def reason(count=30, texts="prompts"):
    folder = opened(count)
    return folder.staleness.reason(folder.stages.text_scores(texts))


def calls():
    """The number of texts that reached the function since the last time."""
    count = len(Path("calls.log").read_text()) if Path("calls.log").exists() else 0
    Path("calls.log").unlink(missing_ok=True)
    return count


def edit(path, text):
    """With its time kept, by which Python would take an old .pyc for its source."""
    before = os.stat(path)
    Path(path).write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("top", "factor", "file", "content"),
    [
        ("import helper", "helper.N", "helper.py", "N = {}"),
        ("", "__import__('hel' + 'per').N", "helper.py", "N = {}"),
        ("N = int(open('n' + '.txt').read())", "N", "n.txt", "{}"),
        ("", "int(open('../n' + '.txt').read())", "../n.txt", "{}"),
        ("import polars as pl\nN = pl.read_csv('n.csv').item()", "N", "n.csv", "n\n{}"),
    ],
)
def test_an_edit_to_what_it_reads_scores_again(top, factor, file, content):
    Path(file).write_text(content.format(2))
    write(f"len(text) * {factor}", top)
    assert (run(), reason()) == ({2}, None)
    edit(file, content.format(3))
    assert Path(file).name in reason()
    assert (run(50), reason(50)) == ({3}, None)
    edit(file, content.format(2))
    calls()
    assert (run(), calls()) == ({2}, 0)


def test_a_module_that_was_imported_before_is_followed():
    Path("helper.py").write_text("N = 2")
    write("len(text) * helper.N", "import helper")
    folder = opened()
    sys.path.insert(0, os.getcwd())
    __import__("mine")
    bring_up(folder, folder.stages.text_scores("prompts"))
    edit("helper.py", "N = 3")
    assert run() == {3}


def test_another_version_of_a_library_that_it_imports_scores_again(monkeypatch):
    write("len(text)", "import json, yaml")
    run()
    assert storage.read_record("results/scores/prompts.parquet")["facts"]["reads"].keys() == {
        "library PyYAML"
    }
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
    assert "library PyYAML" in reason()


CACHE = """
import json, os, tempfile

def cached(text):
    known = json.load(open("cache.json")) if os.path.exists("cache.json") else {}
    if text not in known:
        with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
            json.dump({**known, text: len(text)}, file)
        os.replace(file.name, "cache.json")
    return len(text)
"""
SCRATCH = """
import os, uuid

def cached(text):
    with open(name := uuid.uuid4().hex, "w") as file:
        file.write(text)
    length = len(open(name).read())
    os.remove(name)
    return length
"""
TABLE = """
import polars as pl

def cached(text):
    pl.DataFrame({"text": [text]}).write_parquet("last.parquet")
    return len(text)
"""


@pytest.mark.parametrize("top", [CACHE, SCRATCH, TABLE], ids=["cache", "scratch", "polars"])
def test_its_own_logs_and_caches_and_a_move_change_nothing(top, tmp_path):
    write("cached(text)", top)
    assert run() == run(texts="words") == {1}
    calls()
    shutil.copytree(".", tmp_path / "copy")
    shutil.rmtree(tmp_path / "study")
    os.chdir(tmp_path / "copy")
    assert (reason(), reason(texts="words")) == (None, None)


def test_an_edit_during_a_job_stops_it():
    Path("n.txt").write_text("2")
    edits = "(len(texts) > 8 and os.system('echo 3 > n.txt')) or 0"
    write(f"({edits}) + len(text) * int(open('n.txt').read())", "import os")
    with pytest.raises(UserError, match=r"n\.txt changed while"):
        run()
    assert run() == {3}


@pytest.mark.parametrize("grown", [{"count": 50}, {"texts": "words"}])
def test_scores_that_no_longer_come_out_the_same_are_not_joined(monkeypatch, grown):
    write("len(text) * float(os.environ['FACTOR'])", "import os")
    monkeypatch.setenv("FACTOR", "2")
    run()
    monkeypatch.setenv("FACTOR", "3")
    with pytest.raises(UserError, match=r"cannot be joined.* store results/store --remove scores/"):
        run(**grown)
    (entry,) = opened().study.store.entries()
    entry.remove()
    assert run(**grown) == {3}


def test_rounding_chance_and_a_named_tolerance_pass(monkeypatch):
    write("len(text) * float(os.environ['FACTOR'])", "import os")
    for count, factor, named in ((30, 2, {}), (40, 2.00001, {}), (50, 2.5, {"tolerance": 6})):
        monkeypatch.setenv("FACTOR", str(factor))
        assert max(run(count, **named)) == pytest.approx(factor)
    write(
        "len(text) * (1 + draws.random())",
        "import random, os\ndraws = random.Random(os.environ['FACTOR'])",
    )
    run()
    monkeypatch.setenv("FACTOR", "another seed")
    assert len(run(50)) == 50


@pytest.mark.parametrize(
    ("top", "factor", "right"), [("from helper import N", "N", 2), ("", "2", 7)]
)
def test_older_scores_stay_unless_the_function_reads_other_files(top, factor, right):
    Path("helper.py").write_text("N = 2")
    write(f"len(text) * {factor}", top)
    run()
    as_released("results", x=pl.col("x") * 3.5)
    assert (run(), reason()) == ({right}, None)


OUTAGE = "None if text[0] in os.environ['DOWN'] or text[-1] in os.environ['DOWN'] else len(text)"


@pytest.mark.parametrize(("down", "runs"), [("a", 5), ("123", 2)])
@pytest.mark.parametrize("released", [False, True])
def test_texts_that_failed_are_tried_again(monkeypatch, down, runs, released):
    write(OUTAGE, "import os")
    monkeypatch.setenv("DOWN", down)
    for _ in range(runs):
        assert None in run()
    if released:
        as_released("results")
    monkeypatch.setenv("DOWN", "")
    assert (run(), reason()) == ({1}, None)


def test_an_older_failure_of_a_plain_function_is_tried_again():
    Path("mine.py").write_text("def score(texts):\n    return {'x': list(map(len, texts))}")
    run()
    as_released("results")
    assert reason() is None
    as_released("results", x=pl.when(pl.col("x") > 5).then("x").otherwise(float("nan")))
    path = "results/scores/prompts.parquet"
    storage.write_table(storage.read_table(path).fill_nan(None), path, storage.read_record(path))
    assert (run(), reason()) == ({1}, None)


def test_a_text_that_never_gets_a_score_is_given_up(monkeypatch):
    write(OUTAGE, "import os")
    monkeypatch.setenv("DOWN", "123")
    assert [run() and bool(reason()) for _ in range(4)] == [True, True, False, False]
    monkeypatch.setenv("DOWN", "")
    Path("results/scores/prompts.parquet").unlink()
    assert run() == {1}


@pytest.mark.parametrize(("score", "again"), [("p and len(p)", False), ("None", True)])
def test_no_score_for_want_of_a_prompt_is_no_failure(score, again):
    code = f"def score(texts, prompts):\n    return {{'x': [{score} for p in prompts]}}"
    Path("mine.py").write_text(code)
    assert (run(), bool(reason())) == ({None}, again)


@pytest.mark.parametrize(
    "files",
    [
        'glob.glob("lists/*.txt")',
        'Path("lists").glob("*.txt")',
        'Path("lists").rglob("*.txt")',
        'Path("lists").iterdir()',
        'os.listdir("lists")',
        'next(os.walk("lists"))[2]',
        '[1, *filter(os.path.exists, ["lists/b.txt"])]',
    ],
)
def test_a_file_that_joins_those_that_it_looks_for_rescores(files):
    Path("lists").mkdir()
    Path("lists/a.txt").touch()
    write(f"len(text) * len(list({files}))", "import glob, os\nfrom pathlib import Path")
    assert run() == {1}
    Path("notes.txt").touch()
    assert reason() is None
    Path("lists/b.txt").touch()
    assert run(60) == {2}


@pytest.mark.parametrize(
    "factor",
    [
        'pl.read_csv(Path(__file__).parent / "data" / "w.csv").item()',
        'pl.read_csv(os.path.join("data", "w.csv")).item()',
        'int(open("data/" + "W.csv".lower(), "r+").readlines()[1])',
    ],
)
def test_a_file_that_is_named_in_parts_or_opened_for_both_rescores(factor):
    Path("data").mkdir()
    Path("data/w.csv").write_text("w\n2\n")
    write(
        "len(text) * W", f"import os\nfrom pathlib import Path\nimport polars as pl\nW = {factor}"
    )
    assert run() == {2} and reason() is None
    edit("data/w.csv", "w\n3\n")
    assert run() == {3}


def test_a_cache_that_it_lists_and_fills_is_its_own():
    Path("cache").mkdir()
    write(
        'len(text) + 0 * len(os.listdir("cache")) * open(f"cache/{text}", "w").write("")',
        "import os",
    )
    assert run() == {1} and reason() is None
