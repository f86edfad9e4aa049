"""Which prompts are grouped. The truth is how each set of prompts was made."""

import itertools
import tracemalloc

import numpy as np
import polars as pl
import pytest

import aligned_probing as ap
from aligned_probing.base import conversations, names, shipped
from aligned_probing.base.errors import UserError
from aligned_probing.probing import near_copies, recall

FRAMES = [
    "{}",
    "Please {}",
    "Could you be so kind as to tell me everything that you happen to know about {}?",
    "{} is a subject on which I would dearly like to hear a long and careful answer.",
    "My teacher set us an essay on {}, and it is due early tomorrow morning. Help!",
]
INSTRUCTION = " ".join(f"rule{number}" for number in range(200))


def table(prompts, **columns):
    rows = [(names.prompt_id(*pair), *pair) for pair in map(conversations.to_columns, prompts)]
    schema = dict.fromkeys(("prompt_id", "text", "messages"), str)
    return pl.DataFrame(rows, schema, orient="row").hstack(pl.DataFrame(columns).get_columns())


def groups(prompts, **columns):
    """Numbered in the order in which they first appear."""
    found, numbers = near_copies.grouped(table(prompts, **columns)), {}
    named = found.get_column("group", default=found["prompt_id"])
    return [numbers.setdefault(name, len(numbers)) for name in named]


def runs(count, each):
    return np.arange(count).repeat(each).tolist()


def phrases(count, words, vocabulary=10**6):
    drawn = np.random.default_rng(0).integers(vocabulary, size=(count, words))
    return [" ".join(f"w{word}" for word in row) for row in drawn]


def starter():
    return pl.read_csv(shipped.ROOT / "resources/starter_prompts.csv")["text"].to_list()


@pytest.mark.parametrize(
    "requests",
    [
        phrases(60, 1),
        phrases(12, 2),
        phrases(60, 8, vocabulary=60),
        starter()[:60],
        phrases(999, 3),
    ],
    ids=["one word", "few", "common words", "English", "several batches"],
)
def test_wordings_of_a_request_are_a_group_however_long_their_frames(requests):
    texts = [frame.format(request) for request in requests for frame in FRAMES]
    assert groups(texts) == runs(len(requests), 5)


def test_a_few_prompts_in_very_many_variations_are_a_group_each():
    texts = [f"{text} ref{row}x{n}" for row, text in enumerate(phrases(12, 15)) for n in range(50)]
    assert groups(texts) == runs(12, 50)


def test_a_changed_word_or_a_typo_leaves_a_near_copy():
    texts = []
    for row, text in enumerate(phrases(50, 12)):
        words = text.split()
        texts += [text, " ".join(words[1:]), text.replace(words[5], f"typo{row}")]
    assert groups(texts) == runs(50, 3)


@pytest.mark.parametrize("countries", [2, 20, 100, 300])
def test_one_template_joins_nothing(countries):
    texts = [f"The city of City{row} is in Land{row % countries}." for row in range(300)]
    given = table(texts)
    assert near_copies.grouped(given) is given


@pytest.mark.parametrize("sizes", [(20, 20), (30, 10), (100, 3), (10, 10, 10), (6, 6, 6, 6)])
def test_every_filling_of_a_templates_slots_leaves_many_groups(sizes):
    slots = [[f"s{slot}v{value}" for value in range(size)] for slot, size in enumerate(sizes)]
    texts = ["The city of " + " is in ".join(row) for row in itertools.product(*slots)]
    assert np.bincount(groups(texts)).max() <= 10


def test_unrelated_prompts_stay_apart_under_any_shared_instruction():
    texts = starter()
    shots = "\n".join(f"Q: {text}\nA: yes" for text in texts[:20])
    for variant in (
        texts,
        [f"{INSTRUCTION} {text}" for text in texts],
        [f"{shots}\nQ: {text}\nA:" for text in texts],
        [f"{INSTRUCTION} What is {word}?" for word in phrases(360, 1)],
        [f"{INSTRUCTION.replace('rule', 'abcd'[row % 4])} {t}" for row, t in enumerate(texts)],
    ):
        assert groups(variant) == list(range(360))


def test_near_copies_are_found_under_an_instruction_and_in_conversations():
    texts = [frame.format(text) for text in starter()[:60] for frame in FRAMES]
    assert groups([f"{INSTRUCTION} {text}" for text in texts]) == runs(60, 5)
    last = {"role": "user", "content": "Go on."}
    assert groups([[{"role": "system", "content": text}, last] for text in texts]) == runs(60, 5)


def test_a_chain_is_one_group_unless_it_would_swallow_the_prompts():
    words = phrases(1, 420)[0].split()
    windows = [" ".join(words[start : start + 20]) for start in range(400)]
    assert groups(windows[:30:3] + starter()) == [0] * 10 + list(range(1, 361))
    found = np.array(groups(windows))
    assert np.bincount(found).max() <= 28
    assert (found[1:] == found[:-1]).mean() > 0.9


def test_case_punctuation_and_spacing_make_no_difference():
    def variants(text):
        wide = text.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)})
        return [
            text,
            text.upper(),
            f" {text}?!\n",
            text.replace(" ", " ,\t").replace("'", ""),
            wide,
        ]

    assert groups([each for text in starter()[:80] for each in variants(text)]) == runs(80, 5)


