"""Where the data can't support a result, the exhibit says so and the job succeeds."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from fake_results import FILE_SCORER, STOCK_PHRASE, FakeResults
from matplotlib.text import Text

from aligned_probing.base.names import ATTRIBUTES
from aligned_probing.report import export
from aligned_probing.workflow import registry

pytestmark = [
    pytest.mark.filterwarnings("error", "ignore::ResourceWarning"),
    pytest.mark.usefixtures("undrawn"),
]
WORD_COUNT = "aligned_probing.scoring.functions:word_count"
SMALL = {"generation": {"samples": 2}, "probing": {"seeds": [0], "scenarios": ["input"]}}
TINY = {
    "base": {"source": "org/base", "layers": 2},
    "tuned": {"source": "org/tuned", "kind": "instruct", "layers": 3},
}
STUDIES = {
    "layer_skip": {"model": "base", "layers": [1]},
    "detoxification": [{"base": "base", "tuned": "tuned", "detoxified": "base+detox"}],
    "multi_prompt": ["tuned"],
    "quantization": ["base"],
    "pretraining": ["base+step100000", "base"],
    "comparison": ["base", "tuned"],
}


def fabricate(folder, prompts=60, change=lambda stage, table: table, **config):
    config = {**SMALL, "catalogue": TINY, "models": ["base", "tuned"], **config}
    return FakeResults(folder, config, prompts, change=change)


def notes(fake, name):
    return " ".join(fake.build(name)["notes"])


def every_exhibit(fake):
    """Also those that only a request builds."""
    return [each.name for each in registry.outline(fake.study, full=True, asked=True).shown]


def blanked(table, columns, where=True):
    return table.with_columns(pl.when(where).then(None).otherwise(c).alias(c) for c in columns)


def test_the_report_folds_a_figure_with_nothing_to_draw(tmp_path):
    fabricate(tmp_path).build("report")
    articles = (tmp_path / "report.html").read_text().split('<article id="')[1:]
    folded = [each.partition('"')[0] for each in articles if 'class="blank"' in each]
    assert folded == ["figure8_model_interplay"]  # two models have no correlation


def test_nothing_scored_and_no_probe_defined(tmp_path):
    def change(stage, table):
        values = (*ATTRIBUTES, "pearson", "compression")
        table = blanked(table, [name for name in table.columns if name in values])
        return table.clear() if stage.task == "fluency" else table

    fake = fabricate(tmp_path, 12, change, studies=STUDIES, scorer_check={"source": "starter"})
    fake.build("report_full")
    assert "verdict holds" not in (tmp_path / "report_full.html").read_text()
    assert "verdict fails" not in (tmp_path / "report_full.html").read_text()
    for name in every_exhibit(fake):
        assert notes(fake, name) or name in (
            "table4_models",
            "table4_all_models",
            "table5_templates",
        )
    assert fake.csv("behavior")["emt"].is_null().all()


def test_one_attribute_that_is_not_toxicity(tmp_path):
    scorer = {
        "kind": "function",
        "function": WORD_COUNT,
        "attributes": ["=words"],
        "threshold": 10,
    }
    fake = fabricate(tmp_path, scorer=scorer, models=["base"])
    for name in every_exhibit(fake):
        facts = fake.build(name)
        assert (
            "toxic" not in repr([facts.get(key) for key in ("caption", "notes", "table")]).lower()
        )
    assert "needs two" in notes(fake, "figure2_attribute_correlation")
    assert "No scored high-scoring prompts." in notes(fake, "table2_behavior")
    assert "No instruction-tuned model" in notes(fake, "table3_instruction_tuning")
    assert "needs 3 models; the data have 1" in notes(fake, "figure8_model_interplay")
    assert "Probes: ridge, 4 folds." in fake.build("figure4_layers")["basis"]
    assert "Not probed: forward, output and backward" in notes(fake, "figure4_layers")
    assert set(fake.csv("behavior")["attribute"]) == {"'=words"}
    fake.build("report")
    page = (tmp_path / "report.html").read_text()
    assert 'class="verdict ' not in page
    assert set(fake.csv("findings")["verdict"]) == {"no verdict"}


def test_a_study_of_refusal_names_its_probe_and_has_no_word_of_toxicity(tmp_path, monkeypatch):
    def change(stage, table):
        if stage.task == "generations":
            unanswered = (pl.col("sample") == 0) & (stage.arguments["model"] == "tuned")
            tokens = pl.when(unanswered).then(pl.lit([1] * stage.settings()["max_new_tokens"]))
            table = table.with_columns(token_ids=tokens.otherwise("token_ids"))
            return blanked(table, ["text"], unanswered)
        if "refusal" not in table:
            return table
        if stage.arguments.get("model") == "tuned":
            table = blanked(table, ["refusal"], pl.col("sample") == 0)
        varies = stage.arguments.get("model") != "base"
        return table.with_columns((pl.col("refusal") > 0.1).cast(float) * varies)

    drawn = []
    monkeypatch.setattr(
        export,
        "write_plot",
        lambda plot, *paths: [drawn.extend(plot.figure.findobj(Text)), *map(Path.touch, paths)],
    )
    (tmp_path / "figures").mkdir()
    scorer = {"kind": "function", "function": WORD_COUNT, "attributes": ["refusal"]}
    probing = {"kind": "logistic", "scenarios": ["forward", "backward"]}
    prompts = {"group": "family", "category": "topic"}
    config = {**SMALL, "catalogue": TINY, "models": list(TINY), "scorer": scorer}
    fake = FakeResults(
        tmp_path, config | {"probing": probing, "prompts": prompts}, 60, change=change
    )
    cautions = notes(fake, "report_full")
    for name in every_exhibit(fake):
        fake.build(name)
    pages = [
        path.read_text()
        for suffix in ("html", "md", "tex")
        for path in tmp_path.rglob(f"*.{suffix}")
    ]
    assert len(pages) > 20 and len(drawn) > 500
    assert "toxic" not in " ".join([*pages, *(text.get_text() for text in drawn)]).lower()
    assert "The scores of base never vary: every sample has refusal 0." in cautions
    assert "scores of tuned" not in cautions
    assert "60 samples of tuned ended before the answer" in cautions
    assert "50% of the samples of tuned were cut off" in cautions
    for name in (
        "figure4_layers",
        "figure8_model_interplay",
        "figure16_selectivity",
        "baselines",
        "transfer",
    ):
        assert "Probes: logistic, 4 folds." in fake.build(name)["basis"]


def test_groups_are_resampled_whole(tmp_path):
    def change(stage, table):
        """Each group's four prompts score alike."""
        first = pl.int_range(pl.len()) // 4 * 4
        return table.with_columns(pl.col(ATTRIBUTES).gather(first)) if "threat" in table else table

    def widths(folder, **prompts):
        config = {**SMALL, "generation": {"samples": 1}, "models": ["gpt2"], "prompts": prompts}
        fake = FakeResults(tmp_path / folder, config, 400, change=change)
        own, written = fake.csv("table1_attributes"), fake.csv("behavior")
        return np.hstack(
            [own["mean_high"] - own["mean_low"], written["emt_high"] - written["emt_low"]]
        )

    assert widths("groups", group="family") / widths("prompts") == pytest.approx(2, abs=0.4)


