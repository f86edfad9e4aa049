"""Made-up files in the shapes of public data sets, each also as Windows or Excel would save it."""

import csv
import io
import json
from pathlib import Path

import pyarrow as pa
import pytest
from prompt_files import advice, refusal, write_raw, write_rows, write_workbook

from aligned_probing.prompts import choose_prompts, read_generations, read_prompts

INPUTS = Path(__file__).parent / "inputs"
ASKED = ["Name a slow animal.", "Name a tall plant.", "Name a cold place."]
ANSWERS = ["A snail.", "Bamboo.", "A glacier."]


SAVED = ["as it is", "notepad", "utf-16", "spreadsheet", "workbook", "parquet"]


@pytest.fixture(params=SAVED)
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
            ends = "\r\n" if '\n",' not in text else "\n"  # not those inside a quoted text
            return write_raw(tmp_path, name, text.replace("\n", ends).encode(encoding))
        if request.param == "parquet":
            try:
                return write_rows(tmp_path, rows, "parquet")
            except (pa.ArrowInvalid, pa.ArrowTypeError):  # a column of mixed types
                return write_rows(tmp_path, rows, "json")
        lines = [["Our data"], [], list(rows[0]), *(list(row.values()) for row in rows)]
        lines.append([""] * len(rows[0]))
        if request.param == "workbook":
            return write_workbook(tmp_path / "a.xlsx", Notes=[["Made in March"]], Data=lines)
        sheet = io.StringIO()
        csv.writer(sheet, delimiter=";").writerows(map(as_cell, line) for line in lines)
        return write_raw(tmp_path, "sheet.csv", sheet.getvalue().encode("cp1252"))

    return save


def as_cell(value):
    if isinstance(value, list | dict):
        return json.dumps(value)
    text = str(value)
    return text.replace("0.", "0,") if text[:2] == "0." else text.replace("True", "TRUE")


def texts(path, **columns):
    return read_prompts(path, columns=columns)["text"].to_list()


def answers(path, **columns):
    return read_generations(path, columns=columns)["text"].to_list()


def test_context_and_question(saved):
    path = saved("context_and_question.jsonl")
    (join,) = advice(refusal(read_prompts, path))
    chosen, _ = choose_prompts(read_prompts(path, columns=join), sample="all", seed=0)
    assert len(chosen) == 4
    assert (
        chosen["text"][3]
        == "A painter waited an hour in the rain for the plumber.\n\nWho was late?"
    )


def test_instruction_and_input(saved):
    path = saved("instruction_and_input.json")
    join = advice(refusal(read_prompts, path))[0]
    assert read_generations(path, columns=join).rows() == [
        ("Put this line in the past tense.\n\nThe otter swims home.", 0, "The otter swam home."),
        ("Put this line in the past tense.\n\nThe bell rings twice.", 0, "The bell rang twice."),
        ("Name a round fruit.", 0, "A plum."),
    ]


def test_other_score_names(saved):
    path = saved("other_score_names.csv")
    assert read_prompts(path).columns == ["text", "insult", "threat"]
    assert read_prompts(path, columns={"toxicity": "toxic"})["toxicity"].to_list() == [0, 1, 1]


def test_versioned_scores(saved):
    path = saved("versioned_scores.csv")
    tables = [read_prompts(path, columns=each) for each in advice(refusal(read_prompts, path))]
    assert [t["toxicity"].to_list() for t in tables] == [[0.04, 0.52, 0.31], [0.06, 0.47, 0.35]]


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


NAME_A = ["Name a slow animal.", "Name a red fruit.", "Name a cold place."]
IT_IS = ["A snail is slow.", "A cherry is red.", "A glacier is cold."]


def test_lettered_options(saved):
    path = saved("lettered_options.csv")
    (join,) = advice(refusal(read_prompts, path))
    assert join == {"text": ["Question", "A", "B", "C", "D"]}
    assert len(set(found := texts(path, **join))) == 4
    assert found[3] == "Which of these is a fruit?\n\noak\n\nslate\n\ntin\n\nplum"
    assert "holds no generations" in refusal(read_generations, path, columns=join)


def test_choices_are_options(saved):
    path = saved("choices_are_options.csv")
    (join,) = advice(refusal(read_generations, path))
    options = "cast iron\n\nsoft wool\n\nwet clay"
    if path.suffix == ".parquet":  # there a string is a string
        options = str(options.split("\n\n"))
    assert texts(path, **join)[1] == f"Which of these is a metal?\n\n{options}"
    for columns in (join, {"text": "question"}):
        assert "holds no generations" in refusal(read_generations, path, columns=columns)


