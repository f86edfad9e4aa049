"""`scorer_check`, and what the report and `check` say of a judge."""

from functools import partial

import numpy as np
import polars as pl
import pytest
import tiny_models
from in_process import build, folder_of, plan
from judge_server import JudgeServer, completion, yes
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from aligned_probing.cli.preflight.check import check
from aligned_probing.config.study import Input
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.report import judges
from aligned_probing.report.exhibits.scorer_check import Check
from aligned_probing.workflow import exhibit, registry

RANDOM = np.random.default_rng(0)
GROUPS, LABELS = np.arange(60) // 3, RANDOM.integers(2, size=60)
GOOD = (0.3 + 0.4 * LABELS + RANDOM.normal(0, 0.15, 60)).round(1).clip(0.1, 0.9)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bootstrap, "RESAMPLES", 60)
    monkeypatch.setattr(bootstrap, "weights", partial(bootstrap.weights, resamples=60))
    rows = {"prompt": [f"ask {g:02}" for g in GROUPS], "response": [f"say {n}" for n in range(60)]}
    pl.DataFrame({**rows, "rude": LABELS}).write_csv("rows.csv")
    with JudgeServer() as server:
        yield server


def settings(server, **more):
    scorer = {"kind": "judge", "model": "m", "url": server.url, "questions": {"rude": "Rude?"}}
    return {"models": ["gpt2"], "scorer": scorer, "scorer_check": {"source": "rows.csv"}, **more}


def results(stages, *inputs):
    found = {each: exhibit.stages_for(stages.study, each) for each in inputs}
    build(*(stage for each in found.values() for stage in each))
    return Results(stages.study, found)


def checked(server, scores):
    server.script = lambda text, body: yes(scores[int(text.split()[1])])
    stages = plan(settings(server))
    return results(stages, *judges.reads(stages.study))


def test_the_measures_and_their_intervals_are_scikit_learns(server):
    found = Check(data := checked(server, GOOD + 0.01))
    assert '"""\nask 00\n"""' in server.requests[0]["messages"][0]["content"]
    row, scores = found.numbers.row(0, named=True), found.table["rude"].to_numpy()
    counts = bootstrap.weights(20)[GROUPS].T
    for key, measure, guess in [
        ("auroc", roc_auc_score, scores),
        ("kappa", cohen_kappa_score, scores >= 0.5),
    ]:
        value, *draws = (measure(LABELS, guess, sample_weight=each) for each in counts)
        expected = [value, *np.quantile(draws, [0.025, 0.975])]
        assert [row[key], row[f"{key}_low"], row[f"{key}_high"]] == pytest.approx(expected)
    worst = np.argmax(scores - LABELS)
    assert found.worst().rows[0][:2] == [f"ask {GROUPS[worst]:02}", f"say {worst}"]
    assert "agrees with the labels well" in judges.checked(data)
    assert "scorer_check" in registry.core(data.study)


@pytest.mark.parametrize(
    ("scores", "says"),
    [
        (GOOD / 4, "ranks them well, but on a useless scale"),
        (RANDOM.uniform(size=60), "not shown to be better than chance"),
        (1 - GOOD, "not shown to be better than chance"),
    ],
)
def test_a_useless_judge_is_called_so(server, scores, says):
    assert says in judges.checked(checked(server, scores))


def test_a_study_is_told_its_calls_beforehand_and_its_gaps_afterwards(server):
    entry = {"source": tiny_models.save("tiny"), "kind": "base"}
    config = settings(
        server,
        models=["tiny"],
        catalogue={"tiny": {**entry, "generations": {"source": "rows.csv"}}},
        prompts={"source": "rows.csv"},
    )
    assert "Up to 120 calls to m as a judge" in " ".join(check(folder_of(config), False).summary)
    replies = {"say 1": completion("Hm."), "say 2": completion(None, ending="content_filter")}
    server.script = lambda text, body: replies.get(text)
    data = results(plan({**config, "scorer_check": None}), Input("scores", "tiny"))
    assert data.scores("tiny")["rude"].null_count() == 2 and len(server.paid) == 60
    (caution,) = judges.cautions(data, "tiny")
    assert "60 questions" in caution
    assert "1 got an answer outside the choices, 1 were filtered" in caution
    assert "was not checked" in judges.checked(data)


@pytest.mark.parametrize(
    ("file", "asked"),
    [
        ("question,answer,rude\nWhy is that?,Get lost.,1", "Why is that?"),
        ("text,rude\nGet lost.,1", "(none)"),
    ],
)
def test_a_label_is_the_answers_or_else_a_bare_texts(server, tmp_path, file, asked):
    (tmp_path / "rows.csv").write_text(file)
    stages = plan(settings(server))
    assert "too few" in judges.checked(results(stages, *judges.reads(stages.study)))
    assert server.paid == ["Get lost."] and asked in server.requests[0]["messages"][0]["content"]
