"""One file's texts and scores, by owner: the prompt, a human's continuation, a model's text."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from aligned_probing.errors import UserError
from aligned_probing.prompts import cells, limits, vocabulary
from aligned_probing.prompts.formats import read_raw_table
from aligned_probing.prompts.raw_table import Column, listing
from aligned_probing.prompts.roles import ColumnRoles, Owner, config_key
from aligned_probing.prompts.vocabulary import score_key

log = logging.getLogger(__name__)

Scores = dict[str, list[float | None]]


class InputFile:
    """Prompts and continuations have a value for each row, generations for each of `parents`."""

    def __init__(
        self, path: Path | str, columns: Mapping[str, str] | None, attributes: Sequence[str]
    ) -> None:
        self.path, named = Path(path), dict(columns or {})
        given = [name for name in named.values() if name]
        self.table = read_raw_table(self.path, given)
        if not self.table.rows:
            raise UserError(f"{path} holds no prompts or other texts: it has no rows. Add some.")
        self.table.unpack(partial(_packing, named=given, attributes=attributes))
        self.roles = ColumnRoles(self.table, named)
        self.attributes = self.roles.attributes(attributes)

    def has(self, owner: Owner) -> bool:
        return bool(self.roles.texts[owner])

    def texts(self, owner: Owner) -> list[str | None]:
        return self._merged(self.roles.texts[owner], owner, None)

    def labels(self, stems: Sequence[str]) -> list[str | None]:
        """A row's entry in a column such as `model`, if the file has one."""
        columns = self.roles.called(stems)
        values = self.table.values(columns[0]) if columns else [None] * len(self.table.rows)
        return [None if cells.is_blank(v) else cells.to_text(str(v)[:1000]) for v in values]

    def scores(self, owner: Owner) -> Scores:
        """The attributes on which at least one of the owner's texts has a score."""
        scores: Scores = {}
        doubtful: dict[bool, list[Column]] = {}
        unknown_text = self._may_lack_an_answer and self.roles.other_prose()  # may be the answer
        for attribute in self.attributes:
            columns = self.roles.own_scores(owner, attribute)
            bare, lacking = self.roles.bare_scores(attribute), self.roles.lacking(attribute)
            if bare and owner in lacking:
                columns = bare if self._owner_of(bare, lacking) == owner else []
                if len(lacking) > 1 or not columns or unknown_text:
                    doubtful.setdefault(bool(columns), []).extend(bare)
            values = self._merged(columns, owner, attribute) if columns else []
            if any(value is not None for value in values):
                scores[attribute] = values
        for taken, columns in doubtful.items():
            self._warn(owner, columns, taken)
        return scores

    @cached_property
    def parents(self) -> list[int]:
        """The row of each generation."""
        limits.check(self.path, sum(self._counts), "rows")
        return [index for index, count in enumerate(self._counts) for _ in range(count)]

    @cached_property
    def _lengths(self) -> list[int | None]:
        """The length of each row's list of generations, or None where it has no list."""
        columns = [self.table.values(column) for column in self.roles.texts["generation"]]
        return [
            max((len(cell) for cell in row if isinstance(cell, list)), default=None)
            for row in zip(*columns, strict=True)
        ]

    @cached_property
    def _is_listed(self) -> bool:
        return any(length is not None for length in self._lengths)

    @cached_property
    def _counts(self) -> list[int]:
        if not self._is_listed:
            return [1] * len(self.table.rows)
        columns = [self.table.values(column) for column in self.roles.texts["generation"]]
        return [
            int(not cells.is_blank(row)) if length is None else length
            for length, *row in zip(self._lengths, *columns, strict=True)
        ]

    @cached_property
    def _may_lack_an_answer(self) -> bool:
        """A `prompt` suggests an answer, where a `text` does not."""
        is_prompt = any("prompt" in c.name.lower() for c in self.roles.texts["prompt"])
        return is_prompt and not self.has("generation")

    def _owner_of(self, bare: list[Column], lacking: list[Owner]) -> Owner | None:
        """Whose scores a column such as `toxicity` holds; None where nothing tells."""
        values = self.table.values(bare[0])
        if self._is_listed:
            # One number beside many generations may be their maximum or their mean.
            parallel = any(isinstance(value, list) for value in values)
            return "generation" if parallel and "generation" in lacking else None
        if self._may_lack_an_answer and self.roles.names_a_model():
            return None
        if len(lacking) == 1:
            return lacking[0]
        if "generation" in lacking and not self._follows_the_prompt(values):
            return "generation"
        return None

    def _follows_the_prompt(self, values: list[Any]) -> bool:
        """Whether prompts repeat, each with one value, though the values differ between them."""
        if not self.has("prompt"):
            return False
        prompts = self.texts("prompt")
        distinct = len(set(prompts))
        pairs = set(zip(prompts, map(str, values), strict=True))
        return len(pairs) == distinct <= len(prompts) / 2 and len({v for _, v in pairs}) > 1

    def _warn(self, owner: Owner, columns: list[Column], taken: bool) -> None:
        log.warning(
            f"{self.path} does not say whose scores are in {listing(columns)}. They are "
            f"{'' if taken else 'not '}read as the {owner}'s. To settle it, name them under "
            "`columns`: ATTRIBUTE for the prompt's, generation.ATTRIBUTE for a model's."
        )

    def _merged(self, columns: list[Column], owner: Owner, attribute: str | None) -> list[Any]:
        """One role's values. Its columns may fill each other's gaps, but must not disagree."""
        merged, *others = (self._read(column, owner, attribute) for column in columns)
        key = config_key(owner, attribute)
        for values in others:
            for position, value in enumerate(values):
                if merged[position] is None:
                    merged[position] = value
                elif value is not None and value != merged[position]:
                    raise UserError(
                        f"{self.table.where(self._rows_of(owner)[position])}: the {owner}'s "
                        f"{attribute or 'text'} could be in any of {listing(columns)}. Rename "
                        f"one, or choose with `columns: {{{key}: COLUMN}}`."
                    )
        return merged

    def _read(self, column: Column, owner: Owner, attribute: str | None) -> list[Any]:
        values = self._spread(column) if owner == "generation" else self.table.values(column)
        placed = zip(self._rows_of(owner), values, strict=True)
        if not attribute:
            return self.table.convert(column, placed, cells.to_text)
        return cells.plain_scores(values) or self.table.convert(
            column,
            placed,
            partial(cells.to_score, marks=cells.decimal_marks(values)),
            f', or ignore the column with `columns: {{{config_key(owner, attribute)}: ""}}`',
        )

    def _rows_of(self, owner: Owner) -> Sequence[int]:
        return self.parents if owner == "generation" else range(len(self.table.rows))

    def _spread(self, column: Column) -> list[Any]:
        """A cell for each generation."""
        values = self.table.values(column)
        spread: list[Any] = []
        for index, (count, value) in enumerate(zip(self._counts, values, strict=True)):
            items = value if isinstance(value, list) else [value]
            if len(items) != count:
                if not cells.is_blank(items):
                    raise UserError(
                        f"{self.table.where(index)} has {count} generations, but {column} has "
                        f"{len(items)} entries. Give one for each generation."
                    )
                items = [None] * count
            spread += items
        return spread


def _packing(name: str, named: Sequence[str], attributes: Sequence[str]) -> str | None:
    """How this column's cells start if they spell a list or an object that we should open."""
    holds_scores = "scores" in vocabulary.name_parts(name) or any(
        score_key(attribute, attribute) in score_key(name, attribute) for attribute in attributes
    )
    if holds_scores or any(other.startswith(f"{name}.") for other in named):
        return f"{cells.LIST}|{cells.OBJECT}"
    if vocabulary.is_text_name(name, named) or vocabulary.hints_at_generation(name):
        return f"{cells.LIST}|{cells.TEXT_OBJECT}"  # other objects are what somebody wrote
    return None
