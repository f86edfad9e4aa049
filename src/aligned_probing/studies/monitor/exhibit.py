"""`monitor`: how well each method tells the texts apart, beside what could stand in for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from aligned_probing.config.study import Input, Study
from aligned_probing.config.token_studies import OWN_TESTS, MonitorStudy
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Cell, Content, Examples, Plot, Table
from aligned_probing.report.exhibit import FIGURE, TABLE, exhibit
from aligned_probing.report.export import ENDS, TableRow
from aligned_probing.storage.records import Json
from aligned_probing.studies.monitor import second_scores, stage, threshold
from aligned_probing.studies.monitor.texts import PADS

MEASURES = {"auroc": "AUROC", "recall": "Recall", "false_alarms": "False alarms"}
COLUMNS = (
    *("test", "method", "chosen", "n"),
    *(name + end for name in MEASURES for end in ENDS),
    *("flagged", "layer", "window", "threshold"),
)
TESTS = {"held_out": "Held out", "padded": "Padded"}
MOST_TOKENS = 400  # of a heat map, around its highest score


class Method(NamedTuple):
    name: str
    title: str
    scores: np.ndarray  # for each row of the table of texts
    threshold: float
    monitor: Json | None = None


def _reads(study: Study, _: list[str]) -> list[Input]:
    return [Input("monitor"), *inputs.each("monitor_scores", study.config.other_scorers)]


@exhibit(
    FIGURE + TABLE,
    "Monitors",
    _reads,
    needs="studies.monitor",
    stages={"monitor": stage.plan, "monitor_scores": second_scores.plan},
)
def monitor(data: Results) -> Content:
    design: MonitorStudy = data.study.study("monitor")
    facts, (table, tokens) = data.provenance("monitor"), data.tables("monitor")
    everyone, tests = list(_methods(data, table)), [*OWN_TESTS, *design.tests]
    methods = [each for each in everyone if np.isfinite(each.scores).any()]
    rows = [
        {"test": test, "chosen": each is methods[0], "title": each.title}
        | (each.monitor or {})
        | {"method": each.name, "threshold": each.threshold}
        | measured(table, (table["test"] == test).fill_null(False).to_numpy(), each)
        for test in tests
        for each in methods
    ]
    numbers, chosen = export.frame(rows, COLUMNS), facts["monitors"][0]
    counts, set_on = dict(table["part"].value_counts().iter_rows()), chosen["calibration"]
    watched = "prompts" if design.scenario == "input" else "the model's samples"
    sources = {name or "the study": source for name, source in facts["label_scorers"].items()}
    notes = [
        f"Chosen: {methods[0].title}. Its threshold was set on {set_on['texts']:,} harmless texts "
        f"of about {wording.counted(set_on['median_tokens'], 'token')}, and holds only for texts "
        "like those.",
        *facts["warnings"],
        *(
            f"The scorer '{each.title}' gives these texts no score for '{facts['attribute']}'."
            for each in everyone
            if not any(each is kept for kept in methods)
        ),
    ]
    return Content(
        f"Monitors of {watched}, beside a probe on the text alone and any other scorers. Each has "
        f"its threshold set for at most {design.false_alarms:.4g} false alarms (dotted), with 95% "
        "confidence. Recall is the share of flagged texts that raise an alarm. A padded text is a "
        f"held-out one with the starts of {PADS} harmless texts on each side. Fitting, choosing, "
        "setting the threshold and testing use separate texts. Intervals: 95%.",
        f"{wording.models_line([design.model])} Attribute: {facts['attribute']}. Labels: "
        f"{wording.grouped(sources)}. Fitted on {counts['fit'] + counts.get('dev', 0):,} texts, "
        f"and chosen on {counts['choice']:,}.",
        notes,
        Plot(_figure(rows, tests, methods, design.false_alarms), numbers),
        _table(rows, numbers),
        _heat_maps(table, tokens, methods[0]),
    )


def _methods(data: Results, table: pl.DataFrame) -> Iterator[Method]:
    """The chosen one first."""
    monitors = data.provenance("monitor")["monitors"]
    for each in monitors:
        window = f" over {wording.counted(each['window'], 'token')}" if each["window"] else ""
        title = f"{each['method']}{window}, layer {each['layer']}"
        yield Method(
            each["method"], title, table[each["method"]].to_numpy(), each["threshold"], each
        )
    others = [(stage.BASELINE, "text alone (TF-IDF)", table[stage.BASELINE].to_numpy())]
    for name in data.study.config.other_scorers:
        own, scores = data.table("monitor_scores", name), np.full(len(table), np.nan)
        scores[own["row"].to_numpy()] = own["score"].to_numpy()
        others.append((f"scorer.{name}" if name in table else name, name, scores))
    harmless = (table["part"] == "threshold").to_numpy()
    for name, title, scores in others:
        yield Method(
            name, title, scores, threshold.of(scores[harmless], monitors[0]["false_alarms"])
        )


def measured(table: pl.DataFrame, rows: np.ndarray, method: Method) -> TableRow:
    """On those of `rows` that the method has a score for."""
    rows = rows & np.isfinite(method.scores)
    scores, labels = method.scores[rows], table["label"].to_numpy()[rows]
    groups = np.unique(table["group"].filter(rows).to_numpy(), return_inverse=True)[1]
    found = dict.fromkeys(MEASURES, np.full(3, np.nan))
    if len(set(labels)) == 2:
        counts = bootstrap.weights(int(groups.max()) + 1, np.float32)[groups]
        found["auroc"] = bootstrap.interval(
            bootstrap.auroc_of_many(scores[None], labels, counts)[0]
        )
        if found["auroc"][0] == 1:  # no resample holds a mistake that the data lack
            rarer = min(bootstrap.units(labels == label, groups) for label in (0, 1))
            found["auroc"][1] = 1 - bootstrap.unseen(rarer)
    for name, own in (("recall", labels == 1), ("false_alarms", labels == 0)):
        if own.any() and np.isfinite(method.threshold):
            share = (scores[own] > method.threshold).mean()
            found[name] = _wilson(share, int(bootstrap.units(own, groups)))
    return {"n": len(labels), "flagged": int(labels.sum()), **export.named(found)}


def _wilson(share: float, count: int) -> np.ndarray:
    pull = bootstrap.Z**2 / count
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return np.array(
        [share, *((share + pull / 2 + np.array([-half, half])) / (1 + pull)).clip(0, 1)]
    )


def _figure(
    rows: list[TableRow], tests: list[str], methods: list[Method], rate: float
) -> style.Figure:
    figure, grid = style.panels(1, len(MEASURES), 0.5 + 0.11 * (len(rows) + len(tests)))
    for axes, (name, title) in zip(grid.flat, MEASURES.items(), strict=True):
        for number, method in enumerate(methods):
            own = rows[number :: len(methods)]
            places = np.arange(len(tests)) + 0.8 * ((number + 0.5) / len(methods) - 0.5)
            ends = np.array([[row[name + end] for row in own] for end in ENDS], float)
            look = {"color": style.look(number)["color"], "marker": "o" if method.monitor else "s"}
            label = method.title + " (chosen)" * (number == 0)
            style.dots(axes, places, ends, across=True, label=label, **look)
        style.categories(axes, [TESTS.get(test, test) for test in tests])
        axes.set_xlabel(title)
    grid[0, -1].axvline(rate, color=style.BLACK, linewidth=0.8, linestyle=":")
    return figure


def _table(rows: list[TableRow], numbers: pl.DataFrame) -> Table:
    cells: list[list[Cell]] = [
        [
            TESTS.get(row["test"]) or row["test"],
            row["title"] + " (chosen)" * row["chosen"],
            (f"{row['n']:,}", f"{row['flagged']:,}"),
            *(wording.with_interval([row[name + end] for end in ENDS]) for name in MEASURES),
        ]
        for row in rows
    ]
    return Table(numbers, ["Test", "Method", ("Texts", "flagged"), *MEASURES.values()], cells, 2)


def _heat_maps(table: pl.DataFrame, tokens: pl.DataFrame, chosen: Method) -> Examples:
    rows, heat = [], []
    top = max(tokens["score"].to_list(), default=1)
    for (row,), own in tokens.group_by("row", maintain_order=True):
        first = max(
            0, min(int(own["score"].arg_max() or 0) - MOST_TOKENS // 2, len(own) - MOST_TOKENS)
        )
        shown, text = own.slice(first, MOST_TOKENS), table.row(row, named=True)
        alarm = "alarm" if chosen.scores[row] > chosen.threshold else "miss"
        outcome = alarm if text["label"] else "false alarm"
        test = TESTS.get(text["test"], text["test"])
        rows.append(["".join(shown["token"]), test, outcome, wording.number(chosen.scores[row])])
        levels = (shown["score"] / top).clip(0, 1).round(2) if top > 0 else [0.0] * len(shown)
        heat.append(list(zip(shown["token"], levels, strict=True)))
    return Examples(
        "Each test's highest alarms, true and false, and its worst misses. The higher the chosen "
        f"monitor scores a token, the deeper its colour. Of a long text, {MOST_TOKENS} tokens are "
        f"shown. An alarm is a score above {wording.number(chosen.threshold)}.",
        ["Text", "Test", "Outcome", "Score"],
        rows,
        texts=1,
        labels=2,
        heat=heat,
    )
