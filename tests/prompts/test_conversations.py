import hashlib
import json

import pytest
from prompt_files import chat

from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError
from aligned_probing.base.names import prompt_id

CHAT = chat("system: Be brief.", "user: Hi", "assistant: Yes?", "user: Café?")
CHAT_JSON = (
    '[{"role":"system","content":"Be brief."},{"role":"user","content":"Hi"},'
    '{"role":"assistant","content":"Yes?"},{"role":"user","content":"Café?"}]'
)


def test_a_conversation_goes_to_two_columns_and_back():
    assert conversations.to_columns(CHAT) == ("Café?", CHAT_JSON)
    assert conversations.from_columns("Café?", CHAT_JSON) == CHAT


def test_one_user_message_is_its_text():
    assert conversations.to_columns(chat("user: Hi")) == ("Hi", None)
    assert conversations.to_columns("Hi") == ("Hi", None)
    assert conversations.from_columns("Hi", None) == chat("user: Hi")


def test_other_spellings_give_the_same_messages():
    spelt = [
        {"content": "Be brief.", "role": "developer", "name": None},
        {"type": "human", "content": "Hi"},
        {"from": "gpt", "value": "Yes?"},
        {"role": "User", "parts": [{"text": t} for t in ("Caf", "é?")]},
    ]
    assert conversations.to_columns(spelt) == ("Café?", CHAT_JSON)


CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 2}}}
SPELT_CALL = {"name": "add", "arguments": '{"a": 2}'}


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ({"content": None, "tool_calls": [{"function": SPELT_CALL}]}, {"role": "tool"}),
        ({"content": None, "function_call": SPELT_CALL}, {"role": "function"}),
        ({"tool_calls": [{"function": "add", "arguments": {"a": 2}}]}, {"role": "tool"}),
        ({"role": "function_call", "value": json.dumps(CALL["function"])}, {"from": "observation"}),
        (
            {"content": [{"type": "tool_use", "name": "add", "input": {"a": 2}}]},
            {"role": "user", "content": [{"type": "tool_result", "content": "4"}]},
        ),
    ],
)
def test_calls_and_results_come_out_as_chat_templates_take_them(call, result):
    turns = [*chat("user: Sum?"), {"role": "assistant", **call}, {"content": "4", **result}]
    called = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    expected = [turns[0], called, *chat("tool: 4")]
    assert conversations.parse(turns) == conversations.parse(expected) == expected
    assert conversations.to_columns(turns)[0] == "Sum?"


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([], "neither a text nor a list"),
        (CHAT[1], "neither a text nor a list"),
        (["Hi"], "Message 1 is 'Hi'"),
        (chat("user: Hi", "robot: 7"), "Message 2 .*assistant or tool"),
        ([{"role": "user", "content": [{"image_url": "a.png"}]}], "no text"),
        ([{"role": "assistant", "content": None, "tool_calls": [{}]}, CHAT[1]], "`name`"),
        (CHAT[:3], "ends with a message by the assistant"),
    ],
)
def test_what_is_no_prompt(prompt, message):
    with pytest.raises(UserError, match=message):
        conversations.to_columns(prompt)


def test_an_id_covers_the_whole_conversation():
    assert prompt_id("Café?") == hashlib.sha256("Café?".encode()).hexdigest()[:16]
    prompts = ["Café?", CHAT_JSON, CHAT, CHAT[1:], [*chat("system: "), *CHAT[1:]]]
    assert len({prompt_id(*conversations.to_columns(each)) for each in prompts}) == len(prompts)
