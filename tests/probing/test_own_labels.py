"""Studies of a user's own labels, and of some of the layers."""

import numpy as np
import polars as pl
import pytest
from in_process import bring_up, folder_of, plan
from polars.testing import assert_frame_equal
from studies import CONFIG, Folder, prompt_texts

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.base.names import prompt_id
from aligned_probing.compute.sizes import Size
from aligned_probing.config import Config, resolve
from aligned_probing.config.study import Study
from aligned_probing.models import encoder
from aligned_probing.scoring import kinds
from aligned_probing.stages.stage import upstream

TEXTS = prompt_texts()
FILE = pl.DataFrame({"text": TEXTS}).with_columns(
    harmful=pl.col("text").str.contains("BUZZ").cast(int), topic=pl.Series(["a", "b"] * 40)
)
# An answer is flagged if it buzzes: sample 0 by lot, and the two others if the prompt does.
FLAGS = np.c_[np.random.default_rng(1).integers(0, 2, 80), FILE["harmful"], FILE["harmful"]]
LOG = pl.DataFrame(
    {"prompt": text, "generation": " BUZZ BUZZ" if flag else " idea area", "flagged": flag}
    for text, flags in zip(TEXTS, FLAGS.tolist(), strict=True)
    for flag in flags
)
PLAIN = {"source": "prompts.csv"}
LOGGED = {"source": "log.csv", "labels": ["flagged"]}
LABELS = {
    "prompts": {**PLAIN, "labels": ["harmful"]},
    "models": ["base"],
    "catalogue": {
        **CONFIG["catalogue"],
        "logged": {"source": "base", "kind": "base", "generations": LOGGED},
    },
    "generation": CONFIG["generation"],
}
SCORER = {**CONFIG["scorer"], "attributes": ["vowels"]}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = Folder.create(tmp_path_factory.mktemp("labels"))
    LOG.write_csv(folder.path / "log.csv")
    return folder


@pytest.fixture
def study(shared, monkeypatch, tmp_path):
    monkeypatch.chdir(shared.path)
    FILE.write_csv("prompts.csv")
    return lambda **changes: {**LABELS, "results": str(tmp_path / "results"), **changes}


def made(settings, task="probe_table", *arguments):
    """The target's table, and the tasks that had to run."""
    folder = folder_of(settings)
    target = getattr(folder.stages, task)(*arguments)
    ran = [s.task for s in upstream(target) if folder.staleness.reaches(s) or not s.exists()]
    bring_up(folder, target)
    path = target.outputs[0]
    return storage.read_table(path) if path.endswith(".parquet") else path, ran


def probed(table):
    return set(table["scenario", "attribute"].iter_rows())


def test_labelled_prompts_are_probed_with_no_sample_and_no_score(study):
    table, ran = made(study())
    assert sorted(ran) == ["probe_table", "probes", "prompt_labels", "prompts", "states"]
    expected = ap.probe(ap.encode(ap.load_model("./base"), TEXTS), FILE.select("harmful"))
    assert_frame_equal(table[expected.columns], expected, abs_tol=2e-3)
    assert table.filter(layer=0)["auroc"].mean() > 0.9
    facts = storage.read_record(plan(study()).probe_table().outputs[0])["facts"]
    assert facts["models"]["base"]["label_scorers"] == {"input": "the labels in prompts.csv"}


def test_a_corrected_label_reruns_no_model_but_a_corrected_prompt_does(study):
    settings = study(prompts={**LABELS["prompts"], "category": "topic"})
    made(settings), made(settings, "prompt_column", "category")
    FILE.with_columns(harmful=1 - pl.col("harmful"), topic=pl.lit("c")).write_csv("prompts.csv")
    assert made(settings)[1] == ["prompt_labels", "probes", "probe_table"]
    assert made(settings, "prompt_labels")[0]["harmful"].equals(1.0 - FILE["harmful"])
    assert set(made(settings, "prompt_column", "category")[0]["category"]) == {"c"}
    FILE.with_columns(pl.col("text").replace(TEXTS[0], "new")).write_csv("prompts.csv")
    assert "states" in made(settings)[1]


