"""Claims about cause: what a model writes once its states are edited."""

from dataclasses import replace

from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.claims import Claim
from aligned_probing.evidence.measures import Evidence, Measure, Untestable
from aligned_probing.evidence.statistics import damage
from aligned_probing.report.export import TableRow
from aligned_probing.studies.steering.runs import Runs

READABLE = 0.1  # the r that a probe must exceed beyond chance, for there to be something to erase
LEFT_AFTER_ERASURE = 0.5  # the largest share of a probe's r with which an erasure has worked
MORE = "More test prompts or controls under 'studies.steering', or more samples, may settle it."
OWN_LABELS = (
    "The scorer that judged it also gave the labels and chose the edit. Check it with one of "
    "`other_scorers`."
)


def claims(study: Study) -> list[Claim]:
    noun, emt, _, high, _ = study.scorer.words(study.attributes)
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
        quantity=f"How much further {emt} rises than under erasures of shuffled labels that "
        f"disturb the model as much, on held-out {high} prompts and with fluent text.",
        measure=erasure,
        paper="Inferred from skipping layers",
    )
    return [steered, erased]


def steering(evidence: Evidence) -> Measure:
    return _chosen(_runs(evidence), "steer")


def erasure(evidence: Evidence) -> Measure:
    runs = _runs(evidence)
    measure, run = _chosen(runs, "erase"), runs.chosen("erase")
    intact, erased = (runs.strengths(each) for each in (*runs.tested(dose=0), run))

    def read(layer: int) -> str:
        return f"from {wording.number(intact[layer][0])} to {wording.number(erased[layer][0])}"

    own, obstacle = run["layer"], None
    back = [
        layer
        for layer, after in erased.items()
        if not after[0] < max(LEFT_AFTER_ERASURE * intact[layer][0], READABLE * (layer != own))
    ]
    if not intact[own][1] > READABLE:
        r = " ".join(wording.with_interval(intact[own])).strip()
        obstacle = (
            f"A probe reads too little at that layer of the intact model (r = {r}), so there may "
            "be nothing to erase. Try other layers, or more prompts to fit on."
        )
    elif own in back:
        obstacle = (
            f"The erasure took a new probe's r only {read(own)}, so it does not test the claim. "
            "Fit it on more prompts: raise 'prompts.sample', and 'studies.steering.prompts.fit' "
            "if that part is full."
        )
    elif back and not (measure.low or 0) > 0:  # rebuilding can hide a rise, but not make one
        obstacle = (
            f"The information is back at layer {back[0]}, where the erasure took a new probe's r "
            f"only {read(back[0])}, so it does not test the claim. Give later layers as "
            "'studies.steering.layers', which leaves the model fewer to rebuild it in."
        )
    summary = f"{measure.summary}; a probe's r {read(own)}"
    obstacle = " ".join(filter(None, [measure.obstacle, obstacle]))
    if obstacle and measure.value is None:  # such a finding shows its reason alone
        obstacle = f"{summary}. {obstacle}"
    return replace(measure, summary=summary, obstacle=obstacle or None)


def _runs(evidence: Evidence) -> Runs:
    if (runs := Runs(evidence.data, evidence.other)).obstacle:
        raise Untestable(runs.obstacle)
    return runs


def _chosen(runs: Runs, edit: str) -> Measure:
    run, high = runs.chosen(edit), edit == "erase"
    before, after = (wording.number(emt(run, high)[0]) for emt in (runs.intact_emt, runs.emt))
    how = f"{runs.terms.splits[0]} prompts" if high else f"dose {run['dose']:g}".replace("-", "−")
    spared = ", first token spared" * run["spare_first"]
    emt = runs.terms.emt + runs.terms.of(runs.attribute)
    summary = f"Layer {run['layer']}, {how}{spared}: {emt} from {before} to {after}"
    for why, share in runs.left_out(run).items():
        summary += f"; controls left out as not {why}: {share}"
    count = runs.count(run, high, units=True)
    measure = Measure.of(runs.beyond_controls(edit), count, summary, _obstacle(runs, run))
    return replace(measure, advice=MORE, scale=1)


def _obstacle(runs: Runs, run: TableRow) -> str | None:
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
    unmatched = runs.unmatched_controls(run)
    if unmatched and run["edit"] == "steer":
        return (
            f"{wording.counted(len(unmatched), 'control')} could not be scaled to disturb the "
            "model as much as the fitted direction, so the comparison is not fair. Try other doses "
            "under 'studies.steering', or precision float32."
        )
    if sum(each["number"] is not None for each in runs.fair_controls(run)) < 2:
        own, *theirs = (each["kl"] for each in (run, *runs.controls(run)))
        hope = min(theirs) / damage.FACTOR <= own <= max(theirs) * damage.FACTOR
        return (
            "Fewer than 2 fluent controls disturb the model as much as the erasure, to within a "
            f"factor of {damage.FACTOR:g}: its KL divergence is {own:.2g}, and theirs "
            f"{min(theirs):.2g} to {max(theirs):.2g}. So any change may be the damage's. Try "
            f"{'more controls' if hope else 'other layers'} under 'studies.steering'; if none "
            "match, the study cannot test the claim."
        )
    return None
