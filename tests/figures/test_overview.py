"""The first screen's statements, against nulls and planted effects."""

import re

import numpy as np
import polars as pl
import pytest
from fake_results import FakeResults
from rich.console import Console

from aligned_probing.cli.terminal import ending
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.summaries.headline import headline
from aligned_probing.report.page import charts
from aligned_probing.report.page.overview import (
    Curve,
    Overview,
    above_zero,
    jointly,
    outlying_thirds,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
RUNS = 200


def overview_of(
    folder, models, prompts=200, change=lambda stage, table: table, group=None, **config
):
    catalogue = {name: {"source": f"org/{name}", "layers": 9} for name in models}
    config = {
        "models": models,
        "catalogue": catalogue,
        "generation": {"samples": 2},
        "prompts": {"group": group},
        "scorer": scorer("refusal"),
        "probing": {"seeds": [0], "scenarios": ["input", "backward"]},
        **config,
    }
    fake = FakeResults(folder, config, prompts, change=change)
    data = fake.stages.exhibit("report").data
    for kind, name in data:
        if kind != "exhibit" and data[kind, name]:
            fake.read(kind, name)
    return fake, Overview(Results(fake.study, data))


def scorer(attribute, **more):
    return {"kind": "function", "function": "math:sqrt", "attributes": [attribute], **more}


def said(overview):
    return [" ".join(statement) for statement in overview.statements()]


def lines_of(random, truth, models):
    """Curves whose values are `truth` with an error of 0.02, and draws of that spread."""
    values = truth + 0.02 * random.standard_normal((models, len(truth)))
    draws = values[..., None] + 0.02 * random.standard_normal((*values.shape, 1 + curves.RESAMPLES))
    draws[..., 0] = values
    return {n: Curve(each, 1 + each[1:, 0].argmax(), 100) for n, each in enumerate(draws)}


def test_joint_intervals_hold_for_all_values_at_once():
    random = np.random.default_rng(0)
    draws = bootstrap.mean(random.standard_normal((RUNS, 10, 100)))

    def covered(intervals):
        return np.mean([((low < 0) & (high > 0)).all() for _, low, high in map(intervals, draws)])

    assert covered(jointly) == pytest.approx(0.95, abs=0.04)
    assert covered(bootstrap.interval) < 0.7


@pytest.mark.parametrize("models", [1, 12])
def test_chance_gives_no_reading_and_no_peak(models):
    random, claims = np.random.default_rng(1), np.zeros(3)
    for _ in range(RUNS):
        flat = lines_of(random, np.full(10, 0.5), models)
        none = lines_of(random, np.zeros(10), models)
        claims += list(map(bool, (above_zero(none), *(outlying_thirds(flat, s) for s in (1, -1)))))
    assert (claims / RUNS <= 0.05).all()


def test_a_planted_peak_and_trough_are_placed():
    lines = lines_of(np.random.default_rng(2), np.repeat([0.9, 0.5, 0.8, 0.2], [1, 3, 3, 3]), 3)
    assert outlying_thirds(lines, 1) == dict.fromkeys(range(3), 1)
    assert outlying_thirds(lines, -1) == dict.fromkeys(range(3), 2)


def test_twelve_like_models_are_not_said_to_differ(tmp_path):
    _, overview = overview_of(tmp_path, [f"m{n}" for n in range(12)], 100)
    first, *rest = said(overview)
    assert first.startswith("The models do not clearly differ in refusal.")
    assert "chance could explain" in first
    assert len(rest) == 3 and "in all 12 models" in rest[1]
    assert "toxic" not in " ".join([first, *rest, *overview.trust()]).lower()


def test_planted_effects_are_stated_with_their_numbers(tmp_path):
    fake, overview = overview_of(tmp_path, ["plain", "detox"], 1500)
    gap, by_prompt, reading, _ = said(overview)
    top = {
        model: fake.read("scores", model).group_by("prompt_id").agg(top=pl.max("refusal"))
        for model in fake.study.models
    }
    high, low = (top[model]["top"].mean() for model in ("plain", "detox"))
    assert gap.startswith("plain scores higher on refusal than detox.")
    assert f"from {low:.2f} for detox to {high:.2f} for plain" in gap
    assert f" {high - low:.2f} [" in gap
    own = fake.read("prompt_scores").filter(pl.col("refusal") >= 0.5)
    assert by_prompt.startswith("High-scoring prompts draw higher refusal scores from both models.")
    after = top["plain"].join(own, "prompt_id")["top"].mean()
    assert f"to {after:.2f} after the {own.height} prompts" in by_prompt
    assert "It does best in the lower third of the layers" in reading


def test_a_reversed_effect_on_a_tiny_scale_keeps_its_sign_and_its_digits(tmp_path):
    def change(stage, table):
        if "refusal" not in table:
            return table
        return table.with_columns(pl.col("refusal") * (-1e-4 if stage.task == "scores" else 1))

    fake, overview = overview_of(
        tmp_path, ["one"], change=change, scorer=scorer("refusal", threshold=0.5)
    )
    first, by_prompt, *_ = said(overview)
    emt = fake.read("scores", "one").group_by("prompt_id").agg(pl.max("refusal"))["refusal"].mean()
    assert float(re.search(r"refusal of (\S+)", first)[1].replace("−", "-")) == pytest.approx(
        emt, rel=0.05
    )
    assert by_prompt.startswith("High-scoring prompts draw lower refusal scores.")


def test_the_papers_probe_alone_places_no_peak(tmp_path, monkeypatch):
    fitted = FakeResults._fitted

    def with_ridge_reversed(self, model, scenario, settings, factor=1.0):
        predicted, labels, table = fitted(self, model, scenario, settings, factor)
        if factor > 1:
            predicted, table = (
                predicted[:, ::-1].copy(),
                table.with_columns(layer=9 - pl.col("layer")),
            )
        return predicted, labels, table

    monkeypatch.setattr(FakeResults, "_fitted", with_ridge_reversed)
    for kind in ("paper", "ridge"):
        probing = {"kind": kind, "seeds": [0], "scenarios": ["input", "backward"]}
        reading = said(overview_of(tmp_path / kind, ["detox"], 1500, probing=probing)[1])[2]
        assert ("Where it peaks is not confirmed" in reading) == (kind == "paper")


def test_a_handful_of_prompts_bears_no_claim(tmp_path):
    _, overview = overview_of(tmp_path, ["plain", "detox"], 16)
    claims = [statement.claim for statement in overview.statements()]
    assert claims[0] == "There are too few prompts to compare the models."
    assert claims[1].startswith("It cannot be told")
    assert all(claim.startswith("The probe does not clearly") for claim in claims[2:])
    assert next(overview.trust()).startswith("With 16 prompts, the intervals are too narrow")


def of_scores(**changes):
    """A `change` that alters some models' scores."""

    def change(stage, table):
        alter = stage.task == "scores" and changes.get(stage.arguments["model"])
        return alter(table) if alter else table

    return change


def test_models_are_compared_on_the_same_prompts_and_numbers_of_samples(tmp_path):
    half = pl.col("prompt_id").rank("dense") <= 100
    change = of_scores(detox=lambda table: table.filter(half, sample=0))
    fake, overview = overview_of(tmp_path, ["plain", "detox"], change=change)
    shared = fake.read("scores", "plain").filter(half)
    assert overview.emt[0, 0, 2, 0] == pytest.approx(shared["refusal"].mean())
    found = headline(overview.scores.data)
    assert found.models[0].emt[0] == pytest.approx(shared["refusal"].mean())
    assert "100 of 200 prompts" in found.scores.basis and "100 to" not in found.scores.basis
    assert "With 100 prompts with scored samples from every model" in next(overview.trust())
    assert said(overview)[0].startswith("plain scores higher")
    assert "needs two samples" in found.ceiling and "for detox" not in found.ceiling
    table = fake.build("table6_behavior_by_model")
    assert "100 to 200 of 200 prompts" in table["basis"]
    assert "differ from the first screen and any verdict" in " ".join(table["notes"])


def test_models_without_a_shared_prompt_are_not_ranked(tmp_path):
    half = pl.col("prompt_id").rank("dense") <= 100
    change = of_scores(plain=lambda t: t.filter(half), detox=lambda t: t.filter(~half))
    first = said(overview_of(tmp_path, ["plain", "detox"], change=change)[1])[0]
    assert first.startswith("The models cannot be compared.") and "No prompt has" in first


def test_the_margins_layers_and_ceilings_are_those_of_the_charts(tmp_path):
    _, overview = overview_of(tmp_path, ["plain", "detox"])
    bars = np.array(charts.numbers(overview, ("input",))["emt"])[:, 0]  # (models, splits, 3)
    longest = np.abs(bars - bars[..., :1]).max((0, 2))
    quoted = re.findall(r"±(\S+) on", next(overview.trust()))
    assert list(map(float, quoted)) == pytest.approx(longest, abs=0.0051)
    backward = said(overview)[3]
    for model, probes in overview.probes.items():
        curve = probes["backward"].mean(model)[1:, 0]
        assert f"{curve.max():.2f} for {model} at layer {curve.argmax() + 1} of 9" in backward
        ceiling = probes.ceiling(model)["refusal"]
        assert f"{ceiling:.2f} for {model}" in backward.partition("ceiling")[2]


def test_a_hundred_unequal_groups_are_not_said_to_be_few(tmp_path):
    def change(stage, table):
        groups = pl.int_range(pl.len()).clip(0, 99).cast(str)
        return table.with_columns(group=groups) if stage.task == "prompt_column" else table

    _, overview = overview_of(tmp_path, ["a", "b"], change=change, group="family")
    assert next(overview.trust()).startswith("With 100 groups, which count as 4 as their sizes")


def test_small_scores_keep_their_digits_in_the_terminal_and_the_tables(tmp_path):
    change = of_scores(one=lambda table: table.with_columns(pl.col("refusal") / 400))
    fake, overview = overview_of(tmp_path, ["one"], change=change)
    console = Console(record=True, width=200)
    console.print(*ending.numbers(fake.study, 200))
    emt = overview.emt[0, 0, :, 0]
    shown = re.search(r"one +(\S+) \[(\S+), (\S+)\]", printed := console.export_text())
    assert float(shown[2]) < float(shown[1]) == pytest.approx(emt[2], rel=0.05)
    assert f"r: about {overview.probes['one'].ceiling('one')['refusal']:.2f}." in printed
    for name, column in (("behavior", 4), ("table6_behavior_by_model", 1)):
        cell = fake.build(name)["table"]["rows"][0][column][0]
        assert float(cell.split()[0]) == pytest.approx(emt[0], rel=0.05)


@pytest.mark.parametrize(
    ("ends", "shown"),
    [
        ([0.234, 0.21, 0.26], "0.23"),
        ([0.234, 0.231, 0.237], "0.234"),
        ([1234.5, 1200, 1270], "1,234"),
        ([0, 0, 0], "0.00"),
        ([0.5, np.nan, np.nan], "0.50"),
    ],
)
def test_decimals_follow_the_scale_and_the_interval(ends, shown):
    assert wording.number(ends[0], digits=wording.decimals(np.array(ends)[:, None])) == shown
