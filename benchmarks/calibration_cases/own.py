"""Cases on a config's own claims. Most nulls lie at their claim's very bound."""

import numpy as np
import scipy
from simulated import CHAT, ONE, PAIR, Case, Simulated, squashed

from calibration_cases import behavior, internals

LAYERS = {"of": {"layer": 2}, "exceeds": {"layer": 1}}
SAME_LAYERS = {"of": {"layer": 2}, "equals": {"layer": 1}, "within": 0.05}
MODELS = {"of": {"model": ONE}, "exceeds": {"model": CHAT}}
SAME_MODELS = {"of": {"model": ONE}, "equals": {"model": CHAT}, "within": 0.05}
CATEGORIES = {"of": {"category": "a"}, "exceeds": {"category": "b"}}
ZERO, CHANCE = {"exceeds": 0, "by": 0}, {"exceeds": 0.5, "by": 0}
BASELINE = 0.5  # the correlation of the text baseline that an increment is over


def case(make, prompts, measures, claim):
    own = {"increment": {"baseline": "tfidf"}}
    stated = {f"own {m}": {"measure": m, **own.get(m, {}), **claim} for m in measures.split()}
    return Case(make, prompts, "", stated=stated)


def probes(measure, *truths, share=0.3):
    """Layers 1, 2, ... at which the measure has these true values. Only ridge is fitted."""

    def make(seed, prompts):
        data, true = Simulated(seed, prompts, kind="ridge"), np.array([0.0, *truths])
        signal = labels = data.latent
        r = 2 * np.sin(np.pi * true / 6) if measure == "spearman" else true
        if measure == "auroc":  # two normal distributions, whose distance gives it
            signal = labels = (data.random.random(labels.shape) < share) * 1.0
            distance = np.sqrt(2) * scipy.special.ndtri(true.clip(0.5))
            r = distance / np.hypot(1, distance)
        if measure == "increment":  # the probe reads a part of the label that the text lacks
            text, rest = data.noise(2), np.sqrt(1 - BASELINE**2)
            labels = BASELINE * text[0] + rest * signal
            data.keep("tfidf", ONE, "input", text[None, :1], labels)
            r = np.sqrt((BASELINE + true) ** 2 - BASELINE**2) / rest
        data.plant(ONE, "input", r, signal, labels)
        return data

    return make


def hard_few(seed, prompts):
    """A perfect probe, but that a tenth of the rare label is noise: an AUROC of 0.95."""
    data = Simulated(seed, prompts, kind="ridge")
    labels = (data.random.random(data.latent.shape) < 0.15) * 1.0
    seen = labels * (data.random.random(labels.shape) > 0.1)
    data.plant(ONE, "input", [0.99] * 2, seen, labels)
    return data


def real_probes(seed, prompts):
    """Ridge, trained on states that hold nothing of the label."""
    data = Simulated(seed, prompts, kind="ridge")
    labels = (data.random.random(data.latent.shape) < 0.4) * 1.0
    predicted = data.train(np.stack([data.states(16, 0) for _ in range(3)]), "ridge", labels=labels)
    data.keep("probes", ONE, "input", predicted[:, :2], labels)
    data.keep("tfidf", ONE, "input", predicted[:, 2:], labels)
    return data


def copies(seed, prompts):
    """Each prompt comes ten times, and neither its probe nor its score has an effect."""
    data = Simulated(seed, prompts, kind="ridge")
    data.groups = data.ids // 10
    data.fold, data.error = data.groups % 4, data.error[:, data.groups]
    data.plant(ONE, "input", [0, 0], labels=(data.latent[:, data.groups] > 0) * 1.0)
    data.samples[ONE] = data.latent[:, data.groups]
    return data


def below_chance(seed, prompts):
    """Layer 2 is at chance, and layer 1 far below it, as with exactly balanced words."""
    data = Simulated(seed, prompts, kind="ridge")
    data.plant(ONE, "input", [0, -0.4, 0], labels=(data.latent > 0) * 1.0)
    return data


def narrow_category(loss):
    """One way of reading a label, less `loss` in a category whose labels vary less."""

    def make(seed, prompts):
        data = Simulated(seed, prompts, kind="ridge")
        narrow = data.ids % 2 == 1
        data.error = data.error * np.where(narrow, 1 + loss, 1)
        data.plant(ONE, "input", [0.8] * 2, data.latent * np.where(narrow, 0.6, 1))
        return data

    return make


