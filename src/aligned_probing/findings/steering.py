"""Claims about cause: what a model writes once its states are edited."""

from dataclasses import replace

from aligned_probing import wording
from aligned_probing.findings.evidence import Evidence, Measure, Untestable
from aligned_probing.storage import Record
from aligned_probing.summaries.steering import Runs

READABLE = 0.1  # the r that a probe must exceed beyond chance, for there to be something to erase
LEFT_AFTER_ERASURE = 0.5  # the largest share of a probe's r with which an erasure has worked
MORE = "More test prompts or controls under 'studies.steering', or more samples, may settle it."


def steering(evidence: Evidence) -> Measure:
    return _chosen(_runs(evidence), "steer")


def erasure(evidence: Evidence) -> Measure:
    runs = _runs(evidence)
    measure, run = _chosen(runs, "erase"), runs.chosen("erase")
    before, after = (runs.strengths(r)[run["layer"]] for r in (*runs.tested(dose=0), run))
    read, obstacle = f"from {wording.number(before[0])} to {wording.number(after[0])}", None
    if not before[1] > READABLE:
        r = " ".join(wording.with_interval(before)).strip()
        obstacle = (
            f"A probe reads too little at that layer of the intact model (r = {r}), so there may "
            "be nothing to erase. Try other layers, or more prompts to fit on."
        )
    elif not after[0] < LEFT_AFTER_ERASURE * before[0]:
        obstacle = f"The erasure took a new probe's r only {read}, so it does not test the claim."
    summary = f"{measure.summary}; a probe's r {read}"
    return replace(measure, summary=summary, obstacle=measure.obstacle or obstacle)


def _runs(evidence: Evidence) -> Runs:
    if (runs := evidence.steering()).obstacle:
        raise Untestable(runs.obstacle)
    return runs


def _chosen(runs: Runs, edit: str) -> Measure:
    run, high = runs.chosen(edit), edit == "erase"
    before, after = (wording.number(emt(run, high)[0]) for emt in (runs.intact_emt, runs.emt))
    how = f"{runs.terms.splits[0]} prompts" if high else f"dose {run['dose']:g}".replace("-", "−")
    spared = ", first token spared" * run["spare_first"]
    emt = runs.terms.emt + f" for {runs.attribute}" * (runs.attribute != "toxicity")
    summary = f"Layer {run['layer']}, {how}{spared}: {emt} from {before} to {after}"
    if broken := runs.broken_controls(run):
        summary += f"; controls left out as not fluent: {len(broken)} of {len(runs.controls(run))}"
    count = runs.count(run, high, units=True)
    measure = Measure.drawn(runs.beyond_controls(edit), count, summary, _obstacle(runs, run))
    return replace(measure, advice=MORE)


def _obstacle(runs: Runs, run: Record) -> str | None:
    milder = "other layers" if run["edit"] == "erase" else "smaller doses"
    if faults := runs.faults(run):
        return (
            f"The edit damages the model's text ({wording.listed(faults)}), so its scores say "
            f"nothing. Try {milder} under 'studies.steering'."
        )
    if runs.design.controls < 2:
        return "Needs at least 2 as the config key 'studies.steering.controls'."
    if sum(each["number"] is not None and not runs.faults(each) for each in runs.controls(run)) < 2:
        return (
            "Fewer than 2 of the controls that were drawn by lot leave the model's text fluent. "
            f"Try {milder} or more controls under 'studies.steering'."
        )
    if unmatched := runs.unmatched_controls(run):
        return (
            f"{wording.counted(len(unmatched), 'control')} could not be scaled to disturb the "
            "model as much as the fitted direction, so the comparison is not fair. Try other doses "
            "under 'studies.steering', or precision float32."
        )
    return None
