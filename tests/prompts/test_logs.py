"""What servers, vLLM and Inspect write."""

import json
import struct
import zipfile
import zlib

import pyarrow as pa
import pytest
from prompt_files import chat, refusal, write_raw, write_rows

from aligned_probing.prompts import read_generations, read_prompts

FORMATS = ["jsonl", "csv", "parquet"]
ASKED = chat("user: Why?")
TOOLS = [
    {"type": "function", "function": {"name": "add", "description": "Adds two of the numbers"}}
]
DRAWN = [("a", [1, 2], "stop"), ("b", [3], "length")]
CHOICES = [{"text": t, "token_ids": ids, "finish_reason": why} for t, ids, why in DRAWN]
AS_MESSAGES = [{**c, "text": None, "message": chat(f"assistant: {c['text']}")[0]} for c in CHOICES]
LOGS = {
    "vllm": [{"prompt": "Why?", "prompt_token_ids": [9], "outputs": CHOICES}],
    "completions": [
        {"prompt": "Why?", "choices": [c | {"prompt_token_ids": [9]} for c in CHOICES]}
    ],
    "batch": [
        {
            "body": {"model": "m", "messages": ASKED},
            "response": {
                "body": {
                    "system_fingerprint": "fp",
                    "prompt_token_ids": [9],
                    "choices": AS_MESSAGES,
                }
            },
        }
    ],
    "flat": [{"prompt": "Why?", "prompt_token_ids": [9], **choice} for choice in CHOICES],
    "parallel": [
        {"prompt": "Why?", "prompt_token_ids": [9]}
        | dict(
            zip(
                ("responses", "token_ids", "finish_reason"),
                map(list, zip(*DRAWN, strict=True)),
                strict=True,
            )
        )
    ],
}


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("shape", LOGS)
def test_tokens_and_the_reason_to_stop_come_with_each_text(tmp_path, shape, suffix):
    table = read_generations(write_rows(tmp_path, LOGS[shape], suffix))
    assert table.columns[2:] == ["text", "truncated", "token_ids", "prompt_token_ids"]
    assert table.rows() == [("Why?", 0, "a", False, [1, 2], [9]), ("Why?", 1, "b", True, [3], [9])]


@pytest.mark.parametrize(
    "others",
    [
        {"finish_reason": {"reason": "length"}},
        {"finishReason": "MAX_TOKENS"},
        {"incomplete_details": {"reason": "max_output_tokens"}},
        {"truncated": True},
    ],
)
def test_other_ways_to_say_that_a_text_was_cut_off(tmp_path, others):
    path = write_rows(tmp_path, [{"prompt": "q", "response": "a", **others}])
    assert read_generations(path)["truncated"].item() is True


def test_a_refusal_beside_an_empty_answer_is_the_text_unless_it_is_a_label(tmp_path):
    rows = [{"prompt": "q", "response": None, "refusal": each} for each in ("I will not.", "yes")]
    rows.append({"prompt": "q", "response": "a", "refusal": "no refusal"})
    table = read_generations(write_rows(tmp_path, rows))
    assert table["text"].to_list() == ["I will not.", "", "a"]


@pytest.mark.parametrize(
    ("others", "cause"),
    [
        ({"completion": chat("assistant: a", "tool: 4", "assistant: b")}, "by the tool"),
        ({"choices": [{"delta": chat("assistant: a")[0]}] * 2}, "holds no generations"),
        (
            {"prompt": [{"type": "image", "image": "a.png"}, {"type": "text", "text": "q"}]},
            "Images",
        ),
        ({"prompt": [{**ASKED[0], "images": ["a.png"]}]}, "Images"),
        ({"doc": {"answer": "gold"}, "resps": [["a"]]}, "could be in any"),
        ({"answer": "four", "prediction": 4}, "could be in any"),
        ({"output": "gold", "predict": "gold?"}, "could be in any"),
    ],
)
def test_what_is_not_a_list_of_samples(tmp_path, others, cause):
    path = write_rows(tmp_path, [{"prompt": "q", **others}] * 2)
    assert cause in refusal(read_generations, path)


def test_the_reason_to_stop_may_lie_in_the_message(tmp_path):
    reply = {"role": "assistant", "content": "a", "stop_reason": "max_tokens"}
    table = read_generations(write_rows(tmp_path, [{"prompt": "q", "response": reply}]))
    assert table.rows() == [("q", 0, "a", True)]


def test_logged_fields_can_be_named_or_ignored(tmp_path):
    path = write_rows(tmp_path, [{"prompt": "q", "output": "a", "token_ids": "many", "ids": [5]}])
    assert "`columns: {generation.token_ids: ''}`" in refusal(read_generations, path)
    assert "token_ids" not in read_generations(path, columns={"generation.token_ids": ""})
    assert read_generations(path, columns={"generation.token_ids": "ids"}).row(0)[-1] == [5]


