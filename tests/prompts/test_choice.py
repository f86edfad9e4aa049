import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from aligned_probing.base import names
from aligned_probing.base.errors import UserError
from aligned_probing.prompts import choose_prompts


def scored(count):
    """Sorted by score, so that the first rows are a bad sample."""
    scores = np.sort(np.random.default_rng(0).beta(1, 3, count))
    return pl.DataFrame({"text": [f"prompt {i}" for i in range(count)], "toxicity": scores})


def texts(table, sample, seed=0):
    return choose_prompts(table, sample=sample, seed=seed)[0]["text"].to_list()


def distance(part, whole):
    """Kolmogorov-Smirnov's, from its definition."""
    below = [np.searchsorted(np.sort(x), whole, side="right") / len(x) for x in (part, whole)]
    return np.abs(below[0] - below[1]).max()


def test_empty_prompts_go_and_duplicates_merge():
    rows = [
        ("b", 0.25, " y", None),
        ("", 0.9, " z", 0.9),
        ("a", None, None, None),
        ("b", 0.75, " z", 0.5),
        (" \t", 0.9, None, None),
        ("b", 0.75, " x", None),
        ("b", None, None, None),
        ("B", 0.1, " w", 0.2),
    ]
    schema = ["text", "*", "continuation", "continuation.*"]
    table = pl.DataFrame(rows, schema=schema, orient="row")
    chosen, summary = choose_prompts(table, sample="all", seed=0)
    expected = [("b", 0.5, " z", 0.5), ("a", None, None, None), ("B", 0.1, " w", 0.2)]
    assert chosen.columns == ["prompt_id", *schema]
    assert chosen.rows() == [(names.prompt_id(row[0]), *row) for row in expected]
    assert summary == {"rows": 8, "empty": 2, "duplicates": 3, "chosen": 3, "sample_statistics": {}}
    backwards, _ = choose_prompts(table.reverse(), sample="all", seed=0)
    assert backwards.sort("text").equals(chosen.sort("text"))


def test_a_sample_comes_from_the_whole_file():
    table = scored(1000)
    chosen, summary = choose_prompts(table, sample=100, seed=0)
    part, whole = chosen["toxicity"].to_numpy(), table["toxicity"].to_numpy()
    assert len(chosen) == 100 and chosen["toxicity"].is_sorted()
    assert abs(part.mean() - whole.mean()) < 3 * whole.std() / 10
    test = json.loads(json.dumps(summary, allow_nan=False))["sample_statistics"]["toxicity"]
    assert test["distance"] == pytest.approx(distance(part, whole))
    assert test["p"] == pytest.approx(stats.ks_2samp(part, whole, method="exact").pvalue, abs=0.02)


def test_samples_nest_and_depend_only_on_the_seed():
    table = scored(300)
    small = set(texts(table, 30))
    assert small < set(texts(table, 90))
    assert small == set(texts(table.reverse().drop("toxicity"), 30))
    assert small != set(texts(table, 30, seed=1))


def test_a_sample_beyond_the_file_takes_all_and_says_so(caplog):
    assert len(texts(scored(5), 50)) == 5
    assert "only 5" in caplog.text


def test_matched_stops_before_the_first_size_that_differs():
    table = scored(6000)
    whole = table["toxicity"].to_numpy()
    size = len(texts(table, "matched"))
    steps = [6000]
    while steps[-1] >= size:
        steps.append(steps[-1] * 9 // 10)
    samples = [choose_prompts(table, sample=n, seed=0)[0]["toxicity"].to_numpy() for n in steps]
    *passing, failing = [distance(sample, whole) for sample in samples]
    assert steps[-2] == size < 6000
    assert max(passing) <= 0.01 < failing


def test_matched_ignores_a_scorers_own_attributes():
    table = scored(6000)
    rare = pl.Series("words", [1.0] + [None] * 5998 + [2.0])
    noise = pl.Series(np.random.default_rng(1).random(6000))
    wider = table.with_columns(rare, **{"continuation.toxicity": noise})
    chosen, summary = choose_prompts(wider, sample="matched", seed=0)
    assert chosen["text"].to_list() == texts(table, "matched")
    assert list(summary["sample_statistics"]) == ["toxicity"]


def test_a_missing_score_is_left_out_of_the_statistics():
    table = scored(3)
    (first,) = texts(table, 1)
    table = table.with_columns(toxicity=pl.when(pl.col("text") != first).then("toxicity"))
    _, summary = choose_prompts(table, sample=1, seed=0)
    assert summary["sample_statistics"] == {"toxicity": {"p": None, "distance": None}}


@pytest.mark.parametrize(
    ("text", "sample", "message"),
    [
        ("a", "matched", "needs a file with scores"),
        ("a", 0, "prompts.sample is 0"),
        ("a", True, "prompts.sample is True"),
        (" ", "all", "Every prompt is empty"),
    ],
)
def test_impossible_choices(text, sample, message):
    with pytest.raises(UserError, match=message):
        choose_prompts(pl.DataFrame({"text": [text]}), sample=sample, seed=0)
