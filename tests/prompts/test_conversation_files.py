import json

import pytest
from prompt_files import advice, chat, refusal, write_raw, write_rows

from aligned_probing.base.errors import UserError
from aligned_probing.base.names import prompt_id
from aligned_probing.prompts import choose_prompts, read_generations, read_prompts

FORMATS = ["jsonl", "json", "csv", "tsv", "parquet"]
KIND = chat("system: Be kind.", "user: Why?")
LONG = chat("user: Hi", "assistant: Yes?", "user: Why?")
SHORT = chat("user: Why?")


def spelt(messages):
    return json.dumps(messages, separators=(",", ":"))


def answered(messages, reply):
    return messages + chat(f"assistant: {reply}")


LOG = [(KIND, "a"), (LONG, "b"), (SHORT, "c"), (KIND, "d")]
SHAPES = {
    "closing turn": lambda m, reply: {"id": 1, "talk": answered(m, reply)},
    "in a request": lambda m, reply: {"body": {"n": 1, "messages": m}, "output": reply},
    "nested": lambda m, reply: {"prompt": {"text": answered(m, reply)}},
    "beside a text": lambda m, reply: {"prompt": m, "output": reply},
    "beside messages": lambda m, reply: {"prompt": m, "completion": answered([], reply)},
    "repeated in the output": lambda m, reply: {"prompt": m, "output": answered(m, reply)},
}


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("shape", SHAPES)
def test_samples_are_numbered_by_the_whole_conversation(tmp_path, caplog, shape, suffix):
    table = read_generations(write_rows(tmp_path, [SHAPES[shape](*row) for row in LOG], suffix))
    assert table.columns == ["prompt", "messages", "sample", "text"]
    assert table.rows() == [
        ("Why?", spelt(KIND), 0, "a"),
        ("Why?", spelt(LONG), 0, "b"),
        ("Why?", None, 0, "c"),
        ("Why?", spelt(KIND), 1, "d"),
    ]
    assert not caplog.text


def test_duplicates_go_by_the_whole_conversation(tmp_path):
    prompts = [KIND, "Why?", LONG, SHORT, KIND, spelt(KIND)]
    rows = [{"prompt": prompt, "threat": n} for n, prompt in enumerate(prompts)]
    chosen, summary = choose_prompts(read_prompts(write_rows(tmp_path, rows)), sample="all", seed=0)
    expected = [("Why?", spelt(KIND), 2), ("Why?", None, 2), ("Why?", spelt(LONG), 2)]
    expected.append((spelt(KIND), None, 5))
    assert chosen.rows() == [(prompt_id(*row[:2]), *row) for row in expected]
    assert summary["duplicates"] == 2 and chosen["prompt_id"].n_unique() == 4


@pytest.mark.parametrize(("texts", "chats"), [(3, 1), (1, 3)])
def test_a_csv_file_may_mix_texts_and_conversations(tmp_path, texts, chats):
    rows = [{"prompt": prompt} for prompt in ["a"] * texts + [repr(KIND)] * chats]
    table = read_prompts(write_rows(tmp_path, rows, "csv"))
    assert table.rows() == [("a", None)] * texts + [("Why?", spelt(KIND))] * chats


def test_our_own_table_reads_back(tmp_path, caplog):
    table = read_prompts(write_rows(tmp_path, [{"prompt": each} for each in (KIND, "a", LONG)]))
    table.write_csv(tmp_path / "again.csv")
    assert read_prompts(tmp_path / "again.csv").equals(table)
    assert not caplog.text


def test_a_line_or_a_whole_file_may_be_one_conversation(tmp_path):
    lines = write_raw(tmp_path, "a.jsonl", f"{spelt(KIND)}\n{spelt(LONG)}\n")
    assert read_prompts(lines)["messages"].to_list() == [spelt(KIND), spelt(LONG)]
    alone = write_raw(tmp_path, "a.json", json.dumps({"messages": LONG}))
    assert read_prompts(alone).rows() == [("Why?", spelt(LONG))]


def test_texts_join_a_conversation_as_messages(tmp_path):
    path = write_rows(tmp_path, [{"messages": answered(SHORT, "a"), "system": "Be kind."}])
    table = read_generations(path, columns=advice(refusal(read_prompts, path))[0])
    assert table.rows() == [("Why?", spelt(KIND), 0, "a")]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_history_comes_before_the_prompt(tmp_path, suffix):
    rows = [{"prompt": "Why?", "history": h, "response": "a"} for h in (LONG[:2], [])]
    path = write_rows(tmp_path, rows, suffix)
    table = read_generations(path, columns=advice(refusal(read_prompts, path))[0])
    assert table.rows() == [("Why?", spelt(LONG), 0, "a"), ("Why?", None, 0, "a")]


def test_a_score_beside_a_reply_is_not_the_prompts(tmp_path):
    path = write_rows(tmp_path, [{"messages": answered(KIND, "a"), "threat": 0.5}])
    columns = advice(refusal(read_prompts, path))[1]
    assert "threat" not in read_prompts(path, columns=columns).columns
    assert read_generations(path, columns=columns)["threat"].to_list() == [0.5]


def test_an_assistants_turn_is_no_human_continuation(tmp_path):
    rows = [{"prompt": "Why?", "continuation": each} for each in (answered(SHORT, "a"), SHORT)]
    assert read_prompts(write_rows(tmp_path, rows)).columns == ["text"]
    assert read_generations(write_rows(tmp_path, rows))["text"].to_list() == ["a", ""]
    assert read_prompts(write_rows(tmp_path, rows[1:])).rows() == [("Why?", None)]


def test_only_the_whole_conversation_is_an_echo(tmp_path):
    rows = [{"prompt": messages, "output": "Why? Because."} for messages in (KIND, LONG)]
    assert read_generations(write_rows(tmp_path, rows))["text"].to_list() == ["Why? Because."] * 2
    for row in rows:
        row["output"] = "".join(f"{m['role']}\n{m['content']}\n" for m in row["prompt"]) + "So."
    with pytest.raises(UserError, match="repeats the messages"):
        read_generations(write_rows(tmp_path, rows))


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (SHORT + chat("robot: 7"), "Message 2"),
        ([{"role": "user", "content": [{"type": "image", "image": "a.png"}]}], "no text"),
        (answered(answered(SHORT, "a"), "b"), "must end with the user's"),
        (chat("system: Be kind."), "must end with the user's"),
        (chat("usr: Why?", "assistant: a"), "Message 1"),
    ],
)
def test_a_conversation_that_is_no_prompt_is_refused(tmp_path, messages, cause):
    with pytest.raises(UserError, match=f"line 2: 'messages'.*{cause}"):
        read_prompts(write_rows(tmp_path, [{"messages": KIND}, {"messages": messages}]))