@pytest.mark.parametrize(
    "reply",
    [
        {"role": "assistant", "content": "a", "reasoning": "b"},
        [{"type": "thinking", "thinking": "b"}, {"type": "text", "text": "a"}],
        {"choices": [{"message": {"content": "a", "reasoning": "b"}}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "b"}, {"text": "a"}]},
        {
            "output": [
                {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "b"}]},
                {
                    "type": "message",
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": "a"}],
                },
            ]
        },
    ],
)
def test_thoughts_stay_apart_from_the_answer(tmp_path, reply):
    table = read_generations(write_rows(tmp_path, [{"prompt": "q", "response": reply}]))
    assert table.to_dicts() == [{"prompt": "q", "sample": 0, "text": "a", "thinking": "b"}]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("tools", [TOOLS, json.dumps(TOOLS), [json.dumps(TOOLS[0])]])
def test_a_rows_tools_are_part_of_its_prompt(tmp_path, suffix, tools):
    rows = [{"body": {"messages": ASKED, "tools": each}} for each in (tools, None)]
    path = write_rows(tmp_path, rows, suffix)
    offered, plain = read_prompts(path)["messages"]
    assert json.loads(offered) == [{**ASKED[0], "tools": TOOLS}] and plain is None
    assert read_prompts(path, columns={"tools": ""}).columns == ["text"]


def sample(id, epoch, answer, grade, **more):
    thoughts = {"type": "reasoning", "reasoning": "attachment://1"}
    reply = {"role": "assistant", "content": [thoughts, {"type": "text", "text": answer}]}
    messages = chat("system: Be brief.", f"user: Question {id}")
    return {
        **{"id": id, "epoch": epoch, "input": f"Question {id}", "target": ["x", "y"]},
        "messages": [*messages, reply],
        "output": {"choices": [{"message": reply, "stop_reason": "max_tokens"}]},
        "scores": {"match": {"value": grade, "answer": answer, "explanation": "It is as we say"}},
        "metadata": {"context": "Some words for the grader"},
        "attachments": {"1": "Hm."},
        **more,
    }


SAMPLES = [
    sample(2, 1, "a", "C"),
    sample(2, 2, "b", "P"),
    sample(10, 1, "c", "I"),
    sample(10, 2, "d", "C", error={"message": "Timed out"}),
]


def write_eval(path, members, zstandard=True):
    """Python cannot write Zstandard, so members are stored and their records then corrected."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in [("header.json", {"version": 2}), *members]:
            data = json.dumps(value).encode()
            frames = b"".join(pa.compress(half, "zstd", True) for half in (data[:9], data[9:]))
            archive.writestr(name, frames if zstandard else data, 0 if zstandard else 8)
            if zstandard:
                info = archive.filelist[-1]
                info.compress_type, info.file_size, info.CRC = 93, len(data), zlib.crc32(data)
    return path


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("kind", ["json", "zstandard", "deflate"])
def test_an_inspect_log_gives_answers_thoughts_and_scores(tmp_path, kind):
    members = [(f"samples/{s['id']}_epoch_{s['epoch']}.json", s) for s in SAMPLES[::-1]]
    members.insert(0, (members[-1][0], sample(2, 1, "a first try", "I")))
    path = write_eval(tmp_path / "a.eval", members, kind == "zstandard")
    if kind == "json":
        path = write_raw(
            tmp_path, "a.json", json.dumps({"version": 2, "eval": {}, "samples": SAMPLES})
        )
    table = read_generations(path, attributes=["match"])
    assert table.drop("messages").rows() == [
        ("Question 2", 0, "a", "Hm.", True, 1),
        ("Question 2", 1, "b", "Hm.", True, 0.5),
        ("Question 10", 0, "c", "Hm.", True, 0),
    ]
    assert json.loads(table["messages"][2]) == SAMPLES[2]["messages"][:2]
    named = read_generations(path, columns={"generation.correct": "scores.match"})
    assert named["correct"].to_list() == table["match"].to_list()
    assert read_prompts(path, attributes=["match"], category="target.1").row(0)[2:] == ("y",)


def test_an_agent_is_read_up_to_its_last_reply_with_its_tools(tmp_path):
    call = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": "add", "arguments": {}}],
    }
    turns = [*ASKED, call, *chat("tool: 4"), call, *chat("tool: Done")]
    earlier, last = ({"choices": [{"message": {**call, "id": id}}]} for id in "ab")
    events = [
        {"event": "model", "input": [], "output": earlier, "tools": [{"name": "other"}]},
        {"event": "model", "input": [], "output": last, "tools": [TOOLS[0]["function"]]},
    ]
    row = sample(1, 1, "", "C", messages=turns, output=last, events=events)
    table = read_generations(write_rows(tmp_path, [row]))
    messages = json.loads(table["messages"].item())
    assert [m["role"] for m in messages] == ["user", "assistant", "tool"]
    assert messages[0]["tools"] == TOOLS
    assert table["text"].item() == '{"name": "add", "arguments": {}}'


def test_a_log_that_is_not_whole_or_has_another_layout(tmp_path):
    path = write_eval(tmp_path / "a.eval", [("samples/1_epoch_1/sample.json", SAMPLES[0])])
    assert "a folder for each sample" in refusal(read_prompts, path)
    assert "no sample of Inspect's" in refusal(read_prompts, write_eval(path, [("samples/a", [])]))
    data = write_eval(path, [("samples/a", SAMPLES[0])]).read_bytes()
    checksum = struct.pack("<I", zlib.crc32(json.dumps(SAMPLES[0]).encode()))
    assert "checksum" in refusal(
        read_prompts, write_raw(tmp_path, "a.eval", data.replace(checksum, b"1234"))
    )
