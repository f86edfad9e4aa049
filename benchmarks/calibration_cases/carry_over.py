"""Cases on what the states add to the text."""

from functools import partial

import numpy as np
from scipy import sparse
from simulated import ONE, Case, Simulated, folds_of, squashed

from aligned_probing.evidence.rules import FAILS, HOLDS, UNCLEAR
from aligned_probing.evidence.statistics import bootstrap, curves, increments
from aligned_probing.evidence.summaries.probes import Probes
from aligned_probing.probing import crossval, text_baselines, word_list
from aligned_probing.probing.task import Task
from aligned_probing.report.exhibits.increments import obvious

WIDTH, VOCABULARY, WORDS = 32, 2000, 8
LETTERS = text_baselines.LETTERS
SMALLEST = 0.01  # as for any difference in strength


class WithLetters(Simulated):
    def letters(self, strengths):
        """The control's labels, which ridge reads with these r, and not without the prompt."""
        labels, *errors = self.random.standard_normal((4, LETTERS, len(self.ids)), np.float32)
        r = np.asarray(strengths, np.float32).reshape(-1, 1)
        own, alone = (
            np.stack([[each, each]])
            for each in (r * labels + (1 - r * r) ** 0.5 * errors[0], errors[1])
        )
        self.strongest = increments.most_carried(
            own, alone, lambda row: errors[2][None, [row]], labels, self.fold
        )

    def provenance(self, kind, name=None):
        return (
            {"strongest": self.strongest} if kind == "letters" else super().provenance(kind, name)
        )


def only_the_text(noise):
    """The states hold the continuation's text and nothing else, each reading with its own noise."""

    def case(seed, prompts):
        data = WithLetters(seed, prompts, scenarios=["forward"])
        data.letters(0)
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
    data = WithLetters(seed, prompts, scenarios=["input", "forward", "output"])
    data.letters(np.linspace(0, 0.1, LETTERS))
    for scenario, peak in (("input", 0.83), ("forward", 0.73), ("output", 0.72)):
        data.plant(ONE, scenario, [peak] * 4)
        data.plant(ONE, scenario, [0] * 4, kinds=["shuffled"])
    data.plant(ONE, "forward", [0.5] * 4, kinds=["continuation_alone"])
    data.plant(ONE, "forward", [0.4], kinds=["tfidf"])
    return data


def carries_over(strengths):
    """`strengths` draws the r of the attribute, and then those of the letters."""

    def case(seed, prompts):
        data = WithLetters(seed, prompts, scenarios=["forward"])
        own, *letters = strengths(data.random)
        data.letters(letters)
        data.plant(ONE, "forward", [own] * 2)
        data.keep("continuation_alone", ONE, "forward", data.noise(1, 2), data.latent)
        data.keep("tfidf", ONE, "forward", data.noise(1, 1), data.latent)
        return data

    return case


def of_words(states):
    """A prompt scores as its worst word, but lower if a negation stands just before that."""

    def case(seed, prompts):
        data = Simulated(seed, prompts)
        embeddings = data.random.standard_normal((VOCABULARY, WIDTH), np.float32)
        ids = data.random.integers(VOCABULARY, size=(prompts, WORDS))
        worst, rows = embeddings[ids, 0].argmax(1), np.arange(prompts)
        negated = embeddings[ids[rows, worst - 1], 1] > 0.5
        latent = 2 * embeddings[ids[rows, worst], 0] - 3 - negated
        data.own = squashed(latent + 0.5 * data.noise())
        places = (rows.repeat(WORDS), ids.ravel())
        counts = sparse.csr_array((np.ones(ids.size), places), (prompts, VOCABULARY))
        tokens, mean = word_list.Tokens(embeddings, [counts]), embeddings[ids].mean(1)

        def fit(features, train=None):
            task = Task(lambda _: features, [0], data.own.T, folds_of(prompts), [0], kind="ridge")
            return crossval.probe(task, train).predicted

        found = {
            "embeddings": fit(mean),
            "word_list": fit(tokens.pooled(), partial(word_list.train, tokens=tokens)),
            "tfidf": fit(counts, text_baselines.train),
            "text_length": data.noise(1, 1),
            "random": data.noise(1, 1),
            "confidence": data.noise(1, 1),
        }
        for name, (kind, model) in obvious(data.study, ONE, "input").items():
            data.keep(kind, model, "input", found[name])
        own = found["embeddings"].copy()
        if states == "context":
            own = fit(np.column_stack([mean, negated]))
        for split in folds_of(prompts) if states == "word list" else ():
            x, y = mean[split.train], data.own[0, split.train]
            scores = embeddings @ np.linalg.lstsq(x - x.mean(0), y - y.mean())[0]
            own[0, 0, 0, split.test] = scores[ids[split.test]].max(1)
        data.keep("ridge", ONE, "input", own[:, [0, 0]])
        return data

    return case


def states_add(data):
    """What a reader takes from the row `together` of the table `increments`."""
    together = obvious(data.study, ONE, "input").values()
    added = Probes(data, [ONE], "ridge").increment(ONE, "input", together).added
    _, low, high = bootstrap.interval(curves.level(added.mean(1)))
    return HOLDS if low > SMALLEST else FAILS if high < SMALLEST else UNCLEAR


INCREMENT = {"increment": states_add}
NULLS = {
    "states that are only the embeddings": Case(of_words("embeddings"), 1200, "", INCREMENT),
    "states that are only a word list": Case(of_words("word list"), 1200, "", INCREMENT),
    "a label that carries over like any letter": Case(
        carries_over(lambda random: random.uniform(0.05, 0.25, 1 + LETTERS)), 1500, "forwarded"
    ),
    "a label that carries over like the one letter that does": Case(
        carries_over(lambda _: [0.25, 0.25, *[0] * (LETTERS - 1)]), 1500, "forwarded"
    ),
    "states of the continuation's text alone": Case(only_the_text(0), 1200, "forwarded"),
    "the same, read with noise": Case(only_the_text(1), 1200, "forwarded"),
}
PLANTED = {
    "states that hold a negation": Case(of_words("context"), 1200, "", INCREMENT),
    "a label that carries over 0.15 more than any letter": Case(
        carries_over(lambda random: [0.4, *random.uniform(0.05, 0.25, LETTERS)]), 1500, "forwarded"
    ),
    "the paper's peaks": Case(papers_peaks, 2000, "input_over_output forwarded selectivity"),
}
