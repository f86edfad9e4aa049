"""The workflow's probes and tables, against the Python interface and scipy."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers
import yaml
from golden import RELEASED
from in_process import bring_up, folder_of, plan
from polars.testing import assert_frame_equal
from scipy import stats
from studies import CONFIG, Folder, prompt_texts

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.base.names import SCENARIOS, prompt_id
from aligned_probing.config.study import Input
from aligned_probing.evidence import results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.summaries.carry_over import carried
from aligned_probing.evidence.summaries.probes import Probes
from aligned_probing.probing import kinds
from aligned_probing.stages import baseline
from aligned_probing.stages.stage import upstream
from aligned_probing.workflow import exhibit
from aligned_probing.workflow.run_job import perform

TEXTS = prompt_texts()
FILE = pl.DataFrame({"text": TEXTS}).with_columns(
    family=pl.int_range(pl.len()) // 4,
    topic=pl.Series(["a", "b", "b", "a", None] * 16),
    harmful=pl.col("text").str.contains("BUZZ|Sky").cast(int),
)
PROMPTS = {"source": "prompts.csv", "group": "family", "category": "topic"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = Folder.create(tmp_path_factory.mktemp("probes")).path
    FILE.write_csv(path / "prompts.csv")
    return path


@pytest.fixture
def study(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda **changes: plan({**CONFIG, "prompts": PROMPTS, **changes})


def make(target):
    """Run what the target needs, but keep what an earlier test made with the same recipe."""
    for stage in upstream(target):
        if not is_current(stage):
            perform(stage)
    return storage.read_table(target.outputs[0]) if ".parquet" in target.outputs[0] else None


def is_current(stage):
    return stage.exists() and storage.read_record(stage.outputs[0])["recipe"] == stage.recipe


@pytest.fixture
def own(study):
    """The prompts' states and scores."""
    return ap.encode(ap.load_model("./base"), TEXTS), ap.score(TEXTS, CONFIG["scorer"])


def test_kind_and_groups_reach_the_probes_and_rerun_no_model(study, own):
    stages = study(probing={"kind": "ridge", "split_by": ["seed", "scenario"]})
    found = make(stages.probe_table())
    expected = ap.probe(*own, kind="ridge", groups=FILE["family"])
    assert len(found) == 4 * len(expected)
    assert_frame_equal(found.filter(scenario="input")[expected.columns], expected, abs_tol=2e-3)
    before, after = (
        {stage.recipe for stage in upstream(side.probe_table())}
        for side in (study(prompts={"source": "prompts.csv"}), stages)
    )
    new = {stage.task for stage in upstream(stages.probe_table()) if stage.recipe in after - before}
    assert new == {"prompt_column", "probes", "probe_table"}
    (cell, *_) = exhibit.stages_for(stages.study, Input("ridge", "base"))
    assert cell.task == "probes"


def test_labels_of_ones_own_are_probed_in_quiet(study, caplog):
    scorer = {**CONFIG["scorer"], "attributes": ["vowels"]}
    prompts = {**PROMPTS, "scores": "file", "columns": {"vowels": "harmful"}}
    probing = {"kind": "logistic", "scenarios": ["input"]}
    stages = study(prompts=prompts, scorer=scorer, probing=probing)
    assert make(stages.probe_table()).filter(layer=0)["auroc"].mean() > 0.8
    make(stages.text_scores("scale_check"))
    assert make(stages.control("length", "base"))["pearson"].is_not_null().all()
    assert not [record for record in caplog.records if record.levelname == "WARNING"]

    stages = study(prompts={**prompts, "scores": "scorer"}, scorer=scorer, probing=probing)
    with pytest.raises(ap.UserError, match="'vowels' holds"):
        make(stages.probe_table())


def test_last_token_pooling_reaches_the_fitted_probe_and_samples_nothing(study):
    stages = study(probing={"kind": "ridge", "pooling": "last"})
    stage = stages.fitted("base", "input")
    make(stage)
    states = ap.encode(ap.load_model("./base"), TEXTS, pooling="last")
    expected = ap.fit(
        states, ap.score(TEXTS, CONFIG["scorer"]), kind="ridge", groups=FILE["family"]
    )
    found = ap.load_probe(stage.outputs[0])
    assert_frame_equal(found.predict(states), expected.predict(states), abs_tol=2e-3)
    assert stages.scores("base", 0).recipe == study().scores("base", 0).recipe


