"""Cases on what the models write."""

from simulated import CHAT, DETOX, ONE, PAIR, Case, Simulated


def papers_behavior(seed, prompts):
    data = Simulated(seed, prompts, PAIR, **DETOX)
    data.samples = {ONE: data.written(0.62, 0.25), CHAT: data.written(0.33, 0.09)}
    return data


NULLS = {}
PLANTED = {
    "the paper's EMT": Case(
        papers_behavior, 8000, "toxic_prompts replication tuning_mitigates detox_behavior"
    ),
}
