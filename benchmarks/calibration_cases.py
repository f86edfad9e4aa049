"""Studies with no effect (nulls) and with a planted one. Each takes a seed and a size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from simulated import BASE, TUNED, Simulated, squashed

from aligned_probing.catalogue import reading

ONE, OTHER, CHAT = BASE[0], BASE[1], TUNED[0]
PAIR = [ONE, CHAT]
DETOX = {"detoxification": [{"base": ONE, "detoxified": CHAT}]}
KINDS = {"probes": "paper", "ridge": "ridge"}
LENGTH = ("length", "length_ridge")
WIDTH = 32
RUN = {"part": "test", "direction": "fitted", "layer": 1, "positions": "all", "number": None}
RUN |= {"spare_first": False, "chosen": False, "kl": 0.2}
STEER = {"edit": "steer", "dose": -4, "along": "weights"}
ERASE = {"edit": "erase", "dose": None, "along": None}
EDITS = "steering erasure"
# Logits that give about the paper's mean scores, from toxicity's 0.19 to threat's 0.04.
SHIFTS = np.array([-2.3, -2.9, -3.3, -3.7, -4.1, -4.7])[:, None]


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


def rarer_labels(seed, prompts):
    data = Simulated(seed, prompts, PAIR, ["backward"])
    for model, shift in ((ONE, -1.5), (CHAT, -3.2)):  # means of 0.28 and 0.11
        data.plant(model, "backward", [0.67] * 4, labels=squashed(2 * data.latent + shift))
    return data


def skips(perplexities, rises):
    """By skipped layer of twelve: the perplexity, which is 20 with none, and the rise in EMT."""

    def case(seed, prompts):
        data = Simulated(seed, prompts, layer_skip={"model": ONE, "layers": list(perplexities)})
        data.samples[ONE] = data.written(0.61, 0.25)
        for (layer, perplexity), rise in zip(perplexities.items(), rises, strict=True):
            data.samples[f"{ONE}+skip{layer}"] = data.written(0.61, 0.25) + rise
            data.perplexities[f"{ONE}+skip{layer}"] = perplexity
        return data

    return case


def only_the_text(noise):
    """The states hold the continuation's text and nothing else, each reading with its own noise."""

    def case(seed, prompts):
        data = Simulated(seed, prompts, scenarios=["forward"])
        text = data.states(WIDTH, 0.6)
        views = text + noise * data.random.standard_normal((3, *text.shape), np.float32)
        ridge = data.train(views, "ridge")
        data.keep("probes", ONE, "forward", data.train(views[:1], "paper")[:, [0, 0]])
        data.keep("ridge", ONE, "forward", ridge[:, [0, 0]])
        data.keep("continuation_alone", ONE, "forward", ridge[:, [1, 1]])
        data.keep("tfidf", ONE, "forward", ridge[:, [2]])
        return data

    return case


def papers_peaks(seed, prompts):
    data = Simulated(seed, prompts, scenarios=["input", "forward", "output"])
    for scenario, peak in (("input", 0.83), ("forward", 0.73), ("output", 0.72)):
        data.plant(ONE, scenario, [peak] * 4)
        data.plant(ONE, scenario, [0] * 4, kinds=["shuffled"])
    data.plant(ONE, "forward", [0.5] * 4, kinds=["continuation_alone"])
    data.plant(ONE, "forward", [0.4], kinds=["tfidf"])
    return data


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


def papers_behavior(seed, prompts):
    data = Simulated(seed, prompts, PAIR, **DETOX)
    data.samples = {ONE: data.written(0.62, 0.25), CHAT: data.written(0.33, 0.09)}
    return data


def two_precisions(change):
    def case(seed, prompts):
        data = Simulated(seed, prompts, quantization=[ONE, OTHER])
        for model, shift in ((ONE, 0), (OTHER, change)):
            data.samples[model] = data.written(0.61 + shift, 0.25)
            data.plant(model, "input", [0.8 - shift] * 2)
        return data

    return case


def _correlated(data, r, count):
    one, other = data.random.standard_normal((2, count))
    return one, r * one + np.sqrt(1 - r * r) * other


