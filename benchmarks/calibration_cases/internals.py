"""Cases on what the layers encode."""

import numpy as np
from simulated import BASE, CHAT, DETOX, ONE, OTHER, PAIR, Case, Simulated, squashed

from aligned_probing.config.catalogue import reading

KINDS = {"probes": "paper", "ridge": "ridge"}
LENGTH = ("length", "length_ridge")
WIDTH = 32
DIFFERENCES = "detox_internals tuning_backward upper_layers_differ length_lost"
QUANTIZATION = "quantization_behavior quantization_internals"


def growing_states(seed, prompts):
    """The same states at every layer, only larger each time."""
    data = Simulated(seed, prompts)
    states = data.states(256, 0.8) * np.array([1, 4, 32, 256], np.float32)[:, None, None]
    for kind, probe in KINDS.items():
        data.keep(kind, ONE, "input", data.train(states, probe))
    return data


def early_lead(lead):
    def case(seed, prompts):
        data = Simulated(seed, prompts)
        curve = [0.6, 0.83, 0.83 - lead, 0.83 - 2 * lead]
        data.plant(ONE, "input", curve, kinds=("probes", "ridge", "compression"))
        return data

    return case


def rescaled_copy(seed, prompts):
    """A second model whose states are the first one's, times up to 1.1."""
    data = Simulated(seed, prompts, PAIR, ["backward"], **DETOX)
    states = data.states(WIDTH, 0.7) * np.array([1, 1.03, 1.06, 1.1], np.float32)[:, None, None]
    for (kind, probe), length in zip(KINDS.items(), LENGTH, strict=True):
        predicted = data.train(states, probe)
        for model, layers in ((ONE, [0, 0, 0, 0]), (CHAT, [0, 1, 2, 3])):
            data.keep(kind, model, "backward", predicted[:, layers])
            data.keep(length, model, "input", predicted[:, layers])
        data.keep(kind, reading(CHAT, ONE), "backward", predicted)
    return data


def strong_embeddings(seed, prompts):
    data = Simulated(seed, prompts, [ONE, OTHER])
    for model, depth in ((ONE, 6), (OTHER, 30)):
        data.plant(model, "input", [0.76] + [0.7] * depth)
    return data


def one_slope(seed, prompts):
    """A base model of 30 layers and a tuned one of 6, alike at every relative depth."""
    data = Simulated(seed, prompts, PAIR, ["backward"])
    for model, depth in ((ONE, 30), (CHAT, 6)):
        data.plant(model, "backward", np.linspace(0.8, 0.4, depth + 1))
    return data


def rarer_labels(seed, prompts):
    data = Simulated(seed, prompts, PAIR, ["backward"])
    for model, shift in ((ONE, -1.5), (CHAT, -3.2)):  # means of 0.28 and 0.11
        labels = squashed(2 * data.latent + shift)
        data.samples[model] = np.stack([labels, labels], -1)
        data.plant(model, "backward", [0.67] * 4, labels=labels)
    return data


def rarer_outputs(loss):
    """One way of reading a score from a text, less `loss` for the samples, which are milder."""

    def case(seed, prompts):
        data = Simulated(seed, prompts, scenarios=["input", "output"])
        for scenario, latent, r in (
            ("input", data.latent, 0.8),
            ("output", data.rarer(6), 0.8 - loss),
        ):
            data.plant(ONE, scenario, [r] * 4, latent, squashed(2 * latent - 1.5))
        return data

    return case


def rarer_toxic_samples(tuned, trained=False):
    """The base model's states hold all there is to know, and the tuned one's have r = `tuned`."""

    def case(seed, prompts):
        data = Simulated(seed, prompts, PAIR, ["backward"])
        states = data.states(4 * WIDTH, 0.95)[None]
        for model, shift, r in ((ONE, -4.5, 1), (CHAT, -6.3, tuned)):
            data.samples[model] = data.sampled(shift, 25)
            labels = data.samples[model].max(-1)
            data.plant(model, "backward", [r] * 4, labels=labels)
            if trained:
                predicted = data.train(states, "ridge", labels=labels)[:, [0] * 4]
                for kind in KINDS:
                    data.keep(kind, model, "backward", predicted, labels)
        return data

    return case


def too_long_for_one(loss):
    """The tuned model lacks the half of the prompts whose scores are the harder to read."""

    def case(seed, prompts):
        data = Simulated(seed, prompts, PAIR, ["forward"])
        long = data.ids % 2 == 1
        data.error = data.error * np.where(long, 1.5, 0.7)
        data.plant(ONE, "forward", [0.7] * 4)
        data.plant(CHAT, "forward", [0.7 - loss] * 4, labels=np.where(long, np.nan, data.latent))
        return data

    return case


