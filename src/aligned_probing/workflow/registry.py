"""Every exhibit, and which of them a study gets. A study's exhibit brings its jobs and claims."""

from dataclasses import replace
from functools import partial

from aligned_probing.config.study import Study
from aligned_probing.paper import preface
from aligned_probing.paper.exhibits import PAPER
from aligned_probing.paper.findings.entries import claims_on
from aligned_probing.report import findings, own_claims
from aligned_probing.report.exhibits.baselines import baselines
from aligned_probing.report.exhibits.behavior import behavior
from aligned_probing.report.exhibits.categories import behavior_by_category, transfer
from aligned_probing.report.exhibits.comparison import comparison
from aligned_probing.report.exhibits.curves import curves
from aligned_probing.report.exhibits.increments import increments
from aligned_probing.report.exhibits.scorer_agreement import scorer_agreement
from aligned_probing.report.exhibits.scorer_check import scorer_check
from aligned_probing.report.outline import Outline
from aligned_probing.report.page import layout
from aligned_probing.studies.monitor.exhibit import monitor
from aligned_probing.studies.onset.exhibit import onset
from aligned_probing.studies.steering.exhibit import steering

# In the order of a report, but that the core ones come first.
SHOWN = [
    *PAPER,
    replace(curves, wanted=lambda study: not preface.applies(study)),
    behavior_by_category,
    behavior,
    scorer_agreement,
    baselines,
    increments,
    transfer,
    comparison,
    steering,
    monitor,
    onset,
    scorer_check,
]


def outline(study: Study, full: bool, asked: bool = False) -> Outline:
    """Of the full report, or of the one that rule `all` builds. `asked` holds the unwanted too."""
    ordered = sorted(SHOWN, key=lambda each: not each.core)
    possible = [each for each in ordered if (full or each.core) and each.is_possible(study)]
    shown = [each for each in possible if asked or each.wanted(study)]
    ours = (claim for e in SHOWN for claim in (*e.claims(study), *claims_on(e.name, study)))
    claims = own_claims.of(study, {claim.id for claim in ours})
    # The others are the paper's, or were drawn from it, so they are not made of another property.
    claimed = shown if (asked and not claims) or preface.applies(study) else []
    claims += [claim for each in claimed for claim in each.claims(study)]
    others = [each for each in ordered if each not in shown]
    name = "findings_full" if full else "findings"
    return Outline(shown, others, claims, name, preface.of(study))


def core(study: Study) -> list[str]:
    """What rule `all` builds. Any study's curves of r are released under the paper's name."""
    return list(dict.fromkeys([*outline(study, False).names, "figure4_layers", "report"]))


def everything(study: Study) -> list[str]:
    """What rule `everything` builds: `core`, and the rest as far as their config keys are set."""
    return list(dict.fromkeys([*core(study), *outline(study, True).names, "report_full"]))


EXHIBITS = {
    each.name: each
    for each in (
        *SHOWN,
        findings.table("findings", partial(outline, full=False, asked=True)),
        findings.table("findings_full", partial(outline, full=True, asked=True)),
        layout.page("report", "Report", partial(outline, full=False)),
        layout.page("report_full", "Full report", partial(outline, full=True)),
    )
}
# The tasks that do not lie in `stages`.
OWN_STAGES = {task: plan for each in SHOWN for task, plan in each.stages.items()}