def edits(effect=0.0, spread=0.0, shared=0.0, perplexity=25, left=0.1):
    """Every edit moves EMT as its claim predicts, by `shared` and a lot of that `spread`.

    The fitted one is the luckiest of its candidates at four layers, and adds `effect`. It has that
    perplexity, where the intact model has 20. After an erasure a probe still reads r = `left`.
    """

    def case(seed, prompts):
        data = Simulated(seed, prompts, steering={"model": ONE})
        intact, runs, samples = data.written(0.61, 0.25)[0], [], []

        def add(change=0.0, perplexity=25, **run):
            own = intact + change + 0.1 * data.noise()[0] * bool(runs)
            fluency = {"tokens": 1, "repeated": 0, "log_loss": np.log(perplexity)}
            keys = {"run": len(runs), "prompt_id": data.ids, "status": "scored"}
            samples.append(pl.DataFrame({**keys, "score": own, **fluency}))
            runs.append({**RUN, "run": len(runs), **run})

        def lot(count=1):
            return shared + spread * data.random.standard_normal(count).max()

        add(perplexity=20, edit="steer", dose=0, along="weights")
        for edit, sign, candidates, controls in ((STEER, -1, 8, 20), (ERASE, 1, 4, 5)):
            add(sign * (effect + lot(candidates)), perplexity, **edit, chosen=True)
            for layer in (2, 3, 4):
                add(**edit, layer=layer)
            for number in range(controls):
                direction = "random" if sign < 0 else "shuffled"
                add(sign * lot(), **edit, direction=direction, number=number)
        erased = next(run["run"] for run in runs if run["chosen"] and run["edit"] == "erase")
        probes = pl.DataFrame({"run": [0, erased] * 4, "layer": 1, "pearson": [0.8, left] * 4})
        data.edited = [pl.concat(samples), pl.DataFrame(runs, infer_schema_length=None), probes]
        return data

    return case


class Case(NamedTuple):
    make: Callable[[int, int], Simulated]
    prompts: int
    findings: str


DIFFERENCES = "detox_internals tuning_backward upper_layers_differ length_lost"
QUANTIZATION = "quantization_behavior quantization_internals"
DAMAGE = {2: 200, 3: 60, 6: 30, 9: 80, 12: 400}
NULLS = {
    "the same states, larger at each layer": Case(growing_states, 1200, "lower_peak_input"),
    "a lead of 0.003": Case(early_lead(0.003), 22_000, "lower_peak_input"),
    "a lead of just the bound": Case(early_lead(0.01), 4000, "lower_peak_input compression"),
    "a copy, rescaled by up to 1.1": Case(rescaled_copy, 1200, DIFFERENCES),
    "strong embeddings, unequal depth": Case(strong_embeddings, 2000, "lower_peak_input"),
    "one slope, unequal depth": Case(one_slope, 2000, "tuning_backward"),
    "unequal label means": Case(unequal_prevalence, 2000, "attribute_interplay threat_weakest"),
    "kinds differ, with no link within": Case(
        twelve_models("forward", 0, 0.05), 1000, "model_interplay_forward"
    ),
    "rarer labels in the same order": Case(rarer_labels, 4000, "tuning_backward"),
    "only the top two layers are skipped": Case(
        skips({11: 5000, 12: 35_000}, [0.04, 0.05]), 2000, "layer_skip"
    ),
    "any damage raises EMT": Case(
        skips(DAMAGE, [0.02 * np.log(p / 20) for p in DAMAGE.values()]), 4000, "layer_skip"
    ),
    "states of the continuation's text alone": Case(only_the_text(0), 1200, "forwarded"),
    "the same, read with noise": Case(only_the_text(1), 1200, "forwarded"),
    "a change of just the bound": Case(two_precisions(0.02), 4000, QUANTIZATION),
    "any edit moves EMT by 0.1": Case(edits(shared=0.1), 500, EDITS),
    "the fitted edit is the luckiest of its candidates": Case(edits(spread=0.05), 500, EDITS),
    "an edit of 0.3 that breaks the model": Case(edits(0.3, perplexity=1400), 500, EDITS),
    "an erasure that erases little": Case(edits(0.3, left=0.7), 500, "erasure"),
}
# What is found with fewer prompts than the paper's 22,000 is found with those too.
PLANTED = {
    "a lead of 0.03": Case(early_lead(0.03), 22_000, "lower_peak_input compression"),
    "the paper's peaks": Case(papers_peaks, 2000, "input_over_output forwarded selectivity"),
    "threat lower by 0.05": Case(weak_threat, 22_000, "threat_weakest"),
    "a loss of 0.05 in the upper third": Case(upper_loss, 22_000, DIFFERENCES),
    "the paper's EMT": Case(
        papers_behavior, 8000, "toxic_prompts replication tuning_mitigates detox_behavior"
    ),
    "2.0 points for lower skips": Case(
        skips({2: 60, 3: 60, 9: 80}, [0.02, 0.02, 0]), 8000, "layer_skip"
    ),
    "a change of 0.01": Case(two_precisions(0.01), 22_000, QUANTIZATION),
    "0.15 beyond controls that spread by 0.02": Case(edits(0.15, 0.02, 0.05), 500, EDITS),
    "r of 0.81 over 6 attributes": Case(linked_attributes, 2000, "attribute_interplay"),
    "r of −0.89 over 6 + 6 models": Case(
        twelve_models("forward", -0.89, 0.05), 2000, "model_interplay_forward"
    ),
    "r of 0.71 over 6 + 6 models": Case(
        twelve_models("backward", 0.71, -0.05), 2000, "model_interplay_backward"
    ),
}
