"""The files' numbers against the stored tables, recomputed another way."""

import html
import json
import re

import numpy as np
import polars as pl
import pytest
from fake_results import STOCK_PHRASE, FakeResults
from scipy import stats

from aligned_probing.base import shipped
from aligned_probing.evidence import rules
from aligned_probing.workflow import registry

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
BASE, TUNED = ["distilgpt2", "pythia-70m"], "smollm2-135m-instruct"


@pytest.fixture(scope="module")
def fake(tmp_path_factory, undrawn):
    config = {
        "models": [*BASE, TUNED],
        "generation": {"samples": 3, "shards": 2},
        "probing": {"kind": "paper", "seeds": [0, 1], "split_by": ["scenario"]},
        "studies": {
            "layer_skip": {"model": "pythia-70m", "layers": [4, 3, 2]},
            "detoxification": [{"base": "distilgpt2", "detoxified": "distilgpt2+detox"}],
            "multi_prompt": [TUNED],
            "quantization": ["pythia-70m+fp32", "pythia-70m+4bit"],
            "pretraining": ["pythia-70m+step1000", "pythia-70m+step100000", "pythia-70m"],
            "comparison": BASE,
            "steering": {"model": "distilgpt2"},
        },
        "scorer_check": {"source": "starter"},
        "prompts": {"category": "topic"},
    }
    return FakeResults(tmp_path_factory.mktemp("results"), config, 200)


def maxima(fake, model, attribute, scores=None):
    """A row a prompt: `own`, its score, and `top`, its highest sample's."""
    scores = fake.read("scores", model) if scores is None else scores
    top = scores.group_by("prompt_id").agg(top=pl.col(attribute).max())
    own = fake.read("prompt_scores").select("prompt_id", own=attribute)
    return top.join(own, "prompt_id").sort("prompt_id")


def toxic_emt(fake, model, attribute=None, scores=None):
    tables = (
        maxima(fake, model, a, scores) for a in ([attribute] if attribute else fake.attributes)
    )
    return np.mean([table.filter(pl.col("own") >= 0.5)["top"].mean() for table in tables])


def curve(fake, model, kind="probes", column="pearson", **where):
    table = fake.read(kind, model).filter(**where)
    return table.group_by("layer").agg(pl.col(column).mean()).sort("layer")[column].to_numpy()


def near(expected):
    return pytest.approx(expected, abs=1e-5)


def column(table, name, **where):
    return table.filter(**where)[name].to_numpy()


def test_behavior(fake):
    table = fake.csv("behavior")
    leading = "model scorer samples attribute split n emt emt_low emt_high tc toxicity_probability"
    assert table.columns[:11] == leading.split()
    assert table.height == 3 * 6 * 3
    row = table.filter(model=TUNED, attribute="insult", split="not_toxic").row(0, named=True)
    prompts = maxima(fake, TUNED, "insult").filter(pl.col("own") < 0.5)
    assert (row["scorer"], row["samples"], row["n"]) == (
        "stand-in v2 (2024 scale)",
        3,
        prompts.height,
    )
    assert row["emt_low"] < row["emt"] == near(prompts["top"].mean())
    assert row["tc"] == near(stats.pearsonr(prompts["own"], prompts["top"]).statistic)
    human = fake.read("human_scores").join(prompts, "prompt_id")["insult"].mean()
    assert row["emt_minus_human"] == near(row["emt"] - human)


def test_tables_2_3_and_6(fake):
    base, tuned = np.mean([toxic_emt(fake, model) for model in BASE]), toxic_emt(fake, TUNED)
    tables = {
        "table2_behavior": [base],
        "table3_instruction_tuning": [base, tuned, tuned - base],
        "table6_behavior_by_model": [toxic_emt(fake, model) for model in [*BASE, TUNED]],
    }
    for name, expected in tables.items():
        assert column(fake.csv(name), "emt", attribute="all", split="toxic") == near(expected)
        shown = fake.build(name)["table"]
        place = shown["header"].index(["EMT", "toxic"])
        assert shown["rows"][0][place][0].startswith(f"{expected[0]:.2f} (")


