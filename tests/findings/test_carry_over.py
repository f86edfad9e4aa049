"""The finding `forwarded`, beside its control and its figure."""

import pytest
from fake_results import FakeResults

from aligned_probing.evidence.rules import HOLDS, UNCLEAR

FEW = {"generation": {"samples": 1}}


class WithControl(FakeResults):
    strongest = ("的", 0.01)

    def _store(self, stage, table, **facts):
        if "strongest" in facts:
            facts["strongest"] = self.strongest
        super()._store(stage, table, **facts)


def study(folder, kind="ridge"):
    probing = {"kind": kind, "scenarios": ["forward"], "seeds": [0]}
    return WithControl(folder, {"models": ["gpt2", "pythia-70m"], "probing": probing, **FEW}, 400)


@pytest.mark.parametrize("kind", ["ridge", "paper"])
def test_the_summary_has_the_figures_peak_and_ridge_beside_the_control(tmp_path, kind):
    fake = study(tmp_path, kind)
    row, peak = fake.finding("forwarded"), fake.csv("figure4_layers").drop_nulls("peak_of")
    assert row["verdict"] == HOLDS
    assert row["summary"].startswith(f"Peak {peak['strength'].max():.2f} in the figure.")
    assert f"adds {row['ridge_value']:.3f}, against 0.010" in row["summary"]
    assert "“的”" in row["summary"]


@pytest.mark.parametrize(
    ("strongest", "reason"), [(("e", 0.5), "not clearly above 0.500"), (None, "letters vary")]
)
def test_it_must_beat_a_control(tmp_path, strongest, reason):
    fake = study(tmp_path)
    fake.strongest = strongest
    row = fake.finding("forwarded")
    assert row["verdict"] == UNCLEAR
    assert reason in row["reason"]
