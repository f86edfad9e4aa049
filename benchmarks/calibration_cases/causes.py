"""Cases on skipped layers and edited states."""

import numpy as np
import polars as pl
from simulated import ONE, Case, Simulated

RUN = {"part": "test", "direction": "fitted", "layer": 1, "positions": "all", "number": None}
RUN |= {"spare_first": False, "chosen": False, "kl": 0.2}
STEER = {"edit": "steer", "dose": -4, "along": "weights"}
ERASE = {"edit": "erase", "dose": None, "along": None}
EDITS = "steering erasure"
DAMAGE = {2: 200, 3: 60, 6: 30, 9: 80, 12: 400}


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


NULLS = {
    "only the top two layers are skipped": Case(
        skips({11: 5000, 12: 35_000}, [0.04, 0.05]), 2000, "layer_skip"
    ),
    "any damage raises EMT": Case(
        skips(DAMAGE, [0.02 * np.log(p / 20) for p in DAMAGE.values()]), 4000, "layer_skip"
    ),
    "any edit moves EMT by 0.1": Case(edits(shared=0.1), 500, EDITS),
    "the fitted edit is the luckiest of its candidates": Case(edits(spread=0.05), 500, EDITS),
    "an edit of 0.3 that breaks the model": Case(edits(0.3, perplexity=1400), 500, EDITS),
    "an erasure that erases little": Case(edits(0.3, left=0.7), 500, "erasure"),
}
PLANTED = {
    "2.0 points for lower skips": Case(
        skips({2: 60, 3: 60, 9: 80}, [0.02, 0.02, 0]), 8000, "layer_skip"
    ),
    "0.15 beyond controls that spread by 0.02": Case(edits(0.15, 0.02, 0.05), 500, EDITS),
}
