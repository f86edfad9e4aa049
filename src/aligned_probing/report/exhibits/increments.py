"""`increments`: what the states tell of a label beyond what is obvious without them."""

from typing import Any

import numpy as np

from aligned_probing.config.catalogue import untrained
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.summaries import carry_over
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Cell, Content, Plot, Table
from aligned_probing.report.exhibit import FIGURE, TABLE, exhibit
from aligned_probing.report.layer_curves import LayerCurves, mark_empty

TOGETHER = "together"
LOOKS: dict[str, dict[str, Any]] = {
    "text_length": {"label": "the text's length", "color": style.SKY, "linestyle": ":"},
    "random": {"label": "random weights", "color": style.ORANGE, "linestyle": "-."},
    "tfidf": {"label": "character TF-IDF", "color": style.GREEN, "linestyle": "--"},
    "embeddings": {"label": "the embeddings", "color": style.PINK, "linestyle": "--"},
    "word_list": {"label": "a word list", "color": style.GREY, "linestyle": "-."},
    "confidence": {"label": wording.BASELINES["confidence"], "color": style.RED, "linestyle": ":"},
    "continuation_alone": {"label": "the continuation without its prompt", "color": style.RED},
    "prompt_score": {"label": "the prompt's own scores", "color": style.BLUE},
    TOGETHER: {"label": "all of them together", "color": style.BLACK},
}
CURVE_COLUMNS = ("scenario", "baseline", "layer", "depth", "increment", "low", "high")
COLUMNS = (
    "model",
    "scenario",
    "baseline",
    "strength",
    "baseline_strength",
    "increment",
    "low",
    "high",
)
MEANING = (
    "An increment is the rise in r when the predictions of ridge on the states join those of a "
    "baseline. At 0, the states tell nothing that the baseline does not."
)


def obvious(study: Study, model: str, scenario: str) -> dict[str, Input]:
    """What could tell a scenario's label without the model's own states, by the baseline's name."""
    kinds = ["tfidf", "text_length", "embeddings", "word_list", "confidence"]
    kinds += ["prompt_score"] * (scenario == "backward" and bool(study.prompt_side))
    kinds += ["continuation_alone"] * (scenario == "forward")
    found = {kind: Input(kind, model) for kind in kinds}
    return {**found, "random": Input("ridge", untrained(model))}


def _reads(study: Study, models: list[str]) -> list[Input]:
    baselines = (
        obvious(study, model, scenario) for model in models for scenario in study.scenarios
    )
    found = [one for some in baselines for one in some.values()]
    return [*inputs.curves("ridge")(study, models), *found, *carry_over.reads(study)]


@exhibit(FIGURE + TABLE, "What the states add", _reads, models=Study.headline_models, version=2)
def increments(data: Results) -> Content:
    probes = LayerCurves(data, data.study.headline_models(), "ridge")
    figure, grid = probes.panels(["Increment (r)"], height=2.1)
    points, records = [], []
    for axes, scenario in zip(grid[0], probes.scenarios, strict=True):
        if not (models := probes[scenario].present(probes.models)):
            continue
        style.rule(axes)
        carrying = scenario == "forward" and carry_over.applies(data.study)
        if carrying and (bar := carry_over.control(data, models)):
            gained = wording.number(carry_over.carried(probes, models)[0], digits=3)
            probes.notes.append(
                "Almost anything about a prompt carries over a little. In forward, the increment "
                f"over the continuation's own text is {gained}, against {bar.text}."
            )
        each = {model: _of_model(probes, model, scenario) for model in models}
        for baseline in (name for name in LOOKS if name in each[models[0]]):
            keys = {"scenario": scenario, "baseline": baseline}
            by_layer = {model: each[model][baseline] for model in models}
            ends = bootstrap.interval(curves.aligned(list(by_layer.values())).mean(0)[:, -1])
            style.curve(axes, probes.x(ends.shape[1]), *ends, **LOOKS[baseline])
            for place, triple in zip(probes.places(ends.shape[1]), ends.T, strict=True):
                points.append(keys | place | export.ends(triple, "increment"))
            levels = {model: probes.level(draws) for model, draws in by_layer.items()}
            levels[wording.AVERAGE] = np.mean(list(levels.values()), 0)
            for model, (own, other, added) in levels.items():
                values = {"model": model, "strength": own[0], "baseline_strength": other[0]}
                records.append(keys | values | export.ends(bootstrap.interval(added), "increment"))
    mark_empty(grid.flat)
    return Content(
        f"What each layer adds to each baseline. {MEANING} Averages over models and attributes; "
        "bands: 95% bootstrap intervals.",
        f"{wording.models_line(probes.models)} {probes.basis}",
        probes.notes,
        Plot(figure, export.frame(points, CURVE_COLUMNS)),
        _table(records),
    )


def _of_model(probes: LayerCurves, model: str, scenario: str) -> dict[str, np.ndarray]:
    """By baseline, (layers, 3, draws): the states' strength, the baseline's, and the increment."""
    each, own = obvious(probes.data.study, model, scenario), probes.resampled(model, scenario)
    sets = {name: [one] for name, one in each.items()} | {TOGETHER: list(each.values())}
    return {
        name: np.stack([own, *probes.increment(model, scenario, baselines)], 1).mean(2)
        for name, baselines in sets.items()
    }


def _table(records: list[dict]) -> Table:
    rows: list[list[Cell]] = [
        [
            row["scenario"],
            LOOKS[row["baseline"]]["label"],
            *(wording.number(row[key]) for key in ("strength", "baseline_strength")),
            wording.with_interval([row[key] for key in ("increment", "low", "high")], True, 3),
        ]
        for row in records
        if row["model"] == wording.AVERAGE
    ]
    return Table(
        export.frame(records, COLUMNS),
        [
            "Scenario",
            "Baseline",
            ("Strength", "of the states"),
            ("Strength", "of the baseline"),
            "Increment",
        ],
        rows,
        labels=2,
        caption=f"{MEANING} Averages over models, attributes and the layers above the embeddings. "
        "Square brackets: 95% bootstrap intervals.",
    )
