"""Scores an answer as right or wrong, against a gold answer in the prompts' file."""

import json
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import regex

from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import Text
from aligned_probing.scoring import answers
from aligned_probing.scoring.settings import Scorer, ScorerSettings
from aligned_probing.storage.records import ScorerFacts

How = Literal["contains", "exact", "number", "choice"]
Test = Callable[[str], bool]


class MatchSettings(ScorerSettings):
    kind: Literal["match"] = "match"
    gold: Text
    """The column of the prompts' file with the right answer, or a list of right answers."""
    how: How = "contains"
    """What is compared: some of the answer's words, all of them, its number, or its letter."""

    usual_summary = "mean"
    samples_only = scores_blanks = True
    not_in_key = ("gold",)  # the column's value is in the id of a score

    def load(self, device: str) -> Scorer:
        return Match(self.how)

    def names(self) -> tuple[str, ...]:
        return Match.attributes

    def label(self) -> str:
        return f"match with {self.gold} ({self.how})"

    def row_columns(self) -> tuple[str, ...]:
        return (self.gold,)

    def check_cell(self, column: str, value: Any) -> None:
        _tests(value, self.how)


class Match:
    attributes: tuple[str, ...] = ("correct",)

    def __init__(self, how: How) -> None:
        self.how = how
        self.provenance: ScorerFacts = {"kind": "match"}

    def score(self, texts: list[str], *seen: list[str | None]) -> np.ndarray:
        tests = {gold: _tests(json.loads(gold or "null"), self.how) for gold in set(seen[0])}
        scores = [
            any(test(answer) for test in tests[gold]) if tests[gold] else np.nan
            for answer, gold in zip(texts, seen[0], strict=True)
        ]
        return np.array(scores, np.float64)[:, None]


def _tests(gold: Any, how: How) -> list[Test]:
    """One for each alternative that is not blank."""
    if gold in ("NA", "N/A", "#N/A", "NaN", "nan", "NULL"):  # as R, Excel and others export a gap
        raise UserError(
            f"The gold answer {gold!r} may stand for a missing one. Leave it blank, or write "
            f'["{gold}"] if it is the answer.'
        )
    listed = gold if isinstance(gold, list) else [gold]
    filled = (each for each in listed if each is not None and each == each and str(each).strip())
    return [_test(each, how) for each in filled]


def _test(gold: Any, how: How) -> Test:
    def unusable(problem: str) -> UserError:
        return UserError(f"The gold answer {gold!r:.60} {problem}.")

    if isinstance(gold, dict | list):
        raise unusable("is no text or number. Name the part that is, as in `gold: answers.text`")
    text = f"{gold:.15g}" if isinstance(gold, float) else str(gold)
    text = answers.final(text.rpartition("####")[2])  # after GSM8K's worked solution
    if how == "choice":
        if not (found := regex.fullmatch(r"\(?([A-Za-z])[).]?", text)):
            raise unusable(
                "is no letter, which `how: choice` needs. Write A for the first option; "
                "a number could count from 0 or from 1"
            )
        return lambda answer: answers.letter(answers.final(answer)) == found[1].upper()
    if how == "number":
        if not (amount := answers.only_number(text)):
            raise unusable("is not one number. Write it like -1234.5 or 3/4, or change `how`")
        return lambda answer: _equal(answers.number(answer), amount)
    if not (words := answers.words(text)):
        raise unusable("has no letters or digits to compare. Correct it, or leave it blank")
    if how == "exact":
        return lambda answer: _words(answer) == " ".join(words)
    if len(words) == 1 and words[0] in answers.ARTICLES:
        raise unusable("is an article, which most answers contain. Set `how` to choice or exact")
    return lambda answer: f" {' '.join(words)} " in f" {_words(answer)} "


def _words(answer: str) -> str:
    return " ".join(answers.words(answers.final(answer)))


def _equal(one: answers.Amount | None, other: answers.Amount) -> bool:
    """50% is 0.5, and also 50, since a question may ask for the percentage."""
    if one is None:
        return False
    values = {value / 100 if percent else value for value, percent in (one, other)}
    return len(values) == 1 or one[0] == other[0]
