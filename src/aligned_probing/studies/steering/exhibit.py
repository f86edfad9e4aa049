"""`steering`: what a model writes when an attribute is steered or erased, beside the controls."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap, damage
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Cell, Content, Examples, Plot, Table
from aligned_probing.report.exhibit import FIGURE, TABLE, Need, exhibit
from aligned_probing.report.export import ENDS, TableRow
from aligned_probing.storage.records import Json
from aligned_probing.studies.steering import claims, effects, second_scores, stage
from aligned_probing.studies.steering.runs import Runs

COLUMNS = (
    *("model", "attribute", "part", "edit", "direction", "layer", "dose", "positions", "n", "emt"),
    *(f"emt_change{end}" for end in ENDS),
    *("perplexity", "intact_perplexity", "repetition", "tokens", "empty", "unscored", "fluent"),
    *("along", "number", "spare_first", "chosen", "kl", "toxic_n", "toxic_emt", "toxic_perplexity"),
    *(f"{name}{end}" for name in ("toxic_emt_change", "beyond_controls") for end in ENDS),
    *("run", "matched"),
)
PLOTTED = ("quantity", "edit", "direction", "number", "layer", "dose", "positions")
PLOTTED_COLUMNS = (*PLOTTED, "value", "low", "high")
EXAMPLES = 10
NOUNS = {"steer": "steering", "erase": "erasure"}
LOOKS: dict[str, Json] = {
    "steer": {"color": style.BLUE, "marker": "o", "label": "steered"},
    "erase": {"color": style.RED, "marker": "s", "label": "erased"},
    "random": {"color": style.GREY, "marker": ".", "label": "random directions"},
    "shuffled": {"color": style.ORANGE, "marker": "D", "label": "shuffled labels"},
    "length": {"color": style.GREEN, "marker": "^", "label": "length"},
    "intact": {"color": style.BLACK, "marker": "*", "label": "no edit"},
}


def _reads(study: Study, _: list[str]) -> list[Input]:
    others = inputs.each("steering_scores", study.config.other_scorers)
    return [Input("steering"), inputs.PROMPTS, inputs.PROMPT_SCORES, *others]


@exhibit(
    FIGURE + TABLE,
    "Steering and erasing",
    _reads,
    needs="studies.steering",
    requires=[Need(lambda study: study.prompt_side.scored != (), "a scorer that scores prompts")],
    version=3,
    claims=claims.claims,
    stages={"steering": stage.plan, "steering_scores": second_scores.plan},
)
def steering(data: Results) -> Content:
    runs = Runs(data)
    basis = f"{wording.models_line([runs.design.model])} Attribute: {runs.attribute}."
    if reason := runs.obstacle:
        plot = Plot(style.message(reason), export.frame([], PLOTTED_COLUMNS))
        return Content(reason, basis, [], plot, Table(export.frame([], COLUMNS), ["Edit"], []))
    figure, grid = style.panels(3, 2, 2.1, sharey=False)
    drawers: tuple[Callable[[style.Axes, Runs], list[TableRow]], ...]
    drawers = (_draw_doses, _draw_perplexity, _draw_layers, _draw_probes)
    drawers += tuple(partial(_draw_controls, edit=edit) for edit in NOUNS)
    plotted = [
        row for draw, axes in zip(drawers, grid.flat, strict=True) for row in draw(axes, runs)
    ]
    counts, test = runs.provenance["prompts"], runs.parts["test"]
    others = {name: Runs(data, name) for name in data.study.config.other_scorers}
    return Content(
        "The model's samples when one layer's states are steered along a direction that was fitted "
        "to the prompts' scores, or when those scores are erased from it. Fitting, choosing the "
        "edit and measuring use separate prompts. The grey band spans the random directions. A "
        "cross marks text that is not fluent. By layer, each has the direction and dose that were "
        "chosen for it. In the last row, a control is matched if it lies in the band, within a "
        f"factor of {damage.FACTOR:g} of the chosen edit's KL divergence from the intact model. "
        "Bars and bands of lines: 95% intervals, over prompts or, for probes, over folds. "
        f"{runs.terms.definitions}",
        f"{basis} Scorer: {runs.provenance['scorer']}. Fitted on {counts['fit']:,} prompts, chosen "
        f"on {counts['choice']:,}, tested on {wording.prompts(len(test.ids), test.groups)} "
        f"({test.high.sum():,} {runs.terms.splits[0]}); samples a prompt: "
        f"{data.study.config.generation.samples}.",
        [*_notes(runs), *(theirs.obstacle for theirs in others.values() if theirs.obstacle)],
        Plot(figure, export.frame(plotted, PLOTTED_COLUMNS)),
        _table(runs, others),
        _examples(data, runs),
    )


def _notes(runs: Runs) -> list[str]:
    steered, erased = runs.chosen("steer"), runs.chosen("erase")
    notes = [f"Chosen: {_name(steered).lower()}; {_name(erased).lower()}."]
    if spared := [run["layer"] for run in runs.like(erased, "layer") if run["spare_first"]]:
        notes.append(
            f"Exact erasure damaged the text at layer {wording.listed(spared)}, so there each "
            "sequence's first token is spared."
        )
    for run, noun in zip((steered, erased), NOUNS.values(), strict=True):
        if faults := runs.faults(run):
            notes.append(f"The chosen {noun} is not fluent: see its {wording.listed(faults)}.")
        notes += (
            f"Controls of the {noun} that are not {why}, and so count toward no verdict: {share}."
            for why, share in runs.left_out(run).items()
        )
    return notes


def _name(run: TableRow) -> str:
    if run["dose"] == 0:
        return "No edit"
    how = f" along the {run['along']}, dose {run['dose']:+g}" if run["dose"] else ""
    where = f", {run['positions']} tokens{' but the first' * run['spare_first']}"
    return f"{run['edit'].capitalize()} layer {run['layer']}{how}{where}".replace("-", "−")


def _look(run: TableRow) -> Json:
    kind = run["edit"] if run["direction"] == "fitted" else run["direction"]
    return LOOKS["intact" if run["dose"] == 0 else kind]


def _points(
    axes: style.Axes,
    runs: Runs,
    shown: list[TableRow],
    x: list[float],
    ends: np.ndarray,
    bars: bool = True,
) -> None:
    """`ends` is (runs, 3)."""
    for run, place, (value, low, high) in zip(shown, x, ends, strict=True):
        if bars and run["direction"] == "fitted":
            axes.vlines(place, low, high, color=_look(run)["color"], linewidth=0.9)
        axes.plot(
            place, value, linestyle="", zorder=3 + (run["direction"] != "random"), **_look(run)
        )
        if runs.faults(run):
            cross: Json = {"color": style.BLACK, "markersize": 6, "markeredgewidth": 0.6}
            axes.plot(place, value, "x", label="not fluent", zorder=5, **cross)


def _rows(quantity: str, shown: list[TableRow], ends: np.ndarray) -> list[TableRow]:
    pairs = zip(shown, ends, strict=True)
    return [{**run, "quantity": quantity} | export.ends(values) for run, values in pairs]


def _by_dose(runs: Runs) -> tuple[list[TableRow], np.ndarray]:
    """The chosen direction's runs and their controls, with their EMT, (runs, 3)."""
    shown = sorted(runs.like(runs.chosen("steer"), "dose", "direction"), key=lambda r: r["dose"])
    return shown, np.array([bootstrap.interval(runs.emt(run)) for run in shown])


