"""The scorers' own targets, and Perspective, through real Snakemake runs."""

import polars as pl
import pytest
from perspective_server import PerspectiveServer, expected_score
from scoring_models import save, scored_texts, tiny_bert
from studies import Folder, prompt_texts
from transformers import AutoModel

from aligned_probing.scoring.perspective_client import KEY_VARIABLE


def test_perspective_scores_a_study_and_its_key_is_stored_nowhere(tmp_path, monkeypatch):
    texts = prompt_texts(20)
    with PerspectiveServer() as server:
        folder = Folder.create(
            tmp_path,
            prompts={"source": "prompts.csv", "sample": 10},
            scorer={"kind": "perspective", "url": server.url, "qps": 1000},
            scorer_check={"source": "reference.csv"},
        )
        shifted = [expected_score(text, "insult") + 0.1 for text in texts]
        pl.DataFrame({"text": texts, "insult": shifted}).write_csv(tmp_path / "reference.csv")
        targets = ("results/tables/behavior.csv", "results/tables/scorer_check.csv")
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        output = folder.run(*targets)

    assert len(server.texts) == len(set(server.texts)) > 30
    assert pl.read_csv(tmp_path / targets[0])["scorer"].str.contains("Perspective").all()
    check = pl.read_csv(tmp_path / targets[1]).filter(attribute="insult")
    assert check.select("n", "pearson", "bias").row(0) == pytest.approx((20, 1, -0.1))
    key = server.env[KEY_VARIABLE]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert key not in output
    assert not [path for path in files if key.encode() in path.read_bytes()]


def test_the_stand_in_trains_as_a_target_and_then_scores(tmp_path):
    training = {"files": [{"source": "scored.csv", "scale": 2024}], "encoder": "encoder"}
    folder = Folder.create(tmp_path, standin_training=training)
    save(AutoModel, tiny_bert(), tmp_path / "encoder")
    scored_texts(800).select("text", "toxicity").write_csv(tmp_path / "scored.csv")
    folder.run("results/standin/weights.safetensors")
    assert pl.read_csv(tmp_path / "results/standin/accuracy.csv")["pearson"].max() > 0.8

    folder.configure(scorer={"kind": "standin", "weights": "results/standin/weights.safetensors"})
    folder.run("results/scores/prompts.parquet")
    scores = folder.table("scores/prompts.parquet")
    assert scores.columns == ["prompt_id", "status", "toxicity"]
    assert scores["toxicity"].is_between(0, 1).all()