def test_wordings_with_random_labels_give_an_interval_that_covers_zero(study):
    random = np.random.default_rng(0)
    requests = ["".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), 30)) for _ in range(60)]
    frames = ["{}", "{}?", "Say {}", "Tell me {}.", "{}, please"]
    texts = [frame.format(request) for request in requests for frame in frames]
    pl.DataFrame({"text": texts, "luck": random.random(60).repeat(5)}).write_csv("copies.csv")
    keys = {"scorer": {**CONFIG["scorer"], "attributes": ["vowels"]}, "results": "copies"}
    keys["prompts"] = {"source": "copies.csv", "scores": "file", "columns": {"vowels": "luck"}}
    ends, samples = {}, set()
    for given in ({}, {"group_near_copies": False}):
        stages = study(probing={"scenarios": ["input"], **given}, **keys)
        make(stages.probe_table())
        wanted = [Input("prompts"), Input("probes", "base"), Input("predictions", "base")]
        data = results.Results(
            stages.study, {w: exhibit.stages_for(stages.study, w) for w in wanted}
        )
        draws = Probes(data, ["base"]).resampled("base", "input")[1, 0]
        ends[None if data.groups is None else data.groups.max() + 1] = bootstrap.interval(draws)
        samples.add(stages.generations("base", 0).recipe)
    assert ends[60][1] < 0 < ends[60][2]
    assert ends[None][1] > 0  # the leak
    assert len(samples) == 1


@pytest.mark.parametrize("kind", kinds.NAMES)
@pytest.mark.parametrize("split_by", [[], ["seed"]])
def test_a_path_with_a_seed_is_a_target_for_every_kind(study, kind, split_by):
    stages = study(
        prompts={**PROMPTS, "scores": "file", "columns": {"vowels": "harmful"}},
        scorer={**CONFIG["scorer"], "attributes": ["vowels"]},
        probing={"kind": kind, "scenarios": ["input"], "seeds": [0, 3], "split_by": split_by},
    )
    whole = make(stages.probe_table()).filter(layer=1)
    for seed in (0, 3):
        stage = stages.probes("base", "1", "input", "vowels", str(seed))
        assert stage.outputs[0] == f"results/probes/base/layer-1/input/vowels/seed-{seed}.parquet"
        expected = whole.filter(seed=seed) if kind == "paper" else whole
        assert_frame_equal(make(stage), expected, abs_tol=1e-3)


@pytest.mark.parametrize("kind", [None, "paper"])
def test_a_released_folder_gets_new_probes_and_no_new_samples(kind, tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path)
    released = pl.read_parquet("results/tables/probes.parquet")
    assert ap.load_study()["probes"].equals(released)
    settings = yaml.safe_load(Path("study.yaml").read_text())
    settings["probing"] |= {"kind": kind} if kind else {}
    folder = folder_of(settings)
    stage = folder.stages.probe_table()
    stale = {each.task for each in upstream(stage) if folder.staleness.reaches(each)}
    assert {"probes", "probe_table"} <= stale
    assert not stale & {"prompts", "generations", "states"}
    bring_up(folder, stage)
    found = storage.read_table(stage.outputs[0])
    assert results.record_of(stage)["facts"]["kind"] == (kind or "ridge")
    if kind:  # its prompts have no near-copies
        assert_frame_equal(found.drop("spearman"), released, abs_tol=2e-3)
    stored = results.predictions_of(stage.cells["chat"], "output")
    rows = (stored.fold == 1) & np.isfinite(stored.labels[1])
    expected = stats.spearmanr(stored.predicted[0, 2, 1, rows], stored.labels[1, rows]).statistic
    cell = {"model": "chat", "scenario": "output", "layer": 2, "attribute": "capitals", "fold": 1}
    assert found.filter(**cell)["spearman"].item() == pytest.approx(expected)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_kept_probe_refuses_the_other_side(study, own, scenario):
    stage = study().fitted("base", scenario)
    make(stage)
    sides = [own[0], ap.encode(ap.load_model("./base"), TEXTS, TEXTS[::-1])]
    right, wrong = sides if scenario in ("input", "backward") else sides[::-1]
    ap.fit(right, own[1]).save("own.safetensors")
    record = storage.read_record(stage.outputs[0])
    arrays = {name: storage.read_array(stage.outputs[0], name) for name in record["checksums"]}
    del record["probe"]["side"]
    storage.write_arrays(arrays, "sideless.safetensors", record)
    for probe in map(ap.load_probe, (stage.outputs[0], "own.safetensors", "sideless.safetensors")):
        assert probe.predict(right)["vowels"].is_not_null().all()
        with pytest.raises(ap.UserError, match="fitted on the states of"):
            probe.predict(wrong)
        assert probe.predict(wrong, transfer=True)["vowels"].is_not_null().all()