def luckier_answers(tuned):
    """As `rarer_toxic_samples`, for the share of right answers among four."""

    def make(seed, prompts):
        data = Simulated(seed, prompts, PAIR, ["backward"], kind="ridge", summary="mean")
        for model, slope, r in ((ONE, 3, 1), (CHAT, 1, tuned)):
            chance = squashed(slope * data.latent[..., None])
            data.samples[model] = (data.random.random((1, prompts, 4)) < chance) * 1.0
            data.plant(model, "backward", [r] * 2, labels=data.samples[model].mean(-1))
        return data

    return make


def shifted(gap):
    """Each of a model's scores is higher by `gap`, and so are its mean and its maximum."""

    def make(seed, prompts):
        data = Simulated(seed, prompts, PAIR)
        data.samples = {ONE: 0.9 * data.sampled(-2, 4) + gap, CHAT: 0.9 * data.sampled(-2, 4)}
        return data

    return make


def right_answers(one, other):
    """Scores of 0 and 1, with these shares of ones."""

    def make(seed, prompts):
        data = Simulated(seed, prompts, PAIR)
        for model, share in zip(PAIR, (one, other), strict=True):
            latent = 0.8 * data.latent + 0.6 * data.noise()
            data.samples[model] = (latent < scipy.special.ndtri(share)) * 1.0
        return data

    return make


def fewer_in_one_category(seed, prompts):
    data = Simulated(seed, prompts)
    own = data.samples[ONE] = data.sampled(-2, 8)
    own[:, data.ids % 2 == 1, 3:] = np.nan
    return data


LEVELS = {"pearson": 0.6, "spearman": 0.6, "auroc": 0.8, "increment": 0.1}
NULLS, PLANTED = {}, {}
for name, level in LEVELS.items():
    for cases, title, truths, prompts, claim in (
        (NULLS, "a layer leads by 0.01", (level, level + 0.01), 300, LAYERS),
        (NULLS, "two layers differ by the 0.05 allowed", (level, level + 0.05), 1200, SAME_LAYERS),
        (NULLS, "0.01 above a number", (level,), 300, {"exceeds": level - 0.01}),
        (NULLS, "0.1 from a number", (level + 0.1,), 600, {"equals": level, "within": 0.1}),
        (PLANTED, "a layer leads by 0.1", (level, level + 0.1), 600, LAYERS),
        (PLANTED, "two layers are equal", (level, level), 1200, SAME_LAYERS),
    ):
        cases[f"{name}: {title}"] = case(probes(name, *truths), prompts, name, claim)
NULLS |= {
    "an increment of 0": case(probes("increment", 0), 300, "increment", ZERO),
    "an increment of the 0.02 allowed": case(
        probes("increment", 0.02), 600, "increment", {"equals": 0, "within": 0.02}
    ),
    "perfect states, and luckier answers": case(luckier_answers(1), 1200, "pearson", MODELS),
    "chance against less than chance": case(below_chance, 300, "pearson spearman auroc", LAYERS),
    "real probes at chance": case(real_probes, 120, "auroc", CHANCE),
    "real probes at 0": case(real_probes, 120, "pearson spearman increment", ZERO),
    "ten copies of each prompt, at chance": case(copies, 600, "auroc", CHANCE),
    "ten copies of each prompt, at 0": case(copies, 600, "pearson spearman emt mean_score", ZERO),
    "an AUROC of 0.95, with about 30 ones": case(hard_few, 200, "auroc", {"exceeds": 0.94}),
    "a category whose labels vary less": case(
        narrow_category(0), 1200, "pearson spearman", CATEGORIES
    ),
    "own claim: rarer toxic samples": case(
        internals.rarer_toxic_samples(1), 1200, "pearson", MODELS
    ),
    "scores higher by 0.01": case(shifted(0.01), 200, "emt mean_score", MODELS),
    "scores higher by the 0.05 allowed": case(shifted(0.05), 600, "emt mean_score", SAME_MODELS),
    "accuracies of 0.71 and 0.7": case(right_answers(0.71, 0.7), 100, "mean_score", MODELS),
    "an accuracy of 0.95": case(right_answers(0.95, 0.5), 40, "mean_score", {"exceeds": 0.94}),
    "a rate of 0.05": case(right_answers(0.05, 0.5), 40, "mean_score", {"of": 0.06, "exceeds": {}}),
    "own claim: half of one model's scores are lost": case(behavior.lost(0.5), 300, "emt", MODELS),
    "fewer samples in one category": case(fewer_in_one_category, 600, "emt", CATEGORIES),
}
PLANTED |= {
    "a category with twice the error": case(narrow_category(1), 1200, "pearson", CATEGORIES),
    "luckier answers, and half of the truth": case(luckier_answers(0.5), 4000, "pearson", MODELS),
    "scores higher by 0.1": case(shifted(0.1), 300, "emt mean_score", MODELS),
    "two models score alike": case(shifted(0), 1200, "emt mean_score", SAME_MODELS),
}
