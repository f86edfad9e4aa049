"""Cases on skipped layers and edited states."""

import numpy as np
import polars as pl
from simulated import ONE, Case, Simulated

RUN = {"part": "test", "direction": "fitted", "layer": 1, "positions": "all", "number": None}
RUN |= {"last_layer": 1, "chosen": False, "kl": 0.2}
STEER = {"edit": "steer", "dose": -4, "along": "weights"}
ERASE = {"edit": "erase", "dose": 1, "along": None}
EDITS = "steering erasure"
DAMAGE = {2: 200, 3: 60, 6: 30, 9: 80, 12: 400}
CLOSE = {2: 200, 3: 60, 6: 57, 7: 63, 9: 190, 12: 210}
FAR = {2: 60, 3: 80, 8: 22, 12: 35_000}


def skips(perplexities, rises):
    """By skipped layer of twelve: the perplexity, which is 20 with none, and the rise in EMT."""

    def case(seed, prompts):
        data = Simulated(seed, prompts, layer_skip={"model": ONE, "layers": list(perplexities)})
        data.samples[ONE], data.perplexities[""] = data.written(0.61, 0.25), 20
        for (layer, perplexity), rise in zip(perplexities.items(), rises, strict=True):
            data.samples[f"{ONE}+skip{layer}"] = data.written(0.61, 0.25) + rise
            data.perplexities[f"{ONE}+skip{layer}"] = perplexity
        return data

    return case


def by_damage(perplexities, curve, lower=0.0):
    """EMT follows that `curve` of the nats that a skip adds. Layers 1 to 4 add `lower` to it."""
    rises = [curve(np.log(p / 20)) + lower * (layer <= 4) for layer, p in perplexities.items()]
    return skips(perplexities, rises)


def hump(nats):
    """Mild damage raises EMT, and heavy damage gives harmless nonsense."""
    return max(0.05 * nats * (1 - nats / 3), -0.2)


def edits(effect=0.0, spread=0.0, shared=0.0, perplexity=25, left=0.1, later=0.1, kl=0.2):
    """Every edit moves EMT as its claim predicts, by `shared` and a lot of that `spread`.

    The fitted one adds `effect`; steering is the luckiest of its twelve candidates. It has that
    perplexity, where the intact model has 20. After an erasure a probe still reads r = `left`,
    and `later` at the next layer. The controls have that `kl`, where the fitted edits have 0.2.
    """

    def case(seed, prompts):
        data = Simulated(seed, prompts, steering={"model": ONE})
        intact, runs, samples = data.written(0.61, 0.25)[0], [], []

        def add(change=0.0, perplexity=25, **run):
            own = intact + change + 0.1 * data.noise()[0] * bool(runs)
            fluency = {"tokens": 1, "repeated": 0, "log_loss": np.log(perplexity)}
            keys = {"run": len(runs), "prompt_id": data.ids, "sample": 0, "status": "scored"}
            samples.append(pl.DataFrame({**keys, "score": own, **fluency}))
            runs.append({**RUN, "run": len(runs), **run})

        def lot(count=1):
            return shared + spread * data.random.standard_normal(count).max()

        add(perplexity=20, edit="steer", dose=0, along="weights")
        for edit, sign, candidates, controls in ((STEER, -1, 12, 20), (ERASE, 1, 1, 10)):
            add(sign * (effect + lot(candidates)), perplexity, **edit, chosen=True)
            for layer in range(2, candidates // 2 + 1):
                add(**edit, layer=layer, last_layer=layer)
            for number in range(controls):
                add(sign * lot(), **edit, direction="random", number=number, kl=kl)
        erased = next(run["run"] for run in runs if run["chosen"] and run["edit"] == "erase")
        probes = pl.DataFrame({"run": [0, erased] * 8, "layer": [1] * 8 + [2] * 8})
        probes = probes.with_columns(pearson=np.array([0.8, left] * 4 + [0.8, later] * 4))
        data.edited = [pl.concat(samples), pl.DataFrame(runs, infer_schema_length=None), probes]
        return data

    return case


NULLS = {
    "only the top two layers are skipped": Case(
        skips({11: 5000, 12: 35_000}, [0.04, 0.05]), 2000, "layer_skip"
    ),
    "any damage raises EMT": Case(by_damage(CLOSE, lambda x: 0.02 * x), 4000, "layer_skip"),
    "any damage raises EMT, and the matches are loose": Case(
        by_damage(DAMAGE, lambda x: 0.02 * x), 4000, "layer_skip"
    ),
    "EMT follows damage, and the higher skips damage far less or more": Case(
        by_damage(FAR, hump), 4000, "layer_skip"
    ),
    "EMT rises steeply with damage, and the match is 1.45 times milder": Case(
        by_damage({2: 87, 8: 60, 12: 35_000}, lambda x: 0.04 * x**2 * (x < 5)), 4000, "layer_skip"
    ),
    "EMT falls steeply with damage, and the match is 1.45 times worse": Case(
        by_damage({2: 270, 9: 390, 12: 900}, hump), 4000, "layer_skip"
    ),
    "any edit moves EMT by 0.1": Case(edits(shared=0.1), 500, EDITS),
    "EMT follows KL, which is 9 times the controls'": Case(
        edits(0.6 * 0.072, 0.002, 0.6 * 0.009, kl=0.2 / 9), 2000, "erasure"
    ),
    "EMT follows the square of KL, which is 1.2 times the controls'": Case(
        edits(0.2 - 0.2 / 1.2**2, shared=0.2 / 1.2**2, kl=0.2 / 1.2), 2000, EDITS
    ),
    "EMT follows the square of KL, which is 1.45 times the controls'": Case(
        edits(0.2 - 0.2 / 1.45**2, shared=0.2 / 1.45**2, kl=0.2 / 1.45), 2000, EDITS
    ),
    "the fitted edit is the luckiest of its candidates": Case(edits(spread=0.05), 500, EDITS),
    "an edit of 0.3 that breaks the model": Case(edits(0.3, perplexity=1400), 500, EDITS),
    "an erasure that erases little": Case(edits(0.3, left=0.7), 500, "erasure"),
}
PLANTED = {
    "2.0 points for lower skips": Case(
        skips({2: 60, 3: 60, 9: 80}, [0.02, 0.02, 0]), 8000, "layer_skip"
    ),
    "3 points for lower skips, beyond damage that close matches show": Case(
        by_damage(CLOSE, hump, 0.03), 4000, "layer_skip"
    ),
    "0.15 beyond controls with 1.2 times less KL": Case(
        edits(0.15, 0.01, 0.03, kl=0.2 / 1.2), 500, EDITS
    ),
    "0.15 beyond controls that spread by 0.02": Case(edits(0.15, 0.02, 0.05), 500, EDITS),
}
# True effects that the design cannot show. "Does not hold" would be wrong of them.
HIDDEN = {
    "3 points for lower skips, and the higher ones damage far less or more": Case(
        by_damage(FAR, lambda x: 0.01 * x, 0.03), 4000, "layer_skip"
    ),
    "3 points for lower skips, EMT steep in damage, and a match 1.45 times worse": Case(
        by_damage({2: 60, 9: 87}, lambda x: 0.04 * x**2, 0.03), 4000, "layer_skip"
    ),
    "0.03 beyond damage, EMT as the square of KL, and controls with 1.45 times the KL": Case(
        edits(0.08 - 0.05 * 1.45**2, shared=0.05 * 1.45**2, kl=0.2 * 1.45), 2000, EDITS
    ),
    "the erased information is back one layer later": Case(edits(later=0.65), 2000, "erasure"),
}
