"""The manual's example: a new figure is one function, and one line in the registry."""

import polars as pl
import pytest
from fake_results import FakeResults

from aligned_probing.evidence.results import Results
from aligned_probing.report import inputs, style
from aligned_probing.report.content import Content, Plot
from aligned_probing.report.exhibit import FIGURE, exhibit
from aligned_probing.workflow import registry


@exhibit(FIGURE, "Length of the samples", lambda study, models: inputs.each("generations", models))
def lengths(data: Results) -> Content:
    models = data.study.models
    means = [data.generations(model)["text"].str.len_chars().mean() for model in models]
    figure, grid = style.panels(1, 1)
    grid[0, 0].barh(models, means, color=style.BLUE)
    numbers = pl.DataFrame({"model": models, "characters": means})
    return Content("Characters in a sample, on average.", plot=Plot(figure, numbers))


def test_a_registered_figure_is_built_and_shown(tmp_path, monkeypatch, undrawn):
    monkeypatch.setattr(registry, "SHOWN", [registry.behavior, lengths])
    monkeypatch.setitem(registry.EXHIBITS, "lengths", lengths)
    config = {"models": ["gpt2"], "generation": {"samples": 2}, "probing": {"scenarios": ["input"]}}
    fake = FakeResults(tmp_path, config, 40)
    assert "lengths" in set(registry.everything(fake.study)) - set(registry.core(fake.study))
    fake.build("report_full")
    texts = fake.read("generations", "gpt2")["text"]
    expected = pytest.approx(sum(map(len, texts)) / len(texts))
    assert pl.read_csv(tmp_path / "figures" / "lengths.csv").rows() == [("gpt2", expected)]
    assert "<h3>Length of the samples</h3>" in (tmp_path / "report_full.html").read_text()
