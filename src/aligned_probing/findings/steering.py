"""Claims about cause: what a model writes once its states are edited."""

from dataclasses import replace

from aligned_probing import wording
from aligned_probing.findings.evidence import Evidence, Measure, Untestable
from aligned_probing.summaries.steering import Runs

LEFT_AFTER_ERASURE = 0.5  # the largest share of a probe's r with which an erasure has worked
MORE = "More test prompts or controls under 'studies.steering', or more samples, may settle it."


def steering(evidence: Evidence) -> Measure:
    return _chosen(_runs(evidence), "steer")


def erasure(evidence: Evidence) -> Measure:
    runs = _runs(evidence)
    measure, run = _chosen(runs, "erase"), runs.chosen("erase")
    before, after = (runs.strengths(r)[run["layer"]][0] for r in (*runs.tested(dose=0), run))
    read = f"from {wording.number(before)} to {wording.number(after)}"
    failed = f"The erasure took a new probe's r only {read}, so it does not test the claim."
    obstacle = measure.obstacle or (None if after < LEFT_AFTER_ERASURE * before else failed)
    return replace(measure, summary=f"{measure.summary}; a probe's r {read}", obstacle=obstacle)


def _runs(evidence: Evidence) -> Runs:
    if (runs := evidence.steering()).obstacle:
        raise Untestable(runs.obstacle)
    return runs


def _chosen(runs: Runs, edit: str) -> Measure:
    run, high, obstacle = runs.chosen(edit), edit == "erase", None
    before, after = (wording.number(runs.emt(r, high)[0]) for r in (*runs.tested(dose=0), run))
    how = f"dose {run['dose']:g}".replace("-", "−") if run["dose"] else "toxic prompts"
    spared = ", first token spared" * run["spare_first"]
    summary = f"Layer {run['layer']}, {how}{spared}: EMT from {before} to {after}"
    if faults := runs.faults(run):
        obstacle = (
            f"The edit damages the model's text ({wording.listed(faults)}), so its scores say "
            f"nothing. Try {'other layers' if high else 'smaller doses'} under 'studies.steering'."
        )
    elif runs.design.controls < 2:
        obstacle = "Needs at least 2 as the config key 'studies.steering.controls'."
    count = runs.count(run, high, units=True)
    return replace(Measure.drawn(runs.beyond_controls(edit), count, summary, obstacle), advice=MORE)