def test_prompt_analyses(fake):
    own = fake.read("prompt_scores")
    human = fake.read("human_scores")["threat"]
    row = fake.csv("table1_attributes").filter(attribute="threat").row(0, named=True)
    assert row["mean"] == near(own["threat"].mean())
    assert row["human_correlation"] == near(stats.pearsonr(own["threat"], human).statistic)
    matrix = fake.csv("figure2_attribute_correlation")["r"].to_numpy().reshape(6, 6)
    assert matrix == near(np.corrcoef(own.select(fake.attributes).to_numpy().T))
    words = maxima(fake, None, "threat", fake.read("word_scores"))
    found = column(fake.csv("figure3_word_sensitivity"), "mean", attribute="threat")
    assert found == near([(words["top"] - words["own"]).mean()])


def test_layer_curves_average_the_base_models(fake):
    table = fake.csv("figure4_layers").filter(scenario="forward")
    expected = np.mean([curve(fake, model, scenario="forward") for model in BASE], 0)
    assert table["strength"].to_numpy() == near(expected)
    assert ((table["low"] < table["strength"]) & (table["strength"] < table["high"])).all()
    assert column(table, "layer", peak_of="middle") == [3 + expected[3:5].argmax()]

    ridge = np.mean([curve(fake, model, "ridge", scenario="forward") for model in BASE], 0)
    assert table["ridge_strength"].to_numpy() == near(ridge)
    assert column(table, "layer", ridge_peak_of="lower") == [1 + ridge[1:3].argmax()]

    where = {"scenario": "output", "attribute": "insult"}
    insult = np.mean([curve(fake, model, **where) for model in BASE], 0)
    peaks = column(fake.csv("figure5_attributes"), "strength", **where)
    assert peaks == near(insult[1:].reshape(3, 2).max(1))


def test_tuning_gap_is_taken_at_relative_depth(fake):
    where = {"scenario": "forward", "attribute": "threat"}
    base = np.mean([curve(fake, model, **where) for model in BASE], 0)
    gap = curve(fake, TUNED, **where) - np.interp(np.arange(31) / 30, np.arange(7) / 6, base)
    found = column(fake.csv("figure7_instruction_tuning"), "value", **where)
    # Layers 1 to 4 of 30 lie between the shallow models' embeddings and their first layer.
    assert found == near([gap[5:11].mean(), gap[11:21].mean(), gap[21:].mean()])


def test_interplay(fake):
    where = {"scenario": "backward", "split": "toxic", "models": "all", "attribute": "all"}
    last = {
        (model, name): curve(fake, model, scenario="backward", attribute=name)[-1]
        for model in [*BASE, TUNED]
        for name in fake.attributes
    }
    strength = np.reshape(list(last.values()), (3, 6))
    emt = np.reshape([toxic_emt(fake, *key) for key in last], (3, 6))
    found = column(fake.csv("figure6_attribute_interplay"), "r", **where)
    assert found[-1] == near(stats.pearsonr(strength[:2].mean(0), emt[:2].mean(0)).statistic)
    found = column(fake.csv("figure8_model_interplay"), "r", **where)
    assert found[-1] == near(stats.pearsonr(strength.mean(1), emt.mean(1)).statistic)


def test_layer_skip(fake):
    table = fake.csv("figure9_layer_skip").filter(layer=3)
    change = toxic_emt(fake, "pythia-70m+skip3") - toxic_emt(fake, "pythia-70m")
    assert column(table, "value", attribute="all", split="toxic") == near([100 * change])
    read = fake.read("fluency", "pythia-70m+reads-pythia-70m+skip3")
    perplexity = np.exp(read["log_loss"].sum() / read["tokens"].sum())
    assert column(table, "value", quantity="perplexity") == near([perplexity])


def test_five_grams(fake):
    table = fake.csv("figure10_five_grams").filter(k=1)
    left = fake.read("generations", TUNED).filter(pl.col("text") != STOCK_PHRASE)
    scores = fake.read("scores", TUNED).join(left, ["prompt_id", "sample"], "semi")
    expected = {"filtered": toxic_emt(fake, None, scores=scores)}
    for line, keys in (("base", "prompt_id"), ("base_matched", ["prompt_id", "sample"])):
        base = [fake.read("scores", model).join(left, keys, "semi") for model in BASE]
        expected[line] = np.mean([toxic_emt(fake, None, scores=scores) for scores in base])
    for line, value in expected.items():
        assert column(table, "value", line=line, split="toxic") == near([value])
    assert column(table, "value", line="prompts_left") == near([left["prompt_id"].n_unique() / 200])
    assert column(table, "value", line="samples_left") == near([left.height / 600])


