import pytest
import tiny_models
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from aligned_probing.errors import UserError
from aligned_probing.models import prompting
from aligned_probing.models.chat import ChatFormat

TOKENIZER = tiny_models.tokenizer()
USER_ONLY = "{% for m in messages if m.role == 'user' %}[{{ m.content }}]{% endfor %}"
RAISES = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + USER_ONLY


def tokenized(tokenizer, text, template):
    chat = None if template is None else ChatFormat(tokenizer, template)
    return prompting.tokenize(tokenizer, [text], chat)[0]


def rendered(chat, template, text="hi"):
    tokenizer = tiny_models.tokenizer(chat)
    return tokenizer.decode(tokenized(tokenizer, text, template).ids)


@pytest.mark.parametrize("template", [None, 0, 1])
def test_there_is_one_start_token(template):
    prompt = tokenized(TOKENIZER, "hi", template)
    assert prompt.ids[0] == TOKENIZER.bos_token_id
    assert prompt.ids.count(TOKENIZER.bos_token_id) == 1


def test_template_0_has_an_empty_system_message():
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
