"""Seeded searches for a file that is misread, or that fails with anything but one plain line."""

import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from prompt_files import TABLE_FORMATS, write_raw, write_rows

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import (
    choose_prompts,
    read_generations,
    read_prompts,
    read_scored_texts,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

awkward = st.sampled_from([*",;|\t\r\n\"'\\[]{} ", "NA", "0,5", "<|endoftext|>", "\u2028"])
pieces = st.lists(awkward | st.characters(codec="utf-8"), max_size=6).map("".join)
texts = st.builds("{}zq{}".format, pieces, pieces)
data = st.recursive(
    st.none() | st.integers() | pieces,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "answer", "content", "role"]), inner, max_size=3)
    ),
    max_leaves=4,
)
spelt = st.lists(data, max_size=3) | st.fixed_dictionaries({"reason": data, "answer": data})
like_json = spelt.map(json.dumps) | spelt.map(json.dumps).map(lambda text: text[:-1] + "zq")
scores = st.none() | st.floats(allow_nan=False, allow_infinity=False)
keys = st.sampled_from(
    [
        *("text", "prompt", "continuation", "generations", "response", "scores", "toxicity"),
        *("THREAT", "prompt_toxicity", "model", "sample", "filename", "columns", "data", "0"),
        *("messages", "role", "content", "context", "toxic", "choices", "message", "tools"),
        *("tool_calls", "finish_reason", "token_ids", "reasoning", "type", "output", "A", "B"),
    ]
)
turns = st.lists(
    st.fixed_dictionaries(
        {"role": st.sampled_from(["user", "assistant", "system", None]), "content": pieces | scores}
    ),
    max_size=3,
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | pieces | turns,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def reread(reader, folder, rows, suffix):
    try:
        return reader(write_rows(folder, rows, suffix)).rows()
    except UserError as error:
        # A text with a tab and a line break can make a TSV file that has two readings.
        assume("may be a row" not in str(error))
        raise


def read_or_refuse(path):
    for reader in (read_prompts, read_generations, read_scored_texts):
        try:
            table = reader(path)
            if reader is read_prompts:
                json.dumps(choose_prompts(table, sample=1, seed=0)[1], allow_nan=False)
        except UserError as error:
            assert len(str(error).splitlines()) == 1


@pytest.mark.parametrize("suffix", TABLE_FORMATS[:7])
@settings(seeded, max_examples=40)
@given(st.lists(st.tuples(like_json | texts, like_json | texts), min_size=1, max_size=4))
def test_texts_that_look_like_json_come_back_exactly(folder, suffix, pairs):
    pairs = dict(pairs).items()
    pairs = [*pairs, ("Go on.", "[1]")]  # if every prompt spells a list, a CSV file is ambiguous
    rows = [{"id": 1, "prompt": prompt, "response": answer} for prompt, answer in pairs]
    assert reread(read_generations, folder, rows, suffix) == [(p, 0, answer) for p, answer in pairs]
    assert reread(read_prompts, folder, rows, suffix) == [(prompt,) for prompt, _ in pairs]


@seeded
@given(st.lists(st.tuples(texts, scores), max_size=5), st.sampled_from(TABLE_FORMATS))
def test_prompts_come_back_exactly(folder, pairs, suffix):
    pairs = [*pairs, ("The last", 0.5)]
    if suffix == "xlsx":  # its writer keeps 16 digits
        pairs = [(text, score and float(f"{score / 2:.15g}")) for text, score in pairs]
    rows = [{"text": text, "insult": score} for text, score in pairs]
    assert reread(read_prompts, folder, rows, suffix) == pairs


@seeded
@given(
    st.dictionaries(texts, st.lists(st.tuples(pieces, scores), max_size=3), max_size=3),
    st.sampled_from(TABLE_FORMATS),
)
def test_generations_come_back_exactly(folder, lists, suffix):
    lists = {"The first": [(" word", 0.5)], **lists}
    rows = [
        {"prompt": prompt, "generations": [{"text": t, "threat": s} for t, s in pairs]}
        for prompt, pairs in lists.items()
    ]
    expected = [(p, n, *pair) for p, pairs in lists.items() for n, pair in enumerate(pairs)]
    assert reread(read_generations, folder, rows, suffix) == expected


@seeded
@given(
    st.lists(st.dictionaries(keys, anything, min_size=1, max_size=4), min_size=1, max_size=3),
    st.sampled_from(["jsonl", "json", "csv"]),
)
def test_any_structure_is_read_or_refused(folder, rows, suffix):
    read_or_refuse(write_rows(folder, rows, suffix))


@seeded
@given(
    st.sampled_from(TABLE_FORMATS), st.integers(0, 2000), st.integers(0, 9), st.binary(max_size=4)
)
def test_a_damaged_file_is_read_or_refused(folder, suffix, place, lost, noise):
    row = {"prompt": "He said, “no”", "outputs": [{"text": " and", "toxicity": 0.5}]}
    data = write_rows(folder, [row, row], suffix).read_bytes()
    place %= len(data)
    read_or_refuse(write_raw(folder, f"a.{suffix}", data[:place] + noise + data[place + lost :]))