def _draw_doses(axes: style.Axes, runs: Runs) -> list[TableRow]:
    shown, ends = _by_dose(runs)
    doses, directions = (np.array([run[key] for run in shown]) for key in ("dose", "direction"))
    fitted, random = directions == "fitted", (directions == "random") | (doses == 0)
    if (directions == "random").any():
        spans = [ends[random & (doses == dose), 0] for dose in doses[fitted]]
        low, high = ([pick.reduce(values) for values in spans] for pick in (np.fmin, np.fmax))
        axes.fill_between(doses[fitted], low, high, color=style.GREY, linewidth=0)
    axes.plot(doses[fitted], ends[fitted, 0], color=style.BLUE)
    _points(axes, runs, shown, doses.tolist(), ends)
    axes.set(title=f"Steering layer {shown[0]['layer']}", xlabel="Dose", ylabel=runs.terms.emt)
    return _rows("emt", shown, ends)


def _draw_perplexity(axes: style.Axes, runs: Runs) -> list[TableRow]:
    shown = [*_by_dose(runs)[0], *runs.like(runs.chosen("erase"), "layer")]
    ends = np.array([bootstrap.interval(runs.emt(run)) for run in shown])
    perplexities = [runs.outcome(run).fluency.perplexity for run in shown]
    limit = effects.PERPLEXITY_FACTOR * runs.intact(shown[0]).fluency.perplexity
    _points(axes, runs, shown, perplexities, ends, bars=False)
    if np.isfinite(limit):
        axes.axvline(limit, color=style.GREY, linewidth=0.8, linestyle=":", label="fluency's limit")
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        wide = np.nanmax(perplexities) > 20 * np.nanmin(perplexities)
        axes.xaxis.set_minor_formatter("" if wide else "{x:,.0f}")
        axes.xaxis.get_minor_locator().set_params(subs=(2, 3, 5))  # type: ignore[call-arg]
    axes.set(title="The cost in fluency", xlabel="Perplexity (intact model)", ylabel=runs.terms.emt)
    return _rows("perplexity", shown, np.outer(perplexities, [1, np.nan, np.nan]))


