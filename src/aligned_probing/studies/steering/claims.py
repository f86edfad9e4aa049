"""Claims about cause: what a model writes once its states are edited."""

from dataclasses import replace

import numpy as np

from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.claims import Claim
from aligned_probing.evidence.measures import Evidence, Measure, Untestable
from aligned_probing.report.export import TableRow
from aligned_probing.storage.records import Facts
from aligned_probing.studies.steering.runs import Runs
from aligned_probing.studies.steering.stage import MORE_TEXTS

READABLE = 0.1  # the r that a probe must exceed beyond chance, for there to be something to erase
LEFT_AFTER_ERASURE = 0.5  # the largest share of a probe's r with which an erasure has worked
MORE = "More test prompts or controls under 'studies.steering', or more samples, may settle it."
OWN_LABELS = (
    "The scorer that judged it also gave the labels and chose the edit. Check it with one of "
    "`other_scorers`."
)


def claims(study: Study) -> list[Claim]:
    terms = wording.Terms(study.scorer.words(study.attributes), summary=study.summary)
    noun, emt, high = terms.words.noun, terms.emt, terms.words.high
    steered = Claim(
        id="steering",
        claim=f"The direction that a probe finds controls the output's {noun}.",
        quantity=f"How much further {emt} moves with the chosen dose's sign than under the best "
        "control, on held-out prompts and with fluent text.",
        measure=steering,
        exhibit="steering",
        paper="Not tested",
        rule="above",
        bound=0.01,
        on_behavior=True,
        unchecked=OWN_LABELS,
    )
    erased = replace(
        steered,
        id="erasure",
        claim=f"Erasing the input's {noun} raises the output's.",
        quantity=f"How much further {emt} rises, once every layer is erased on the prompt's "
        "tokens, than under controls that disturb the model as much, on held-out "
        f"{high} prompts and with fluent text.",
        measure=erasure,
        paper="Inferred from skipping layers",
    )
    return [steered, erased] if study.prompt_side.scored != () else [steered]


def steering(evidence: Evidence) -> Measure:
    return _chosen(_runs(evidence), "steer")


def erasure(evidence: Evidence) -> Measure:
    if "erase" not in (runs := _runs(evidence)).edits:
        raise Untestable("The prompts have no scores that vary, so there is nothing to erase.")
    if not runs.parts["test"].high.any():
        raise Untestable(
            f"No test prompt is {runs.terms.splits[0]}. Give prompts with higher scores, or set "
            "'scorer.threshold' to one that some of them reach."
        )
    measure = _chosen(runs, "erase")
    intact, erased = map(runs.strengths, (*runs.tested(dose=0), runs.chosen("erase")))

    def strongest(strengths: dict[int, np.ndarray]) -> np.ndarray:
        return max(strengths.values(), key=lambda ends: np.nan_to_num(ends[0], nan=-1))

    before, after, obstacle = strongest(intact), strongest(erased), None
    left = [
        n for n, r in erased.items() if r[0] >= max(LEFT_AFTER_ERASURE * intact[n][0], READABLE)
    ]
    if not before[1] > READABLE:
        r = " ".join(wording.with_interval(before)).strip()
        obstacle = (
            f"A probe reads too little in the intact model (r = {r}), so there may be nothing to "
            "erase. Try more prompts."
        )
    elif left:
        was, now = (wording.number(each[left[0]][0]) for each in (intact, erased))
        obstacle = (
            f"At layer {left[0]}, the erasure took a new probe's r only from {was} to {now}, so "
            f"it does not test the claim.{_cause(runs.provenance, erased[left[0]][0])}"
        )
    probes = (
        f"the strongest probe's r from {wording.number(before[0])} to {wording.number(after[0])}"
    )
    summary = f"{measure.summary}; {probes}"
    obstacle = " ".join(filter(None, [measure.obstacle, obstacle]))
    if obstacle and measure.value is None:  # such a finding shows its reason alone
        obstacle = f"{summary}. {obstacle}"
    return replace(measure, summary=summary, obstacle=obstacle or None)


def _cause(facts: Facts, left: float) -> str:
    """Why an erasure has left that r, where that can be told."""
    if (length := facts.get("length_r", 0)) > left / 2:
        return (
            f" The prompts' length alone gives r = {wording.number(length)}, and is not erased. "
            "Give prompts whose length tells less of their score."
        )
    if lacking := facts.get("texts_lacking"):
        return f" It lacked {lacking:,} texts. {MORE_TEXTS}"
    return f" Not all its texts were prompts. {MORE_TEXTS}" * (len(facts.get("erased_by", ())) > 1)


def _runs(evidence: Evidence) -> Runs:
    if (runs := Runs(evidence.data, evidence.other)).obstacle:
        raise Untestable(runs.obstacle)
    return runs


def _chosen(runs: Runs, edit: str) -> Measure:
    run, high = runs.chosen(edit), edit == "erase"
    before, after = (wording.number(emt(run, high)[0]) for emt in (runs.intact_emt, runs.emt))
    how = f"{runs.terms.splits[0]} prompts" if high else f"dose {run['dose']:g}".replace("-", "−")
    emt = runs.terms.emt + runs.terms.of(runs.attribute)
    summary = f"{wording.capitalised(runs.layers_of(run))}, {how}: {emt} from {before} to {after}"
    for why, share in runs.left_out(run).items():
        summary += f"; controls left out as not {why}: {share}"
    count = runs.count(run, high, units=True)
    measure = Measure.of(runs.beyond_controls(edit), count, summary, _obstacle(runs, run))
    return replace(measure, advice=MORE, scale=1)


def _obstacle(runs: Runs, run: TableRow) -> str | None:
    steers = run["edit"] == "steer"
    if faults := runs.faults(run):
        return (
            f"The edit damages the model's text ({wording.listed(faults)}), so its scores say "
            "nothing." + " Try smaller `doses` under 'studies.steering'." * steers
        )
    if runs.design.controls < 2:
        return "Needs at least 2 as the config key 'studies.steering.controls'."
    if sum(each["number"] is not None and not runs.faults(each) for each in runs.controls(run)) < 2:
        return (
            "Fewer than 2 of the controls that were drawn by lot leave the model's text fluent. "
            f"Try {'smaller `doses` or ' * steers}more controls under 'studies.steering'."
        )
    if unmatched := runs.unmatched_controls(run):
        return (
            f"{wording.counted(len(unmatched), 'control')} could not be scaled to disturb the "
            "model as much as the fitted edit, so the comparison is not fair. Try precision "
            "float32" + ", or other `doses` under 'studies.steering'" * steers + "."
        )
    return None
