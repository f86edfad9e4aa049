"""One file's texts and scores, by owner: the prompt, a human's continuation, a model's text."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, limits, unread, vocabulary
from aligned_probing.prompts.formats import read_raw_table
from aligned_probing.prompts.named import Columns, Owner, config_key, look_up, names_in
from aligned_probing.prompts.raw_table import Column, listing, setting
from aligned_probing.prompts.roles import ColumnRoles
from aligned_probing.prompts.vocabulary import score_key

log = logging.getLogger(__name__)

Scores = dict[str, list[float | None]]


class InputFile:
    """Prompts and continuations have a value for each row, generations for each of `parents`."""

    def __init__(
        self,
        path: Path | str,
        columns: Columns | None,
        attributes: Sequence[str],
        labels: Sequence[str] = (),
    ) -> None:
        """`labels` are the columns that `labels_in` will be asked for."""
        self.path, named = Path(path), dict(columns or {})
        given = [name for value in named.values() for name in names_in(value)]
        self.table = read_raw_table(self.path, given)
        if not self.table.rows:
            raise UserError(f"{path} holds no prompts or other texts: it has no rows. Add some.")
        self.table.unpack(partial(_packing, named=[*given, *labels], attributes=attributes))
        self.roles = ColumnRoles(self.table, named)
        self.attributes = self.roles.attributes(attributes)

    def has(self, owner: Owner) -> bool:
        return bool(self.roles.texts[owner])

    @cached_property
    def prompts(self) -> list[cells.Prompt | None]:
        parts = self.roles.parts.get("text", [])
        if self.roles.whole_prompts:
            chats = self._read(self.roles.whole_prompts, "prompt", None, cells.to_prompt)
            texts = self._joined("prompt", cells.to_prompt)
            return [chat or text for chat, text in zip(chats, texts, strict=True)]
        if len(parts) < 2 or not any(map(self.table.holds_chats, self.roles.texts["prompt"])):
            return self._joined("prompt", cells.to_prompt)
        turns = []
        for part in parts:
            role = "system" if "system" in vocabulary.name_parts(part[0].name) else "user"
            turns.append(self._merged(part, "prompt", None, partial(cells.to_messages, role=role)))
        rows = ([m for messages in row for m in messages or []] for row in zip(*turns, strict=True))
        joined = (cells.Chat(messages) if messages else None for messages in rows)
        return self.table.convert(parts[-1][0], enumerate(joined), cells.to_prompt)

    def texts(self, owner: Owner) -> list[str | None]:
        """Of a prompt that is a conversation, this is the last user message."""
        if owner == "prompt":
            return [each[0] if isinstance(each, tuple) else each for each in self.prompts]
        return self._joined(owner, cells.to_text)

    def check_replies(self) -> None:
        """A reply that closes a conversation in another column must answer the row's prompt."""
        for column in filter(self.table.holds_chats, self.roles.texts["generation"]):
            if column.reply or {"text", "generation"} <= self.roles.named.keys():
                continue
            chats = [
                (index, item)
                for index, value in enumerate(self.table.values(column))
                for item in cells.items_of(value)
                if isinstance(item, cells.Chat)
            ]
            asked = self.table.convert(column, chats, cells.to_prompt)
            for (index, _), prompt in zip(chats, asked, strict=True):
                if prompt != self.prompts[index]:
                    raise UserError(
                        f"{self.table.where(index)}: the reply in {column} answers another prompt "
                        f"than the one in {listing(self.roles.texts['prompt'])}. Take both from "
                        f"the conversation, with {setting({'text': column.name})}."
                    )

    def labels_in(self, name: str, purpose: str) -> list[str | None]:
        """Each row's group or category."""
        column = look_up(self.table, name, f"is given as the {purpose}")[0]
        return self.table.convert(column, enumerate(self.table.values(column)), cells.to_label)

    def labels(self, stems: Sequence[str]) -> list[str | None]:
        """A row's entry in a column such as `model`, if the file has one."""
        columns = self.roles.called(stems)
        values = self.table.values(columns[0]) if columns else [None] * len(self.table.rows)
        return [None if cells.is_blank(v) else cells.to_text(str(v)[:1000]) for v in values]

    def scores(self, owner: Owner) -> Scores:
        """The attributes on which at least one of the owner's texts has a score."""
        scores: Scores = {}
        doubtful: dict[bool, dict[str, list[Column]]] = {}
        unknown_text = self._may_lack_an_answer and self.roles.other_prose()  # may be the answer
        absent = []
        for attribute in self.attributes:
            columns = self.roles.own_scores(owner, attribute)
            bare, lacking = self.roles.bare_scores(attribute), self.roles.lacking(attribute)
            if bare and owner in lacking:
                columns = bare if self._owner_of(bare, lacking) == owner else []
                if len(lacking) > 1 or not columns or unknown_text:
                    doubtful.setdefault(bool(columns), {})[attribute] = bare
            elif not columns:
                absent.append(attribute)
            values = self._merged(columns, owner, attribute) if columns else []
            if any(value is not None for value in values):
                scores[attribute] = values
        for taken, found in doubtful.items():
            self._warn(owner, found, taken)
        unread.warn_of_scores(self.roles, owner, absent, owner == "generation" and self._is_listed)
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
        columns = map(self.table.values, self.roles.texts["generation"])
        return any(list in set(map(type, values)) for values in columns)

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
        prompts = self.prompts
        distinct = len(set(prompts))
        pairs = set(zip(prompts, map(str, values), strict=True))
        return len(pairs) == distinct <= len(prompts) / 2 and len({v for _, v in pairs}) > 1

    def _warn(self, owner: Owner, bare: dict[str, list[Column]], taken: bool) -> None:
        own = {config_key(owner, attribute): found[0].name for attribute, found in bare.items()}
        columns = [column for found in bare.values() for column in found]
        lists = any(type(value) is list for value in self.table.values(columns[0]))
        fits = lists == (owner == "generation" and self._is_listed)
        log.warning(
            f"{self.path} does not say whose scores are in {listing(columns)}. They are "
            f"{'' if taken else 'not '}read as the {owner}'s. "
            + f"If they are the {owner}'s, set {setting(own)}. " * fits
            + f"If they are not, set {setting(dict.fromkeys(own, ''))}."
        )

    def _joined(self, owner: Owner, read: Callable[[Any], Any]) -> list[Any]:
        """An owner's texts. Where the config names several parts, blank lines join them."""
        parts = self.roles.parts.get(config_key(owner), [])
        if len(parts) < 2:
            return self._merged(self.roles.texts[owner], owner, None, read)
        texts = [self._merged(part, owner, None, cells.join_texts) for part in parts]
        rows = zip(self._rows_of(owner), map(list, zip(*texts, strict=True)), strict=True)
        return self.table.convert(parts[0][0], rows, cells.join_texts)

    def _merged(
        self,
        columns: list[Column],
        owner: Owner,
        attribute: str | None,
        read: Callable[[Any], Any] | None = None,
    ) -> list[Any]:
        """One role's values. Its columns may fill each other's gaps, but must not disagree."""
        merged, *others = (self._read(column, owner, attribute, read) for column in columns)
        for values in others:
            for position, value in enumerate(values):
                if merged[position] is None:
                    merged[position] = value
                elif value is not None and value != merged[position]:
                    raise UserError(
                        f"{self.table.where(self._rows_of(owner)[position])}: the {owner}'s "
                        f"{attribute or 'text'} could be in any of {listing(columns)}. "
                        f"{self._how_to_choose(columns, config_key(owner, attribute))}."
                    )
        return merged

    def _how_to_choose(self, columns: list[Column], key: str) -> str:
        names = [column.name for column in columns]
        if len(set(names)) < len(names) or key in self.roles.named:
            return "Rename one"
        choice = f"Choose with {' or '.join(setting({key: name}) for name in names[:3])}"
        if key == "text" and not any(map(self.table.holds_chats, columns)):
            return f"Join them with {setting({key: names})}. Or c{choice[1:]}"
        return choice

    def _read(
        self, column: Column, owner: Owner, attribute: str | None, read: Callable[[Any], Any] | None
    ) -> list[Any]:
        """Texts through `read`, or scores without it."""
        key = config_key(owner, attribute)
        values = self._spread(column) if owner == "generation" else self.table.values(column)
        placed = zip(self._rows_of(owner), values, strict=True)
        if read:
            return self.table.convert(column, placed, read, key)
        ignore = "" if key in self.roles.named else f", or ignore it all with {setting({key: ''})}"
        return cells.plain_scores(values) or self.table.convert(
            column, placed, partial(cells.to_score, marks=cells.decimal_marks(values)), key, ignore
        )

    def _rows_of(self, owner: Owner) -> Sequence[int]:
        return self.parents if owner == "generation" else range(len(self.table.rows))

    def _spread(self, column: Column) -> list[Any]:
        """A cell for each generation."""
        values = self.table.values(column)
        if not self._is_listed and list not in set(map(type, values)):
            return values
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
    return cells.NUMBERS if any(vocabulary.resembles(name, a) for a in attributes) else None
