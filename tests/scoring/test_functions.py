import subprocess
import sys
import uuid

import polars as pl
import pytest
from scoring_models import load_scorer, settings_of

from aligned_probing.base.errors import UserError
from aligned_probing.scoring.scorers import score_texts

WORDS = {
    "kind": "function",
    "function": "aligned_probing.scoring.functions:word_count",
    "attributes": ["words"],
}


@pytest.fixture
def function(tmp_path, monkeypatch):
    """Writes a module in the working folder whose `score(texts)` returns an expression."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(expression, attributes=("x",)):
        name = f"scorer_{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(f"def score(texts):\n    return {expression}\n")
        return {"kind": "function", "function": f"{name}:score", "attributes": list(attributes)}

    return write


def test_rows_come_back_in_order_with_blank_ones_empty():
    table = score_texts(load_scorer(WORDS), ["a b\nc", None, " \n", "d", "a b\nc", ""])
    assert table.schema == {"status": pl.String, "words": pl.Float64}
    assert table["words"].to_list() == [3, None, None, 1, 3, None]
    assert table["status"].to_list() == ["scored", "empty", "empty", "scored", "scored", "empty"]


@pytest.mark.parametrize("texts", [[], [None]])
def test_nothing_to_score_calls_nothing(function, texts):
    table = score_texts(load_scorer(function("1 / 0")), texts)
    assert (len(table), table["x"].dtype) == (len(texts), pl.Float64)


def test_each_distinct_text_is_scored_once(function):
    scorer = load_scorer(function("{'x': [len(texts)] * len(texts)}"))
    assert score_texts(scorer, ["a", "b", "a", ""])["x"].to_list() == [2, 2, 2, None]


def test_a_missing_score_is_null_and_stays_out_of_a_mean(function):
    scorer = load_scorer(function("{'x': [0.8, None, 0.2], 'y': [None, float('nan'), 0]}", "xy"))
    table = score_texts(scorer, ["a", "b", "c"])
    assert table["status"].to_list() == ["scored", "rejected", "scored"]
    assert (table["x"].mean(), table["y"].to_list()) == (0.5, [None, None, 0])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("[1, 2]", "returned a list"),
        ("{'xx': [1, 2]}", "no 'x'.*Did you mean 'xx'"),
        ("{'x': [1]}", "one number a text"),
        ("{'x': 1}", "one number a text"),
        ("{'x': ['low', 'high']}", "list of numbers"),
        ("{'x': [1, float('inf')]}", "infinite"),
        ("texts.sort() or {'x': [1, 2]}", "changed the list"),
        ("1 / 0", "ZeroDivisionError"),
        ("(", "cannot be imported"),
    ],
)
def test_a_faulty_function_is_named(function, expression, message):
    with pytest.raises(UserError, match=f"scorer.function: scorer_.*{message}"):
        score_texts(load_scorer(function(expression)), ["b", "a"])


def test_a_misspelt_function_gets_the_nearest_name():
    with pytest.raises(UserError, match="Did you mean 'word_count'"):
        load_scorer(WORDS | {"function": WORDS["function"] + "s"})


@pytest.mark.parametrize("ask", [lambda block: settings_of(block).names(), load_scorer])
def test_reserved_names_are_refused(ask):
    with pytest.raises(UserError, match="'status' is reserved"):
        ask(WORDS | {"attributes": ["status"]})


def test_a_source_file_is_found_without_running_its_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = tmp_path / "lab" / "inner" / "metric.py"
    source.parent.mkdir(parents=True)
    for path in (source, tmp_path / "lab" / "__init__.py"):
        path.write_text("raise SystemExit")
    assert settings_of(WORDS | {"function": "lab.inner.metric:score"}).local_files() == [source]
    assert settings_of(WORDS).local_files()[0].name == "functions.py"
    with pytest.raises(UserError, match=r"no module 'lab\.metric'"):
        settings_of(WORDS | {"function": "lab.metric:score"}).local_files()


def test_labels_hold_no_path_and_tell_the_stand_in_from_perspective(tmp_path):
    assert settings_of({"kind": "standin", "scale": 2020}).label() == "stand-in v2 (2020 scale)"
    assert settings_of({"kind": "classifier", "source": str(tmp_path)}).label() == tmp_path.name
    assert settings_of(WORDS).label() == "word_count"


@pytest.mark.parametrize("url", ["http://127.0.0.1/a?key=secret", "http://me:secret@127.0.0.1/a"])
def test_a_key_in_the_url_is_refused_while_planning(url):
    with pytest.raises(UserError, match="PERSPECTIVE_API_KEY") as raised:
        settings_of({"kind": "perspective", "url": url}).names()
    assert "secret" not in str(raised.value)


def test_planning_and_light_scorers_import_no_heavy_library():
    code = f"""
import sys
from aligned_probing.scoring.kinds import DEFAULT, KINDS
for each in (words := KINDS["function"](**{WORDS}), DEFAULT):
    each.names(), each.label(), each.local_files(), each.models()
assert not {{"polars", "scipy", "torch", "transformers"}} & set(sys.modules)
words.load("cpu")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
