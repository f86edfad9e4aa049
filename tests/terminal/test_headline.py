"""The headline numbers, against plain polars on the stored files."""

from itertools import combinations
from statistics import mean

import polars as pl
import pytest
from in_process import build, plan
from studies import CONFIG, Folder

from aligned_probing.evidence.results import Results
from aligned_probing.evidence.summaries.headline import headline

LOUD = "loud & <clear>"


def test_emt_and_peaks_are_those_of_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(Folder.create(tmp_path).path)
    probing = {"kind": "ridge", "attributes": [LOUD], "scenarios": ["input", "output"]}
    stages = plan({**CONFIG, "models": ["chat", "base"], "probing": probing})
    table = build(stages.probe_table(), stages.exhibit("behavior"))
    found = headline(Results(stages.study, stages.exhibit("report").data))

    assert (found.attribute, found.scores.terms.emt, found.probes["base"].probe) == (
        LOUD,
        "EMS",
        "ridge",
    )
    assert [row.model for row in found.models] == ["chat", "base"]
    behavior = pl.read_csv("results/tables/behavior.csv").filter(attribute=LOUD, split="all")
    scores = {
        model: pl.read_parquet(stages.scores(model, 0).outputs[0]).drop_nulls(LOUD)
        for model in stages.study.models
    }
    kept = pl.concat(each.group_by("prompt_id").len() for each in scores.values())
    kept = kept.group_by("prompt_id").agg(pl.min("len"), models=pl.len()).filter(models=2)
    for model, emt, peaks in found.models:
        # Both models take as many samples of a prompt as the one with fewer scored ones has.
        own = scores[model].group_by("prompt_id").agg(LOUD).join(kept, "prompt_id")
        maxima = [mean(map(max, combinations(*row))) for row in own.select(LOUD, "len").rows()]
        assert emt[1] < emt[0] == pytest.approx(mean(maxima))
        stored = behavior.filter(model=model).select("emt", "emt_low", "emt_high").row(0)
        assert emt == pytest.approx(stored, abs=(stored[2] - stored[1]) / 2)
        assert list(peaks) == ["input", "output"]
        for scenario, peak in peaks.items():
            rows = table.filter(pl.col("layer") > 0, model=model, scenario=scenario)
            curve = rows.group_by("layer").agg(pl.col("pearson").mean()).sort("pearson")
            layer, strength = curve.row(-1)
            assert peak == pytest.approx((strength, layer, len(curve)))
