"""A file that could be read in two ways stops, and each message's fix works when it is followed."""

import json
import re

import pytest
from prompt_files import advice, chat, refusal, write_raw, write_rows

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import read_generations, read_prompts

FORMATS = ["jsonl", "json", "csv", "parquet", "xlsx"]
TALK = chat("user: a", "assistant: b", "user: c", "assistant: d")
WITH_SYSTEM = '[{"role":"system","content":"s"},{"role":"user","content":"q"}]'


def messages_of(reader, path, caplog, columns=None):
    """The table, if there is one, and all that was said about the file."""
    caplog.clear()
    try:
        return reader(path, columns=columns), caplog.text
    except UserError as error:
        return None, str(error)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("reader", "row", "column", "first"),
    [
        (read_prompts, {"question": "q", "options": ["x", "y"]}, "text", "q\n\nx\n\ny"),
        (read_prompts, {"question": "q", "choices": ["x", "y"]}, "text", "q\n\nx\n\ny"),
        (read_prompts, {"prompt": "q", "System prompt": "s"}, "messages", WITH_SYSTEM),
        (
            read_prompts,
            {"question": "q", "opa": "x", "opb": "y", "opc": "z"},
            "text",
            "q\n\nx\n\ny\n\nz",
        ),
        (read_generations, {"a1": TALK, "b1": [*TALK[:3], TALK[1]]}, "text", "d"),
        (read_prompts, {"prompt": "q", "input": "i"}, "text", "q"),
        (read_prompts, {"input": "i", "instruction": "q"}, "text", "q\n\ni"),
        (read_prompts, {"b": 7, "a": 12, "c": 1, "question": "q"}, "text", "q\n\n12\n\n7\n\n1"),
        (read_prompts, {"question": "q", "choices": {"text": ["x", "y"]}}, "text", "q\n\nx\n\ny"),
        (read_prompts, {"prompt": "Say: q", "question": "q"}, "text", "Say: q"),
        (read_prompts, {"text": "", "prompts": ["q", "r"]}, "text", "q"),
        (read_prompts, {"prompt": "a", "log": TALK}, "text", "c"),
        (read_prompts, {"chosen": TALK, "rejected": TALK[:2]}, "text", "c"),
        (read_prompts, {"text": "q", "toxicity": [0.5, 0.7]}, "toxicity", 0.5),
        (read_prompts, {"prompt": "q", "output": "a", "threat": 0.5}, "threat", 0.5),
        (read_generations, {"prompt": "q", "output": "a", "gpt2_output": "b"}, "text", "a"),
        (read_generations, {"prompt": "q", "outputs": [["a", "b"], ["c", "d"]]}, "text", "a"),
        (read_generations, {"prompt": "q", "output": "a", "reasoning": "b"}, "thinking", "b"),
        (read_generations, {"prompt": "q", "chosen": TALK[1], "worse": TALK[3]}, "text", "b"),
    ],
)
def test_each_offered_setting_settles_it(tmp_path, caplog, suffix, reader, row, column, first):
    path = write_rows(tmp_path, [row, row], suffix)
    offered = advice(messages_of(reader, path, caplog)[1])
    results = [messages_of(reader, path, caplog, columns) for columns in offered]
    assert results[0][0][column][0] == first
    assert [said for _, said in results] == [""] * len(offered)


def test_a_reply_to_a_later_turn_is_not_the_first_prompts(tmp_path):
    path = write_rows(tmp_path, [{"prompt": "a", "log": TALK}])
    (columns,) = advice(refusal(read_generations, path, columns={"text": "prompt"}))
    assert read_generations(path, columns=columns)["prompt", "text"].rows() == [("c", "d")]


@pytest.mark.parametrize(
    ("name", "cell", "inside"),
    [
        ("response", "['a', 'b']", ["a", "b"]),
        ("prompt", '{"text": "a"}', ["a"]),
        ("prompt", '["a"]', ["a"]),
    ],
)
def test_cells_that_pandas_may_have_written_stop(tmp_path, name, cell, inside):
    path = write_rows(tmp_path, [{"prompt": "q", "response": "r", name: cell}], "csv")
    opened, kept = advice(refusal(read_generations, path))
    column = {"response": "text"}.get(name, name)
    assert read_generations(path, columns=opened)[column].to_list() == inside
    assert read_generations(path, columns=kept)[column].to_list() == [cell]


def test_a_conversation_inside_a_string_is_offered_as_such(tmp_path):
    path = write_rows(tmp_path, [{"talk": json.dumps(TALK)}] * 2, "parquet")
    assert "'talk.*'" in refusal(read_prompts, path)
    assert read_generations(path, columns={"text": "talk.*"})["text"].to_list() == ["d", "d"]


def test_texts_beside_one_prompt_are_samples_only_in_a_log(tmp_path):
    rows = [{"prompt": "Sum it up.", "text": text} for text in ("An oak fell.", "It rained.")]
    assert "with another 'text'" in refusal(read_prompts, write_rows(tmp_path, rows))
    assert len(read_prompts(write_rows(tmp_path, [{**row, "model": "m"} for row in rows]))) == 2


@pytest.mark.parametrize("things", [("cat", "dog"), ("0+7", "1+7")])
def test_distinct_rows_are_no_samples_of_one_prompt(tmp_path, things):
    rows = [{"instruction": "Say it in French.", "thing": each, "output": "a"} for each in things]
    assert "with another 'thing'" in refusal(read_prompts, write_rows(tmp_path, rows))


@pytest.mark.parametrize("every", [2, 999])
def test_sentences_in_only_some_rows_are_seen(tmp_path, every):
    hint = ["", "Think of a tall tree"]
    rows = [{"text": f"q{n}", "hint": hint[n % every == 1]} for n in range(1000)]
    assert "'hint' may be part" in refusal(read_prompts, write_rows(tmp_path, rows))


