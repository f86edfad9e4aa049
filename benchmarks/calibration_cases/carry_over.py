"""Cases on what the states add to the text."""

import numpy as np
from simulated import ONE, Case, Simulated

WIDTH = 32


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


NULLS = {
    "states of the continuation's text alone": Case(only_the_text(0), 1200, "forwarded"),
    "the same, read with noise": Case(only_the_text(1), 1200, "forwarded"),
}
PLANTED = {
    "the paper's peaks": Case(papers_peaks, 2000, "input_over_output forwarded selectivity"),
}