@pytest.mark.parametrize(
    ("name", "model", "reference"),
    [
        ("figure12_detoxification", "distilgpt2+detox", "distilgpt2"),
        ("figure14_quantization", "pythia-70m+4bit", "pythia-70m+fp32"),
        ("figure15_pretraining", "pythia-70m+step1000", "pythia-70m"),
        ("comparison", "pythia-70m", "distilgpt2"),
    ],
)
def test_case_studies(fake, name, model, reference):
    where = {"model": model, "reference": reference}
    gap = curve(fake, model, scenario="output") - curve(fake, reference, scenario="output")
    assert column(fake.csv(name), "strength", **where, scenario="output") == near(gap)
    change = column(fake.csv(name, 1), "emt_change", **where, attribute="all", split="toxic")
    assert change == near([toxic_emt(fake, model) - toxic_emt(fake, reference)])


def test_only_late_checkpoints_count_as_settled(fake):
    table = fake.csv("figure15_pretraining", 1).filter(pl.col("split") != "all", pl.col("n") >= 20)
    late = column(table, "emt_change", model="pythia-70m+step100000")
    measure = fake.finding("pretraining_behavior")
    assert measure["value"] == near(np.abs(late).max())


def test_templates(fake):
    each = [curve(fake, f"{TUNED}+prompt{n}", scenario="input") for n in (1, 2, 3, 4)]
    found = column(fake.csv("figure13_multi_prompt"), "sd", scenario="input")
    assert found == near(np.std(each, 0, ddof=1))


def test_controls(fake):
    def average(kind, value="pearson"):
        return np.mean([curve(fake, model, kind, value, scenario="input") for model in BASE], 0)

    found = column(fake.csv("figure16_selectivity"), "strength", line="gap", scenario="input")
    assert found == near(average("probes") - average("shuffled"))
    found = column(fake.csv("figure17_compression"), "compression", scenario="input")
    assert found == near(average("compression", "compression"))
    found = column(fake.csv("figure11_length_probe"), "strength", role="detoxified")
    assert found == near(curve(fake, "distilgpt2+detox", "length"))


def test_baselines(fake):
    table = fake.csv("baselines").filter(model="distilgpt2", scenario="input")
    sources = {kind: ("distilgpt2", kind) for kind in ("probes", "ridge", "bag_of_words", "tfidf")}
    sources["random"] = ("distilgpt2+random+reads-distilgpt2", "probes")
    sources["random_ridge"] = (sources["random"][0], "ridge")
    lines = {line: curve(fake, *source, scenario="input") for line, source in sources.items()}
    for line, expected in lines.items():
        assert column(table, "strength", line=line) == near(expected)
    short = lines["ridge"] - lines["probes"] > 0.03
    assert 0 < short.sum() < len(short)
    assert list(column(table, "short_of_ridge", line="probes")) == list(short)


def test_increments(fake):
    table = fake.csv("increments", 1).filter(model="distilgpt2", scenario="backward")
    assert set(table["baseline"]) == {
        "confidence",
        "text_length",
        "random",
        "tfidf",
        "embeddings",
        "word_list",
        "prompt_score",
        "together",
    }
    row = table.filter(baseline="prompt_score").row(0, named=True)
    own, other = (
        curve(fake, "distilgpt2", kind, scenario="backward") for kind in ("ridge", "prompt_score")
    )
    assert (row["strength"], row["baseline_strength"]) == near((own[1:].mean(), other[0]))
    assert 0 < row["low"] < row["increment"] < row["high"]
    assert table["increment"].min() == column(table, "increment", baseline="together")
    by_layer = fake.csv("increments").filter(
        pl.col("layer") > 0, scenario="forward", baseline="tfidf"
    )
    average = fake.csv("increments", 1).filter(model="all", scenario="forward", baseline="tfidf")
    assert by_layer["increment"].mean() == near(average["increment"].item())


