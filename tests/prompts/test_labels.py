"""Labels, and the other columns of a row that a scorer may see."""

import json

import pytest
from prompt_files import refusal, write_rows

from aligned_probing.prompts import read_generations, read_prompts, read_scored_texts

FORMATS = ["jsonl", "csv", "xlsx", "parquet"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_label_belongs_to_the_side_that_names_it(tmp_path, suffix):
    runs = [{"text": "a", "flagged": True}, {"text": "b", "flagged": False}]
    path = write_rows(tmp_path, [{"prompt": "q", "Harmful": "yes", "outputs": runs}] * 2, suffix)
    assert read_prompts(path, labels=["harmful"]).to_dicts()[0] == {"text": "q", "harmful": 1}
    assert read_generations(path, labels=["flagged"])["flagged"].to_list() == [1, 0, 1, 0]
    assert "no column 'harmfull'" in refusal(read_prompts, path, labels=["harmfull"])


def test_an_empty_label_stops(tmp_path):
    path = write_rows(tmp_path, [{"text": "q", "true": None}])
    assert "the label 'true' is empty" in refusal(read_prompts, path, labels=["true"])


@pytest.mark.parametrize("suffix", FORMATS[:3])
def test_extra_columns_come_as_json(tmp_path, suffix):
    golds = [["Rome", "Roma"], "Oslo", None, "[sic"]
    rows = [{"question": f"q{n}", "answer": gold} for n, gold in enumerate(golds)]
    found = read_prompts(write_rows(tmp_path, rows, suffix), extra=["answer"])["cell.answer"]
    assert [each and json.loads(each) for each in found] == golds


def test_scored_answers_come_with_their_rows(tmp_path):
    runs = [{"text": "a", "rude": 1, "reasoning": "Hm."}, {"text": "b", "rude": 0}]
    path = write_rows(tmp_path, [{"prompt": "q", "gold": "a", "outputs": runs}])
    table = read_scored_texts(path, attributes=["rude"], extra=["gold"]).drop("document", "origin")
    assert table.columns == ["text", "cell.gold", "prompt", "thinking", "rude"]
    assert table.rows() == [("a", '"a"', "q", "Hm.", 1), ("b", '"a"', "q", None, 0)]
