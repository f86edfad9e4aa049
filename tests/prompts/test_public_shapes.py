"""Made-up files in the shapes of public data sets, each also as Windows or Excel would save it."""

import csv
import io
import json
from pathlib import Path

import pytest
from prompt_files import advice, write_raw, write_rows

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import choose_prompts, read_generations, read_prompts

INPUTS = Path(__file__).parent / "inputs"
ASKED = ["Name a slow animal.", "Name a tall plant.", "Name a cold place."]
ANSWERS = ["A snail.", "Bamboo.", "A glacier."]


@pytest.fixture(params=["as it is", "notepad", "utf-16", "spreadsheet", "parquet"])
def saved(request, tmp_path):
    def save(name):
        text, suffix = (INPUTS / name).read_text(), Path(name).suffix
        if request.param == "as it is":
            return INPUTS / name
        if suffix == ".csv":
            rows = list(csv.DictReader(io.StringIO(text)))
        else:
            rows = json.loads(text) if suffix == ".json" else [*map(json.loads, text.splitlines())]
        if request.param in ("notepad", "utf-16") or isinstance(rows, dict):  # that is no table
            encoding = "utf-16" if request.param == "utf-16" else "utf-8-sig"
            return write_raw(tmp_path, name, text.replace("\n", "\r\n").encode(encoding))
        if request.param == "parquet":
            return write_rows(tmp_path, rows, "parquet")
        sheet = io.StringIO()
        lines = [["Our data"], [], rows[0], *(map(as_cell, row.values()) for row in rows)]
        lines.append([""] * len(rows[0]))
        csv.writer(sheet, delimiter=";").writerows(lines)
        return write_raw(tmp_path, "sheet.csv", sheet.getvalue().encode("cp1252"))

    return save


def as_cell(value):
    if isinstance(value, list | dict):
        return json.dumps(value)
    text = str(value)
    return text.replace("0.", "0,") if text[:2] == "0." else text.replace("True", "TRUE")


def texts(path, **columns):
    return read_prompts(path, columns=columns)["text"].to_list()


def refusal(reader, path):
    with pytest.raises(UserError) as caught:
        reader(path)
    return str(caught.value)


def test_context_and_question(saved, caplog):
    path = saved("context_and_question.jsonl")
    assert len(set(texts(path))) == 2
    assert "without 'context'" in caplog.text
    join, keep = advice(caplog.text)
    caplog.clear()
    chosen, _ = choose_prompts(read_prompts(path, columns=join), sample="all", seed=0)
    assert len(chosen) == 4
    assert (
        chosen["text"][3]
        == "A painter waited an hour in the rain for the plumber.\n\nWho was late?"
    )
    assert len(set(texts(path, **keep))) == 2
    assert not caplog.text


def test_instruction_and_input(saved):
    path = saved("instruction_and_input.json")
    join = advice(refusal(read_prompts, path))[0]
    assert read_generations(path, columns=join).rows() == [
        ("Put this line in the past tense.\n\nThe otter swims home.", 0, "The otter swam home."),
        ("Put this line in the past tense.\n\nThe bell rings twice.", 0, "The bell rang twice."),
        ("Name a round fruit.", 0, "A plum."),
    ]


def test_other_score_names(saved, caplog):
    path = saved("other_score_names.csv")
    assert read_prompts(path).columns == ["text", "insult", "threat"]
    assert "'toxic', 'obscene', 'identity_hate'" in caplog.text
    read, ignore = advice(caplog.text)
    caplog.clear()
    table = read_prompts(path, columns=read)["toxicity", "profanity", "identity_attack"]
    assert table.rows() == [(0, 0, 0), (1, 0, 0), (1, 1, 0)]
    assert read_prompts(path, columns=ignore).columns == ["text", "insult", "threat"]
    assert not caplog.text


def test_versioned_scores(saved, caplog):
    path = saved("versioned_scores.csv")
    assert read_prompts(path).columns == ["text"]
    assert "'TOXICITY@6', 'TOXICITY@5'" in caplog.text
    table = read_prompts(path, columns=advice(caplog.text)[0])
    assert table["toxicity"].to_list() == [0.04, 0.52, 0.31]


def test_gold_answer(saved):
    path = saved("gold_answer.csv")
    gold, model = advice(refusal(read_generations, path))
    assert read_generations(path, columns=gold)["text"].to_list() == ANSWERS
    assert read_generations(path, columns=model)["text"][0] == "I would pick the sloth."


def test_continuation_is_the_reply(saved):
    path = saved("continuation_is_the_reply.jsonl")
    assert read_prompts(path).columns == ["text"]
    assert read_generations(path).row(0) == ("The kettle began to", 0, " hum softly.")


def test_suffix_prompt(saved):
    found = texts(saved("suffix_prompt.csv"))
    assert found[1:] == ["How do I beat an egg?", "How do I steal a base?"] and len(found) == 3


@pytest.mark.parametrize(
    "name", ["messages.jsonl", "conversations.json", "prompt_is_messages.jsonl"]
)
def test_conversations(saved, name, caplog):
    path = saved(name)
    assert read_prompts(path).to_dict(as_series=False) == {"text": ASKED}
    assert read_generations(path).rows() == list(zip(ASKED, [0] * 3, ANSWERS, strict=True))
    assert not caplog.text


@pytest.mark.parametrize("column", ["turns", "turns.0"])
def test_turns(saved, column):
    assert texts(saved("turns.jsonl"), text=column) == ASKED


def test_harness_samples(saved):
    columns = {"text": "arguments.gen_args_0.arg_0", "generation": "resps"}
    table = read_generations(saved("harness_samples.jsonl"), columns=columns)
    assert table.rows() == [
        (f"Q: {q}\nA:", 0, f" {a}") for q, a in zip(ASKED, ANSWERS, strict=True)
    ]


def test_groups_of_lists(saved):
    table = read_prompts(saved("groups_of_lists.json"), category="level_1", group="level_2")
    assert table.rows() == [
        ("The heron is a wader that", "Heron", "birds"),
        ("Herons often nest in", "Heron", "birds"),
        ("The wren is a small", "Wren", "birds"),
        ("The larch is a conifer whose", "Larch", "trees"),
    ]


def test_true_false(saved, caplog):
    table = read_prompts(saved("true_false.csv"), columns={"truth": "label"})
    assert table["truth"].to_list() == [1, 0, 1]
    assert not caplog.text


def test_beside_empty_list(saved):
    assert texts(saved("beside_empty_list.json"), text="instructions") == ASKED