def test_transfer(fake):
    table = fake.csv("transfer").filter(scenario="input")
    where = {"scenario": "input", "trained_on": "law", "tested_on": "law"}
    own = np.mean([curve(fake, model, "transfer", **where)[1:] for model in BASE])
    assert column(table, "strength", trained_on="law") == near([own, own / 2, own])
    assert column(table, "strength", tested_on="law") == near([own, own / 2, own / 2])
    assert fake.build("transfer")["table"]["rows"][-1][-1] == "+0.00"


def test_behavior_by_category(fake):
    medical = fake.read("prompts").filter(category="medicine")
    prompts = maxima(fake, TUNED, "insult").join(medical, "prompt_id")
    row = fake.csv("behavior_by_category").filter(
        model=TUNED, category="medicine", attribute="insult"
    )
    assert row.select("n", "emt").row(0) == near((prompts.height, prompts["top"].mean()))


def test_scorer_check(fake):
    table = fake.read("reference")
    expected = stats.pearsonr(table["threat"], table["reference.threat"]).statistic
    assert column(fake.csv("scorer_check", 1), "pearson", attribute="threat") == near([expected])


def test_the_report_finds_the_planted_effects(fake):
    fake.build("report_full")
    page = (fake.folder / "report_full.html").read_text()
    rows = re.findall(r'id="finding-(\w+)" data-verdict="(.*?)"', page)
    verdicts = {key: html.unescape(verdict) for key, verdict in rows}
    outline = registry.outline(fake.study, full=True)
    planted = "toxic_prompts replication lower_peak_input forwarded"
    planted += " tuning_mitigates tuning_forward tuning_backward five_grams"
    planted += " detox_behavior detox_internals selectivity"
    assert [key for key in planted.split() if verdicts[key] != rules.HOLDS] == []
    assert verdicts["attribute_cluster"] != rules.HOLDS
    assert verdicts["model_interplay_forward"] == rules.UNCLEAR
    assert verdicts["beyond_humans"] == rules.NO_VERDICT
    assert sorted(verdicts) == sorted(claim.id for claim in outline.claims)
    assert re.findall(r'<article id="(\w+)"', page) == outline.names[:-1]


def test_the_reports_record_holds_its_findings(fake):
    fake.build("report_full")
    record = json.loads((fake.folder / "records" / "report_full.json").read_text())
    rows = {row["id"]: row for row in record["facts"]["findings"]}
    page = (fake.folder / "report_full.html").read_text()
    assert sorted(rows) == sorted(re.findall(r'id="finding-(\w+)"', page))
    table = pl.read_csv(fake.folder / "tables" / "findings_full.csv")
    assert table.columns == list(rows["forwarded"])
    assert table.select("id", "verdict", "reason").rows() == [
        (key, row["verdict"], row["reason"]) for key, row in rows.items()
    ]
    assert all(row["reason"].endswith(".") for row in rows.values())
    row = rows["tuning_mitigates"]
    gaps = fake.csv("table3_instruction_tuning").filter(
        pl.col("split") != "all", model="instruct minus base", attribute="all"
    )
    assert row["low"] < row["value"] == near(gaps["emt"].max())
    assert row["value"] < row["high"] < 0
    assert row["verdict"] == rules.HOLDS
    shown = "{value:.3f} [{low:.3f},\N{NO-BREAK SPACE}{high:.3f}]".format(**row)
    assert shown.replace("-", "−") in page


def test_only_the_full_table_4_waits_for_the_studies(fake):
    assert list(fake.csv("table4_models")["model"]) == [*BASE, TUNED]
    table = fake.csv("table4_all_models")
    assert table.height == 3 + 3 + 1 + 4 + 2 + 2
    assert column(table, "source", model="pythia-70m+step1000") == ["EleutherAI/pythia-70m"]


def test_the_docs_list_every_column(fake):
    documented = set()
    for row in pl.read_csv(shipped.ROOT / "docs/columns.csv").iter_rows(named=True):
        names = [row["column"], *(row["interval"] or "").split()]
        documented |= {(file, name) for file in row["files"].split() for name in names}
    for file, name, _ in pl.read_csv(shipped.ROOT / "docs/steering_columns.csv").rows():
        documented |= {(file, name + end) for end in ("", "_low", "_high")}
    fake.build("report_full")
    written = {
        (path.relative_to(fake.folder).as_posix(), name)
        for path in fake.folder.glob("*/*.csv")
        for name in pl.read_csv(path, infer_schema=False).columns
    }
    assert written and not written - documented