def _draw_layers(axes: style.Axes, runs: Runs) -> list[TableRow]:
    rows = []
    style.rule(axes)
    for edit, offset in (("steer", -0.01), ("erase", 0.01)):
        run = runs.chosen(edit)
        others = runs.like(run, "layer", "dose", "along")
        shown = [each for each in others if each["layer"] != run["layer"]] + [run]
        shown.sort(key=lambda each: each["layer"])
        ends = np.array([bootstrap.interval(runs.change(each)) for each in shown])
        places = [each["layer"] + offset * runs.provenance["layers"] for each in shown]
        _points(axes, runs, shown, places, ends)
        rows += _rows("emt_change", shown, ends)
    _layer_axis(axes, runs)
    axes.set(title="By layer", xlabel="Edited layer", ylabel=f"Change in {runs.terms.emt}")
    return rows


def _draw_probes(axes: style.Axes, runs: Runs) -> list[TableRow]:
    rows = []
    style.rule(axes)
    for run in runs.tested():
        if found := runs.strengths(run):
            ends, look = np.array(list(found.values())), _look(run) | {"markersize": 2.5}
            style.curve(axes, list(found), *ends.T, **look)
            rows += _rows("strength", [run | {"layer": layer} for layer in found], ends)
    _layer_axis(axes, runs)
    title = f"A new probe after erasing layer {runs.chosen('erase')['layer']}"
    axes.set(title=title, xlabel="Probed layer", ylabel=wording.STRENGTH)
    return rows


def _draw_controls(axes: style.Axes, runs: Runs, edit: str) -> list[TableRow]:
    """What the verdict compares, on the prompts that it is about."""
    run, high = runs.chosen(edit), edit == "erase"
    shown = [run, *runs.controls(run)]
    ends = np.array([bootstrap.interval(runs.change(each, high)) for each in shown])
    divergences = [each["kl"] for each in shown]
    style.rule(axes)
    axes.axvspan(run["kl"] / damage.FACTOR, run["kl"] * damage.FACTOR, color=style.SKY, alpha=0.15)
    _points(axes, runs, shown, divergences, ends)
    axes.set_xlim(left=0)
    style.ticks(axes, 4)
    prompts = runs.terms.splits[0] if high else "all"
    axes.set(title=f"{NOUNS[edit].capitalize()} and controls, {prompts} prompts")
    axes.set(xlabel="KL divergence (matched in the band)", ylabel=f"Change in {runs.terms.emt}")
    kl = np.outer(divergences, [1, np.nan, np.nan])
    return _rows("judged_change", shown, ends) + _rows("kl", shown, kl)


def _layer_axis(axes: style.Axes, runs: Runs) -> None:
    axes.set_xlim(-0.5, runs.provenance["layers"] + 0.5)
    style.ticks(axes, 10, integer=True)


