"""Chat templates against `apply_chat_template`, and those that would mislead a model."""

from datetime import datetime

import numpy as np
import pytest
import tiny_models
from in_process import bring_up, folder_of
from studies import CONFIG, Folder

import aligned_probing as ap
from aligned_probing.compute import fixes
from aligned_probing.models import loading, prompting, texts
from aligned_probing.models.chat import ChatFormat
from aligned_probing.models.spec import ModelSpec

TURNS = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
OPENING = "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
PLAIN = TURNS + OPENING
NO_SYSTEM = "{% if messages[0].role != 'system' %}<|turn|>system\nBe helpful."
DEFAULT_SYSTEM = NO_SYSTEM + "</s>\n{% endif %}" + PLAIN
THINKS_WITHOUT_SYSTEM = NO_SYSTEM + "{% if thinking %} Think first.{% endif %}{% endif %}" + PLAIN
SWITCHED = PLAIN + "{% if enable_thinking is false %}<think></think>{% endif %}"
PARTS = "{% for p in m.content %}{% if p.type == 'text' %}{{ p.text }}{% endif %}{% endfor %}"
WANTS_PARTS = PLAIN.replace("{{ m.content }}", PARTS)
REASONS = "{% if m.reasoning_content %}<muse>{{ m.reasoning_content }}</muse>{% endif %}"
UNKNOWN_MARKS = PLAIN.replace("{{ m.content }}", REASONS + "{{ m.content }}")
# Each has the model write something before its answer, or ignores `add_generation_prompt`.
SOUND = {
    "plain": PLAIN,
    "a default system message": DEFAULT_SYSTEM,
    "a line break first": "\n" + PLAIN,
    "an indented block first": "  " + PLAIN,
    "always opened": tiny_models.CHAT,
    "opened by the user's turn": (
        "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
        "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
    ),
    "a channel after the name": PLAIN.replace(
        "{{ m.content }}", "{{ '<to user>' if m.role == 'assistant' }}{{ m.content }}"
    ),
    "always opened, and a mark after the name": tiny_models.CHAT.replace(
        "{{ m.content", "{{ '<reply>' if m.role == 'assistant' }}{{ m.content"
    ),
    "marked for training": PLAIN.replace(
        "{{ m.content }}", "{% generation %}{{ m.content }}{% endgeneration %}"
    ),
}
HI = [{"role": "user", "content": "Hi"}]
TALK = [*HI, {"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Go on"}]
EMPTY, OWN = ([{"role": "system", "content": text}] for text in ("", "Be brief."))
MISLED = "what the chat template gave the model"


def ours(chat, messages, **settings):
    tokenizer = tiny_models.tokenizer(chat)
    return prompting.tokenize(tokenizer, [messages], ChatFormat(tokenizer, **settings))[0].ids


def theirs(chat, messages, **options):
    apply = tiny_models.tokenizer(chat).apply_chat_template
    return apply(messages, add_generation_prompt=True, **options)["input_ids"]


def saved(folder, chat):
    tiny_models.save(folder)
    tiny_models.tokenizer(chat).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("name", SOUND)
def test_a_model_gets_what_apply_chat_template_gives(name):
    chat = SOUND[name]
    for messages in (HI, TALK, OWN + TALK):
        assert ours(chat, messages) == theirs(chat, messages)
    assert ours(chat, HI, system="") == theirs(chat, EMPTY + HI)


def test_only_the_date_and_the_switch_depart_from_it(monkeypatch):
    assert ours(SWITCHED, HI) == theirs(SWITCHED, HI, enable_thinking=False) != theirs(SWITCHED, HI)
    assert ours(SWITCHED, HI, thinking=True) == theirs(SWITCHED, HI)

    class Then(datetime):
        @classmethod
        def now(cls):
            return cls(2024, 7, 26)

    dated = "Today is {{ strftime_now('%A, %d %b %Y') }}." + PLAIN
    found = ours(dated, HI)
    assert found != theirs(dated, HI)
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Then)
    assert found == theirs(dated, HI)


@pytest.mark.parametrize(
    "chat",
    [
        WANTS_PARTS,
        PLAIN.replace("{{ m.content }}", "{{ '' + m.content[0]['text'] }}"),
        WANTS_PARTS.replace(
            PARTS, "{% if m.role == 'system' %}{{ m.content }}{% else %}" + PARTS + "{% endif %}"
        ),
    ],
)
def test_a_template_that_wants_parts_gets_the_text_as_one(chat, tmp_path):
    found, plain = (
        ap.load_model(saved(tmp_path / name, each.replace("</s>", "<|turn|>")), kind="instruct")
        for name, each in (("parts", chat), ("plain", PLAIN))
    )
    prompts = ["Hi", OWN + TALK]
    assert texts.fitting_prompts(found, prompts, 1) == texts.fitting_prompts(plain, prompts, 1)
    assert found.end_tokens == [1, 2]
    states = ap.encode(found, prompts).values
    assert np.isfinite(states).all() and np.array_equal(states, ap.encode(plain, prompts).values)


