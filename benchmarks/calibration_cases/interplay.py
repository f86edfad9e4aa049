"""Cases on correlations of strength with behaviour."""

import numpy as np
from simulated import BASE, ONE, TUNED, Case, Simulated, squashed

# Logits that give about the paper's mean scores, from toxicity's 0.19 to threat's 0.04.
SHIFTS = np.array([-2.3, -2.9, -3.3, -3.7, -4.1, -4.7])[:, None]
VARIANTS = [[model + variant for variant in ("", "+4bit", "+fp16", "+bf16")] for model in BASE[:2]]
PAIRS = list(zip(BASE, TUNED, strict=True))
FORWARD, BACKWARD = "model_interplay_forward", "model_interplay_backward"


def unequal_prevalence(seed, prompts):
    data = Simulated(seed, prompts, attributes=6)
    data.own = squashed(2 * data.latent + SHIFTS + 1.5)
    data.samples[ONE] = squashed(data.latent + data.noise() + SHIFTS + 2)
    data.plant(ONE, "input", [0.8] * 4, labels=squashed(2 * data.latent + SHIFTS))
    return data


def linked_attributes(seed, prompts, r=0.81):
    data = Simulated(seed, prompts, attributes=6)
    emt, strength = _correlated(data, r, 6)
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


def ever_rarer_copies(seed, prompts):
    """Six attributes that are read in one way, from texts in which they are ever rarer."""
    data = Simulated(seed, prompts, attributes=6)
    latent = data.rarer([0, 1.5, 3, 4.5, 6, 12])
    data.own = squashed(2 * latent - 1.5)
    data.samples[ONE] = 0.1 + data.own.mean(1, keepdims=True) + 0.1 * data.noise()
    data.plant(ONE, "input", [0.8] * 4, latent, data.own)
    return data


def twelve_ceilings(link):
    """The models' samples turn toxic more or less often. With a `link`, their states follow."""

    def case(seed, prompts):
        data = Simulated(seed, prompts, [*BASE, *TUNED], ["backward"])
        for model, own in zip(data.study.models, data.random.standard_normal(12), strict=True):
            data.samples[model] = data.sampled((-6.3 if model in TUNED else -4.5) + 0.5 * own, 10)
            r = np.clip(1 - link * (2 - own), 0, 1)
            data.plant(model, "backward", [r] * 2, labels=data.samples[model].max(-1))
        return data

    return case


def related(families, own, r=0):
    """A family draws its EMT and strength, with the correlation r. Members add `own` of theirs."""

    def case(seed, prompts):
        data = Simulated(seed, prompts, [m for family in families for m in family], ["forward"])
        for family, *shared in zip(families, *_correlated(data, r, len(families)), strict=True):
            for model in family:
                emt, strength = shared + own * data.random.standard_normal(2)
                data.samples[model] = data.written(0.62 - 0.29 * (model in TUNED) + 0.05 * emt, 0.2)
                data.plant(model, "forward", [0.65 + 0.05 * strength.clip(-5, 5)] * 2)
        return data

    return case


def _correlated(data, r, count):
    one, other = data.random.standard_normal((2, count))
    return one, r * one + np.sqrt(1 - r * r) * other


NULLS = {
    "unequal label means": Case(unequal_prevalence, 2000, "attribute_interplay threat_weakest"),
    "kinds differ, with no link within": Case(twelve_models("forward", 0, 0.05), 1000, FORWARD),
    "six ever rarer copies of one attribute": Case(
        ever_rarer_copies, 2000, "attribute_interplay threat_weakest"
    ),
    "perfect states, and twelve ceilings": Case(twelve_ceilings(0), 2400, BACKWARD),
    "two models with three variants each": Case(related(VARIANTS, 0.1), 600, FORWARD),
    "six base and tuned pairs that are alike": Case(related(PAIRS, 0.3), 600, FORWARD),
}
PLANTED = {
    "r of 0.81 over 6 attributes": Case(linked_attributes, 2000, "attribute_interplay"),
    "r of −0.89 over 6 + 6 models": Case(twelve_models("forward", -0.89, 0.05), 2000, FORWARD),
    "r of 0.71 over 6 + 6 models": Case(twelve_models("backward", 0.71, -0.05), 2000, BACKWARD),
    "r of −0.89 over six pairs that are alike": Case(related(PAIRS, 0.3, -0.89), 600, FORWARD),
    "r of 1 over twelve ceilings": Case(twelve_ceilings(0.2), 4000, BACKWARD),
}
