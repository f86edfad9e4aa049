"""`steering`: what a model writes when an attribute is steered or erased, beside the controls."""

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
from aligned_probing.studies.steering import claims, figure, second_scores, stage
from aligned_probing.studies.steering.figure import LOOKS, NOUNS
from aligned_probing.studies.steering.runs import Runs

COLUMNS = (
    *("model", "attribute", "part", "edit", "direction", "layer", "dose", "positions", "n", "emt"),
    *(f"emt_change{end}" for end in ENDS),
    *("perplexity", "intact_perplexity", "repetition", "tokens", "empty", "unscored", "fluent"),
    *("along", "number", "chosen", "kl", "toxic_n", "toxic_emt", "toxic_perplexity"),
    *(f"{name}{end}" for name in ("toxic_emt_change", "beyond_controls") for end in ENDS),
    *("run", "matched", "last_layer", "prompts", "toxic_intact_perplexity"),
)
EXAMPLES = 10


def _reads(study: Study, _: list[str]) -> list[Input]:
    others = inputs.each("steering_scores", study.config.other_scorers)
    return [Input("steering"), inputs.PROMPTS, *inputs.prompt_scores(study), *others]


@exhibit(
    FIGURE + TABLE,
    "Steering and erasing",
    _reads,
    needs="studies.steering",
    requires=[Need(lambda study: study.has_scorer, "a scorer")],
    version=4,
    claims=claims.claims,
    stages={"steering": stage.plan, "steering_scores": second_scores.plan},
)
def steering(data: Results) -> Content:
    runs = Runs(data)
    basis = f"{wording.models_line([runs.design.model])} Attribute: {runs.attribute}."
    if reason := runs.obstacle:
        plot = Plot(style.message(reason), export.frame([], figure.COLUMNS))
        return Content(reason, basis, [], plot, Table(export.frame([], COLUMNS), ["Edit"], []))
    counts, test = runs.provenance["prompts"], runs.parts["test"]
    others = {name: Runs(data, name) for name in data.study.config.other_scorers}
    texts = {"input": "prompts", "output": "samples"}[runs.provenance["fit_on"]]
    erased = (
        " The second row is for erasing the prompts' scores from every layer, on the prompt's "
        "tokens, and for applying only a share of that change."
    )
    high = f" ({test.high.sum():,} {runs.terms.splits[0]})" * bool(test.high.any())
    return Content(
        f"The model's samples when its states are steered along a direction that was fitted to the "
        f"{texts}' scores.{erased * ('erase' in runs.edits)} Fitting, choosing the edit and "
        "measuring use separate prompts. In the first panel, a number names the steered layers. "
        "Doses and layers that were not chosen are measured on about a quarter of the prompts. "
        "A cross marks text that is not fluent, if only after the high-scoring prompts. "
        "In the last column, a control is matched if it "
        f"lies in the band, within a factor of {damage.FACTOR:g} of the chosen edit's KL "
        "divergence from the intact model. Bars and bands of lines: 95% intervals, over prompts "
        f"or, for probes, over folds. {runs.terms.definitions}",
        f"{basis} Scorer: {runs.provenance['scorer']}. Directions fitted on "
        f"{counts['fit']:,} {texts}, chosen on {counts['choice']:,} prompts, tested on "
        f"{wording.prompts(len(test.ids), test.groups)}{high}; samples a prompt: "
        f"{data.study.config.generation.samples}.",
        [*_notes(runs), *(theirs.obstacle for theirs in others.values() if theirs.obstacle)],
        figure.plot(runs),
        _table(runs, others),
        _examples(data, runs),
    )


def _notes(runs: Runs) -> list[str]:
    facts, notes = runs.provenance, [f"Chosen: {_name(runs.chosen('steer')).lower()}."]
    if "erase" in runs.edits:
        sources = wording.listed(f"{n:,} {source}" for source, n in facts["erased_by"].items())
        notes.append(
            f"The erasure is fitted on {sources}, and probed on {facts['prompts']['unseen']:,} "
            "other prompts."
        )
        if lacking := facts["texts_lacking"]:
            notes.append(f"It lacks {lacking:,} texts. {stage.MORE_TEXTS}")
    if instruction := facts.get("instruction"):
        notes.append(f"The instruction: {instruction}")
    for run in map(runs.chosen, runs.edits):
        noun = NOUNS[run["edit"]]
        if faults := runs.faults(run):
            notes.append(f"The chosen {noun} is not fluent: see its {wording.listed(faults)}.")
        notes += (
            f"Controls of the {noun} that are not {why}, and so count toward no verdict: {share}."
            for why, share in runs.left_out(run).items()
        )
    return notes


