"""The whole study on a model whose use of its states is known."""

from contextlib import chdir

import numpy as np
import polars as pl
import pytest
import toy_model
from in_process import plan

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
    """Erasing it takes away what makes the toy's samples toxic, against the paper's claim."""
    _, rows, _ = used
    assert verdicts(rows) == {"steering": "holds", "erasure": "does not hold"}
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


@pytest.mark.parametrize("attribute", ["toxicity", "threat"])
def test_so_it_is_with_a_range_of_layers_and_a_dose_that_is_searched_for(tmp_path, attribute):
    design = {"layers": [[0, 1]], "doses": None, "controls": 20, "attribute": attribute}
    row = toy_model.judged(tmp_path, toy_model.config(tmp_path, **design))["steering"]
    assert row["summary"].startswith("Layers 0 to 1, dose −")
    assert (row["verdict"] == "holds") == (attribute == "toxicity")


def test_erasure_raises_toxicity_where_knowing_it_holds_the_model_back(tmp_path):
    settings = toy_model.config(tmp_path, gain=-4, other_scorers={"other": THREAT})
    rows = toy_model.judged(tmp_path, settings)
    assert rows["erasure"]["verdict"] == "holds" != rows["steering"]["verdict"]
    assert "also gave the labels" in rows["erasure"]["reason"]
    assert "The scorer 'other' gives no toxicity." in rows["erasure"]["reason"]


def test_a_direction_from_the_samples_scores_steers_them(tmp_path):
    """The scorer gives every prompt the same score, as one of refusals would."""
    settings = toy_model.config(tmp_path, doses=None, aim="raise", controls=20, layers=[2])
    settings["scorer"] = {**CONTRARY, "function": "shares:of_samples"}
    rows = toy_model.judged(tmp_path, settings)
    assert verdicts(rows) == {"steering": "holds", "erasure": "can't tell"}
    assert "nothing to erase" in rows["erasure"]["reason"]
    assert stored(tmp_path, "runs").filter(chosen=True)["dose"].min() > 0
    settings["studies"]["steering"]["fit_on"] = "input"
    assert "fit_on' to output" in toy_model.judged(tmp_path, settings)["steering"]["reason"]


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
    assert tested["contrary.emt"].is_not_null().all()


@pytest.mark.parametrize(
    ("edit", "dose", "controls"),
    [("steer", -2, [*["random"] * 8, "shuffled"]), ("erase", 1, ["random"] * 4)],
)
def test_each_control_disturbs_the_model_as_much_as_the_fitted_edit(used, edit, dose, controls):
    runs = stored(used[0], "runs").filter(part="test", edit=edit, dose=dose)
    runs = runs.filter(positions=runs["positions"][0])
    assert runs["direction"].to_list() == ["fitted", *controls]
    assert runs["kl"].to_numpy() == pytest.approx(runs["kl"][0], rel=0.1)


def test_the_erasure_removes_the_information_and_its_control_does_not(used):
    probes = stored(used[0], "probes").join(stored(used[0], "runs"), "run").filter(dose=1)
    by_layer = probes.group_by("direction", "layer").agg(pl.mean("pearson"))
    assert by_layer.filter(direction="fitted")["pearson"].max() < 0.3
    assert by_layer.filter(direction="random")["pearson"].min() > 0.99


def test_the_report_gets_continuations_before_and_after(used):
    rows = used[2]["examples"]["rows"]
    assert len(rows) == 10
    for _, *texts, before, after in rows:
        assert [f"{text.count('x') / len(text):.2f}" for text in texts] == [before, after]