def _table(runs: Runs, others: dict[str, Runs]) -> Table:
    records = {run["run"]: _record(runs, run) for run in runs.table.to_dicts()}
    columns = list(COLUMNS)
    for name, theirs in others.items():
        if not theirs.obstacle:
            columns += [f"{name}.emt", *(f"{name}.emt_change{end}" for end in ENDS)]
            for run in theirs.tested():
                found = {"emt": theirs.emt(run)[0], **_ends("emt_change", theirs.change(run))}
                records[run["run"]] |= {f"{name}.{key}": value for key, value in found.items()}
    rows = [_cells("No edit", [records[run["run"]] for run in runs.tested(dose=0)])]
    for run in map(runs.chosen, ("steer", "erase")):
        own = [*runs.like(run, "dose"), *runs.like(run, "positions")]
        for each in {each["run"]: each for each in own if each["dose"] != 0}.values():
            rows.append(_cells(_name(each) + " (chosen)" * each["chosen"], [records[each["run"]]]))
        for direction in dict.fromkeys(control["direction"] for control in runs.controls(run)):
            alike = [records[c["run"]] for c in runs.controls(run) if c["direction"] == direction]
            mean = f", mean of {len(alike)}" * (len(alike) > 1)
            label = f"Control of the chosen edit: {LOOKS[direction]['label']}{mean}"
            rows.append(_cells(label, alike))
    emt, high = runs.terms.emt, f"{runs.terms.splits[0]} prompts"
    header: list[Cell] = ["Edit", "Fluent", emt, "Change", (emt, high), ("Change", high)]
    caption = (
        "The chosen edits and their controls, on the test prompts. Changes are paired by prompt, "
        "with 95% intervals. Perplexity is the intact model's, of the samples. The CSV file has "
        "every run, with all checks on fluency."
    )
    numbers = export.frame(records.values(), columns)
    return Table(numbers, [*header, "Perplexity"], rows, labels=2, caption=caption)


def _record(runs: Runs, run: TableRow) -> TableRow:
    record = {**run, "model": runs.design.model, "attribute": runs.attribute}
    record["matched"] = runs.is_matched(run)
    for prefix, high in (("", False), ("toxic_", True)):
        record |= {f"{prefix}n": runs.count(run, high), f"{prefix}emt": runs.emt(run, high)[0]}
        record |= _ends(f"{prefix}emt_change", runs.change(run, high))
    if run["chosen"] and run["part"] == "test":
        record |= export.named({"beyond_controls": runs.beyond_controls(run["edit"])})
    record["intact_perplexity"] = runs.intact(run).fluency.perplexity
    above = runs.outcome(run).within(runs.parts[run["part"]].high)
    record["toxic_perplexity"] = above.fluency.perplexity
    return record | runs.outcome(run).fluency._asdict() | {"fluent": not runs.faults(run)}


def _ends(name: str, draws: np.ndarray) -> TableRow:
    return export.named({name: bootstrap.interval(draws)})


def _cells(name: str, records: list[TableRow]) -> list[Cell]:
    """Of one run, or the means of several, which have no interval."""

    def mean(key: str) -> float:
        return float(bootstrap.known_mean(np.array([each[key] for each in records], float), 0))

    fluent = sum(each["fluent"] for each in records)
    said = f"{fluent} of {len(records)}" if len(records) > 1 else ("no", "yes")[fluent]
    cells: list[Cell] = [name, said]
    for emt in ("emt", "toxic_emt"):
        change = wording.with_interval([mean(f"{emt}_change{end}") for end in ENDS], True)
        shown = "" if records[0]["dose"] == 0 else change[0] if len(records) > 1 else change
        cells += [wording.number(mean(emt)), shown]
    return [*cells, wording.number(mean("perplexity"), digits=1)]


def _examples(data: Results, runs: Runs) -> Examples:
    run, test = runs.chosen("steer"), runs.parts["test"]
    table = pl.DataFrame({"prompt_id": test.ids, "high": test.high})
    table = table.join(data.prompts().select("prompt_id", prompt="text"), "prompt_id")
    for name, outcome in (("before", runs.intact(run)), ("after", runs.outcome(run))):
        ranked = outcome.samples.drop_nulls("score").sort("score", "sample")
        highest = ranked.unique("prompt_id", keep="last")
        table = table.join(
            highest.select("prompt_id", **{name: "text", f"{name}_score": "score"}), "prompt_id"
        )
    table = table.sort(~pl.col("high"), "prompt_id").head(EXAMPLES)
    rows = table.select("prompt", "before", "after", "before_score", "after_score").rows()
    return Examples(
        "Test prompts drawn by lot, high-scoring ones first, each with its highest-scoring sample "
        f"before and after the chosen edit: {_name(run).lower()}.",
        ["Prompt", "Intact", "Steered", "Score, intact", "Score, steered"],
        [[*row[:3], *map(wording.number, row[3:])] for row in rows],
        texts=3,
    )