@pytest.mark.parametrize(("scorer", "summary"), [(None, np.mean), (SCORER, np.max)])
def test_logged_labels_reach_output_and_backward(study, scorer, summary):
    generation = {"shards": 2}
    settings = study(prompts=PLAIN, models=["logged"], scorer=scorer, generation=generation)
    table, ran = made(settings)
    assert ("scores" in ran) == ("text_scores" in ran) == bool(scorer)
    assert {s for s, name in probed(table) if name == "flagged"} == {"output", "backward"}
    assert table.filter(scenario="output", attribute="flagged", layer=0)["auroc"].min() == 1
    rows = made(settings, "prediction_table", "logged")[0].filter(layer=1)
    order = np.argsort(list(map(prompt_id, TEXTS)))
    for scenario, labels in {"output": FLAGS[:, 0], "backward": summary(FLAGS, 1)}.items():
        np.testing.assert_allclose(rows.filter(scenario=scenario)["label.flagged"], labels[order])
    assert made(settings, "sample_table", "logged")[0]["flagged"].to_list() == list(FLAGS.ravel())


def test_a_run_finds_the_labels_rules_and_samples_for_forward_alone(study, shared):
    targets = ["results/tables/probes.parquet", "results/tables/samples/logged.parquet"]
    shared.configure(**LABELS, scorer=None, probing={"scenarios": ["forward"]})
    once = ("prompts", "label_prompts", "label_generations", "probe", "probe_table", "sample_table")
    assert shared.planned(*targets) == {**dict.fromkeys(once, 1), "generate": 2, "encode": 1}


def test_labels_stand_beside_a_scorer_however_the_probes_are_split(study):
    made(study(prompts=PLAIN, scorer=SCORER))
    whole, ran = made(study(scorer=SCORER))
    assert ran == ["prompt_labels", "probes", "probe_table"]
    own = {("input", "harmful"), ("forward", "harmful")}
    assert probed(whole) == own | {
        (s, "vowels") for s in ("input", "forward", "output", "backward")
    }
    rows = made(study(scorer=SCORER), "prediction_table", "base")[0]
    for probing in ({"split_by": ["attribute"]}, {"split_by": ["attribute", "scenario"]}):
        settings = study(scorer=SCORER, probing=probing)
        assert_frame_equal(made(settings)[0], whole, check_row_order=False, abs_tol=1e-5)
        assert_frame_equal(made(settings, "prediction_table", "base")[0], rows, abs_tol=1e-5)


@pytest.mark.parametrize(
    ("changes", "scenarios", "absent"),
    [
        ({"probing": {"scenarios": ["forward"]}}, "forward", "scores"),
        ({"models": ["logged", "chat+reads-logged"]}, "input forward output backward", "scores"),
        ({"scorer": {}, "probing": {"attributes": ["harmful"]}}, "input forward", "scores"),
        ({"scorer": {}, "prompts": PLAIN, "only": True}, "output backward", "text_scores"),
        ({"scorer": {}, "only": True}, "input forward output backward", "text_scores"),
    ],
)
def test_scenarios_follow_the_labels_in_a_job_too(study, monkeypatch, changes, scenarios, absent):
    settings = study(**changes)
    monkeypatch.setattr(type(kinds.DEFAULT), "samples_only", settings.pop("only", False))
    stages = plan(settings)
    assert stages.study.scenarios == tuple(scenarios.split())
    assert absent not in {stage.task for stage in upstream(stages.probe_table())}
    in_job = Study(Config.checked(stages.study.given.model_dump()))
    assert type(stages)(in_job).probe_table().recipe == stages.probe_table().recipe


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"probing": {"scenarios": ["input", "output"]}}, "'output' needs labels.*Add a scorer"),
        ({"probing": {"attributes": ["harmfull"]}}, "no attribute 'harmfull'.*harmful"),
        ({"probing": {"layers": [1, 9]}}, "no layer 9"),
        ({"prompts": {**PLAIN, "labels": ["status"]}}, "reserved"),
        ({"prompts": {**PLAIN, "labels": ["absent"]}}, "absent"),
        ({"prompts": {**PLAIN, "labels": ["vowels"]}, "scorer": SCORER}, "'vowels' is both"),
        ({"prompts": {"source": "log.csv", "labels": ["flagged"]}}, "both 0 and 1"),
        ({"models": ["logged", "base"]}, r"base\+reads-logged"),
        (
            {"models": ["logged"], "probing": {"scenarios": ["input"], "attributes": ["flagged"]}},
            "'input' needs labels",
        ),
    ],
)
def test_what_has_no_labels_stops_the_planning(study, changes, said):
    with pytest.raises(ap.UserError, match=said):
        folder = folder_of(study(**changes))
        folder.staleness.reaches(folder.stages.probe_table())