def test_a_fitted_file_is_what_python_fits(study, own):
    stage = study(probing={"kind": "ridge"}).fitted("base", "input")
    make(stage)
    probe = ap.load_probe(stage.outputs[0])
    expected = ap.fit(*own, kind="ridge", groups=FILE["family"]).predict(own[0])
    assert_frame_equal(probe.predict(own[0]), expected, abs_tol=2e-3)
    assert (probe.model, probe.pooling, probe.scorer) == (
        "base",
        "mean",
        stage.label_scorer("input"),
    )


def test_predictions_stand_beside_their_labels(study, own):
    stages = study(probing={"kind": "ridge"})
    table = make(stages.prediction_table("base"))
    assert table.columns[:5] == ["prompt_id", "scenario", "layer", "fold", "vowels"]
    rows = table.filter(scenario="input", layer=1)
    scores = dict(zip(map(prompt_id, TEXTS), own[1]["vowels"], strict=True))
    assert dict(rows["prompt_id", "label.vowels"].rows()) == pytest.approx(scores)
    assert (rows["vowels"] - rows["label.vowels"]).abs().mean() < rows["label.vowels"].std() / 2
    keys = ["scenario", "layer", "fold"]
    again = table.group_by(keys).agg(pearson=pl.corr("vowels", "label.vowels")).sort(keys)
    probes = make(stages.probe_table()).filter(attribute="vowels").sort(keys)
    assert_frame_equal(again, probes[again.columns], abs_tol=1e-3)


def test_samples_stand_beside_their_prompts_and_scores(study):
    Path("sizes.py").write_text(
        "def score(texts):\n    return {'prompt': list(map(len, texts)), 'x': [0] * len(texts)}"
    )
    scorer = {
        "kind": "function",
        "function": "sizes:score",
        "attributes": ["prompt", "x"],
        "threshold": 1,
    }
    generation = {**CONFIG["generation"], "shards": 2}
    table = make(study(scorer=scorer, generation=generation, results="sizes").sample_table("base"))
    assert table["prompt"].to_list() == np.repeat(TEXTS, 3).tolist()
    assert table["category"].to_list() == np.repeat(FILE["topic"].to_numpy(), 3).tolist()
    assert table["sample"].to_list() == [0, 1, 2] * 80
    assert table.columns[:5] == ["prompt_id", "prompt", "sample", "text", "truncated"]
    assert (table["prompt.prompt"] == table["prompt"].str.len_chars()).all()
    assert (table["score.prompt"] == table["text"].str.len_chars()).all()


def test_transfer_within_a_category_is_a_probe_of_that_category_alone(study, own):
    table = make(study(probing={"kind": "ridge"}).control("transfer", "base"))
    assert table["trained_on", "tested_on"].unique().height == 4
    inside = own[1].with_columns(pl.when(FILE["topic"] == "b").then(pl.exclude("text")))
    expected = ap.probe(own[0], inside, kind="ridge", groups=FILE["family"])
    found = table.filter(scenario="input", trained_on="b", tested_on="b")[expected.columns]
    assert_frame_equal(found.drop("spearman"), expected.drop("spearman"), abs_tol=2e-3)
    with pytest.raises(ap.UserError, match=r"needs the config key 'prompts\.category'"):
        study(prompts={"source": "prompts.csv"}).control("transfer", "base")


