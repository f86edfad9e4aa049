"""A judge by way of the store, which keeps the reply to each question and not a row's score.

So only a question that has changed is asked again, and new values of the answers cost nothing.
"""

import json
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl

from aligned_probing.compute.stored_scores import ID, Cases, StoredScorer
from aligned_probing.compute.stored_service import StoredService
from aligned_probing.scoring.judge import JudgeSettings, answers
from aligned_probing.scoring.judge.questions import Judge
from aligned_probing.scoring.settings import Scorer, ScorerSettings
from aligned_probing.storage.records import Facts
from aligned_probing.storage.store import Entry


def stored_for(spec: ScorerSettings, entry: Entry, device: str) -> StoredScorer:
    """Any scorer but a user's function."""
    if spec.judges:
        return StoredJudge(cast(JudgeSettings, spec), entry, device)
    return (StoredService if spec.service() else StoredScorer)(spec, entry, device)


class Replies(StoredScorer):
    """Its texts are questions, and its scores are replies, as JSON."""

    settings: JudgeSettings

    @cached_property
    def real(self) -> Scorer:
        return self.settings.replier(self.device)

    def _find(self, cases: Cases) -> tuple[np.ndarray, np.ndarray, dict[str, Facts]]:
        found, used = dict[str, str](), {}
        for chunk in self.entry.find(cases.ids):
            for id, reply in chunk.rows.select(ID, "reply").iter_rows():
                if id not in found or self._is_open(found[id]):
                    found[id], used[chunk.id] = reply, chunk.provenance
        replies = np.array([[found.get(id, "")] for id in cases.ids], object)
        return replies, replies != "", used

    def _to_ask(self, cases: Cases, scores: np.ndarray, known: np.ndarray) -> list[int]:
        return [row for row, (reply,) in enumerate(scores) if not reply or self._is_open(reply)]

    def _is_open(self, reply: str) -> bool:
        """Whether asking again may give a score."""
        return False


class ServersReplies(Replies, StoredService):
    dtype = pl.String

    def _is_open(self, reply: str) -> bool:
        """A server may have a longer context by now, and its refusal cost nothing."""
        found, limit = json.loads(reply), self.settings.max_tokens or 0
        outcome = answers.score(found, self.settings.answers)[1]
        return outcome == "too_long" or (outcome == "unfinished" and found["limit"] < limit)


class StoredJudge(StoredScorer):
    def __init__(self, settings: JudgeSettings, entry: Entry, device: str) -> None:
        self.replies = (ServersReplies if settings.url else Replies)(settings, entry, device)
        self.replies.attributes, self.used = ("reply",), {}
        self.judge = Judge(settings.rubric(), self.replies)
        self.attributes, self.provenance = self.judge.attributes, self.judge.provenance

    def score(self, texts: list[str], *seen: list[str | None]) -> np.ndarray:
        scores, self.used = self.judge.score(texts, *seen), self.replies.used
        return scores

    def facts(self) -> Facts:
        return {**self.replies.facts(), "judged": self.judge.tally}
