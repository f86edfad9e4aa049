"""The rows of a file of any format, as columns with dotted names."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from aligned_probing.errors import UserError
from aligned_probing.prompts import cells, limits

T = TypeVar("T")
Row = dict[str, Any]
NumberedRows = Iterable[tuple[int, Row]]
NESTED = {dict, list}


@dataclass(frozen=True)
class Column:
    keys: tuple[str, ...]

    @property
    def name(self) -> str:
        return ".".join(self.keys).strip()

    def __str__(self) -> str:
        return cells.show(self.name)


class RawTable:
    """The rows that are not blank. `unit` says what their numbers count: lines or rows."""

    def __init__(self, path: Path, unit: str, rows: NumberedRows) -> None:
        self.path, self.unit = path, unit
        self.numbers: list[int] = []
        self.rows: list[Row] = []
        self._leaves: dict[tuple[str, ...], dict[str, bool]] = {}
        self._picked: dict[tuple[str, ...], list[Any]] = {(): self.rows}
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
        return [
            Column((*parent, str(key)))
            for parent, leaves in self._leaves.items()
            for key, is_leaf in leaves.items()
            if is_leaf
        ]

    def where(self, index: int) -> str:
        return f"{self.path}, {self.unit} {self.numbers[index]}"

    def values(self, column: Column) -> list[Any]:
        """A cell for each row. Below a list of objects, the cell is a list."""
        values = self._below(column.keys)
        return values if NESTED.isdisjoint(map(type, values)) else list(map(_leaf, values))

    def convert(
        self,
        column: Column,
        values: Iterable[tuple[int, Any]],
        read: Callable[[Any], T],
        otherwise: str = "",
    ) -> list[T]:
        """Apply `read` to (row index, cell) pairs. `otherwise` adds a second fix to an error."""
        result = []
        for index, value in values:
            try:
                result.append(read(value))
            except cells.BadCell as error:
                raise UserError(f"{self.where(index)}: {column} {error}{otherwise}.") from None
        return result

    def unpack(self, pattern_of: Callable[[str], str | None]) -> None:
        """Open the columns where most cells spell a list or an object, as a CSV file's must."""
        for key in list(self._leaves.get((), {})):
            if not (pattern := pattern_of(key)):
                continue
            texts = {
                index: value
                for index, row in enumerate(self.rows)
                if type(value := row.get(key)) is str and value.strip()
            }
            if 2 * len(list(filter(re.compile(pattern).match, texts.values()))) <= len(texts):
                continue
            opened = self.convert(Column((key,)), texts.items(), cells.unpack)
            self._leaves[()][key] = False
            self._picked = {(): self.rows}
            for index, value in zip(texts, opened, strict=True):
                self.rows[index][key] = value
                self._note_keys({key: value}, (), 1, index)

    def _below(self, keys: tuple[str, ...]) -> list[Any]:
        if keys not in self._picked:
            above, key = self._below(keys[:-1]), keys[-1]
            self._picked[keys] = [v.get(key) if type(v) is dict else _pick(v, key) for v in above]
        return self._picked[keys]

    def _note_keys(self, value: Any, parent: tuple[str, ...], depth: int, index: int) -> bool:
        """Record the keys below an object or list; say whether it holds plain values itself."""
        if depth > limits.NESTING:
            raise limits.too_deep(self.where(index))
        if type(value) is list:
            nested = [item for item in value if type(item) in NESTED]
            plain = [self._note_keys(item, parent, depth + 1, index) for item in nested]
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


def _pick(value: Any, key: str) -> Any:
    if type(value) is list:
        return [_pick(item, key) for item in value]
    return value.get(key) if type(value) is dict else None


def _leaf(value: Any) -> Any:
    """An object's content belongs to the columns below it."""
    if type(value) is list:
        return [_leaf(item) for item in value]
    return None if type(value) is dict else value
