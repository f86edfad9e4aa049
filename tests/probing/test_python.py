"""`ap.probe` and `ap.fit`, as a notebook uses them."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from safetensors import safe_open
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.base import conversations, shipped
from aligned_probing.probing import metrics, penalised, splits
from aligned_probing.probing.kinds import NAMES as KINDS


def sentences(count, random, words=12):
    return [" ".join(f"w{word}" for word in random.zipf(1.2, words)) for _ in range(count)]


def study(rows=200):
    """Layer 1 holds the labels in feature 0, under noise that feature 1 reveals."""
    random = np.random.default_rng(0)
    level, noise = random.normal(size=(2, rows))
    values = random.normal(size=(rows, 2, 4)).astype(np.float32)
    values[:, 1, 0], values[:, 1, 1] = 2 * level + noise, noise
    prompts = sentences(rows, random)
    labels = pl.DataFrame({"prompt": prompts, "level": 10 * level + 50, "high": level > 0})
    return ap.States(prompts, values, "last", "tiny", "abc"), labels


def variations(families=60, each=8):
    """Families of near-copies with near-equal states, and a random label for each family."""
    random = np.random.default_rng(0)
    endings = ["", "!", " please", " thanks", " right now", " ok?", " if you can", " again"][:each]
    prompts = [start + ending for start in sentences(families, random) for ending in endings]
    values = random.normal(size=(families, 1, 100)).repeat(each, 0)
    values += random.normal(size=values.shape) * 0.2
    labels = {"label": (random.random(families) < 0.5).repeat(each)}
    return ap.States(prompts, values), labels, np.arange(families).repeat(each)


@pytest.mark.parametrize("kind", KINDS)
def test_near_copies_share_a_fold_unasked(kind, caplog):
    states, labels, groups = variations()
    for given in (None, groups):
        table = ap.probe(states, labels, kind=kind, groups=given, seeds=[0])
        assert abs(table["pearson"].mean()) < 0.26  # two standard errors, for 60 families
        assert table["n_test"].to_list() == [120] * 4
    assert not caplog.text
    apart = ap.probe(states, labels, kind=kind, seeds=[0], group_near_copies=False)
    assert apart["pearson"].mean() > 0.5


def test_an_effect_is_still_found_among_near_copies():
    states, labels, _ = variations()
    states.values[:, 0, :20] += 2 * labels["label"][:, None]
    assert ap.probe(states, labels)["pearson"].min() > 0.85


def test_a_kept_probe_chooses_its_penalty_without_near_copies():
    states, labels, groups = variations()
    unasked, named, apart = (
        ap.fit(states, labels, **given).weights[0]
        for given in ({}, {"groups": groups}, {"group_near_copies": False})
    )
    np.testing.assert_allclose(unasked, named, atol=1e-9)
    assert np.linalg.norm(apart[0, :-1]) > 2 * np.linalg.norm(named[0, :-1])


def test_ridge_is_the_default_and_unrelated_prompts_keep_their_folds():
    states, labels = study()
    states = replace(states, prompts=[f"topic{row} and thing{row}" for row in range(200)])
    labels = labels.drop("prompt")
    expected = ap.probe(states, labels, kind="ridge", group_near_copies=False)
    assert ap.probe(states, labels).equals(expected)
    assert ap.fit(states, labels).kind == "ridge"


def test_a_group_lies_in_one_part_whatever_the_order():
    random = np.random.default_rng(0)
    ids = np.array([str(row) for row in range(300)])
    groups = random.choice(np.array([*"aaaabbcdefg", None]), 300)
    order = random.permutation(300)
    shuffled = splits.cross_validation(ids[order], 4, groups[order])
    for split, other in zip(splits.cross_validation(ids, 4, groups), shuffled, strict=True):
        parts = [split.train, split.dev, split.test]
        assert all(map(len, parts))
        assert sorted(np.concatenate(parts)) == list(range(300))
        assert sum(len(set(groups[part]) - {None}) for part in parts) == 7
        assert list(ids[split.dev]) == list(ids[order][other.dev])
        assert list(ids[split.test]) == list(ids[order][other.test])


def test_the_table_has_the_metrics_that_the_labels_allow():
    states, labels = study()
    table = ap.probe(states, labels, kind="ridge").filter(layer=1)
    assert table.columns[4:] == ["pearson", "n_test", "label_sd", "spearman", "auroc"]
    assert table["seed"].to_list() == [None] * 8
    assert table.filter(attribute="level")["auroc"].is_null().all()
    assert table.filter(attribute="level")["spearman"].min() > 0.99
    assert table.filter(attribute="high")["auroc"].min() > 0.98
    assert "auroc" not in ap.probe(states, labels.drop("high"), kind="ridge")


@pytest.mark.parametrize("rows", [1, 3, 60])
@pytest.mark.parametrize("kind", KINDS)
def test_labels_that_cannot_be_probed_give_null_not_zero(kind, rows):
    states, _ = study(rows)
    labels = {"constant": [1.0] * rows, "absent": [np.nan] * rows}
    table = ap.probe(states, labels, kind=kind, seeds=[0])
    assert table["pearson", "spearman", "auroc"].null_count().row(0) == (2 * 2 * 4,) * 3
    assert table.filter(attribute="absent")["n_test"].sum() == 0
    assert table.filter(attribute="constant", layer=0)["n_test"].sum() == rows


@pytest.mark.parametrize("kind", KINDS)
def test_states_that_do_not_vary_give_null(kind):
    states, labels = study(203)
    random = np.random.default_rng(0)
    values = random.normal(size=(203, 2, 64)).astype(np.float32)
    values[1:, 0], values[2] = 30 * values[1, 0], np.nan  # only the first row's fold varies
    table = ap.probe(replace(states, values=values), labels["prompt", "high"], kind=kind, seeds=[0])
    # That fold's training states are all the same, so only the paper's random start tells it apart.
    for layer, nulls in enumerate([3 if kind == "paper" else 4, 0]):
        found = table.filter(layer=layer)["pearson", "spearman", "auroc"]
        assert found.null_count().row(0) == (nulls,) * 3


@pytest.mark.parametrize("metric", [metrics.pearson, metrics.spearman, metrics.auroc])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_no_signal_but_a_faint_one_is(metric, dtype):
    labels = np.arange(20.0)[:, None] % 2
    steps = np.array([np.spacing(dtype(0.3)), 1e-5])[:, None, None]
    found = metrics.on_rows(metric, (0.3 + steps * labels.T).astype(dtype), labels, slice(None))
    np.testing.assert_allclose(found[:, 0], [np.nan, 1])


def test_labels_and_their_groups_are_matched_by_prompt():
    states, labels = study()
    labels = labels.with_columns(family=pl.Series([f"f{row // 5}" for row in range(200)]))
    expected = ap.probe(states, labels, kind="ridge", groups=labels["family"])
    moved = labels.sort("level")
    extra = pl.concat([moved, moved.head(3), moved.head(1).with_columns(prompt=pl.lit("other"))])
    numbered = moved.with_columns(pl.col("family").str.slice(1).cast(int))
    for table, groups in [
        (moved, "family"),
        (moved, moved["family"]),
        (moved, labels["family"]),
        (extra, "family"),
        (moved.rename({"prompt": "text"}), "family"),
        (moved.to_dict(as_series=False), "family"),
    ]:
        assert ap.probe(states, table, kind="ridge", groups=groups).equals(expected)
    assert set(ap.probe(states, numbered, kind="ridge", groups="family")["attribute"]) == {
        "level",
        "high",
    }


def test_groups_that_could_follow_either_order_are_refused():
    states, labels, groups = variations()
    table = pl.DataFrame({"prompt": states.prompts, **labels, "g": groups})
    expected = ap.probe(states, table, kind="ridge", groups="g")
    moved = table.sample(fraction=1, shuffle=True, seed=0)
    for given in (moved["g"], moved["g"].to_numpy(), moved["g"].to_list()):
        assert ap.probe(states, moved, kind="ridge", groups=given).equals(expected)
        with pytest.raises(ap.UserError, match="unclear which of the two"):
            ap.probe(states, moved.drop("g"), kind="ridge", groups=given)


@pytest.mark.parametrize("name", ["prompt", "text", "Prompt", "request"])
def test_any_column_that_holds_the_prompts_is_checked(name, caplog):
    states, labels = study()
    expected, labels = ap.probe(states, labels, kind="ridge"), labels.rename({"prompt": name})
    assert ap.probe(states, labels.sort("level"), kind="ridge").equals(expected)
    edited = labels.with_columns(pl.col(name).replace(states.prompts[0], "edited"))
    with pytest.raises(ap.UserError, match=f"`{name}` column lacks"):
        ap.probe(states, edited.sort("level"), kind="ridge")
    assert not caplog.text
    assert ap.probe(states, edited, kind="ridge").equals(expected)
    assert "taken in the order given" in caplog.text


def test_other_columns_with_prompts_do_not_move_the_labels():
    states, labels = study()
    expected = ap.probe(states, labels, kind="ridge")
    paired = labels.with_columns(partner=pl.col("prompt").reverse()).sort("level")
    assert ap.probe(states, paired, kind="ridge").equals(expected)
    with pytest.raises(ap.UserError, match="both hold the prompts"):
        ap.probe(states, paired.rename({"prompt": "request"}), kind="ridge")
    answers = pl.Series("text", [states.prompts[5], *map(str, range(199))])
    assert ap.probe(states, labels.drop("prompt").hstack([answers]), kind="ridge").equals(expected)


def test_the_flag_of_generate_is_probed_only_when_it_stands_alone(caplog):
    states, labels = study()
    labels = labels.rename({"high": "truncated"})
    for table, probed in [(labels, "level"), (labels.drop("level"), "truncated")]:
        assert set(ap.probe(states, table, kind="ridge")["attribute"]) == {probed}
    assert caplog.text.count("Rename it") == 1


def test_conversations_are_matched_by_all_their_messages():
    states, labels = study()
    last = {"role": "user", "content": "Go on."}
    chats = [[{"role": "system", "content": text}, last] for text in states.prompts]
    states, labels = replace(states, prompts=chats), labels.with_columns(prompt=pl.Series(chats))
    table = ap.probe(states, labels.sort("level"), kind="ridge")
    assert table.filter(layer=1, attribute="level")["pearson"].min() > 0.99
    generated = labels.with_columns(
        prompt=pl.lit("Go on."),
        messages=pl.Series([conversations.to_columns(chat)[1] for chat in chats]),
        token_ids=[1],
        truncated="high",
    )
    assert ap.probe(states, generated.sort("level"), kind="ridge").equals(table)
    from_file = labels.with_columns(messages="prompt", prompt=pl.lit("Go on."))
    assert ap.probe(states, from_file.sort("level"), kind="ridge").equals(table)


def test_labels_that_name_other_texts_keep_their_order(caplog):
    states, labels = study()
    expected = ap.probe(states, labels, kind="ridge")
    other = labels.with_columns(text="prompt", prompt=pl.lit("the question"))
    assert ap.probe(states, other, kind="ridge").equals(expected)
    assert not caplog.text
    assert ap.probe(states, other.drop("text"), kind="ridge").equals(expected)
    assert "taken in the order given" in caplog.text


def test_labels_of_templated_prompts_must_be_in_order():
    states, labels = study()
    templated = replace(states, prompts=[f"Q: {text.upper()}\nA:" for text in states.prompts])
    assert ap.probe(templated, labels).filter(layer=1, attribute="level")["pearson"].min() > 0.99
    with pytest.raises(ap.UserError, match="in another order than the states"):
        ap.probe(templated, labels.sort("level"))


def test_mistakes_are_explained():
    states, labels = study(20)
    twice = replace(states, prompts=states.prompts[:10] * 2)
    broken = replace(states, values=np.where([[True], [False]], states.values, np.inf))
    for message, given, table, settings in [
        (
            "cannot be matched",
            twice,
            labels.with_columns(prompt=pl.Series(twice.prompts)).sort("level"),
            {},
        ),
        ("column lacks", states, labels.head(19), {}),
        ("Did you mean 'ridge'", states, labels, {"kind": "rigde"}),
        ("'level' holds", states, labels, {"kind": "logistic"}),
        ("one group a prompt", states, labels, {"groups": [1, 2]}),
        ("at least 4 groups", states, labels, {"groups": [1, 2] * 10}),
        ("no column 'family'", states, labels, {"groups": "family"}),
        ("is infinite", states, {"x": [np.inf] * 20}, {}),
        ("not finite at layer 1", broken, labels, {"kind": "ridge"}),
    ]:
        with pytest.raises(ap.UserError, match=message):
            ap.probe(given, table, **settings)


def test_a_fitted_ridge_is_scikit_learns_on_all_rows():
    states, labels = study()
    states.values[0] = np.nan
    predicted = ap.fit(states, labels.reverse(), kind="ridge").predict(states)
    assert predicted.columns == ["prompt", "layer", "level", "high"]
    assert predicted.head(2).rows() == [(states.prompts[0], layer, None, None) for layer in (0, 1)]
    for layer in (0, 1):
        x, y = states.values[1:, layer].astype(float), labels["high"].cast(float)[1:]
        expected = (
            make_pipeline(StandardScaler(), RidgeCV(penalised.PENALTIES)).fit(x, y).predict(x)
        )
        np.testing.assert_allclose(predicted.filter(layer=layer)["high"][1:], expected, atol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_probe_predicts_new_texts_on_the_labels_scale(kind, tmp_path):
    states, labels = study(4000)
    labels = labels.select("prompt", y="high" if kind == "logistic" else "level")
    first, second = (
        replace(states, prompts=states.prompts[part], values=states.values[part])
        for part in (slice(3500), slice(3500, None))
    )
    probe = ap.fit(first, labels, kind=kind, scorer="mine")
    probe.save(tmp_path / "new" / "probe")
    loaded = ap.load_probe(tmp_path / "new" / "probe")
    assert loaded.predict(second).equals(probe.predict(second))
    assert (loaded.model, loaded.revision, loaded.pooling, loaded.scorer) == (
        "tiny",
        "abc",
        "last",
        "mine",
    )
    found, y = loaded.predict(second).filter(layer=1)["y"], labels["y"].cast(float)[3500:]
    assert ((found - y) ** 2).mean() < 0.3 * y.var()
    with safe_open(tmp_path / "new" / "probe", "numpy") as file:
        assert file.get_tensor("weights.layer_1").shape == (1, 5)


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch):
    (tmp_path / "resources").symlink_to(shipped.ROOT / "resources")
    monkeypatch.chdir(tmp_path)
    section = (shipped.ROOT / "docs/probes.md").read_text().split("## Keeping a probe")[1]
    found = {}
    exec(section.split("```python\n")[1].split("```")[0], found)
    rude, kind = found["predicted"]["toxicity"]
    assert rude > kind + 0.2


def test_a_direction_is_one_dose_long():
    states, labels = study(4000)
    probe = ap.fit(states, labels, kind="ridge")
    # One standard deviation of the label moves feature 0 by 2. The probe also cancels the noise.
    np.testing.assert_allclose(probe.direction(1, "level", "covariance"), [2, 0, 0, 0], atol=0.06)
    np.testing.assert_allclose(probe.direction(1, "level"), [2**0.5, -(2**0.5), 0, 0], atol=0.06)


def test_a_probe_refuses_what_it_cannot_read(tmp_path, caplog):
    states, labels = study()
    probe = ap.fit(states, labels.with_columns(flat=1), kind="ridge")
    storage.write_arrays({"x": np.ones(1)}, tmp_path / "other.safetensors", {})
    for message, call in {
        "pooling=.last.": lambda: probe.predict(replace(states, pooling="mean")),
        r"\(2, 4\), but these are \(2, 3\)": lambda: probe.predict(
            replace(states, values=states.values[..., :3])
        ),
        r"but these are \(1, 4\)": lambda: probe.predict(
            replace(states, values=states.values[:, :1])
        ),
        "Did you mean 'level'": lambda: probe.direction(1, "levl"),
        "no layer -1": lambda: probe.direction(-1, "level"),
        "has no direction": lambda: probe.direction(1, "flat"),
        "There is no file": lambda: ap.load_probe(tmp_path),
        "py holds no probe": lambda: ap.load_probe(__file__),
        "holds no probe": lambda: ap.load_probe(tmp_path / "other.safetensors"),
    }.items():
        with pytest.raises(ap.UserError, match=message):
            call()
    assert probe.predict(states)["flat"].is_null().all()
    assert not caplog.text


def test_a_probe_reads_another_model_only_if_it_is_a_variant_or_on_purpose(caplog):
    states, labels = study()
    probe = ap.fit(states, labels)
    expected = probe.predict(states)
    for name in ("other", "tiny+random"):
        with pytest.raises(ap.UserError, match=r"the model tiny, but .* transfer=True"):
            probe.predict(replace(states, model=name))
        assert probe.predict(replace(states, model=name), transfer=True).equals(expected)
    assert not caplog.text
    assert probe.predict(replace(states, model="tiny+skip1")).equals(expected)
    assert "fitted on the model tiny, but now reads tiny+skip1" in caplog.text
    with pytest.raises(ap.UserError, match="pooling"):
        probe.predict(replace(states, pooling="mean"), transfer=True)