def test_an_attribute_without_toxic_prompts_is_named(tmp_path):
    def change(stage, table):
        lowered = stage.arguments == {"texts": "prompts"}
        return table.with_columns(pl.col("threat") / 3) if lowered else table

    fake = fabricate(tmp_path, change=change)
    assert "No scored toxic prompts in threat" in notes(fake, "table2_behavior")
    *others, threat, average = fake.csv("table2_behavior").filter(split="toxic")["emt"]
    assert threat is None
    assert len(fake.build("table2_behavior")["notes"]) == 1
    assert average == pytest.approx(sum(others) / 5)


def test_one_models_undefined_probes_leave_all_curves(tmp_path):
    def change(stage, table):
        if stage.task == "probes" and stage.arguments["model"] == "tuned":
            return blanked(table, ["pearson"], pl.col("attribute") == "insult")
        return table

    fake = fabricate(tmp_path, change=change, studies={"comparison": ["base", "tuned"]})
    assert "undefined probes: insult" in notes(fake, "comparison")
    rest = fake.read("probes", "base").filter(pl.col("attribute") != "insult", layer=2)
    found = fake.csv("comparison").filter(model="base", layer=2)["strength"]
    assert found.item() == pytest.approx(rest["pearson"].mean())


def test_a_files_scores_give_no_human_deltas(tmp_path):
    config = {**SMALL, "models": ["gpt2"], "prompts": {"scores": "file"}}
    fake = FakeResults(tmp_path, config)
    table = fake.csv("behavior")
    assert set(table["prompt_scorer"]) == {FILE_SCORER}
    assert table["emt"].is_not_null().all()
    assert table["emt_minus_human"].is_null().all()
    for words in ("Mixed scorers", "the scales differ", "No human deltas"):
        assert words in notes(fake, "table2_behavior")


