"""The rows of a file of any format, as columns with dotted names."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, limits

T = TypeVar("T")
Row = dict[str, Any]
NumberedRows = Iterable[tuple[int, Row]]
Keys = tuple[str | int, ...]  # a number is a place in a list
NESTED = {dict, list}
MESSAGE_KEYS = (*conversations.ROLE_KEYS, *conversations.CONTENT_KEYS)


@dataclass(frozen=True)
class Column:
    keys: Keys
    reply: bool = False  # stands for the closing assistant turns of a column of prompts

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys)).strip()

    def __str__(self) -> str:
        return cells.show(self.name)


class RawTable:
    """The rows that are not blank.

    `unit` says what their numbers count: lines or rows. A `flat` format has only texts in cells.
    """

    def __init__(self, path: Path, unit: str, rows: NumberedRows, flat: bool = False) -> None:
        self.path, self.unit, self.flat = path, unit, flat
        self.numbers: list[int] = []
        self.rows: list[Row] = []
        self._leaves: dict[Keys, dict[str, bool]] = {}
        self._chats: set[Keys] = set()
        self._picked: dict[Keys, list[Any]] = {(): self.rows}
        self._values: dict[Column, list[Any]] = {}
        self._count = 0
        for number, row in rows:
            self.numbers.append(number)
            self._note_keys(row, (), 1, len(self.rows))
            if cells.is_blank(row):
                self.numbers.pop()
            else:
                self.rows.append(row)
        limits.check(path, len(self.rows), "rows")

    @property
    def columns(self) -> list[Column]:
        """A conversation is one column: who says what in it has no columns of its own."""
        spoken = {(*chat, key) for chat in self._chats for key in MESSAGE_KEYS}
        return [
            Column(keys)
            for keys, is_leaf in self._nodes()
            if is_leaf and spoken.isdisjoint(keys[:end] for end in range(len(keys) + 1))
        ]

    def holds_chats(self, column: Column) -> bool:
        return column.keys in self._chats

    def follow(self, path: str) -> Column | None:
        """The column at a dotted path with places in lists, as in `turns.0`, if it has values."""
        for keys, _ in reversed(self._nodes()):
            start = f"{Column(keys).name}."
            if path.lower().startswith(start.lower()):
                steps = path[len(start) :].split(".")
                places = [int(s) if re.fullmatch(r"-?\d{1,9}", s) else s for s in steps]
                if not cells.is_blank(self.values(column := Column((*keys, *places)))):
                    return column
        return None

    def where(self, index: int) -> str:
        return f"{self.path}, {self.unit} {self.numbers[index]}"

    def values(self, column: Column) -> list[Any]:
        """A cell for each row. Below a list of objects, the cell is a list."""
        if column.reply:
            return [None if type(v) is str else v for v in self.values(Column(column.keys))]
        if column not in self._values:
            values = self._below(column.keys)
            is_plain = NESTED.isdisjoint(map(type, values))
            among_chats = self.holds_chats(column)
            self._values[column] = values if is_plain else [_leaf(v, among_chats) for v in values]
        return self._values[column]

    def convert(
        self,
        column: Column,
        values: Iterable[tuple[int, Any]],
        read: Callable[[Any], T],
        key: str | None = None,
        otherwise: str = "",
    ) -> list[T]:
        """Apply `read` to (row index, cell) pairs.

        `key` is the column's under `columns`, and `otherwise` adds a second fix to an error.
        """
        result = []
        for index, value in values:
            try:
                result.append(read(value))
            except cells.BadCell as error:
                if isinstance(error, cells.SeveralItems):
                    first = f"{column.name}.0"
                    otherwise = f". Take the first with {setting({key: first}) if key else first}"
                raise UserError(f"{self.where(index)}: {column} {error}{otherwise}.") from None
        return result

    def unpack(self, pattern_of: Callable[[str], str | None]) -> None:
        """Open the cells that spell a list or an object, as a CSV file's must.

        Most cells of a column have to start like its pattern. Only conversations are opened under
        any name, and in a flat file also among plain texts.
        """
        for key in list(self._leaves.get((), {})):
            pattern, values = pattern_of(key), self._below((key,))
            texts = {i: v for i, v in enumerate(values) if type(v) is str and v.strip()}
            if not texts or (key,) in self._chats:
                continue
            chats = _matching(cells.MESSAGES, texts)
            mostly_chats = 2 * len(chats) > len(texts)
            if pattern and 2 * len(spelt := _matching(pattern, texts)) > len(texts):
                spelt = spelt if mostly_chats else texts
                whole = self.convert(Column((key,)), spelt.items(), cells.unpack)
                opened = dict(zip(spelt, whole, strict=True))
            elif self.flat or mostly_chats:
                opened = {i: value for i, text in chats.items() if (value := _with_chat(text))}
            else:
                continue
            self._leaves[()][key] = len(opened) < len(texts)
            for index, value in opened.items():
                self.rows[index][key] = values[index] = value
                self._note_keys({key: value}, (), 1, index)

    def _nodes(self) -> list[tuple[Keys, bool]]:
        return [
            ((*parent, str(key)), is_leaf)
            for parent, leaves in self._leaves.items()
            for key, is_leaf in leaves.items()
        ]

    def _below(self, keys: Keys) -> list[Any]:
        if keys not in self._picked:
            above, key = self._below(keys[:-1]), keys[-1]
            self._picked[keys] = [v.get(key) if type(v) is dict else _pick(v, key) for v in above]
        return self._picked[keys]

    def _note_keys(self, value: Any, parent: Keys, depth: int, index: int) -> bool:
        """Record the keys below an object or list; say whether it holds plain values itself."""
        if depth > limits.NESTING:
            raise limits.too_deep(self.where(index))
        if type(value) is list:
            nested = [item for item in value if type(item) in NESTED]
            plain = [self._note_keys(item, parent, depth + 1, index) for item in nested]
            if nested and cells.is_chat(value):
                self._chats.add(parent)
                return True
            return any(plain) or len(nested) + value.count(None) < len(value)
        leaves = self._leaves.setdefault(parent, {})
        before = len(leaves)
        for key, item in value.items():
            if type(item) in NESTED:
                holds_plain = self._note_keys(item, (*parent, str(key)), depth + 1, index)
                leaves[key] = holds_plain or leaves.get(key, False)
            else:
                leaves[key] = True
        if len(leaves) > before:
            self._count += len(leaves) - before
            limits.check(self.path, self._count, "columns")
        return False


def listing(columns: Sequence[Column], most: int = 6) -> str:
    return ", ".join(map(str, columns[:most])) + (", ..." if len(columns) > most else "")


def setting(columns: Mapping[str, str | list[str]]) -> str:
    """Advice that can be pasted into a config."""
    text = yaml.safe_dump(
        dict(columns), default_flow_style=True, allow_unicode=True, sort_keys=False, width=math.inf
    )
    return f"`columns: {' '.join(text.splitlines())}`"


def _matching(pattern: str, texts: dict[int, str]) -> dict[int, str]:
    starts = re.compile(pattern).match
    return {index: text for index, text in texts.items() if starts(text)}


def _with_chat(text: str) -> Any:
    """What a text spells, if that is whole and has a conversation in it."""
    try:
        value = cells.unpack(text)
        return value if _has_chat(value) else None
    except (cells.BadCell, RecursionError):
        return None


def _has_chat(value: Any) -> bool:
    inner = value.values() if type(value) is dict else value if type(value) is list else ()
    return cells.is_chat(value) or any(map(_has_chat, inner))


def _pick(value: Any, key: str | int) -> Any:
    if type(value) is list:
        if isinstance(key, int):
            return value[key] if -len(value) <= key < len(value) else None
        return [_pick(item, key) for item in value]
    return value.get(key) if type(value) is dict else None


def _leaf(value: Any, among_chats: bool) -> Any:
    """An object's content belongs to the columns below it."""
    if type(value) is list:
        # Among conversations, one that lacks the user's message is a faulty one, not a list.
        speaker = conversations.role_of(value[0]) if among_chats and value else None
        if speaker not in (None, "assistant") or cells.is_chat(value):
            return cells.Chat(value)
        items = [_leaf(item, among_chats) for item in value]
        return items[0] if len(items) == 1 and type(items[0]) is list else items
    return None if type(value) is dict else value
