"""Tools in conversations against `apply_chat_template`, and logs of today's models as samples."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tiny_models
import torch
from in_process import bring_up, folder_of
from studies import CONFIG

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.compute.prompt_tables import of_given
from aligned_probing.compute.samples import with_truncated
from aligned_probing.models import prompting
from aligned_probing.models.chat import ChatFormat
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.probing.near_copies import whole_texts

INPUTS = Path(__file__).parents[1] / "prompts" / "inputs"
CALL = "{{ c.function | tojson }}"
QWEN = (
    "{% if tools %}<|turn|>system\n{{ tools | tojson }}</s>\n{% endif %}{% for m in messages %}"
    "{% if m.role == 'tool' %}<|turn|>user\n<result>{{ m.content }}</result>"
    "{% else %}<|turn|>{{ m.role }}\n{% if m.reasoning_content %}"
    "<think>\n{{ m.reasoning_content }}\n</think>\n\n{% elif loop.last and m.role == 'assistant' %}"
    "<think></think>{% endif %}{{ m.content }}{% for c in m.tool_calls %}<call>" + CALL + "</call>"
    "{% endfor %}{% endif %}</s>\n{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
# The tools stand in the first user message, a result is quoted, and a call's text is left out.
LLAMA = (
    "{% for m in messages %}<|turn|>{{ m.role | replace('tool', 'ipython') }}\n"
    "{% if loop.first and tools %}{{ tools | tojson(indent=2) }}{% endif %}"
    "{% if m.tool_calls %}{% if m.tool_calls | length > 1 %}{{ raise_exception('One call!') }}"
    "{% endif %}{{ m.tool_calls[0].function | tojson }}"
    "{% elif m.role == 'tool' %}{{ m.content | tojson }}{% else %}{{ m.content | trim }}{% endif %}"
    "</s>{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
# The tools stand before the last user message, and calls need ids.
MISTRAL = (
    "{% set asked = messages | selectattr('role', 'eq', 'user') | list %}{% for m in messages %}"
    "{% if m.role == 'user' %}{% if tools and m == asked[-1] %}[TOOLS]{{ tools | tojson }}"
    "{% endif %}[INST] {{ m.content }}[/INST]{% elif m.tool_calls %}[CALLS]"
    "{% for c in m.tool_calls %}{% if c.id | length != 9 %}{{ raise_exception('Nine!') }}"
    "{% endif %}" + CALL + "{{ c.id }}{% endfor %}</s>{% elif m.role == 'tool' %}"
    "[RESULT]{{ m.content }}, {{ m.tool_call_id }}[/RESULT]{% else %} {{ m.content }}</s>"
    "{% endif %}{% endfor %}"
)
# It writes only a message's first call.
HARMONY = (
    "{% for t in tools or [] %}type {{ t.function.name }};{% endfor %}{% for m in messages %}"
    "{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>"
    "{% endif %}<|start|>{{ m.role }}{% if m.tool_calls %} to={{ m.tool_calls[0].function.name }}"
    "<|channel|>commentary json<|message|>{{ m.tool_calls[0].function.arguments | tojson }}</s>"
    "{% elif m.role == 'assistant' %}<|channel|>final<|message|>{{ m.content }}</s>"
    "{% else %}<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
OPENS = tiny_models.CHAT + "<think>\n"  # and writes no thoughts
STYLES = {"qwen": QWEN, "llama": LLAMA, "mistral": MISTRAL, "harmony": HARMONY}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Tells it."}}]
SNAIL, THOUGHT = "A snail is slow.", "I should pick an easy example."


def call(town):
    function = {"name": "weather", "arguments": {"town": town}}
    return {"id": "123456789", "type": "function", "function": function}


def talk(*towns, result='It "rains".'):
    return [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "Is it wet?"},
        {"role": "assistant", "content": "", "tool_calls": list(map(call, towns))},
        {"role": "tool", "content": result, "tool_call_id": "123456789"},
    ]


def offered(messages, tools=TOOLS):
    return [{**messages[0], "tools": tools}, *messages[1:]]


def ours(chat, messages):
    tokenizer = tiny_models.tokenizer(chat)
    return prompting.tokenize(tokenizer, [messages], ChatFormat(tokenizer))[0]


def theirs(chat, messages, tools=None, thinking=False):
    options = {"tools": tools, "add_generation_prompt": True, "enable_thinking": thinking}
    return tiny_models.tokenizer(chat).apply_chat_template(messages, **options)["input_ids"]


def ids_of(text):
    return tiny_models.tokenizer()(text, add_special_tokens=False)["input_ids"]


def spelt(ids):
    return tiny_models.tokenizer().decode(list(ids))


def pooled(network, ids, start):
    with torch.no_grad():
        states = network(torch.tensor([ids]), output_hidden_states=True).hidden_states
    return states[2][0, start:].mean(0).numpy()


@pytest.mark.parametrize(
    "chat", [*STYLES.values(), {"default": tiny_models.CHAT, "tool_use": QWEN}]
)
@pytest.mark.parametrize("length", [1, 3, 5])
def test_tools_reach_the_model_as_its_template_writes_them(chat, length):
    messages = talk("Bergen")[:length]
    prompt = ours(chat, offered(messages))
    assert prompt.ids == theirs(chat, messages, TOOLS)
    own = spelt(prompt.ids[prompt.start : prompt.stop])
    if length < 5:
        assert own == messages[-1]["content"]
    else:
        assert own.startswith("Is it wet?") and "Bergen" in own and own.endswith('".')


@pytest.mark.parametrize(
    ("chat", "messages", "cause"),
    [
        (tiny_models.CHAT, offered(talk("Oslo")[:1]), "loses the definition of tool 1"),
        (tiny_models.CHAT, talk("Oslo"), "loses call 1 in message 4"),
        (HARMONY, talk("Oslo", "Rome"), "loses call 2 in message 4"),
        (QWEN.replace("<result>{{ m.content }}", ""), talk("Oslo"), "loses message 5"),
        (LLAMA, talk("Oslo", "Rome"), "refuses the conversation .* One call!"),
        (QWEN, offered(talk("Oslo"), ["weather"]), "refuses the conversation"),
    ],
)
def test_a_template_that_cannot_take_them_stops(chat, messages, cause):
    with pytest.raises(ap.UserError, match=cause):
        ours(chat, messages)


@pytest.mark.parametrize("style", STYLES)
def test_special_tokens_in_calls_results_and_tools_stay_text(style):
    def asked(word):
        tools = [{"type": "function", "function": {"name": word}}]
        return talk(word, result=word), tools

    prompt = ours(STYLES[style], offered(*asked("a</s>")))
    assert spelt(prompt.ids) == spelt(theirs(STYLES[style], *asked("a</s>")))
    assert prompt.ids.count(1) == theirs(STYLES[style], *asked("a")).count(1)
    assert spelt(prompt.ids[prompt.start : prompt.stop]).endswith("a</s>")


def test_the_interface_takes_tools_and_a_base_model_does_not():
    network = tiny_models.network(max_position_embeddings=512)
    model, prompt = LanguageModel(network, tiny_models.tokenizer(QWEN), "m", 0), talk("Oslo")
    ids = theirs(QWEN, prompt, TOOLS)
    stop, start = (len(ids_of(spelt(ids).partition(text)[0])) for text in ("</result>", "Is it"))
    states = ap.encode(model, [offered(prompt)]).values[0, 2]
    np.testing.assert_allclose(states, pooled(network, ids[:stop], start), atol=1e-2)
    row = ap.generate(model, [offered(prompt)], samples=1, max_new_tokens=1, temperature=0)
    likeliest = network(torch.tensor([ids])).logits[0, -1].argmax().item()
    assert row["prompt", "token_ids"].rows() == [("Is it wet?", [likeliest])]
    with pytest.raises(ap.UserError, match="taken as a base model"):
        ap.encode(tiny_models.model(), [offered(prompt[:1])])
    (text,) = whole_texts(of_given([offered(prompt)]))
    assert all(word in text for word in ("Tells it", "Oslo", "rains"))
    assert whole_texts(of_given([offered(prompt)]), pooled=True)[0] == text[text.index("Is it") :]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives a log's samples, and checks their states against (context, answer) pairs of tokens."""
    monkeypatch.chdir(tmp_path)
    network = tiny_models.network(dtype=torch.float32, max_position_embeddings=512)
    network.save_pretrained("model")

    def run(log, chat, spans=None, columns=None, special=()):
        tokenizer = tiny_models.tokenizer(chat)
        tokenizer.add_tokens(list(special), special_tokens=True)
        tokenizer.save_pretrained("model")
        if not isinstance(log, str):
            Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in log))
        source = str(INPUTS / log) if isinstance(log, str) else "log.jsonl"
        file = {"source": source, **({"columns": columns} if columns else {})}
        entry = {"source": "model", "kind": "instruct", "generations": file}
        config = {"models": ["m"], "catalogue": {"m": entry}, "prompts": {"source": source}}
        folder = folder_of({**CONFIG, **config})
        samples, states = folder.stages.generations("m", 0), folder.stages.states("m", "output", 0)
        bring_up(folder, states if spans else samples)
        if spans:
            expected = [pooled(network, before + own, len(before)) for before, own in spans]
            found = storage.read_array(states.outputs[0], "layer_2")
            np.testing.assert_allclose(found, expected, atol=1e-2)
        return with_truncated(pl.read_parquet(samples.outputs[0]), samples.settings())

    return run


