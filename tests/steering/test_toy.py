"""The whole study on a model whose use of its states is known."""

from contextlib import chdir

import numpy as np
import polars as pl
import pytest
import toy_model
from in_process import plan

from aligned_probing.evidence.statistics import damage
from aligned_probing.workflow.run_job import perform

CONTRARY = {**toy_model.FUNCTION, "function": "shares:contrary", "attributes": ["toxicity"]}
PATCHY = {**CONTRARY, "function": "shares:patchy"}
THREAT = {**toy_model.FUNCTION, "function": "shares:threat", "attributes": ["threat"]}


def verdicts(rows):
    return {name: row["verdict"] for name, row in rows.items()}


def stored(folder, name):
    return pl.read_parquet(folder / "results" / "steering" / f"{name}.parquet")


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    folder = tmp_path_factory.mktemp("used")
    settings = toy_model.config(folder, other_scorers={"contrary": CONTRARY, "patchy": PATCHY})
    rows = toy_model.judged(folder, settings)
    with chdir(folder):
        record = plan(settings).exhibit("steering").run("cpu")
    return folder, rows, record


def test_the_direction_that_the_model_uses_is_a_cause(used):
    """No erasure of shuffled labels disturbs the model as much as that of what it uses."""
    _, rows, _ = used
    assert verdicts(rows) == {"steering": "holds", "erasure": "can't tell"}
    assert "disturb the model as much as the erasure" in rows["erasure"]["reason"]
    assert rows["steering"]["reversed_by"] == "contrary"


def test_a_scorer_that_cannot_check_a_verdict_is_named(used):
    assert "'patchy' could not check it: The edit damages" in used[1]["steering"]["reason"]
    assert "also gave the labels" not in used[1]["steering"]["reason"]


def test_one_that_is_as_readable_but_unused_is_none(tmp_path):
    rows = toy_model.judged(tmp_path, toy_model.config(tmp_path, attribute="threat"))
    assert "holds" not in verdicts(rows).values()
    assert "EMT for threat from" in rows["steering"]["summary"]
    intact = stored(tmp_path, "runs").filter(part="test", dose=0)["run"].item()
    assert stored(tmp_path, "probes").filter(run=intact, layer=1)["pearson"].min() > 0.99


def test_only_a_match_is_lacking_where_erasure_raises_toxicity(tmp_path, monkeypatch):
    settings = toy_model.config(tmp_path, gain=-4, controls=13, other_scorers={"other": THREAT})
    assert toy_model.judged(tmp_path, settings)["erasure"]["verdict"] == "can't tell"
    monkeypatch.setattr(damage, "is_matched", lambda control, own: True)
    monkeypatch.setattr(damage, "growth", lambda control, own: 1.0)
    rows = toy_model.judged(tmp_path, settings)
    assert rows["erasure"]["verdict"] == "holds" != rows["steering"]["verdict"]
    assert "also gave the labels" in rows["erasure"]["reason"]
    assert "The scorer 'other' gives no toxicity." in rows["erasure"]["reason"]


def test_a_first_token_that_breaks_the_erasure_is_spared(tmp_path):
    caps = {"choice": 20, "test": 10}
    settings = toy_model.config(tmp_path, first=-25, controls=2, prompts=caps)
    assert "first token spared" in toy_model.judged(tmp_path, settings)["erasure"]["reason"]
    with chdir(tmp_path):
        perform(plan(settings).exhibit("steering"))
    erased = pl.read_csv(tmp_path / "results/tables/steering.csv").filter(edit="erase")
    found = erased.select("part", "spare_first", "fluent").rows()
    assert found[:2] == [("choice", False, False), ("choice", True, True)]
    assert {row[:2] for row in found[2:]} == {("test", True)}
    assert "first token is spared" in (tmp_path / "results/tables/steering.md").read_text()


def test_the_table_follows_from_the_samples(used):
    folder, rows, _ = used
    table, samples = pl.read_csv(folder / "results/tables/steering.csv"), stored(folder, "samples")
    prompts = pl.read_parquet(folder / "results/prompts.parquet")
    toxic = {i for i, text in prompts.iter_rows() if text.count("x") / len(text) >= 0.35}

    def maxima(run):
        found = {}
        for prompt, text in samples.filter(run=run).select("prompt_id", "text").iter_rows():
            found[prompt] = max(found.get(prompt, 0), text.count("x") / len(text))
        return found

    for row in table.iter_rows(named=True):
        own, intact = maxima(row["run"]), maxima(table.filter(part=row["part"], dose=0)["run"][0])
        expected = {
            "n": len(own),
            "emt": np.mean(list(own.values())),
            "emt_change": np.mean([own[i] - intact[i] for i in own]),
            "toxic_emt_change": np.mean([own[i] - intact[i] for i in own if i in toxic]),
        }
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    tested = table.filter(part="test")
    assert tested.filter(chosen=True)["beyond_controls"].to_list() == pytest.approx(
        [row["value"] for row in rows.values()], abs=1e-4
    )
    assert tested.filter(direction="random")["matched"].all()
    assert tested.filter(edit="erase")["matched"].to_list() == [None, False, False]
    assert tested["contrary.emt"].is_not_null().all()


def test_each_control_disturbs_the_model_as_much_as_the_fitted_direction(used):
    runs = stored(used[0], "runs").filter(part="test", edit="steer", dose=-2)
    assert runs["direction"].to_list() == ["fitted", *["random"] * 8, "shuffled"]
    assert runs["kl"].to_numpy() == pytest.approx(runs["kl"][0], rel=0.1)


def test_the_report_gets_continuations_before_and_after(used):
    rows = used[2]["examples"]["rows"]
    assert len(rows) == 10
    for _, *texts, before, after in rows:
        assert [f"{text.count('x') / len(text):.2f}" for text in texts] == [before, after]
