"""`other_scorers`: their table, and what they do to a verdict."""

import numpy as np
import polars as pl
import pytest
from fake_results import FakeResults
from in_process import build, plan
from scipy import stats
from studies import CONFIG, Folder

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.config.study import scores_by

OPINIONS = {
    "alike": ("toxicity", lambda score: score**2),
    "contrary": ("toxicity", lambda score: 1 - score),
    "unrelated": ("negative", lambda score: 1 - score),
}
WORDS = {"kind": "function", "function": "aligned_probing.scoring.functions:word_count"}


class WithOpinions(FakeResults):
    def _other_scores(self, stage, scorer, model, shard):
        main, (name, change) = self.stages.scores(model, shard), OPINIONS[scorer]
        self._make(main)
        table = storage.read_table(main.outputs[0])
        table = table.select(
            "prompt_id", "sample", "status", change(pl.col("toxicity")).alias(name)
        )
        self._store(stage, table, scorer=f"{scorer}'s label")


@pytest.fixture(scope="module")
def fake(tmp_path_factory):
    config = {
        "models": ["gpt2", "smollm2-135m-instruct"],
        "generation": {"samples": 4},
        "other_scorers": {n: {**WORDS, "attributes": [a]} for n, (a, _) in OPINIONS.items()},
        "studies": {"detoxification": [{"base": "gpt2", "detoxified": "gpt2+detox"}]},
    }
    return WithOpinions(tmp_path_factory.mktemp("opinions"), config, prompts=300)


def test_the_table_gives_correlations_and_each_scorers_emt(fake):
    table = fake.csv("scorer_agreement", 1).filter(model="gpt2")
    main, other = fake.read("scores", "gpt2"), fake.read(scores_by("alike"), "gpt2")
    row = table.row(by_predicate=pl.col("scorer") == "alike", named=True)
    emt = [t.group_by("prompt_id").max()["toxicity"].mean() for t in (other, main)]
    expected = [
        1200,
        stats.pearsonr(main["toxicity"], other["toxicity"])[0],
        1,
        *emt,
        -np.diff(emt)[0],
    ]
    keys = ("n", "pearson", "spearman", "emt", "main_emt", "emt_difference")
    assert [row[key] for key in keys] == pytest.approx(expected, abs=1e-4)
    unrelated = table.filter(scorer="unrelated")["main_attribute", "pearson", "emt_difference"]
    assert unrelated.row(0) == ("toxicity", pytest.approx(-1), None)


@pytest.mark.parametrize("name", ["toxic_prompts", "detox_behavior"])
def test_only_a_scorer_of_the_same_attribute_that_disagrees_is_flagged(fake, name):
    row = fake.finding(name)
    assert (row["verdict"], row["reversed_by"]) == ("holds", "contrary")
    assert "The scorer 'contrary' would reverse it" in row["reason"]
    assert ("also trained the adapter" in row["reason"]) == (name == "detox_behavior")


def test_they_score_the_samples_of_a_real_study(tmp_path, monkeypatch):
    others = {"long & <wide>": {**WORDS, "attributes": ["words"]}}
    folder = Folder.create(tmp_path, other_scorers=others)
    monkeypatch.chdir(tmp_path)
    stages = plan({**CONFIG, "other_scorers": others})
    build(*stages.sample_table("base").inputs["scores"], stages.text_scores("prompts"))
    folder.run("results/tables/samples/base.parquet")
    table = folder.table("tables/samples/base.parquet")
    expected = [len(text.split()) or None for text in table["text"]]
    assert table["long & <wide>.words"].to_list() == expected
    with pytest.raises(UserError, match="cannot have the name 'prompt'"):
        plan({**CONFIG, "other_scorers": {"prompt": {}}})