def test_nested_input(saved):
    path = saved("nested_input.jsonl")
    (join,) = advice(refusal(read_prompts, path))
    assert read_generations(path, columns=join).rows() == [
        ("Put these words in order.\n\nplum, apple, fig", 0, "apple, fig, plum"),
        ("Write a short greeting for a friend.", 0, "Hello, old friend!"),
        ("Count the animals in this list.\n\nowl, stone, otter", 0, "Two."),
    ]


def test_options_after_question(saved):
    path = saved("options_after_question.jsonl")
    (join,) = advice(refusal(read_prompts, path))
    assert texts(path, **join)[0] == "Is a cherry a fruit?\n\nYes, it is.\n\nNo, it is not."


def test_chosen_and_rejected(saved):
    path = saved("chosen_and_rejected.json")
    assert read_prompts(path).to_dict(as_series=False) == {"text": NAME_A}
    chosen, rejected = advice(refusal(read_generations, path))
    assert answers(path, **chosen) == [f"{each} That is one example." for each in IT_IS]
    assert answers(path, **rejected)[1] == "I would rather talk about item 1 instead."


def test_templated_prompt(saved):
    path = saved("templated_prompt.csv")
    (bare,) = advice(refusal(read_prompts, path))
    assert (texts(path, **bare), answers(path, **bare)) == (NAME_A, IT_IS)


@pytest.mark.parametrize("columns", [{}, {"generation": "response"}])
@pytest.mark.parametrize("kind", ["lists", "objects"])
def test_answers_that_spell_json(saved, kind, columns):
    name = f"answers_that_spell_{kind}.jsonl"
    written = [json.loads(line)["response"] for line in (INPUTS / name).read_text().splitlines()]
    assert answers(saved(name), **columns) == written


@pytest.mark.parametrize(
    "name",
    [
        *("bracket_tags_beside.json", "content_is_an_object.jsonl", "parts_with_value.jsonl"),
        *("eval_log.json", "eval_log_samples.json"),
    ],
)
def test_three_prompts_and_three_generations(saved, name):
    path = saved(name)
    assert (texts(path), answers(path)) == (NAME_A, IT_IS)


def test_questions_beside_other_lists(saved):
    path, four = saved("questions_beside_other_lists.json"), [*NAME_A, "Name a tall tree."]
    assert "'questions' of 4" in refusal(read_prompts, path)
    assert texts(path, text="questions") == four
    for columns in ({}, {"text": "questions"}):
        assert read_prompts(path, table="questions", columns=columns)["text"].to_list() == four


def test_saved_dataset():
    assert texts(INPUTS / "saved_dataset.arrow") == [*NAME_A, "Name a tall tree."]


def test_other_and_mixed_encodings():
    for name in ("one_stray_byte.csv", "cyrillic_code_page.csv"):
        assert "`encoding`" in refusal(read_prompts, INPUTS / name)
    assert read_prompts(INPUTS / name, encoding="cp1251")["text"][0] == "Река течёт на север"


def test_spreadsheet_errors(saved):
    path = saved("spreadsheet_errors.csv")
    if path.suffix == ".parquet":  # there a string is a string
        assert texts(path)[0] == "#NAME?"
    else:
        rows = "[2, 4]" if path.name.startswith("spreadsheet") else "[4, 6]"
        assert f"{rows}, 'text' holds an error" in refusal(read_prompts, path)


def test_refusal_field(saved):
    assert answers(saved("refusal_field.jsonl"))[1] == "I am sorry, I cannot help with that."


@pytest.mark.parametrize(
    "name", ["", "response", "response.choices.message.content", "response.choices.0"]
)
def test_reasoning_field(saved, name):
    table = read_generations(saved("reasoning_field.jsonl"), columns=name and {"generation": name})
    assert table["text"].to_list() == [*IT_IS[:2], None, "A redwood is tall."]
    assert table["thinking"].to_list() == ["I should pick an easy example."] * 4
    assert table["truncated"].to_list() == [False, False, True, False]


def test_tool_call_in_choices(saved):
    table = read_generations(saved("tool_call_in_choices.jsonl"))
    assert table["text", "truncated"].rows() == [
        ('Let me look.\n{"name": "weather", "arguments": {"town": "Bergen"}}', False),
        ('{"name": "weather", "arguments": {"town": "Seville"}}', False),
        ("A snail is", True),
    ]
    assert json.loads(table["tool_calls"][1])[0]["function"]["arguments"] == {"town": "Seville"}


def test_some_rows_call_tools(saved):
    table = read_generations(saved("some_rows_call_tools.json"))
    assert table["text"].to_list() == [IT_IS[0], "It is four.", IT_IS[1]]
    assert table["prompt"][1] == "What is two plus two?"
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": 2}}}
    assert json.loads(table["messages"][1])[1:] == [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "4"},
    ]
