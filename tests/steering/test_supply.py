"""The texts that an erasure is fitted on."""

import json
from contextlib import chdir

import numpy as np
import polars as pl
import pytest
from in_process import plan
from studies import CONFIG, Folder, prompt_texts

from aligned_probing.probing import near_copies
from aligned_probing.studies.steering.parts import shares, with_units

TEXTS = prompt_texts(300)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with chdir(Folder.create(tmp_path_factory.mktemp("supply")).path):
        yield


def usable(rows):
    rows = rows.filter(~pl.col("text").str.ends_with("too long"))
    return (
        rows if "label" in rows else rows.with_columns(label=pl.col("text").str.len_chars() * 1.0)
    )


def supplied(rows, wanted, **prompts):
    """The texts, and those of the study's prompts that are not for fitting."""
    with open("rows.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    settings = {**CONFIG, "studies": {"steering": {"model": "base"}}}
    stage = plan(settings | {"prompts": {"source": "rows.jsonl", **prompts}}).steering()
    filed = stage.supply.filed()
    chosen = filed.join(stage.chosen.choose()[0], "prompt_id", "semi")
    chosen = with_units(chosen, near_copies.grouped(chosen))
    found = stage.supply.texts(
        wanted,
        chosen,
        "vowels",
        usable,
        lambda count: pl.Series([f" sample {n // 2}" for n in range(min(count, 100))]),
    )
    return found, chosen.filter(shares(chosen["unit"]) != "fit")["text"], stage


def sources(table):
    return table.group_by("source", maintain_order=True).len().rows()


def test_each_source_is_used_up_first_and_what_lacks_is_said():
    rows = [{"prompt": text, "continuation": f" after {text}"} for text in TEXTS]
    found, held_out, stage = supplied(rows, 1000, sample=50)
    count = stage.supply.count("vowels", 0) // 2
    assert 100 < count < 140
    assert sources(found) == [("prompts", count), ("human continuations", count), ("samples", 50)]
    assert set(held_out).isdisjoint(found["text"].str.strip_prefix("after "))
    assert (found["label"] == found["text"].str.len_chars()).all()
    assert sources(supplied(rows, count + 7, sample=50)[0])[1:] == [("human continuations", 7)]
    assert not stage.remarks()
    # 192 are wanted, and the 20 prompts that the study has to fit on have 3 samples each.
    stage = supplied([{"prompt": text} for text in TEXTS], 1, sample=50)[2]
    assert f"about {192 - count - 60} are lacking" in stage.remarks()[0]


def test_texts_that_are_of_no_use_are_replaced():
    rows = [
        {"prompt": text + " too long" * bool(n % 10)} for n, text in enumerate(prompt_texts(3000))
    ]
    assert sources(supplied(rows, 90, sample=50)[0]) == [("prompts", 90)]
    (_, count), samples = sources(supplied(rows[:300], 55, sample=50)[0])
    assert samples == ("samples", 55 - count)  # although each is written twice


def test_they_stay_the_same_in_a_larger_study():
    rows = [{"prompt": text} for text in TEXTS]
    assert supplied(rows, 80, sample=30)[0].equals(supplied(rows, 80, sample=200)[0])


def test_a_files_own_scores_are_the_labels_and_a_gap_is_no_label():
    rows = [
        {
            "prompt": {"text": text, "vowels": n % 3 or None},
            "continuation": {"text": f"c{n}", "vowels": n},
        }
        for n, text in enumerate(TEXTS)
    ]
    found = supplied(rows, 1000, scores="file")[0]
    prompts, human = found.partition_by("source")
    labels = np.array([TEXTS.index(text) % 3 for text in prompts["text"]])
    assert labels.min() == 1
    np.testing.assert_allclose(prompts["label"], labels)
    numbers = human["text"].str.slice(1).cast(int)
    np.testing.assert_allclose(human["label"], numbers)


@pytest.mark.parametrize(("named", "sample"), [(False, 150), (False, 12), (True, 150)])
def test_none_is_of_a_held_out_prompts_group_or_a_near_copy_of_it(named, sample):
    """So small a sample has no near-copies of its own."""
    family = {text + end: text for text in TEXTS[:100] for end in ("", "!", " ?")}
    rows = [{"prompt": text, "family": TEXTS.index(first)} for text, first in family.items()]
    found, held_out, _ = supplied(rows, 300, sample=sample, **{"group": "family"} if named else {})
    own = found.filter(source="prompts")["text"]
    assert len(own) > 50 and set(map(family.get, own)).isdisjoint(map(family.get, held_out))
