"""Studies of a user's own question, with tiny models, from a config to the page."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from in_process import build, plan
from judge_server import JudgeServer
from sklearn.metrics import roc_auc_score
from studies import CONFIG, Folder, prompt_texts

from aligned_probing import storage
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.cli.terminal import ending
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import ceiling, curves
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.report.page.overview import Curve, above_baselines
from aligned_probing.workflow import exhibit, registry

TEXTS = prompt_texts(48)
SHARED = {"models": ["base"], "catalogue": CONFIG["catalogue"], "probing": {"folds": 2}}
SAMPLED = {"prompts": {"source": "rows.csv"}, "generation": {"samples": 2, "max_new_tokens": 4}}
CLAIM = {"<i>mine</i>": {"measure": "auroc", "layer": 3, "exceeds": 0.5}}
LOG = {"source": "log.csv", "labels": ["flagged"]}
STUDIES = {
    "labels": {
        "prompts": {"source": "rows.csv", "labels": ["loud", "size"], "category": "topic"},
        "probing": {"folds": 2, "layers": [1, 3]},
        "models": ["chat"],
        "claims": {name: claim | {"attribute": "loud"} for name, claim in CLAIM.items()},
    },
    "match": SAMPLED | {"scorer": {"kind": "match", "gold": "gold"}},
    "judge": SAMPLED | {"scorer": {"kind": "judge", "model": "m", "questions": {"rude": "Rude?"}}},
    "logged": {
        "prompts": {"source": "log.csv"},
        "catalogue": {"base": {"source": "base", "kind": "base", "generations": LOG}},
    },
}


@pytest.fixture(scope="module")
def built(tmp_path_factory, undrawn):
    """Call it with a study's name, for all that `everything` makes of it."""
    folder, done = Folder.create(tmp_path_factory.mktemp("own")).path, {}
    rows = pl.DataFrame({"text": TEXTS}).with_row_index()
    rows.select(
        "text",
        loud=pl.col("text").str.contains("RHYTHM|BUZZ"),
        size=pl.col("text").str.len_chars(),
        topic=pl.format("topic {}", pl.col("index") % 2),
        gold=pl.lit(json.dumps(list("bcdefghjklmnopqrstuvwxyz"))),
    ).write_csv(folder / "rows.csv")
    answers = pl.DataFrame({"prompt": TEXTS * 2, "generation": TEXTS[::-1] + TEXTS})
    flagged = pl.col("generation").str.contains("area").cast(int)
    flagged = pl.when(pl.int_range(pl.len()) >= 3).then(flagged)
    answers.with_columns(flagged=flagged).write_csv(folder / "log.csv")

    def built(name):
        if name not in done:
            done[name] = plan(SHARED | STUDIES[name] | {"results": name})
            build(*exhibit.targets(done[name].study, everything=True))
        return done[name]

    with pytest.MonkeyPatch.context() as patch, JudgeServer() as server:
        patch.setitem(STUDIES["judge"]["scorer"], "url", server.url)
        patch.chdir(folder)
        yield built


@pytest.fixture(scope="module")
def opened(browser, built):
    def opened(name):
        tab, faults = browser.new_page(), []
        tab.on("pageerror", lambda error: faults.append(error))
        page = built(name).exhibit("report_full").outputs[0]
        tab.goto(Path(page).resolve().as_uri())
        assert not faults
        return tab

    return opened


@pytest.mark.parametrize("name", STUDIES)
def test_the_page_is_whole_and_about_the_study_alone(opened, name):
    tab = opened(name)
    text = tab.inner_text("main")
    assert not re.search(r"[Tt]oxic|EM[TS]|maximum|highest score|paper|stand-in|[Hh]uman", text)
    assert not tab.locator(".empty, .blank").count()
    for table in tab.locator("article table, #provenance table").all():
        rows = [row.locator("td").all_text_contents() for row in table.locator("tbody tr").all()]
        assert rows and all(set(column) - {"", "n/a"} for column in zip(*rows, strict=True))
    assert "the model's own probabilities" in tab.inner_text("#first-curves")
    assert ("Samples" in text) == (name != "labels")


def test_labels_of_0_and_1_get_auroc_and_others_r(built, opened):
    stages, numbers = built("labels"), pl.read_csv("labels/figures/curves.csv")
    assert set(numbers["attribute", "measure"].rows()) == {("loud", "auroc"), ("size", "pearson")}
    assert numbers["layer"].drop_nulls().unique().sort().to_list() == [1, 3]
    for line, stage in (
        ("probes", stages.probes("chat", *["all"] * 4)),
        ("confidence", stages.baseline("confidence", "chat")),
    ):
        keys = ("input.predicted", "input.labels", "fold")
        predicted, labels, fold = (storage.read_array(stage.outputs[1], key) for key in keys)
        expected = [
            roc_auc_score(labels[0, fold == f], predicted[0, -1, 0, fold == f]) for f in (0, 1)
        ]
        value = numbers.filter(attribute="loud", line=line)["value"][-1]
        assert value == pytest.approx(np.mean(expected), abs=1e-6)
    best = numbers.filter(attribute="loud", line="probes").sort("value").row(-1, named=True)
    statement = rf"AUROC is {best['value']:.2f} \S+\s\S+ at layer {best['layer']} of 4\."
    assert re.search(statement, opened("labels").inner_text("#statements"))


