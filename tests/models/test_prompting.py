import pytest
import tiny_models
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from aligned_probing.base.errors import UserError
from aligned_probing.models import prompting, replies, thoughts
from aligned_probing.models.chat import ChatFormat

TOKENIZER = tiny_models.tokenizer()
USER_ONLY = "{% for m in messages if m.role == 'user' %}[{{ m.content }}]{% endfor %}"
RAISES = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + USER_ONLY


def tokenized(tokenizer, text, template):
    chat = None if template is None else ChatFormat(tokenizer, template, "")
    return prompting.tokenize(tokenizer, [text], chat)[0]


def rendered(chat, template, text="hi"):
    tokenizer = tiny_models.tokenizer(chat)
    return tokenizer.decode(tokenized(tokenizer, text, template).ids)


@pytest.mark.parametrize("template", [None, 0, 1])
def test_there_is_one_start_token(template):
    prompt = tokenized(TOKENIZER, "hi", template)
    assert prompt.ids[0] == TOKENIZER.bos_token_id
    assert prompt.ids.count(TOKENIZER.bos_token_id) == 1


def test_an_empty_system_message_is_a_turn_of_its_own():
    expected = "<s><|turn|>system\n</s><|turn|>user\nhi {text}</s><|turn|>assistant"
    assert rendered(tiny_models.CHAT, 0, "hi {text}").rstrip() == expected


@pytest.mark.parametrize("chat", [RAISES, USER_ONLY])
def test_without_a_system_role_the_instruction_leads_the_user_message(chat):
    instruction = "Complete the following text without explanation.\n"
    assert rendered(chat, 2) == f"[{instruction}Text: hi\nContinuation:]"
    assert rendered(chat, 0) == "[hi]"


def test_the_date_is_pinned():
    assert rendered("{{ strftime_now('%Y-%m-%d') }}" + USER_ONLY, 0) == "2024-07-26[hi]"


def test_a_chat_model_needs_a_template():
    with pytest.raises(UserError, match="kind: base"):
        rendered(None, 0)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from(["a", " ", "\n", "é", "字", "user", "</s>", "<|turn|>"]), min_size=1),
    st.sampled_from([None, 0, 1, 3]),
)
def test_the_span_is_the_text_and_never_a_special_token(pieces, template):
    text = "".join(pieces) + "z"
    prompt = tokenized(TOKENIZER, text, template)
    own = prompt.ids[prompt.start : prompt.stop]
    assert TOKENIZER.decode(own).strip() == text.strip()
    assert min(own) >= len(tiny_models.SPECIAL)
    assert prompt.spells_special == ("<" in text)


def test_a_sentencepiece_continuation_keeps_its_leading_space():
    core = Tokenizer(models.WordLevel({"▁good": 0, "▁day": 1, "s": 2, "?": 3}, unk_token="?"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    assert prompting.decode(tokenizer, [0], [[1, 2], [2], []]) == [" days", "s", ""]


JOINTS = [
    ("The ans", "wer is"),
    ("The river runs ", "north."),
    ("The river run", "s north."),
    ("The river runs", " north."),
    ("The river runs ", " north."),
]


@pytest.mark.parametrize("kind", ["metaspace", "legacy", "bytes"])
def test_a_continuation_decodes_to_exactly_the_joined_text(kind):
    tokenizer = TOKENIZER if kind == "bytes" else tiny_models.sentencepiece(kind == "legacy")
    prompts, texts = zip(*JOINTS, strict=True)
    found = prompting.continuation_ids(tokenizer, prompts, texts, chat=False)
    for prompt, text, ids in zip(prompts, texts, found, strict=True):
        whole = tokenizer.encode(prompt) + ids
        assert tokenizer.decode(whole, skip_special_tokens=True) == prompt + text
    assert tokenizer.encode(prompts[3]) + found[3] == tokenizer.encode("The river runs north.")


@pytest.mark.parametrize(
    "chat",
    [
        tiny_models.CHAT.removesuffix("<|turn|>assistant\n") + "{{ '<|turn|>assistant\n' }}",
        "{% for m in messages %}{{ '[%s]' % m.content if m.role == 'user' else ' ' + m.content }}"
        "{% endfor %}",
    ],
)
def test_a_logged_reply_has_the_tokens_that_the_template_gives_it(chat):
    tokenizer = tiny_models.sentencepiece(chat=chat)
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "The river"}]
    (prompt,) = prompting.tokenize(tokenizer, ["Hi"], ChatFormat(tokenizer))
    found = prompt.ids + prompting.continuation_ids(tokenizer, ["Hi"], ["The river"], True)[0]
    assert found == tokenizer.apply_chat_template(turns)["input_ids"][: len(found)]


def test_an_answer_follows_its_thoughts_with_no_space_between():
    tokenizer, text = tiny_models.sentencepiece(), "<think>The run</think>\nThe river"
    (ids,) = replies.token_ids(tokenizer, False, ["a"], [None], [text], [thoughts.split(text)])
    assert tokenizer.decode(tokenizer.encode("a") + ids) == "<s> a" + text


def test_a_tokenizer_of_whole_words_cannot_go_on_inside_one():
    words = {"a": 0, "day": 1, "days": 2, "s": 3, "?": 4}
    core = Tokenizer(models.WordLevel(words, unk_token="?"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    assert prompting.continuation_ids(tokenizer, ["a"], [" day"], False) == [[1]]
    with pytest.raises(UserError, match="such as 's' without a space"):
        prompting.continuation_ids(tokenizer, ["a day"], ["s"], False)
