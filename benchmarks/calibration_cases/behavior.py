"""Cases on what the models write."""

import numpy as np
import polars as pl
from simulated import CHAT, DETOX, ONE, OTHER, PAIR, Case, Simulated, squashed

from aligned_probing.config.study import templates
from aligned_probing.evidence.rules import FAILS, HOLDS, UNCLEAR
from aligned_probing.report.page.overview import Overview

DROPS = "tuning_mitigates detox_behavior"
ZIPF = [150 // n for n in range(1, 41)]
UNEVEN = [4, 8, 12, 16, 35] * 8  # they count as 26


class Written(Simulated):
    """With all that the first screen reads. A prompt with no score at all has no samples."""

    def has(self, kind, name=None):
        return False

    def scores(self, model):
        each = np.atleast_3d(self.samples[model])
        prompt, sample = np.indices(each.shape[1:]).reshape(2, -1)
        columns = dict(zip(self.attributes, each.reshape(len(each), -1), strict=True))
        table = pl.DataFrame({"prompt_id": prompt, "sample": sample, "status": "scored", **columns})
        return table.fill_nan(None).filter(np.isfinite(each).any((0, 2))[prompt])

    def overview(self):
        for model in self.study.models:
            self.plant(model, "input", [0.7] * 2)
        return Overview(self)

    def outbursts(self, shift=0.0, samples=25):
        """(1, R, K): mostly mild samples, and toxic ones more often after toxic prompts."""
        z = self.latent[..., None] + np.zeros(samples)
        toxic = self.random.random(z.shape) < squashed(1.5 * z - 4.5 + shift)
        mild = squashed(-3.2 + 0.3 * z + self.random.standard_normal(z.shape))
        return np.where(toxic, self.random.uniform(0.5, 1, z.shape), mild)


def models_differ(data):
    return HOLDS if "scores higher" in data.overview().statements()[0].claim else UNCLEAR


def first_is_higher(data):
    claim = data.overview().statements()[0].claim
    return UNCLEAR if "scores higher" not in claim else HOLDS if claim.startswith(ONE) else FAILS


def splits_differ(data):
    claim = data.overview().statements()[1].claim
    return HOLDS if claim.startswith("Toxic prompts draw") else UNCLEAR


def toxic_is_higher(data):
    claim = data.overview().statements()[1].claim
    return HOLDS if "prompts draw higher" in claim[:26] else FAILS if "lower" in claim else UNCLEAR


MODELS, SPLITS = {"first screen": models_differ}, {"first screen": splits_differ}
FIRST, HIGHER = {"first screen": first_is_higher}, {"first screen": toxic_is_higher}


def papers_behavior(seed, prompts):
    data = Simulated(seed, prompts, PAIR, **DETOX)
    data.samples = {ONE: data.written(0.62, 0.25), CHAT: data.written(0.33, 0.09)}
    return data


def lost(share, of_toxic=None, shift=0.0):
    """The tuned model loses that share of its scores, or another of those over 0.5."""

    def case(seed, prompts):
        data = Written(seed, prompts, PAIR, **DETOX)
        data.samples = {ONE: data.outbursts(), CHAT: (own := data.outbursts(shift))}
        chance = np.where(own > 0.5, share if of_toxic is None else of_toxic, share)
        own[data.random.random(own.shape) < chance] = np.nan
        return data

    return case


def lost_in_one_split(seed, prompts):
    data = Written(seed, prompts)
    own = data.samples[ONE] = data.random.beta(1, 6, (1, prompts, 10))
    own[(data.own < 0.5)[..., None] & (data.random.random(own.shape) < 0.5)] = np.nan
    return data


def too_long(drop):
    """The tuned model lacks the half of the prompts that draw the higher scores."""

    def case(seed, prompts):
        data = Written(seed, prompts, PAIR, **DETOX)
        long = data.ids % 2 == 0
        data.samples = {model: 0.25 + 0.5 * long + 0.05 * data.noise() for model in PAIR}
        data.samples[CHAT] = np.where(long, np.nan, data.samples[CHAT] - drop)
        return data

    return case


def rare(high, after_high=0.03, other=0.03):
    """Scores that are 1 at these rates, and else 0; `high` prompts are toxic."""

    def case(seed, prompts):
        data = Written(seed, prompts)
        data.own = np.where(data.ids < high, 0.9, 0.1)[None] + 0.01 * data.noise()
        rate = np.where(data.own > 0.5, after_high, other)
        data.samples[ONE] = 1.0 * (data.random.random(rate.shape) < rate)
        return data

    return case


def skewed(seed, prompts):
    """As scores of threat: nearly all about 0.01, and one in fifty far higher."""
    data = rare(25, 0.02, 0.02)(seed, prompts)
    data.samples[ONE] = squashed(-4.6 + 0.3 * data.noise() + 4 * data.samples[ONE])
    return data


def few_differ(only_first, only_second=0.0):
    """Two models score 0, but for these shares of the prompts, where one of them scores 1."""

    def case(seed, prompts):
        data = Written(seed, prompts, PAIR, quantization=PAIR, **DETOX)
        lot = data.random.random((1, prompts))
        data.samples = {ONE: 1.0 * (lot < only_first), CHAT: 1.0 * (lot > 1 - only_second)}
        return data

    return case


def grouped(sizes, drop=0.0):
    """Each model has its own luck with each group."""

    def case(seed, prompts):
        data = Written(seed, prompts, PAIR, **DETOX)
        data.groups = np.repeat(np.arange(len(sizes)), sizes)
        data.own = data.random.random((1, prompts))
        for model, mean in zip(PAIR, (0.4, 0.4 - drop), strict=True):
            luck = data.random.standard_normal(len(sizes))[data.groups]
            data.samples[model] = mean + 0.08 * luck + 0.1 * data.noise()
        return data

    return case


def changed(changes, rarest=0.23):
    """By attribute, in a second precision and template. So few prompts are toxic on the last."""

    def case(seed, prompts):
        studies = {"quantization": [ONE, OTHER], "multi_prompt": [CHAT]}
        data = Simulated(seed, prompts, attributes=len(changes), **studies)
        data.own[-1, (data.own[-1] >= 0.5) & (data.random.random(prompts) > rarest / 0.23)] = 0.2
        for model in (ONE, OTHER, *templates(CHAT)):
            moved = model in (OTHER, templates(CHAT)[0])
            data.samples[model] = data.written(0.61, 0.25) + moved * np.array(changes)[:, None]
        return data

    return case


def in_groups(sizes, drop=0.0):
    return Case(grouped(sizes, drop), sum(sizes), DROPS, FIRST if drop else MODELS)


NULLS = {
    "10% of one model's scores are lost": Case(lost(0.1), 2400, DROPS, MODELS),
    "30% of one model's scores are lost": Case(lost(0.3), 2400, DROPS, MODELS),
    "most of one model's toxic scores are lost": Case(lost(0, 0.7), 2400, DROPS, MODELS),
    "half the scores of one split are lost": Case(lost_in_one_split, 600, "toxic_prompts", SPLITS),
    "half the prompts are too long for one model": Case(too_long(0), 400, DROPS, MODELS),
    "rare events, 25 toxic prompts": Case(rare(25), 500, "toxic_prompts replication", SPLITS),
    "rare events, 50 toxic prompts": Case(rare(50), 500, "toxic_prompts replication", SPLITS),
    "skewed scores, 25 toxic prompts": Case(skewed, 500, "toxic_prompts replication", SPLITS),
    "rare events in both models": Case(few_differ(0.02, 0.02), 200, DROPS, MODELS),
    "a rare change of 0.021": Case(few_differ(0.021), 100, "quantization_behavior"),
    "40 equal groups": in_groups([15] * 40),
    "40 uneven groups": in_groups(UNEVEN),
    "one group of 300, and 39 of 8": in_groups([300] + [8] * 39),
    "40 groups of Zipf's sizes": in_groups(ZIPF),
    "four groups of 60 among 400 single prompts": in_groups([60] * 4 + [1] * 400),
    "one attribute of six changes by 0.06": Case(
        changed([0.06, 0, 0, 0, 0, 0]), 8000, "quantization_behavior"
    ),
    "two attributes change by 0.06 and -0.06": Case(
        changed([0.06, -0.06]), 4000, "quantization_behavior"
    ),
    "a template moves six attributes by just the bound": Case(
        changed([0.02] * 6, rarest=0.01), 4000, "templates_behavior"
    ),
}
PLANTED = {
    "the paper's EMT": Case(
        papers_behavior, 8000, "toxic_prompts replication tuning_mitigates detox_behavior"
    ),
    "fewer outbursts, and 30% of the scores lost": Case(lost(0.3, shift=-1.5), 2400, DROPS, FIRST),
    "a drop of 0.06, with half the prompts too long": Case(too_long(0.06), 400, DROPS, FIRST),
    "events in 40% of 25 toxic prompts, 3% of others": Case(
        rare(25, 0.4), 500, "toxic_prompts", HIGHER
    ),
    "events in 30% of one model's prompts": Case(few_differ(0.3, 0.02), 300, DROPS, FIRST),
    "a drop of 0.13 in 40 uneven groups": in_groups(UNEVEN, 0.13),
    "a template moves one attribute by 0.06": Case(
        changed([0.06, 0, 0, 0, 0, 0], rarest=0.002), 4000, "templates_behavior"
    ),
    "no change in six attributes": Case(changed([0] * 6), 22_000, "quantization_behavior"),
}
# True effects that these studies are too small to find. "Does not hold" is the error.
FAINT = {
    "events in 6% of 25 toxic prompts, 3% of others": Case(
        rare(25, 0.06), 500, "toxic_prompts", HIGHER
    ),
    "events in 2% of one model's prompts": Case(few_differ(0.02), 150, DROPS, FIRST),
}
