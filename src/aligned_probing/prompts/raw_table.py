"""The rows of a file of any format, as columns with dotted names."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml

from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, limits

T = TypeVar("T")
Row = dict[str, Any]
Keys = tuple[str | int, ...]  # a number is a place in a list
NESTED = {dict, list}
MESSAGE_KEYS = {*conversations.ROLE_KEYS, *conversations.SAID_KEYS}
TOOLS = ("tools", "functions")
WHOLE = (
    *TOOLS,
    "function",
    "tool_calls",
    "logprobs",
    "delta",
)  # what lies below these has no columns
SAMPLED = 200  # values by which a column's kind is told
MOST_KEYS = 500  # an object with more is a map, as from tokens to numbers


class Rows(NamedTuple):
    unit: str  # what their numbers count
    numbered: list[tuple[int, Row]]
    flat: bool = False  # the format has only texts in cells
    from_inspect: bool = False


@dataclass(frozen=True)
class Column:
    keys: Keys

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys)).strip()

    def __str__(self) -> str:
        return cells.show(self.name)


class RawTable:
    """The rows that are not blank. A conversation is one column, and so is a message."""

    def __init__(self, path: Path, rows: Rows) -> None:
        self.path, self.unit, self.flat = path, rows.unit, rows.flat
        kept = [pair for pair in rows.numbered if not cells.is_blank(pair[1])]
        self.numbers, self.rows = [number for number, _ in kept], [row for _, row in kept]
        limits.check(path, len(kept), "rows")
        self.chats: list[Column] = []
        self.replies: list[Column] = []  # they hold the assistant's messages, or an API's texts
        self.filled: dict[Column, list[str]] = defaultdict(list)  # its texts, also those in lists
        self._walked: set[Keys] = set()
        self.columns = list(self._walk((), self.rows, 0))
        limits.check(path, len(self.columns), "columns")
        self._picked: dict[Keys, list[Any]] = {(): self.rows}
        self._values: dict[Column, list[Any]] = {}

    def follow(self, path: str) -> Column | None:
        """The column at a dotted path with places in lists, as in `turns.0`, if it has values."""
        for keys in sorted(self._walked - {()}, key=lambda keys: (-len(keys), str(keys))):
            if path.lower().startswith(start := f"{Column(keys).name.lower()}."):
                steps = path[len(start) :].split(".")
                places = [int(s) if re.fullmatch(r"-?\d{1,9}", s) else s for s in steps]
                if not cells.is_blank(self.values(column := Column((*keys, *places)))):
                    return column
        return None

    def beside(self, column: Column, names: Sequence[str]) -> Column | None:
        """The nearest column of such a name in this one or the objects that hold it."""
        ends = range(len(column.keys) + (column not in self.chats))
        places = [(*column.keys[:end], name) for end in reversed(ends) for name in names]
        known = (p for p in places if tuple(k for k in p if type(k) is str) in self._walked)
        return next((Column(keys) for keys in known if not cells.is_blank(self.raw(keys))), None)

    def holds_messages(self, column: Column) -> bool:
        return any(type(item) is dict for item in cells.items_of(self.values(column)))

    def where(self, index: int) -> str:
        return f"{self.path}, {self.unit} {self.numbers[index]}"

    def raw(self, keys: Keys) -> list[Any]:
        if keys not in self._picked:
            above, key = self.raw(keys[:-1]), keys[-1]
            self._picked[keys] = [v.get(key) if type(v) is dict else _pick(v, key) for v in above]
        return self._picked[keys]

    def values(self, column: Column) -> list[Any]:
        """A cell for each row. Below a list of objects, the cell is a list."""
        if column not in self._values:
            values, among_chats = self.raw(column.keys), column in self.chats
            is_plain = NESTED.isdisjoint(map(type, values))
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
                if value == cells.UNCALCULATED:
                    raise cells.BadCell(
                        "holds a formula that was never calculated. Recalculate the workbook in a "
                        "spreadsheet and save it"
                    )
                result.append(read(value))
            except (cells.BadCell, UserError) as error:
                if isinstance(error, cells.SeveralItems):
                    first = f"{column.name}.0"
                    otherwise = f". Take the first with {setting({key: first}) if key else first}"
                fault = f"cannot be used. {error}"[:-1] if isinstance(error, UserError) else error
                raise UserError(f"{self.where(index)}: {column} {fault}{otherwise}.") from None
            except RecursionError:
                raise limits.too_deep(f"{self.where(index)}: {column}") from None
        return result

    def _walk(self, keys: Keys, values: list[Any], depth: int) -> Iterator[Column]:
        """The columns at and below `keys`, from all the values that lie there."""
        column, is_leaf = Column(keys), bool(keys) and str(keys[-1]).endswith(WHOLE)
        below: dict[str, list[Any]] = defaultdict(list)
        self._walked.add(keys)
        while values and not (is_leaf and str(keys[-1]).endswith(WHOLE)):
            if (depth := depth + 1) > limits.NESTING:
                raise limits.too_deep(f"{self.path}: the column {cells.show(keys[0])}")
            kinds = set(map(type, values))
            is_leaf |= not kinds <= NESTED
            self.filled[column] += (
                (v for v in values if type(v) is str and v) if str in kinds else ()
            )
            lists = [value for value in values if type(value) is list] if list in kinds else []
            objects = [value for value in values if type(value) is dict] if dict in kinds else []
            values = [item for each in lists for item in cells.as_one_message(each) or each]
            if any(map(cells.is_chat, lists)):
                self.chats.append(column)
                is_leaf, values = True, []
            for item in objects:
                is_message = bool(keys) and conversations.is_message(item)
                for key, value in item.items():
                    if not (is_message and key in MESSAGE_KEYS):
                        below[str(key)].append(value)
                if is_message and not is_leaf and conversations.role_of(item) == "assistant":
                    self.replies.append(column)
                is_leaf |= is_message
        if is_leaf:
            yield column
        is_choice = "finish_reason" in below or (keys[-1:] == ("choices",) and "index" in below)
        if keys and (text := "content" if keys[-1] == "message" else is_choice and "text") in below:
            self.replies.append(Column((*keys, str(text))))
        for key, inner in below.items() if not keys or len(below) <= MOST_KEYS else ():
            yield from self._walk((*keys, key), inner, depth)


def listing(columns: Sequence[Column], most: int = 8) -> str:
    return ", ".join(map(str, columns[:most])) + (", ..." if len(columns) > most else "")


def setting(columns: Mapping[str, str | list[str]]) -> str:
    """Advice that can be pasted into a config."""
    text = yaml.safe_dump(
        dict(columns), default_flow_style=True, allow_unicode=True, sort_keys=False, width=math.inf
    )
    return f"`columns: {' '.join(text.splitlines())}`"


def choices(key: str, columns: Sequence[Column]) -> str:
    return " or ".join(setting({key: column.name}) for column in columns[:4])


def _pick(value: Any, key: str | int) -> Any:
    if type(value) is list:
        if type(key) is int:
            return value[key] if -len(value) <= key < len(value) else None
        return [_pick(item, key) for item in value]
    return value.get(str(key)) if type(value) is dict else None


def _leaf(value: Any, among_chats: bool) -> Any:
    """An object's content belongs to the columns below it, unless it is a message."""
    if type(value) is list:
        # Among conversations, one that lacks the user's message is a faulty one, not a list.
        speaker = conversations.role_of(value[0]) if among_chats and value else None
        if speaker not in (None, "assistant") or cells.is_chat(value):
            return cells.Chat(value)
        items = [_leaf(item, among_chats) for item in cells.as_one_message(value) or value]
        return items[0] if len(items) == 1 and type(items[0]) is list else items
    return None if type(value) is dict and not conversations.is_message(value) else value