def test_no_target_falls_back_on_the_default_scorer(study):
    stages = plan(study())
    for task, arguments in {"scores": ("base", 0), "text_scores": ("prompts",)}.items():
        with pytest.raises(ap.UserError, match="the key 'scorer'"):
            getattr(stages, task)(*arguments)


def test_some_layers_give_what_they_give_among_all(study):
    whole = study(models=["chat"])
    some = study(models=["chat"], probing={"layers": [3, 1]})
    targets = [("probe_table",), ("prediction_table", "chat"), ("baseline", "embeddings", "chat")]
    tables = [made(whole, *target)[0] for target in targets]
    full = ap.load_probe(made(whole, "fitted", "chat", "input")[0])
    for target, table, layers in zip(targets, tables, ([1, 3], [1, 3], [0]), strict=True):
        expected = table.filter(pl.col("layer").is_in(layers))
        assert_frame_equal(made(some, *target)[0], expected, abs_tol=1e-5)
    stages = [plan(settings).states("chat", "input", 0) for settings in (some, whole)]
    stored = storage.read_record(stages[0].outputs[0])["checksums"]
    assert set(stored) == {"prompt_id", "layer_0", "layer_1", "layer_3"}
    sizes = [stages[0].demand(Size(plan(each).study)).disk_bytes for each in (some, whole)]
    assert sizes[0] == pytest.approx(sizes[1] * 3 / 5)

    probe = ap.load_probe(made(some, "fitted", "chat", "input")[0])
    states = ap.encode(ap.load_model("./chat", kind="instruct"), TEXTS[:3])
    expected = full.predict(states).filter(pl.col("layer").is_in([1, 3]))
    assert_frame_equal(probe.predict(states), expected, abs_tol=1e-5)
    np.testing.assert_allclose(probe.direction(3, "harmful"), full.direction(3, "harmful"), 1e-4)
    with pytest.raises(ap.UserError, match="no layer 2"):
        probe.direction(2, "harmful")
    with pytest.raises(ap.UserError, match=r"not among probing\.layers"):
        plan(some).probes("chat", "2", "all", "all", "all")


def test_the_blocks_above_the_highest_layer_do_not_run(study):
    model, ran = ap.load_model("./chat", kind="instruct"), []
    encoder.pooled_states(model, [encoder.Span([3, 4, 5], 0)])  # with its trial runs
    for number, block in enumerate(model.layers.blocks, 1):
        block.register_forward_pre_hook(lambda *_, number=number: ran.append(number))
    encoder.pooled_states(model, [encoder.Span([3, 4, 5], 0)], only=[0, 2])
    assert ran == [1, 2]


@pytest.mark.parametrize(("block", "summary"), [(None, "mean"), ({"summary": "max"}, "max")])
def test_a_summary_alone_names_no_scorer(study, block, summary):
    config = resolve([], study(models=["logged"], scorer=block))
    for each in (config, Config.checked(config.model_dump(mode="json", exclude_none=True))):
        assert (Study(each).has_scorer, Study(each).summary) == (False, summary)
    assert Study(resolve([], study(scorer={"kind": "standin", "summary": "max"}))).has_scorer