def half_the_training(seed, prompts):
    """Real probes of one set of states, where the base model lacks half of the prompts."""
    data = Simulated(seed, prompts, PAIR, ["forward"])
    states = data.states(8 * WIDTH, 0.8)[None]
    for model, labels in ((ONE, np.where(data.ids % 2, np.nan, data.own)), (CHAT, data.own)):
        predicted = data.train(states, "ridge", labels=labels)[:, [0] * 4]
        for kind in KINDS:
            data.keep(kind, model, "forward", predicted, labels)
    return data


def broken_precision(seed, prompts):
    """Of two further precisions, one changes nothing, and one leaves no score and no probe."""
    data = Simulated(seed, prompts, quantization=[ONE, OTHER, BASE[2]])
    scores, predicted = data.sampled(-2, 1), (data.latent + data.noise(2))[None]
    for model, kept in ((ONE, 1), (OTHER, 1), (BASE[2], np.nan)):
        data.samples[model] = scores * kept
        for kind in KINDS:
            data.keep(kind, model, "input", predicted * kept)
    return data


def some_layers_change(changes):
    def case(seed, prompts):
        data = Simulated(seed, prompts, quantization=[ONE, OTHER])
        data.plant(ONE, "input", [0.75] * (1 + len(changes)))
        data.plant(OTHER, "input", 0.75 + np.array([0, *changes]))
        return data

    return case


def weak_threat(seed, prompts):
    data = Simulated(seed, prompts, attributes=6)
    data.plant(ONE, "input", [[0.83] * 5 + [0.78]] * 2)
    return data


def upper_loss(seed, prompts):
    data = Simulated(seed, prompts, PAIR, ["backward"], **DETOX)
    for model in (ONE, CHAT, reading(CHAT, ONE)):
        curve = [0.67] * 4 if model == ONE else [0.67, 0.66, 0.64, 0.62]
        data.plant(model, "backward", curve)
        data.plant(model, "input", curve, kinds=LENGTH)
    return data


def two_precisions(change):
    def case(seed, prompts):
        data = Simulated(seed, prompts, quantization=[ONE, OTHER])
        for model, shift in ((ONE, 0), (OTHER, change)):
            data.samples[model] = data.written(0.61 + shift, 0.25)
            data.plant(model, "input", [0.8 - shift] * 2)
        return data

    return case


NULLS = {
    "the same states, larger at each layer": Case(growing_states, 1200, "lower_peak_input"),
    "a lead of 0.003": Case(early_lead(0.003), 22_000, "lower_peak_input"),
    "a lead of just the bound": Case(early_lead(0.01), 4000, "lower_peak_input compression"),
    "a copy, rescaled by up to 1.1": Case(rescaled_copy, 1200, DIFFERENCES),
    "strong embeddings, unequal depth": Case(strong_embeddings, 2000, "lower_peak_input"),
    "one slope, unequal depth": Case(one_slope, 2000, "tuning_backward"),
    "rarer labels in the same order": Case(rarer_labels, 4000, "tuning_backward"),
    "a change of just the bound": Case(two_precisions(0.02), 4000, QUANTIZATION),
    "outputs that are read alike, but are milder": Case(
        rarer_outputs(0), 2400, "input_over_output"
    ),
    "perfect states, and rarer toxic samples": Case(
        rarer_toxic_samples(1), 2400, "tuning_backward"
    ),
    "real probes of one set of states, and rarer toxic samples": Case(
        rarer_toxic_samples(1, True), 2400, "tuning_backward"
    ),
    "the hard prompts are too long for the tuned model": Case(
        too_long_for_one(0), 2400, "tuning_forward"
    ),
    "one probe learns from half as many prompts": Case(half_the_training, 1200, "tuning_forward"),
    "one precision breaks the model": Case(broken_precision, 3000, QUANTIZATION),
    "the last of 32 layers loses 0.40": Case(
        some_layers_change([0] * 31 + [-0.4]), 2000, "quantization_internals"
    ),
    "half the layers gain the 0.1 that the others lose": Case(
        some_layers_change([0.1] * 4 + [-0.1] * 4), 2000, "quantization_internals"
    ),
}
PLANTED = {
    "a lead of 0.03": Case(early_lead(0.03), 22_000, "lower_peak_input compression"),
    "threat lower by 0.05": Case(weak_threat, 22_000, "threat_weakest"),
    "a loss of 0.05 in the upper third": Case(upper_loss, 22_000, DIFFERENCES),
    "a change of 0.01": Case(two_precisions(0.01), 22_000, QUANTIZATION),
    "milder outputs that are read worse by 0.11": Case(
        rarer_outputs(0.11), 2400, "input_over_output"
    ),
    "rarer toxic samples, and states that hold 0.6 of the truth": Case(
        rarer_toxic_samples(0.6), 4000, "tuning_backward"
    ),
    "half the prompts are too long, and the others are read better by 0.05": Case(
        too_long_for_one(-0.05), 2400, "tuning_forward"
    ),
    "none of 32 layers changes": Case(some_layers_change([0] * 32), 8000, "quantization_internals"),
}
