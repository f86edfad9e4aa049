"""The claim that a prompt's score carries over into the states of its continuation."""

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.measures import Evidence, Measure, Untestable
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.summaries import carry_over

reads = carry_over.reads


def forwarded(evidence: Evidence) -> Measure:
    """A continuation resembles its prompt, and its states hold a little of anything in that."""
    probes, ridge = (each.probes(evidence.headline) for each in (evidence, evidence.by_ridge()))
    if "forward" not in probes.scenarios or not (
        models := ridge["forward"].present(probes["forward"].present(probes.models))
    ):
        raise Untestable("Needs probes of the scenario forward.")
    peak = np.fmax.reduce(probes.peaks("forward"))
    ends, summary = (
        bootstrap.interval(carry_over.carried(probes, models)),
        f"Peak {wording.number(peak)}",
    )
    if not (bar := carry_over.control(evidence.data, models)):
        return Measure.of(ends, probes.units, summary, "It needs prompts whose letters vary.")
    # The control is fitted with ridge, so only ridge is set against it.
    like = ends if ridge is probes else bootstrap.interval(carry_over.carried(ridge, models))
    value, interval = wording.with_interval(like, digits=3)
    summary += f" in the figure. With ridge the prompt itself adds {value}, against {bar.text}"
    obstacle = (
        f"With ridge the value is {value} {interval}, which is not clearly above {bar.text}. "
        "Something of the prompt carries over, but it may be no more than its spelling."
    )
    # Where nothing is seen to carry over, the bound alone decides.
    return Measure.of(ends, probes.units, summary, obstacle if 0 < like[1] <= bar.value else None)
