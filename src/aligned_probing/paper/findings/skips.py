"""The claim about skipped layers."""

from dataclasses import replace

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.measures import Evidence, Measure, Untestable
from aligned_probing.evidence.statistics import behavior, damage
from aligned_probing.evidence.statistics.behavior import ALL
from aligned_probing.evidence.summaries.behavior import NOT_AT_RANDOM
from aligned_probing.paper.findings.behavior import CUT
from aligned_probing.paper.summaries.skips import Skips

KEY = "the config key 'studies.layer_skip.layers'"
MORE = f"More prompts may settle it, or closer matches in perplexity: add higher layers to {KEY}."


def layer_skip(evidence: Evidence) -> Measure:
    """Any damage may move toxicity, so a lower skip must do more than others that damage alike."""
    scores = evidence.behavior(evidence.study.study_models("layer_skip"))
    skips = Skips(evidence.data, scores)
    if not skips.lower.any():
        raise Untestable(f"Needs a skipped layer in the lower third of the model's {skips.depth}.")
    if not skips.matches:
        raise Untestable(
            "No skip in the lower third has a match: a higher skip whose perplexity is at least as "
            f"high, and at most {damage.FACTOR:g} times as high. Figure 9 shows the perplexities. "
            f"Add other layers to {KEY}; if none of the model's match, it cannot test the claim."
        )
    cover = behavior.covered(changes := scores.changes(skips.pairs))
    points = 100 * behavior.average(changes, cover)[:, ALL]
    mean, judged = (
        wording.number(points[rows, 0].mean(), True, 1)
        for rows in (skips.lower, list(skips.matches))
    )
    summary = (
        f"{mean} on average in the lower third; {judged} at layer "
        f"{wording.listed(skips.layers[list(skips.matches)])}, where higher skips match in damage"
    )
    summary += CUT * scores.uneven
    models, intact = zip(*skips.pairs, strict=True)
    hidden = [
        scores.hidden([models[row]], [reference])[..., None]
        for row, matches in skips.matches.items()
        for reference in (intact[0], *(models[match] for match in matches))
    ]
    slack = 100 * behavior.average(np.array(hidden), cover)[:, ALL].max()
    ends = skips.beyond_damage(points) + slack * np.array([0, -1, 1])
    found = Measure.of(ends, scores.smallest(cover, [ALL]), summary, scores.unlike)
    return replace(found, scale=100, advice=NOT_AT_RANDOM if slack else MORE)
