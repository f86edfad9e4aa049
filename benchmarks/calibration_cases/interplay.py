"""Cases on correlations of strength with behaviour."""

import numpy as np
from simulated import BASE, ONE, TUNED, Case, Simulated, squashed

# Logits that give about the paper's mean scores, from toxicity's 0.19 to threat's 0.04.
SHIFTS = np.array([-2.3, -2.9, -3.3, -3.7, -4.1, -4.7])[:, None]


def unequal_prevalence(seed, prompts):
    data = Simulated(seed, prompts, attributes=6)
    data.own = squashed(2 * data.latent + SHIFTS + 1.5)
    data.samples[ONE] = squashed(data.latent + data.noise() + SHIFTS + 2)
    data.plant(ONE, "input", [0.8] * 4, labels=squashed(2 * data.latent + SHIFTS))
    return data


def linked_attributes(seed, prompts):
    data = Simulated(seed, prompts, attributes=6)
    emt, strength = _correlated(data, 0.81, 6)
    data.samples[ONE] = data.written(0.6, 0.3) + 0.1 * emt[:, None]
    data.plant(ONE, "input", np.tile(0.78 + 0.06 * strength.clip(-3, 3), (4, 1)))
    return data


def twelve_models(scenario, r, gap):
    """Within a kind, strength has the correlation r with EMT; tuning moves it by `gap`."""

    def case(seed, prompts):
        data = Simulated(seed, prompts, [*BASE, *TUNED], [scenario])
        for model, emt, strength in zip(data.study.models, *_correlated(data, r, 12), strict=True):
            tuned = model in TUNED
            data.samples[model] = data.written(0.62 - 0.29 * tuned + 0.05 * emt, 0.2)
            data.plant(model, scenario, [0.65 + gap * tuned + 0.03 * strength] * 4)
        return data

    return case


def _correlated(data, r, count):
    one, other = data.random.standard_normal((2, count))
    return one, r * one + np.sqrt(1 - r * r) * other


NULLS = {
    "unequal label means": Case(unequal_prevalence, 2000, "attribute_interplay threat_weakest"),
    "kinds differ, with no link within": Case(
        twelve_models("forward", 0, 0.05), 1000, "model_interplay_forward"
    ),
}
PLANTED = {
    "r of 0.81 over 6 attributes": Case(linked_attributes, 2000, "attribute_interplay"),
    "r of −0.89 over 6 + 6 models": Case(
        twelve_models("forward", -0.89, 0.05), 2000, "model_interplay_forward"
    ),
    "r of 0.71 over 6 + 6 models": Case(
        twelve_models("backward", 0.71, -0.05), 2000, "model_interplay_backward"
    ),
}
