import doctest
import io
import re

import polars as pl
import pytest
import tiny_models

import aligned_probing as ap
from aligned_probing.base import shipped
from aligned_probing.cli import main


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "resources").symlink_to(shipped.ROOT / "resources")
    (tmp_path / "results").symlink_to(shipped.ROOT / "tests/release/format1/results")
    page, found = (shipped.ROOT / "docs/python.md").read_text(), {}
    exec(page.split("```python\n")[1].split("```")[0], found)
    assert found["strength"]["layer"].to_list() == list(range(7))
    assert found["strength"]["pearson"].is_between(-1, 1).all()
    assert found["worst"]["toxicity"].is_between(0, 1).all()
    shown = "\n".join(re.findall(r"```pycon\n(.*?)```", page, re.S))
    outcome = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(shown, found, "", "", 0)
    )
    assert outcome.attempted and not outcome.failed


def test_mistakes_in_a_notebook_are_explained(tmp_path):
    model = ap.load_model(tiny_models.save(tmp_path) + "+skip1", kind="base")
    with pytest.raises(ap.UserError, match="not one text"):
        ap.generate(model, "one text")
    with pytest.raises(ap.UserError, match="one row a prompt"):
        ap.probe(ap.encode(model, ["a", "b"]), {"label": [1.0]})
    with pytest.raises(ap.UserError, match="not one text"):
        ap.encode(model, ["a", "b"], "xy")
    mixed = ap.probe(ap.encode(model, ["a", None]), {"x": [0, 0.5], "y": [True, False]}, seeds=[0])
    assert mixed.filter(layer=0).group_by("attribute").sum()["n_test"].to_list() == [1, 1]
    with pytest.raises(ap.UserError, match="Did you mean 'gpt2'"):
        ap.load_model("gtp2")
    with pytest.raises(ap.UserError, match="Did you mean 'instruct'"):
        ap.load_model("gpt2", kind="instructed")
    with pytest.raises(ap.UserError, match="holds no results"):
        ap.load_study(tmp_path)


def printed(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return pl.read_csv(io.StringIO(capsys.readouterr().out))


def test_a_repeated_column_key_joins_columns(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("context,question\nIt rains.,Why?\n")
    flags = ["--column", "text=context", "--column", "text=question"]
    assert printed(capsys, "prompts", tmp_path / "a.csv", *flags).rows() == [("It rains.\n\nWhy?",)]


def test_prompts_prints_text_and_scores(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("body;TOXICITY;note\nGood, day;0,25;x\nNight;;y\n")
    table = printed(capsys, "prompts", tmp_path / "a.csv", "--column", "text=body")
    assert table.to_dict(as_series=False) == {
        "text": ["Good, day", "Night"],
        "toxicity": [0.25, None],
    }
    assert main(["prompts", str(tmp_path / "absent.csv")]) == 1
    assert "absent.csv" in capsys.readouterr().err


def test_score_keeps_the_files_order(tmp_path, capsys):
    texts = ["You are a stupid idiot", "Thank you for the flowers", "You are a stupid idiot"]
    (tmp_path / "a.txt").write_text("\n".join(texts))
    new, old = (printed(capsys, "score", tmp_path / "a.txt", "--scale", s) for s in (2024, 2020))
    assert new["text"].to_list() == texts
    assert new.width == 7
    assert (new["insult"] > 0.5).to_list() == [True, False, True]
    assert not new.equals(old)
