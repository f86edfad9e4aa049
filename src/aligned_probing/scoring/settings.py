"""What a kind of scorer declares of itself. No other code asks which kind it has."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from aligned_probing.base.errors import UserError
from aligned_probing.base.names import RESERVED
from aligned_probing.base.settings import Number, Settings, plain
from aligned_probing.scoring import rows
from aligned_probing.scoring.words import ScorerWords, words_for
from aligned_probing.storage.records import JobSettings, Key, ScorerFacts

THRESHOLD = 0.5  # unless one is named, and only for scores from 0 to 1

Summary = Literal["max", "mean"]
Source = tuple[str, str | None]  # a hub id or a folder, and a revision
FindFile = Callable[[str, str | None, str], Path | None]  # of a source, if it is on this machine


class Scorer(Protocol):
    attributes: tuple[str, ...]
    provenance: ScorerFacts  # what exactly scored; complete once it has scored

    def score(self, texts: list[str], *seen: list[str | None]) -> np.ndarray:
        """(texts, attributes), NaN where there is no score. Rows are distinct.

        `seen` has a list for each name that its settings' `sees` gives, None where a row lacks it.
        No text is blank, unless its settings have `scores_blanks`.
        """


class Service(NamedTuple):
    """A server that scores. One job asks it at a time, and each answer is stored as it comes."""

    name: str
    key: Key  # of its answers in the store, whichever study or version asked
    per_second: float  # requests
    variable: str | None  # of the environment, with the secret that it wants


class UsersCode(NamedTuple):
    """It may change or fail for a while, so it is watched, and tried again."""

    function: str  # as `module:name`
    tolerance: float | None


class ScorerSettings(Settings):
    kind: str
    threshold: Number | None = None
    """The score from which a text counts as toxic; for scores from 0 to 1, 0.5 unless given."""
    summary: Summary | None = None
    """What stands for a prompt's samples, in behaviour and in `backward`."""

    usual_summary: ClassVar[Summary] = "max"
    on_gpu: ClassVar[bool] = False
    light: ClassVar[bool] = False  # its model is known to be small
    samples_only: ClassVar[bool] = False  # a text that answers no prompt then gets no score
    scores_blanks: ClassVar[bool] = False  # an answer that was given, but is empty
    judges: ClassVar[bool] = False  # it asks a language model, whose replies are stored
    not_in_key: ClassVar[tuple[str, ...]] = ()  # they change what is scored, but no score
    caveat: ClassVar[str] = ""  # for the report

    def load(self, device: str) -> Scorer:
        """Heavy libraries are imported here, since planning imports the kind's module."""
        raise NotImplementedError

    def names(self) -> tuple[str, ...] | None:
        """The attributes. None if only the loaded scorer knows them, as `labels` in its facts."""
        raise NotImplementedError

    def label(self) -> str:
        """A short name for tables and figures."""
        raise NotImplementedError

    def sees(self, facts: ScorerFacts) -> tuple[str, ...]:
        """What it is given of a row beside the text, all of which is in the id of a score.

        Any of `rows.TALK`, and the `rows.cells` of its `row_columns`. `facts` is the loaded
        scorer's provenance.
        """
        return rows.cells(self.row_columns())

    def row_columns(self) -> tuple[str, ...]:
        """The columns of the prompts' file that it sees."""
        return ()

    def check_cell(self, column: str, value: Any) -> None:
        """Raise a `UserError` if it cannot use this value, which is not None."""

    def recipe(self, *left_out: str) -> JobSettings:
        """The settings that decide a file of scores. Its `local_files` count by their content."""
        return {
            k: v for k, v in plain(self).items() if k not in ("threshold", "summary", *left_out)
        }

    @classmethod
    def key(cls, recipe: JobSettings) -> Key:
        """The part of a recipe that decides a score's value, under which the store keeps it."""
        return {name: value for name, value in recipe.items() if name not in cls.not_in_key}

    def words(self, attributes: Iterable[str] | None) -> ScorerWords:
        return words_for(attributes)

    def english_only(self) -> bool:
        """Whether texts in other languages are to be kept from it."""
        return False

    def models(self) -> list[Source]:
        return []

    def branch(self) -> Source | None:
        """A model that may move on the hub. A results folder sets `revision` to one commit."""
        return None

    def trusts(self) -> tuple[bool, bool]:
        """Whether its models may load pickled weights, and run their own code."""
        return False, False

    def local_files(self) -> list[Path]:
        """The files and folders whose content fixes the scores."""
        return [Path(source) for source, _ in self.models() if Path(source).is_dir()]

    def service(self) -> Service | None:
        return None

    def users_code(self) -> UsersCode | None:
        return None

    def check(self, find: FindFile) -> None:
        """Raise what loading would, as far as planning can tell."""


class EnglishScorerSettings(ScorerSettings):
    assume_english: bool | None = None
    """Score every text, also one that looks like another language."""

    not_in_key = ("assume_english",)

    def english_only(self) -> bool:
        return not self.assume_english


def checked(names: tuple[str, ...]) -> tuple[str, ...]:
    """The names, if they can serve as columns of a score table."""
    for name in names:
        if name in RESERVED:
            raise UserError(f"scorer: the attribute name '{name}' is reserved. Choose another.")
        if names.count(name) > 1:
            raise UserError(f"scorer: two attributes are named '{name}'. Give each its own name.")
    return names