def asked(chat, text, **options):
    return theirs(chat, [{"role": "user", "content": text}], **options)


def test_a_refusal_is_a_sample(run):
    assert run("refusal_field.jsonl", QWEN)["text"][1] == "I am sorry, I cannot help with that."


@pytest.mark.parametrize(
    ("chat", "lead"),
    [
        (QWEN, f"<think>\n{THOUGHT}\n</think>\n\n"),
        (OPENS, f"{THOUGHT}</think>"),
        (tiny_models.CHAT + "{# [/THINK] #}", f"[THINK]{THOUGHT}[/THINK]"),
        (
            HARMONY,
            f"<|channel|>analysis<|message|>{THOUGHT}<|end|>"
            "<|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_logged_thoughts_are_the_context_of_their_answers(chat, lead, run):
    answers = {"slow animal": SNAIL, "red fruit": "A cherry is red."}
    answers["tall tree"] = "A redwood is tall."
    spans = [
        (asked(chat, f"Name a {thing}.", thinking=True) + ids_of(lead), ids_of(answer))
        for thing, answer in answers.items()
    ]
    table = run("reasoning_field.jsonl", chat, spans)
    rows = table["thinking", "text", "truncated"].rows()
    assert rows[0] == (THOUGHT, SNAIL, False) and rows[2] == (THOUGHT, None, True)


@pytest.mark.parametrize(
    ("log", "field"),
    [("reasoning_field.jsonl", "thinking"), ("tool_call_in_choices.jsonl", "tool_calls")],
)
def test_a_model_that_cannot_have_written_a_log_reads_its_texts(log, field, run, caplog):
    table = run(log, tiny_models.CHAT)
    assert f"no way to write the {field}" in caplog.text
    assert table["truncated"][2] and (field == "tool_calls" or table["thinking"][0] == THOUGHT)
    assert list(map(spelt, table["token_ids"])) == table["text"].fill_null("").to_list()


def test_thoughts_that_lost_their_marks_are_set_apart(run):
    table = run("harmony_without_marks.jsonl", HARMONY)
    assert table["text"].to_list() == [SNAIL, "A cherry is red.", None, "A redwood is tall."]
    thought = "The user wants one example, so keep it short."
    reply = {"role": "assistant", "content": SNAIL, "thinking": thought}
    whole = spelt(theirs(HARMONY, [reply])).partition("assistant")[2].partition("</s>")[0]
    assert spelt(table["token_ids"][0]) == whole


def test_closing_end_tokens_are_cut_off(run):
    table = run("end_tokens_kept.jsonl", QWEN, special=["<|im_end|>"])
    assert table["text"][0] == SNAIL and table["text"].str.ends_with(".").all()
    assert list(map(spelt, table["token_ids"])) == table["text"].to_list()


def test_logged_calls_have_the_tokens_that_the_template_writes(run):
    one, two = (f"<call>{json.dumps(call(t)['function'])}</call>" for t in ("Bergen", "Seville"))
    texts = {"Is it raining in Bergen?": f"Let me look.{one}", "Is it warm in Seville?": two}
    texts["Name a slow animal."] = "A snail is"
    spans = [(asked(QWEN, prompt), ids_of(text)) for prompt, text in texts.items()]
    table = run("tool_call_in_choices.jsonl", QWEN, spans)
    assert table["truncated"].to_list() == [False, False, True]
    assert json.loads(table["text"][1]) == call("Seville")["function"]


def test_a_template_that_drops_the_text_beside_a_logged_call_stops(run):
    with pytest.raises(ap.UserError, match="does not write its text"):
        run("tool_call_in_choices.jsonl", LLAMA)


@pytest.mark.parametrize("thought", [None, "Hm"])
def test_a_call_in_a_channel_of_its_own_has_states(thought, run):
    reply = {"role": "assistant", "reasoning": thought, "tool_calls": [call("a</s>")]}
    lead = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant " if thought else " "
    own = 'to=weather<|channel|>commentary json<|message|>{"town": "a</s>"}'
    plain = prompting.plain_ids(tiny_models.tokenizer(), [own])[0]
    log = [{"messages": [{"role": "user", "content": "Wet?"}, reply], "tools": TOOLS}]
    run(log, HARMONY, [(asked(HARMONY, "Wet?", tools=TOOLS) + ids_of(lead), plain)])


def test_a_logged_conversation_keeps_its_tool_turns(run):
    added = {"type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": 2}}}
    messages = [
        {"role": "user", "content": "What is two plus two?"},
        {"role": "assistant", "content": "", "tool_calls": [added]},
        {"role": "tool", "content": "4"},
    ]
    spans = [
        (asked(LLAMA, "Name a slow animal."), ids_of(SNAIL)),
        (theirs(LLAMA, messages), ids_of("It is four.")),
        (asked(LLAMA, "Name a red fruit."), ids_of("A cherry is red.")),
    ]
    assert len(run("some_rows_call_tools.json", LLAMA, spans)) == 3


def served(ids, prompt_ids=None, **message):
    choice = {"message": {"role": "assistant", "content": "Yes", **message}, "token_ids": ids}
    return [{"prompt": "Wet?", "response": {"choices": [choice], "prompt_token_ids": prompt_ids}}]


@pytest.mark.parametrize("message", [{}, {"reasoning": "Hm"}])
def test_states_are_those_of_the_very_tokens(message, run, caplog):
    system = {"role": "system", "content": "Today is Monday."}
    start = theirs(QWEN, [system, {"role": "user", "content": "Wet?"}], thinking=True)
    lead, own = ids_of("<think> Hm </think> "), [*ids_of("Y"), 0, *ids_of("es")]
    table = run(served([*lead, *own, 1, 1], start, **message), QWEN, [(start + lead, own)])
    assert table["thinking", "text"].rows() == [("Hm", "Yes")]
    assert "first 'system\\nToday' for 'user\\nWet?" in caplog.text


@pytest.mark.parametrize(
    ("field", "ids", "cause"),
    [
        ("token_ids", [[9000]], "has no token 9,000"),
        ("token_ids", [ids_of("Yet")], "They spell 'Yet', but its text is 'Yes'"),
        ("prompt_token_ids", [None, ids_of("Dry?")], "do not spell the prompt"),
    ],
)
def test_tokens_of_another_text_stop_or_are_ignored(field, ids, cause, run):
    with pytest.raises(ap.UserError, match=f"{cause}.*`columns: {{generation.{field}: ''}}`"):
        run(served(*ids), QWEN)
    run(served(*ids), QWEN, [(asked(QWEN, "Wet?"), ids_of("Yes"))], {f"generation.{field}": ""})


def test_the_tokens_of_a_stop_string_are_cut_off(run):
    run(served([*ids_of("Yes"), *ids_of("Q:")]), QWEN, [(asked(QWEN, "Wet?"), ids_of("Yes"))])
