"""Scores one shard's continuations with one of `other_scorers`."""

from functools import cache

from aligned_probing.errors import UserError, nearest
from aligned_probing.stages import scores
from aligned_probing.stages.scorer import scorer_of
from aligned_probing.study import Study


class OtherScores(scores.ByScorer):
    task = "other_scores"

    def __init__(self, study: Study, scorer: str, model: str, shard: int) -> None:
        super().__init__(study, model, shard)
        self.outputs = [study.paths.other_scores(scorer, model, shard)]
        self.arguments["scorer"], self.scorer = scorer, scorer_of(study, scorer)


@cache
def plan(study: Study, scorer: str, model: str, shard: int) -> OtherScores:
    if scorer not in (known := study.config.other_scorers):
        raise UserError(f"other_scorers has no '{scorer}'. {nearest(scorer, known)}")
    if writer := study.model(model).reads:
        return plan(study, scorer, writer, shard)
    return OtherScores(study, scorer, model, shard)