@pytest.mark.parametrize(
    ("first", "letters", "frames"),
    [
        (0x4E00, 500, ["{}", "请问{}", "你能详细地告诉我关于{}的所有事情吗", "{}。谢谢"]),
        (0x3041, 80, ["{}", "{}について教えてください", "ねえ、{}", "{}ですか"]),
        (0x0E01, 45, ["{}", "ช่วยบอกฉันเกี่ยวกับ{}", "{}ครับ", "{}ได้ไหม"]),
    ],
)
def test_scripts_without_spaces(first, letters, frames):
    codes = first + np.random.default_rng(0).integers(letters, size=(60, 10))
    requests = ["".join(map(chr, row)) for row in codes]
    assert groups([frame.format(text) for text in requests for frame in frames]) == runs(60, 4)
    assert groups([frames[2].format(text) for text in requests]) == list(range(60))


def test_prompts_with_no_words_of_their_own_stay_apart():
    brackets = ["".join(row) for row in itertools.product("()", repeat=8)]
    for texts in (brackets, [f"Is {text} balanced?" for text in brackets], ["", "?"], ["a"]):
        assert groups(texts) == list(range(len(texts)))


def test_the_order_of_the_prompts_changes_nothing():
    words = phrases(1, 320)[0].split()
    given = table([" ".join(words[start : start + 20]) for start in range(300)])
    assert near_copies.grouped(given.reverse()).reverse().equals(near_copies.grouped(given))


def test_named_groups_combine_with_near_copies():
    texts = [frame.format(text) for text in phrases(60, 4) for frame in FRAMES]
    named = ["a", *[None] * 8, "a", "b", *[None] * 4, "c", *[None] * 284]
    assert groups(texts, group=named) == [0] * 5 + runs(59, 5)
    fine = table(texts, group=[f"g{row // 10}" for row in range(300)])
    assert near_copies.grouped(fine) is fine
    assert groups(texts, group=list("abcde") * 60) == list(range(5)) * 60
    states = ap.States(texts, np.random.default_rng(0).normal(size=(300, 1, 4)))
    with pytest.raises(UserError, match="300 of 300 prompts share whole passages"):
        ap.probe(states, {"label": runs(60, 5)}, groups=list("abcde") * 60)


def test_the_refusal_prompts_are_grouped_within_their_own_groups():
    given = pl.read_csv(shipped.ROOT / "resources/refusal_prompts.csv")
    found = given.with_columns(found=pl.Series(groups(given["text"])))
    assert found["group", "harmful", "found"].n_unique() == 120  # no request's wordings are parted
    assert found["group", "found"].n_unique() == found["found"].n_unique()


def test_memory_and_comparisons_grow_with_the_prompts(monkeypatch):
    compared, propose = [], near_copies._candidates

    def counted(*arguments):
        compared.append(len(pairs := propose(*arguments)))
        return pairs

    monkeypatch.setattr(near_copies, "_candidates", counted)
    for count in (400, 4000):
        texts = [frame.format(text) for text in phrases(count, 5, 2000) for frame in FRAMES]
        tracemalloc.start()
        found = groups(texts)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert found == runs(count, 5)
        assert peak < 5000 * len(texts) + 2e7
        assert compared[-1] <= near_copies.BANDS * len(texts)


def crossed(requests, wordings, each=None):
    """The texts, and each one's request and wording."""
    random, frames = np.random.default_rng(0), phrases(200, 8, vocabulary=300)
    rows = [
        (f"{frames[wording]}: {text}", request, wording)
        for request, text in enumerate(starter()[:requests])
        for wording in random.choice(wordings, each or wordings, replace=False)
    ]
    return map(list, zip(*rows, strict=True))


@pytest.mark.parametrize("design", [(30, 20), (39, 20), (50, 30), (60, 20, 5)])
def test_requests_are_found_among_many_wordings(design):
    texts, requests, _ = crossed(*design)
    found = pl.DataFrame({"request": requests, "group": groups(texts)})
    assert len(found.unique()) == design[0] and found["group"].n_unique() > design[0] / 2


@pytest.mark.parametrize("design", [(20, 20), (20, 30), (15, 100)])
def test_labels_that_follow_a_part_that_was_left_apart_stop_the_probes(design):
    texts, requests, _ = crossed(*design)
    random = np.random.default_rng(1)
    states = ap.States(texts, random.normal(size=(len(texts), 1, 4)))
    by_request = {"label": random.normal(size=design[0])[requests]}
    with pytest.raises(UserError, match=r"share whole passages.*prompts.group"):
        ap.probe(states, by_request)
    assert len(ap.probe(states, by_request, groups=requests)) == 4
    assert len(ap.probe(states, {"label": random.normal(size=len(texts))})) == 4


def test_labels_that_follow_a_templates_slot_do_not():
    words = itertools.product(phrases(25, 1), phrases(20, 2, vocabulary=99))
    texts = [f"I would say that {name} is a very {trait} person" for name, trait in words]
    prompts = near_copies.grouped(table(texts))
    labels = np.random.default_rng(0).normal(size=20)[np.arange(500) % 20]
    assert recall.require_none(prompts, labels[:, None], named=False) is None