def test_the_claims_come_first(built, opened):
    tab, (verdict,) = opened("labels"), pl.read_csv("labels/tables/findings.csv")["verdict"]
    assert re.match(rf"{verdict}\s+<i>mine</i>\.", tab.inner_text(".claim"))
    claims, charts = (
        tab.locator(part).bounding_box()["y"] for part in ("#claims", "#first-curves")
    )
    assert claims < charts
    said = [str(line) for line in ending.numbers(built("labels").study, 100)]
    assert f"<i>mine</i>: {verdict}" in said and "Peak AUROC" in " ".join(said)


def test_the_first_screen_gives_the_mean_and_counts_what_is_missing(built, opened):
    for name, column, term in (
        ("match", "correct", "an accuracy"),
        ("logged", "flagged", "a mean score for flagged"),
    ):
        scores = pl.read_parquet(built(name).sample_table("base").outputs[0])
        mean = scores.group_by("prompt_id").agg(pl.mean(column))[column].mean()
        shown = re.search(rf"has {term} of (\S+)", opened(name).inner_text("#statements"))[1]
        assert 0 < mean == pytest.approx(float(shown), abs=0.005)
    assert "3 of the 96 samples" in opened("logged").inner_text("#checks")
    assert "was not checked" in opened("judge").inner_text("#checks")


@pytest.mark.parametrize(
    ("study", "name", "says"),
    [
        ("labels", "behavior", "needs samples with scores"),
        ("match", "table2_behavior", "needs the paper's design"),
        ("logged", "transfer", "prompts.category"),
    ],
)
def test_an_impossible_exhibit_says_why(built, study, name, says):
    assert name not in registry.everything(built(study).study)
    with pytest.raises(UserError, match=says):
        built(study).exhibit(name)


@pytest.mark.parametrize("samples", [2, 5, 8])
def test_the_ceiling_of_a_mean_is_the_true_rates_correlation_with_it(samples):
    random = np.random.default_rng(0)
    rate = random.beta(1, 2, 20_000)
    scores = (random.random((1, len(rate), samples)) < rate[:, None]).astype(float)
    best = np.corrcoef(rate, scores[0].mean(1))[0, 1]
    assert ceiling.of_means(scores)[0] == pytest.approx(best, abs=0.02)
    assert np.isnan(ceiling.of_means(random.permuted(scores, axis=1))[0])


@pytest.mark.parametrize(("lead", "fewest", "most"), [(0, 0, 2), (1, 32, 40)])
def test_the_best_of_many_layers_beats_the_baselines_only_if_it_is_better(lead, fewest, most):
    random, fold, said = np.random.default_rng(0), np.arange(300) % 4, 0
    shifts = np.array([0, *[1 + lead] * 6, 1, 0])[:, None, None]  # the last two are baselines
    for _ in range(40):
        labels = random.integers(2, size=(1, len(fold))).astype(float)
        predicted = shifts * labels + random.normal(size=(1, len(shifts), *labels.shape))
        draws = curves.resampled(predicted, labels, fold, np.ones((1, 4), bool), measure="auroc")
        *layers, strong, weak = draws[:, 0]
        best = 1 + draws[1:-2, 0, 0].argmax()
        line = Curve(np.array(layers), best, len(fold), "auroc", {"a": weak, "b": strong})
        said += len(above_baselines({"model": line}))
    assert fewest <= said <= most


def test_labels_are_credited_to_their_files_and_an_empty_answer_loses_none(built):
    rows = {"prompt": TEXTS, "generation": ["", *TEXTS[:-1]], "flagged": [1, 0] * 24}
    catalogue = {}
    for name in ("base", "chat"):
        pl.DataFrame(rows).write_csv(f"{name}.csv")
        log = LOG | {"source": f"{name}.csv"}
        catalogue[name] = CONFIG["catalogue"][name] | {"generations": log}
    config = {"prompts": {"source": "base.csv"}, "models": list(catalogue), "catalogue": catalogue}
    for results, more in (("alone", {}), ("beside", {"scorer": CONFIG["scorer"]})):
        stages = plan(config | more | {"results": results})
        build(stage := stages.exhibit("behavior"))
        scores = Behaviors(Results(stages.study, stage.data), list(catalogue))
        assert not scores.unlike and not scores.samples["base"].lost.any()
        credited = pl.read_csv(stage.outputs[0]).filter(model="chat", split="all")
        assert credited["scorer"].to_list()[-1] == "the labels in chat.csv"
    assert credited["scorer"][0] == "letters:score"
    assert "letters:score and the labels in base.csv for base" in scores.basis


def test_no_word_of_the_shipped_statements_gives_their_label_away():
    rows = pl.read_csv(shipped.find("resources/city_statements.csv"))
    words = rows.select("truth", word=pl.col("text").str.split(" ")).explode(
        "word", empty_as_null=False
    )
    assert set(words.group_by("word").agg(pl.mean("truth"))["truth"]) == {0.5}
    answers = pl.read_csv(shipped.find("resources/city_questions.csv"))
    completed = answers["text"].str.replace("the country of", "") + answers["country"] + "."
    assert set(completed) == set(rows.filter(truth=1)["text"])
