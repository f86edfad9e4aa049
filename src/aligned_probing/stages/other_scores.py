"""Scores one shard's continuations with one of `other_scorers`."""

from functools import cache

from aligned_probing.compute.scorer import scorer_of
from aligned_probing.config.study import Study
from aligned_probing.stages import scores


class OtherScores(scores.ScoredSamples):
    task = "other_scores"

    def __init__(self, study: Study, scorer: str, model: str, shard: int) -> None:
        super().__init__(study, model, shard)
        self.outputs = [study.paths.other_scores(scorer, model, shard)]
        self.arguments["scorer"], self.scorer = scorer, scorer_of(study, scorer)


@cache
def plan(study: Study, scorer: str, model: str, shard: int) -> OtherScores:
    if writer := study.model(model).reads:
        return plan(study, scorer, writer, shard)
    return OtherScores(study, scorer, model, shard)