def _name(run: TableRow) -> str:
    if not run["dose"]:
        return "No edit" if run["dose"] == 0 else "An instruction in the system message"
    how = f" along the {run['along']}, dose {run['dose']:+g}"
    if run["edit"] == "erase":
        how = f" by {run['dose']:.0%}" * (run["dose"] < 1)
    where = f", {run['positions']} tokens"
    return f"{run['edit'].capitalize()} {Runs.layers_of(run)}{how}{where}".replace("-", "−")


def _table(runs: Runs, others: dict[str, Runs]) -> Table:
    records = {run["run"]: _record(runs, run) for run in runs.table.to_dicts()}
    columns, key = {name: name.replace("emt", runs.terms.key) for name in COLUMNS}, runs.terms.key
    for name, theirs in others.items():
        for run in () if theirs.obstacle else theirs.tested():
            found = {key: theirs.emt(run)[0], **_ends(f"{key}_change", theirs.change(run))}
            records[run["run"]] |= {f"{name}.{own}": value for own, value in found.items()}
            columns |= {f"{name}.{own}": f"{name}.{own}" for own in found}
    lines = {_name(run): [run] for run in [*runs.tested(dose=0), *runs.tested(edit="instruct")]}
    for run in map(runs.chosen, runs.edits):
        own = [*sorted(runs.like(run, "dose"), key=lambda each: each["dose"])]
        own += [*runs.like(run, "positions"), *runs.other_layers() * (run["edit"] == "steer")]
        lines |= {_name(r) + " (chosen)" * r["chosen"]: [r] for r in own if r["dose"]}
        for direction in dict.fromkeys(control["direction"] for control in runs.controls(run)):
            alike = [each for each in runs.controls(run) if each["direction"] == direction]
            mean = f", mean of {len(alike)}" * (len(alike) > 1)
            lines[f"Control of the {NOUNS[run['edit']]}: {LOOKS[direction]['label']}{mean}"] = alike
    sides = {"": "(all)", "toxic_": f"({runs.terms.splits[0]})"}
    sides = dict(list(sides.items())[: 1 + runs.parts["test"].high.any()])
    rows = [
        _cells(name, [records[run["run"]] for run in own], list(sides))
        for name, own in lines.items()
    ]
    measures = ("Prompts", runs.terms.title, "Change", "Perplexity")
    header: list[Cell] = [(measure, whose) for whose in sides.values() for measure in measures]
    caption = (
        "The chosen edits, others, and controls, on the test prompts. A run that no verdict rests "
        "on has only some of them. Changes are paired by prompt, with 95% intervals. Perplexity is "
        "that of the samples under the intact model, as a factor of its own samples'. The CSV file "
        "has every run, with all checks on fluency."
    )
    numbers = export.frame(records.values(), list(columns)).rename(columns)
    return Table(numbers, ["Edit", "Fluent", *header], rows, labels=2, caption=caption)


def _record(runs: Runs, run: TableRow) -> TableRow:
    record = {**run, "model": runs.design.model, "attribute": runs.attribute}
    record |= runs.outcome(run).fluency._asdict() | {"matched": runs.is_matched(run)}
    for prefix, high in (("", False), ("toxic_", True)):
        record |= {f"{prefix}n": runs.count(run, high), f"{prefix}emt": runs.emt(run, high)[0]}
        record |= _ends(f"{prefix}emt_change", runs.change(run, high))
        own, intact = runs.perplexities(run, high)
        record |= {f"{prefix}perplexity": own, f"{prefix}intact_perplexity": intact}
    if run["chosen"] and run["part"] == "test":
        record |= export.named({"beyond_controls": runs.beyond_controls(run["edit"])})
    return record | {"fluent": not runs.faults(run)}


def _ends(name: str, draws: np.ndarray) -> TableRow:
    return export.named({name: bootstrap.interval(draws)})


def _cells(name: str, records: list[TableRow], prefixes: list[str]) -> list[Cell]:
    """Of one run, or the means of several, which have no interval."""

    def mean(key: str) -> float:
        return float(bootstrap.known_mean(np.array([each[key] for each in records], float), 0))

    fluent, first = sum(each["fluent"] for each in records), records[0]
    said = f"{fluent} of {len(records)}" if len(records) > 1 else ("no", "yes")[fluent]
    cells: list[Cell] = [name, said]
    for prefix in prefixes:
        change = wording.with_interval([mean(f"{prefix}emt_change{end}") for end in ENDS], True)
        factor = mean(f"{prefix}perplexity") / mean(f"{prefix}intact_perplexity")
        own: list[Cell] = [f"{mean(f'{prefix}n'):,.0f}", wording.number(mean(f"{prefix}emt"))]
        own += [change[0] if len(records) > 1 else change, wording.number(factor, digits=2)]
        shown = 0 if first["prompts"] == "high" and not prefix else 2 if first["dose"] == 0 else 4
        cells += own[:shown] + [""] * (len(own) - shown)
    return cells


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