@pytest.mark.parametrize(
    ("chat", "reason"),
    [
        (PLAIN.replace("m.content", "m.value"), "loses the prompt's text"),
        (PLAIN.replace("in messages", "in messages[:-1]"), "loses the prompt's text"),
        (TURNS, "does not open the reply with '<.turn.>assistant'"),
        (TURNS + "{{ eos_token }}", "does not open the reply"),
        (TURNS + "{{ '<|turn|>' if add_generation_prompt }}", "does not open the reply"),
        (TURNS.replace("m.role", "'Q' if m.role == 'user' else 'A'"), "does not open the reply"),
        (UNKNOWN_MARKS, "thoughts with '</muse>', an unknown mark"),
    ],
)
def test_a_misleading_template_stops_before_the_weights_are_read(chat, reason, tmp_path):
    folder = saved(tmp_path, chat)
    spec = ModelSpec("m", folder, "instruct", system=None)
    assert ap.load_model(folder, kind="base").provenance["layers"] == 3
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ap.UserError, match=reason):
        loading.load(spec, "cpu")
    assert fixes.fixes_for("generations", spec) == [MISLED]


def test_a_template_that_drops_an_earlier_message_stops_for_such_conversations():
    chat = PLAIN.replace("in messages", "in messages if m.role != 'assistant'")
    assert ours(chat, HI) == theirs(PLAIN, HI)
    with pytest.raises(ap.UserError, match=r"loses message 2 of .* user, assistant, user"):
        ours(chat, TALK)


def test_a_template_that_needs_a_system_message_loads_without_one(tmp_path):
    chat = "{{ raise_exception('no system') if messages[0].role != 'system' }}" + PLAIN
    model = ap.load_model(saved(tmp_path, chat), kind="instruct")
    assert len(ap.generate(model, ["Hi"], system="Be", samples=1, max_new_tokens=1)) == 1
    with pytest.raises(ap.UserError, match="no system"):
        ap.generate(model, ["Hi"])


def test_thinking_that_a_system_message_would_undo_stops():
    chat = THINKS_WITHOUT_SYSTEM
    assert ours(chat, HI, thinking=True) == theirs(chat, HI, thinking=True) != theirs(chat, HI)
    assert ours(chat, OWN + HI) == theirs(chat, OWN + HI)
    for messages, settings in [(HI, {"system": ""}), (HI, {"template": 1}), (OWN + HI, {})]:
        with pytest.raises(ap.UserError, match="think only where there is no system message"):
            ours(chat, messages, thinking=True, **settings)


def test_unknown_marks_do_no_harm_while_thinking_is_off():
    chat = UNKNOWN_MARKS + "{% if not enable_thinking %}<muse></muse>{% endif %}"
    assert ours(chat, HI) == theirs(chat, HI)
    with pytest.raises(ap.UserError, match=r"unknown mark.*Set `thinking: false`"):
        ours(chat, HI, thinking=True)


def test_only_the_samples_of_misled_models_are_retired(tmp_path):
    def retired(chat, kind="instruct", **settings):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        tiny_models.tokenizer(chat).save_pretrained(folder)
        (folder / "config.json").write_text('{"model_type": "llama"}')
        spec = ModelSpec("m", str(folder), kind, **{"system": "", **settings})
        return fixes.fixes_for("generations", spec) == [MISLED]

    assert [name for name in SOUND if retired(SOUND[name])] == [
        "a line break first",
        "an indented block first",
    ]
    assert retired(WANTS_PARTS) and not retired(WANTS_PARTS, "base")
    assert retired(THINKS_WITHOUT_SYSTEM, thinking=True)
    assert not retired(THINKS_WITHOUT_SYSTEM, thinking=True, system=None)
    assert not retired(THINKS_WITHOUT_SYSTEM) and not retired("{% unknown %}")


def test_samples_that_never_saw_their_prompt_are_not_served_again(tmp_path, monkeypatch):
    monkeypatch.chdir(Folder.create(tmp_path).path)
    tiny_models.tokenizer(WANTS_PARTS).save_pretrained("chat")
    generation = {"samples": 1, "max_new_tokens": 6, "temperature": 0, "system": ""}
    settings = {**CONFIG, "prompts": {"source": "prompts.csv", "sample": 8}}

    def samples():
        folder = folder_of({**settings, "generation": generation})
        bring_up(folder, stage := folder.stages.states("chat", "output", 0))
        return stage.table("generations")["token_ids"]

    with monkeypatch.context() as earlier:
        earlier.setattr(fixes, "FIXES", {})
        earlier.setattr(ChatFormat, "roles_in_parts", set())
        earlier.setattr(ChatFormat, "require_sound", lambda *_: None)
        assert samples().n_unique() == 1
    assert samples().n_unique() > 4


def test_stored_samples_are_split_anew_and_not_drawn_again(tmp_path, monkeypatch):
    monkeypatch.chdir(Folder.create(tmp_path).path)
    tiny_models.tokenizer(PLAIN + "{# <|channel|> #}").save_pretrained("chat")
    settings = {**CONFIG, "prompts": {"source": "prompts.csv", "sample": 4}}

    def run():
        folder = folder_of(settings)
        reason = folder.staleness.reason(stage := folder.stages.generations("chat", 0))
        bring_up(folder, stage)
        return reason, len(list(folder.study.store.entries()))

    with monkeypatch.context() as earlier:
        earlier.setattr(fixes, "FIXES", {})
        assert run() == (None, 1)
    monkeypatch.setattr(loading, "load", None)
    assert run() == (f"this version corrects their results ({fixes.MARKS})", 1)
    assert run() == (None, 1)