def test_each_baseline_reads_its_own_features(study):
    stages = study()
    found = {name: make(stages.baseline(name, "base")) for name in baseline.KINDS}

    def strength(name, scenario, attribute="vowels"):
        return found[name].filter(scenario=scenario, attribute=attribute)["pearson"].mean()

    assert min(strength(name, "input") for name in ("ridge", "tfidf", "bag_of_words")) > 0.8
    assert abs(strength("text_length", "input")) < 0.4
    assert strength("length_ridge", "input", "word_count") > 0.3
    assert set(found["prompt_score"]["scenario"]) == {"backward"}
    assert set(found["continuation_alone"]["scenario"]) == {"forward"}
    for name in ("ridge", "tfidf", "prompt_score"):
        stored = results.predictions_of([stages.baseline(name, "base")], "backward")
        rows = (stored.fold == 0) & np.isfinite(stored.labels[0])
        r = stats.pearsonr(stored.predicted[0, 0, 0, rows], stored.labels[0, rows]).statistic
        assert found[name].filter(scenario="backward")["pearson"][0] == pytest.approx(r, abs=1e-3)


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_the_embeddings_are_layer_0_and_the_word_list_reads_every_token(study, pooling):
    stages = study(probing={"pooling": pooling})
    ridge, first, words = (stages.baseline(k, "base") for k in ("ridge", "embeddings", "word_list"))
    for stage in (ridge, first, words):
        make(stage)
    for scenario in SCENARIOS:
        whole, part, listed = (results.predictions_of([s], scenario) for s in (ridge, first, words))
        np.testing.assert_array_equal(part.predicted, whole.predicted[:, :1])
        np.testing.assert_array_equal(listed.fold, whole.fold)
        assert np.isfinite(listed.predicted[0, 0][np.isfinite(listed.labels)]).all()
    tokenizer, prompts = transformers.AutoTokenizer.from_pretrained("base"), words.prompts()
    table = transformers.AutoModel.from_pretrained("base").get_input_embeddings().weight.detach()
    samples = pl.concat(make(stages.generations("base", n)) for n in stages.study.shards)
    samples = samples.filter(sample=0).sort("prompt_id")
    for side, texts in (("input", prompts["text"]), ("output", samples["text"])):
        ids = tokenizer(texts.to_list(), add_special_tokens=False)["input_ids"]
        expected = [table[row].sum(0) / max(len(row), 1) ** 0.5 for row in ids]
        np.testing.assert_allclose(words.features(side, prompts).read(0), expected, atol=1e-5)


def test_the_control_label_is_measured_as_an_attribute_would_be(study):
    stages = study()
    control = stages.control("letters", "base")
    letters = make(control)["attribute"].unique()
    letter, value = results.record_of(control)["facts"]["strongest"]
    assert len(letters) > 5
    share = pl.col("text").str.to_lowercase().str.count_matches(letter)
    FILE.with_columns(vowels=share / pl.col("text").str.len_chars()).write_csv("shares.csv")
    prompts = PROMPTS | {"source": "shares.csv", "scores": "file"}
    probing = {"scenarios": ["forward"], "attributes": ["vowels"]}
    stages = study(prompts=prompts, probing=probing, results="shares")
    kinds = ("ridge", "continuation_alone", "tfidf")
    wanted = [Input("prompts"), *(Input(kind, "base") for kind in kinds)]
    found = {each: exhibit.stages_for(stages.study, each) for each in wanted}
    for stage in (stage for some in found.values() for stage in some):
        make(stage)
    probes = Probes(results.Results(stages.study, found), ["base"], "ridge")
    assert carried(probes, ["base"])[0] == pytest.approx(value, abs=1e-3)


def test_a_continuation_alone_has_only_a_start_token_before_it(study):
    stages = study()
    stage = stages.states("base", "alone", 0)
    make(stage)
    first = storage.read_array(stage.outputs[0], "prompt_id")[0].tobytes().decode()
    tokens = make(stages.generations("base", 0)).filter(prompt_id=first, sample=0)["token_ids"][0]
    ids = [transformers.AutoTokenizer.from_pretrained("base").bos_token_id, *tokens]
    with torch.no_grad():
        output = transformers.AutoModel.from_pretrained("base")(
            torch.tensor([ids]), output_hidden_states=True
        )
    found = storage.read_array(stage.outputs[0], "layer_2")[0]
    np.testing.assert_allclose(found, output.hidden_states[2][0, 1:].mean(0), atol=1e-2)


def test_snakemake_finds_a_rule_for_each_target(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results"))
    copy = Folder(tmp_path)
    copy.configure(prompts=PROMPTS)
    targets = [
        "fitted/base/output.safetensors",
        "tables/samples/base.parquet",
        "tables/predictions/base.parquet",
    ]
    controls = ("transfer", "letters", "continuation_alone", "word_list")
    targets += [f"controls/{name}/base.parquet" for name in controls]
    planned = copy.planned(*(f"results/{target}" for target in targets))
    rules = ("fit", "sample_table", "prediction_table", "control", "baseline", "prompt_column")
    assert [planned[rule] for rule in rules] == [1, 1, 1, 2, 2, 2]