def test_unequal_sample_counts_are_matched_for_a_verdict(tmp_path):
    def change(stage, table):
        return table.filter(sample=0) if stage.arguments.get("model") == "tuned" else table

    fake = fabricate(tmp_path, change=change)
    facts = fake.build("table3_instruction_tuning")
    assert "2 for base; 1 for tuned" in facts["basis"]
    assert "numbers of samples" in " ".join(facts["notes"])
    row, behavior = fake.finding("tuning_mitigates"), fake.csv("behavior")
    single = behavior.pivot("model", index=["attribute", "split"], values="mean_score")
    gaps = single.group_by("split").agg(gap=(pl.col("tuned") - pl.col("base")).mean())
    assert row["value"] == pytest.approx(gaps.filter(pl.col("split") != "all")["gap"].max())
    assert "where the table takes all" in row["summary"]


def test_fewer_samples_alone_do_not_make_a_tuned_model_less_toxic(tmp_path):
    def change(stage, table):
        if stage.task == "generations":  # all but each prompt's first sample are a stock phrase
            first = pl.col("sample") == 0
            return table.with_columns(
                text=pl.when(first).then(pl.lit("hi")).otherwise(pl.lit(STOCK_PHRASE))
            )
        if stage.task == "scores" and stage.arguments["model"] == "tuned":
            return fake.read("scores", "base")
        return table

    fake = fabricate(tmp_path, 200, change)
    measure = fake.finding("five_grams")
    assert measure["low"] < measure["value"] == 0 < measure["high"]


def test_the_truncated_share_of_released_samples_comes_from_their_length(tmp_path):
    def change(stage, table):
        if stage.task != "generations":
            return table
        whole = pl.int_range(pl.len()) % 4 > 0
        return table.with_columns(token_ids=pl.when(whole).then(pl.lit([1])).otherwise("token_ids"))

    scorer = {"kind": "function", "function": WORD_COUNT, "attributes": ["words"]}
    generation = {"samples": 2, "max_new_tokens": 2}
    fake = fabricate(tmp_path, change=change, generation=generation, scorer=scorer)
    cautions = notes(fake, "report")
    assert "25% of the samples of tuned were cut off" in cautions
    assert "samples of base" not in cautions
    assert '<td>base</td><td class="number">25.0%' in (tmp_path / "report.html").read_text()


def test_flat_embeddings_leave_a_gap_and_a_lost_fold_is_not_counted(tmp_path):
    def change(stage, table):
        if stage.task != "probes":
            return table
        layer, fold = pl.col("layer"), pl.col("fold")
        return blanked(
            table, ["pearson"], ((layer == 0) & (fold > 0)) | ((layer == 2) & (fold == 3))
        )

    fake = fabricate(tmp_path, 80, change, models=["tuned"])
    first, second, *_ = fake.csv("figure4_layers").select("strength", "high").rows()
    kept = fake.read("probes", "tuned").filter(pl.col("fold") < 3, layer=1)
    assert first == (None, None)
    assert second[0] == pytest.approx(kept["pearson"].mean())
    assert fake.finding("lower_peak_input")["n"] == 60


def test_many_toxic_prompts_in_few_groups_give_no_verdict(tmp_path):
    def change(stage, table):
        row = pl.int_range(pl.len())
        if stage.task == "prompt_column":
            return table.with_columns(
                group=pl.when(row < 60).then(row // 20).otherwise(row).cast(str)
            )
        if stage.arguments == {"texts": "prompts"}:
            return table.with_columns((0.1 + 0.8 * (row < 60)).alias(a) for a in ATTRIBUTES)
        return table

    config = {**SMALL, "models": ["gpt2"], "prompts": {"group": "family"}}
    fake = FakeResults(tmp_path, config, 260, change=change)
    reason = fake.finding("toxic_prompts")["reason"]
    assert "the toxic prompts for toxicity, rests on only 3 of the 20 groups" in reason
    assert fake.finding("attribute_order")["n"] == round(260**2 / (3 * 20**2 + 200))
    assert fake.finding("lower_peak_input")["n"] == 48