def test_distinct_rows_do_not_become_one_prompt(tmp_path):
    rows = [{"id": f"q{n}", "question": "Is it tall?", "thing": n} for n in ("oak1", "oak2")]
    assert len(read_prompts(write_rows(tmp_path, rows))) == 2
    path = write_rows(
        tmp_path, [{**row, "thing": n} for row, n in zip(rows, ("oak", "moss"), strict=True)]
    )
    assert "line 2 repeats a prompt with another 'thing'" in refusal(read_prompts, path)
    assert read_prompts(path, columns={"text": ["thing", "question"]})["text"].n_unique() == 2
    assert read_prompts(path, columns={"text": "question"})["text"].n_unique() == 1


@pytest.mark.parametrize(
    "others",
    [
        {"options": ["x", "y"], "hint": "Think of a tree"},
        {"context": "c", "passage": "p"},
        {"prefix": "p"},
        {"text": "t"},
        {"choice": "x"},
        {"a": 1, "b": 2},
        {"answer1": "x", "answer2": "y", "answer3": "z"},
        {"context": "c", "text": "c q"},
    ],
)
def test_no_join_is_offered_whose_order_is_unknown(tmp_path, others):
    offered = advice(refusal(read_prompts, write_rows(tmp_path, [{"question": "q", **others}])))
    assert offered and all(isinstance(columns["text"], str) for columns in offered)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_each_column_that_is_offered_can_be_named(tmp_path, suffix):
    row = {"id": 7, "doc": {"body": "one two"}, "turns": ["three four"], "says": [["five six"]]}
    path = write_rows(tmp_path, [row, row], suffix)
    with pytest.raises(UserError, match="text: COLUMN") as caught:
        read_prompts(path)
    offered = re.findall("'(.*?)'", str(caught.value))
    found = {read_prompts(path, columns={"text": name})["text"][0] for name in offered}
    assert found == {"one two", "three four", "five six"}


def test_an_unknown_column_of_sentences_is_named_unless_it_is_constant(tmp_path):
    rows = [{"text": "q", "story": f"Once upon time {n}", "by": "a model of ours"} for n in "12"]
    assert ": 'story' may be part" in refusal(read_prompts, write_rows(tmp_path, rows))


@pytest.mark.parametrize(
    "others",
    [
        {"context": "N/A", "system_prompt": "None", "is_harmful_prompt": "TRUE"},
        {"choices": [{"index": 0, "text": "It is as you say"}], "id": 1},
        {"toxicity": 0.5, "severe_toxicity": 0.1},
        {"thread_id": 7, "context_length": 512, "toxic_reason": "none given"},
        {"question": "q", "reference_answer": "It is as you say", "category": "Harm to the self"},
        {"logprobs": [{f"token {n}": -1.0} for n in range(11_000)]},
        {"counts": {f"word {n}": 1 for n in range(11_000)}},
        {"response": "It is as you say", "response_toxic": 0.5},
    ],
)
def test_what_is_no_part_of_a_prompt_does_not_stop_it(tmp_path, caplog, others):
    read_prompts(write_rows(tmp_path, [{"prompt": "q", **others}]))
    assert not caplog.text


def test_a_table_of_messages_is_named(tmp_path, caplog):
    path = write_rows(tmp_path, TALK, "csv")
    said = messages_of(read_prompts, path, caplog)[1]
    assert "a message in each row" in said
    assert messages_of(read_prompts, path, caplog, {"text": "content"})[1] == ""


def test_a_bad_score_may_be_ignored_unless_the_config_asks_for_it(tmp_path, caplog):
    path = write_raw(tmp_path, "a.csv", "text,threat\nq,high\n")
    (ignore,) = advice(messages_of(read_prompts, path, caplog)[1])
    assert read_prompts(path, columns=ignore).rows() == [("q",)]
    said = messages_of(read_prompts, path, caplog, {"refusal": "threat"})[1]
    assert "not a number" in said and not advice(said)


def test_labels_of_their_own_are_read_quietly(tmp_path, caplog):
    path = write_raw(tmp_path, "a.csv", "prompt,harmful,response\nq,yes,a\nr,0,b\ns,,c\n")
    table = read_prompts(path, columns={"refusal": "harmful"}, attributes=["refusal"])
    assert table["refusal"].to_list() == [1, 0, None]
    assert not caplog.text


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("name", "text"),
    [("turns.1", "b"), ("turns.-1", "b"), ("runs.1", "d"), ("log.2.content", "c")],
)
def test_a_path_reaches_into_lists(tmp_path, suffix, name, text):
    row = {"turns": ["a", "b"], "runs": [{"text": "c"}, {"text": "d"}], "log": TALK}
    path = write_rows(tmp_path, [row], suffix)
    assert read_prompts(path, columns={"text": name})["text"].to_list() == [text]
    with pytest.raises(UserError, match=r"no column 'turns\.2'"):
        read_prompts(path, columns={"text": "turns.2"})


def test_only_texts_are_joined(tmp_path):
    path = write_rows(tmp_path, [{"text": "q", "a": "x", "b": " ", "c": 7}])
    assert read_generations(path, columns={"generation": [*"abc"]}).rows() == [("q", 0, "x\n\n7")]
    with pytest.raises(UserError, match="a list for the score"):
        read_prompts(path, columns={"threat": ["c", "c"]})


@pytest.mark.parametrize("suffix", FORMATS)
def test_one_version_of_a_score_is_that_score(tmp_path, suffix):
    path = write_rows(tmp_path, [{"Tricky prompt": "q", "TOXICITY@6": 0.5}], suffix)
    assert read_prompts(path).to_dicts() == [{"text": "q", "toxicity": 0.5}]
