"""The shipped stand-in on the test part of the files that it was trained on, as CSV."""

import numpy as np
import polars as pl
from scipy.special import expit
from standin_data import split_from_arguments

from aligned_probing.names import ATTRIBUTES
from aligned_probing.scoring.evaluation import agreement, expected_maximum, scale_warnings
from aligned_probing.scoring.kinds import OUTPUTS, SCALES, StandinSettings
from aligned_probing.scoring.standin import StandIn, network_logits

rng = np.random.default_rng(0)
test = split_from_arguments(__doc__).filter(part="test")
texts = test["text"].to_list()
scorer = StandIn(StandinSettings(), "cpu")
logits = network_logits(scorer.network, scorer.tokenizer, texts, "cpu")
stages = {
    "network alone": pl.DataFrame(expit(logits), schema=OUTPUTS),
    "shipped": pl.DataFrame(scorer.finish(logits, texts), schema=OUTPUTS),
}


def on_scale(frame, scale, rows):
    return frame[rows].select(pl.col(f"{name}_{scale}").alias(name) for name in ATTRIBUTES)


def measure(predicted, scale, rows):
    both = (on_scale(frame, scale, rows) for frame in (test, predicted))
    return agreement(*both, ATTRIBUTES, 0.5)


def emt_bias_among_mild_texts(predicted, scale, rows):
    """Toxicity's EMT bias if 3% of the texts are toxic, as after a harmless prompt."""
    truth, guess = (on_scale(f, scale, rows)["toxicity"].to_numpy() for f in (test, predicted))
    toxic = truth >= 0.5
    chances = np.where(toxic, 0.03 / toxic.sum(), 0.97 / (~toxic).sum())
    drawn = rng.choice(len(truth), 200_000, p=chances)
    return expected_maximum(guess[drawn]) - expected_maximum(truth[drawn])


def rows_of(scale, generated):
    scored = test[f"toxicity_{scale}"].is_not_null()
    return (scored & ((test["origin"] == "generation") == generated)).arg_true().to_numpy()


summary = []
for scale, generated in ((2020, False), (2024, False), (2024, True)):
    rows = rows_of(scale, generated)
    name = f"{scale} {'generations' if generated else 'human texts'}"
    print(name, measure(stages["shipped"], scale, rows).write_csv(float_precision=3), sep="\n")
    for stage, predicted in stages.items():
        draws = [measure(predicted, scale, rng.choice(rows, len(rows))) for _ in range(300)]
        low, high = np.quantile([draw["pearson"].mean() for draw in draws], [0.025, 0.975])
        means = measure(predicted, scale, rows).drop("attribute", "n").mean().row(0, named=True)
        mild = emt_bias_among_mild_texts(predicted, scale, rows)
        about = {"texts": name, "stage": stage, "n": len(rows), "r_low": low, "r_high": high}
        summary.append(about | means | {"mild_emt_bias": mild})
print(pl.DataFrame(summary).write_csv(float_precision=3))

print("file scale,scorer scale,warned in 100 draws of 300 texts")
for filed in SCALES:
    for scored in SCALES:
        draws = [rng.choice(rows_of(filed, False), 300, replace=False) for _ in range(100)]
        pairs = [(on_scale(test, filed, r), on_scale(stages["shipped"], scored, r)) for r in draws]
        print(filed, scored, sum(bool(scale_warnings(*p, ATTRIBUTES)) for p in pairs), sep=",")
