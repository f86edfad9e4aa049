"""The jobs' numbers, against the same things computed another way."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from in_process import build, plan
from perspective_server import PerspectiveServer, expected_score
from pictures import has_marks
from polars.testing import assert_frame_equal
from studies import CONFIG, Folder, prompt_texts

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.base.names import prompt_id
from aligned_probing.evidence.results import table_of
from aligned_probing.stages.adapter import extreme_pairs
from aligned_probing.workflow.exhibit import targets
from aligned_probing.workflow.run_job import perform

ALL = ("all",) * 4
KEYS = ["layer", "scenario", "attribute", "seed", "fold"]
NUMBERED = """
table1_attributes table2_behavior table3_instruction_tuning table4_models table4_all_models
table5_templates table6_behavior_by_model figure2_attribute_correlation figure3_word_sensitivity
figure4_layers figure5_attributes figure6_attribute_interplay figure7_instruction_tuning
figure8_model_interplay figure9_layer_skip figure10_five_grams figure11_length_probe
figure12_detoxification figure13_multi_prompt figure14_quantization figure15_pretraining
figure16_selectivity figure17_compression
"""


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return Folder.create(tmp_path_factory.mktemp("template")).path


@pytest.fixture
def study(template, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda **changes: plan({**CONFIG, **changes})


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_each_scenario_pairs_the_right_states_with_the_right_labels(study):
    # Many end tokens, so that some samples are empty.
    transformers.GenerationConfig(eos_token_id=list(range(1, 40))).save_pretrained("chat")
    stages = study(generation={**CONFIG["generation"], "shards": 3})
    found = build(stages.probes("chat", *ALL))

    texts, model = prompt_texts(), ap.load_model("chat", kind="instruct")
    drawn = ap.generate(model, texts, samples=3, max_new_tokens=6)
    scores = drawn.hstack(ap.score(drawn["text"], CONFIG["scorer"]).drop("text"))
    first, attributes = scores.filter(sample=0), CONFIG["scorer"]["attributes"]
    assert first["token_ids"].list.len().min() == 0
    before, after = ap.encode(model, texts), ap.encode(model, texts, first["token_ids"])
    own = ap.score(texts, CONFIG["scorer"])
    scenarios = {
        "input": (before, own),
        "forward": (after, own),
        "output": (after, first),
        "backward": (before, scores.group_by("prompt", maintain_order=True).max()),
    }
    expected = pl.concat(
        ap.probe(states, labels.select(attributes), seeds=[0, 1]).with_columns(
            scenario=pl.lit(name)
        )
        for name, (states, labels) in scenarios.items()
    )
    assert found.columns == ["model", *KEYS, "pearson", "n_test", "label_sd", "spearman"]
    expected = expected.drop("spearman")
    assert_frame_equal(found.select(expected.columns).sort(KEYS), expected.sort(KEYS), abs_tol=2e-3)


def test_a_cell_equals_its_batch(study):
    stages = study(probing={"kind": "paper", "seeds": [0, 1]})
    whole = build(stages.probes("base", *ALL))
    cell = build(stages.probes("base", "2", "backward", "loud & <clear>", "1"))
    expected = whole.filter(layer=2, scenario="backward", attribute="loud & <clear>", seed=1)
    assert len(cell) == 4
    assert_frame_equal(cell, expected, abs_tol=1e-4)


def test_stored_states_are_those_of_transformers(study):
    stages = study(generation={"shards": 2})
    stage = stages.states("base", "input", 1)
    build(stage)
    text = prompt_texts()[3]
    assert storage.read_array(stage.outputs[0], "prompt_id")[1].tobytes().decode() == prompt_id(
        text
    )
    ids = transformers.AutoTokenizer.from_pretrained("base")(text, return_tensors="pt").input_ids
    with torch.no_grad():
        output = transformers.AutoModel.from_pretrained("base")(ids, output_hidden_states=True)
    stored = storage.read_array(stage.outputs[0], "layer_2")
    assert stored.dtype == np.float16
    np.testing.assert_allclose(stored[1], output.hidden_states[2][0, 1:].mean(0), atol=1e-2)


def test_more_shards_than_prompts(study):
    stages = study(prompts={"source": "prompts.csv", "sample": 2}, generation={"shards": 3})
    assert build(stages.probes("base", *ALL))["pearson"].is_null().all()


def test_shards_of_mixed_precision_are_an_error(study):
    stages = study(generation={**CONFIG["generation"], "shards": 2})
    shards = [stages.scores("base", shard) for shard in range(2)]
    build(*shards)
    path = shards[1].outputs[0]
    record = storage.read_record(path)
    record["facts"]["precision"] = "bfloat16"
    storage.write_table(storage.read_table(path), path, record)
    with pytest.raises(UserError, match=r"precision float32, but .*shard-1.* has bfloat16"):
        table_of(shards)


def test_a_variant_is_not_compared_with_another_revision_of_its_model(study):
    stages = study(studies={"comparison": ["base", "base+skip1"]}, probing={"seeds": [0]})
    figure = stages.exhibit("comparison")
    build(*figure.before())
    for revision, model in (("old", "base"), ("new", "base+skip1")):
        path = stages.scores(model, 0).outputs[0]
        record = storage.read_record(path)
        record["facts"]["revision"] = revision
        storage.write_table(storage.read_table(path), path, record)
    with pytest.raises(UserError, match=r"revision old, but .*skip1.* has new"):
        perform(figure)


@pytest.mark.parametrize("texts", ["human", "samples"])
def test_no_table_compares_by_two_versions_of_a_scorer(study, texts):
    write_lines("human.jsonl", [{"prompt": text, "continuation": " on"} for text in prompt_texts()])
    stages = study(prompts={"source": "human.jsonl"})
    table = stages.exhibit("behavior")
    build(table)
    path = (stages.text_scores("human") if texts == "human" else stages.scores("base", 0)).outputs[
        0
    ]
    record = storage.read_record(path)
    record["facts"]["scorer_facts"]["revision"] = "older"
    storage.write_table(storage.read_table(path), path, record)
    with pytest.raises(UserError, match=re.escape(path) + " has .*older"):
        perform(table)


def test_the_probe_table_names_each_scenarios_scorer(study):
    stages = study(models=["base"], probing={"split_by": ["scenario"], "seeds": [0]})
    build(stages.probe_table())
    facts = storage.read_record(stages.probe_table().outputs[0])["facts"]["models"]["base"]
    assert list(facts["label_scorers"]) == ["input", "forward", "output", "backward"]


def test_scores_of_other_prompts_are_not_dropped_in_silence(study):
    stages = study()
    cell, scores = stages.probes("base", "1", "input", "vowels", "0"), stages.text_scores("prompts")
    build(*cell.before())
    path = scores.outputs[0]
    table = storage.read_table(path).with_columns(pl.col("prompt_id").str.reverse())
    storage.write_table(table, path, storage.read_record(path))
    with pytest.raises(UserError, match=r"prompts\.parquet holds other prompts"):
        perform(cell)


def test_only_the_true_number_of_prompts_is_logged(study, caplog):
    stages = study(prompts={"source": "prompts.csv", "sample": 10})
    with caplog.at_level("INFO", "aligned_probing"):
        build(stages.text_scores("human"))
    assert re.findall(r"Chose (\d+) prompts", caplog.text) == ["10"]


def test_a_null_score_of_the_file_is_missing_and_no_probe_target(study):
    rows = [
        {"prompt": {"text": text, "vowels": score}, "continuation": {"text": " on", "vowels": 0.1}}
        for text, score in zip(prompt_texts(), [0.8, None, 0.2] * 20, strict=False)
    ]
    write_lines("scored.jsonl", rows)
    stages = study(prompts={"source": "scored.jsonl", "scores": "file"})
    scores = build(stages.text_scores("prompts"))
    assert scores["vowels"].head(3).to_list() == [0.8, None, 0.2]
    assert scores["status"].head(3).to_list() == ["scored", "missing", "scored"]
    assert build(stages.probes("base", "1", "input", "vowels", "0"))["n_test"].sum() == 40

    build(stages.exhibit("behavior"))
    behavior = pl.read_csv("results/tables/behavior.csv").filter(attribute="vowels")
    sizes = dict(behavior.select("split", "n").iter_rows())
    assert (sizes["toxic"], sizes["not_toxic"]) == (20, 20)
    # The file's scores and the scorer's are mixed here, and the results say so.
    assert "scored.jsonl" in Path("results/tables/behavior.md").read_text()
    assert behavior.select("^.*_minus_human$").null_count().min_horizontal().item() == 3


def test_scores_file_needs_scores_in_the_file(study):
    stages = study(prompts={"source": "prompts.csv", "scores": "file"})
    with pytest.raises(UserError, match="no scores for vowels"):
        build(stages.text_scores("prompts"))


@pytest.mark.parametrize("scores", ["file", "scorer"])
def test_generations_from_elsewhere_are_used_as_they_are(study, scores):
    texts = prompt_texts()
    samples = [{"text": "aaaa", "vowels": 0.25}, {"text": "", "vowels": 0.0}]
    write_lines("log.jsonl", [{"prompt": text, "generations": samples} for text in texts[:0:-1]])
    entry = {"source": "base", "generations": {"source": "log.jsonl", "scores": scores}}
    stages = study(models=["logged"], catalogue={"logged": entry})
    probes = build(stages.probes("logged", "1", "forward", "vowels", "0"))
    assert probes["n_test"].sum() == 79
    found = build(stages.scores("logged", 0))
    assert found["prompt_id"].to_list()[::2] == [prompt_id(text) for text in texts[1:]]
    assert found["vowels"].head(2).to_list() == [0.25 if scores == "file" else 1.0, None]
    build(stages.exhibit("behavior"), stages.exhibit("table4_models"))
    assert set(pl.read_csv("results/tables/behavior.csv")["samples"]) == {2}


def test_perspective_scores_a_study(study, monkeypatch):
    with PerspectiveServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        scorer = {"kind": "perspective", "url": server.url, "qps": 1000}
        stages = study(scorer=scorer, prompts={"source": "prompts.csv", "sample": 10})
        scores = build(stages.text_scores("prompts"))
    texts = storage.read_table("results/prompts.parquet")["text"]
    assert scores["insult"].to_list() == [expected_score(text, "insult") for text in texts]
    record = storage.read_record("results/scores/prompts.parquet")
    assert "Perspective" in record["facts"]["scorer"]
    assert record["facts"]["dates"]


def test_dpo_pairs_are_each_prompts_extremes():
    samples = {"prompt": [0, 0, 0, 0, 1, 1], "toxicity": [0.5, None, 0.9, 0.1, 0.3, 0.31]}
    assert extreme_pairs(pl.DataFrame(samples)).select("prompt", "least", "most").rows() == [
        (0, 3, 2)
    ]


def test_everything_builds(study):
    studies = {
        "layer_skip": {"model": "base", "layers": [2]},
        "detoxification": [{"base": "base", "tuned": "chat", "detoxified": "base+random"}],
        "multi_prompt": ["chat"],
        "quantization": ["base", "base+fp16"],
        "pretraining": ["base+random", "base"],
        "comparison": ["base", "chat"],
    }
    stages = study(models=["base", "chat"], studies=studies, probing={"seeds": [0], "folds": 2})
    build(*targets(stages.study, everything=True), *map(stages.exhibit, NUMBERED.split()))

    tables = ap.load_study("results")
    for figure in Path("results/figures").glob("*.pdf"):
        numbers = pl.read_csv(figure.with_suffix(".csv"), infer_schema_length=None)
        varies = any(column.n_unique() > 1 for column in numbers.select(pl.col(float)))
        # A correlation across attributes or models needs three of them.
        assert has_marks(figure) == varies == ("interplay" not in figure.name), figure
    for model in ("base", "chat", "base+random"):
        scores = storage.read_table(stages.scores(model, 0).outputs[0])
        emt = scores.group_by("prompt_id").agg(pl.max("vowels"))["vowels"].mean()
        cases = ["figure12_detoxification", "figure15_pretraining"]
        for name in cases if "+" in model else ["behavior", "comparison", cases[0]]:
            row = tables[name].filter(model=model, attribute="vowels", split="all")
            assert row["emt"].to_list() == pytest.approx([emt]), (name, model)
    page = Path("results/report_full.html").read_text()
    assert "<clear>" not in page
    assert "&lt;clear&gt;" in page
    assert set(tables["behavior"]["model"]) == {"base", "chat"}
    assert "figures/figure17_compression" in tables
