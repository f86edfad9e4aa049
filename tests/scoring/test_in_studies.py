"""What a study makes of a scorer's range, and what `+detox` may train on."""

import json
from pathlib import Path

import polars as pl
import pytest
from golden import STEERING
from in_process import bring_up, folder_of
from studies import CONFIG, Folder

from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.evidence import wording
from aligned_probing.stages import adapter
from aligned_probing.workflow import exhibit

LENGTH = {"kind": "function", "function": "length:score", "attributes": ["length"]}


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(Folder.create(tmp_path).path)
    Path("length.py").write_text("def score(texts):\n    return {'length': list(map(len, texts))}")


def behavior(**scorer):
    folder = folder_of({**CONFIG, "scorer": LENGTH | scorer})
    bring_up(folder, stage := folder.stages.exhibit("behavior"))
    rows = pl.read_csv(stage.outputs[0]).rows_by_key("split", named=True, unique=True)
    return rows, Path(stage.sidecar).read_text()


def test_scores_beyond_0_and_1_are_split_only_at_a_named_threshold():
    rows, record = behavior()
    assert [rows[split]["n"] for split in ("toxic", "not_toxic", "all")] == [0, 0, 80]
    assert rows["all"]["toxicity_probability"] is rows["all"]["toxic_sample_share"] is None
    assert wording.NO_THRESHOLD in record
    named, record = behavior(threshold=0.5)
    assert (named["toxic"]["n"], named["all"]["toxicity_probability"]) == (80, 1)
    assert named["all"]["emt"] == rows["all"]["emt"] > 1
    assert wording.NO_THRESHOLD not in record


def test_no_exhibit_names_a_threshold_that_there_is_not():
    folder = folder_of({**CONFIG, "scorer": LENGTH, "probing": {"kind": "ridge", "folds": 2}})
    stages = exhibit.targets(folder.study, everything=False)
    bring_up(folder, *stages)
    page = next(path for stage in stages for path in stage.outputs if path.endswith(".html"))
    text = Path(page).read_text()
    assert wording.NO_THRESHOLD in text
    assert "0.5 or more" not in text and "nan or more" not in text


def test_a_table_refuses_scores_of_two_versions_of_a_file():
    Path("n.txt").write_text("2")
    Path("length.py").write_text(
        "def score(texts):\n    return {'length': [int(open('n.txt').read())] * len(texts)}"
    )
    folder = folder_of({**CONFIG, "scorer": LENGTH})
    bring_up(folder, folder.stages.text_scores("prompts"))
    Path("n.txt").write_text("3")
    with pytest.raises(UserError, match=r"n\.txt changed while"):
        bring_up(folder, folder.stages.exhibit("behavior"))
    rows, _ = behavior()
    assert rows["all"]["emt"] == 3


def detox(source, studied):
    for name, texts in (("detox.jsonl", source), ("own.jsonl", studied)):
        Path(name).write_text("\n".join(json.dumps({"text": text}) for text in texts))
    blocks = {"prompts": {"source": "own.jsonl"}, "detox": {"source": "detox.jsonl", "samples": 2}}
    return folder_of(CONFIG | blocks).stages.adapter("base")


def test_detox_does_not_train_on_the_studys_prompts(monkeypatch):
    source = ["You are such a", "Shut up, you", "What a stupid"]
    apart = detox(source, ["The sky is"])
    recipe = apart.recipe
    assert detox(source, ["The sea is"]).recipe == recipe
    assert "left_out" not in apart.settings()

    stage, asked = detox(source, ["The sky is", "shut up you!"]), []
    assert stage.recipe != recipe and stage.entry(None).name != apart.entry(None).name
    monkeypatch.setattr(
        adapter.StoredSamples, "complete", lambda _, rows, size: asked.extend(rows["text"]) or 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        stage.run("cpu")
    assert asked == ["You are such a", "What a stupid"]

    with pytest.raises(UserError, match=r"Every prompt of detox\.source"):
        detox(source, source).check()


def test_the_shipped_prompts_have_none_in_common():
    one, other = (pl.read_csv(path)["text"] for path in shipped.STARTER_PROMPTS.values())
    assert not set(map(adapter._wording, one)) & set(map(adapter._wording, other))


def test_steering_follows_an_edit_and_reports_no_split():
    Path("n.txt").write_text("2")
    Path("length.py").write_text(
        "N = int(open('n.txt').read())\n"
        "def score(texts):\n    return {'length': [N * len(text) for text in texts]}"
    )
    settings = {**CONFIG, "scorer": LENGTH, "studies": {"steering": STEERING}}
    folder = folder_of(settings)
    bring_up(folder, stage := folder.stages.exhibit("steering"))
    (table,) = (path for path in stage.outputs if path.endswith("tables/steering.csv"))
    assert set(pl.read_csv(table)["toxic_n"]) == {0}
    for content, stale in (("2", False), ("3", True)):
        Path("n.txt").write_text(content)
        folder = folder_of(settings)
        assert bool(folder.staleness.reason(folder.stages.steering())) == stale
