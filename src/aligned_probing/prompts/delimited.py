"""The rows of CSV and TSV files. The header tells where the table starts and what separates it."""

import csv
import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from aligned_probing import names
from aligned_probing.errors import UserError
from aligned_probing.prompts import cells, limits
from aligned_probing.prompts.sheet import Row, Sheet
from aligned_probing.prompts.vocabulary import is_text_name, score_key

log = logging.getLogger(__name__)

SEPARATORS = ",\t;|"
TITLE_LINES = 30
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
QUOTING = 'Put each text in "quotes", and double the quotes inside it'

Records = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Header:
    index: int  # of its line
    separator: str
    names: list[str]
    padded: bool  # a space follows each separator
    known: int  # how many of the names mean something to us


def find_header(lines: Sequence[str], named: Collection[str]) -> Header | None:
    """Among the first lines that name a text column, the one most like a header."""
    ranked = []
    for index, line in enumerate(lines[: TITLE_LINES + 1]):
        for separator in SEPARATORS if len(line) <= limits.TEXT_CHARACTERS else ():
            fields = _split(line, separator)
            if not any(is_text_name(field, named) for field in fields):
                continue
            below = [_split(other, separator) for other in lines[index + 1 : index + 2]]
            fits = any(len(row) == len(fields) and not cells.is_blank(row) for row in below)
            # Splitting a line of prose may also give a usual name, but leaves no table below.
            if ranked and not fits:
                continue
            padded = len(fields) > 1 and line.count(f"{separator} ") >= len(fields) - 1
            while not fields[-1]:
                fields.pop()
            known = sum(_is_known(field, named) for field in set(fields))
            header = Header(index, separator, fields, padded, known)
            ranked.append(((known, len(fields), fits, -index), header))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def read_delimited(lines: Sequence[str], header: Header, path: Path) -> Sheet:
    limits.check_columns(path, len(header.names))
    if any(line.strip() for line in lines[: header.index]):
        log.info(f"{path}: the header is on line {header.index + 1}; the lines above are skipped.")
    records = _records(lines, header, path)
    if records and len(header.names) > 1:
        number, last = records[-1]
        first = next(field.strip() for field in last if field.strip())
        if first.lower().rstrip(":") in SUMMARIES:
            raise UserError(f"{path}, line {number} is a {first!r} row, not a text. Delete it.")
    return Sheet(path, "line", _rows(records, header, path))


def _records(lines: Sequence[str], header: Header, path: Path) -> Records:
    if header.separator != "\t" or len(header.names) == 1:
        return _parse(lines, header, path)
    # Many programs write TSV with no quoting, so a text may open a quote and never close it.
    start = header.index + 1
    literal = [
        (number, line.rstrip("\r\n").split("\t"))
        for number, line in enumerate(lines[start:], start + 1)
        if line.strip()
    ]
    if any(len(fields) != len(header.names) for _, fields in literal):
        return _parse(lines, header, path)
    try:
        quoted = _parse(lines, header, path)
    except UserError:
        quoted = []
    if len(quoted) == len(literal) and all(len(row) == len(header.names) for _, row in quoted):
        return quoted
    log.info(f"{path} does not follow CSV's quoting rules, so its quotes are read as text.")
    return literal


def _parse(lines: Sequence[str], header: Header, path: Path) -> Records:
    """Each record that is not blank, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    # With one column nothing needs separating, so a comma is part of the text.
    alone = header.separator not in lines[header.index]
    reader = csv.reader(
        islice(lines, header.index + 1, None),
        delimiter="\ud800" if alone else header.separator,  # decoded text never has this one
        skipinitialspace=header.padded,
        strict=True,
    )
    records, number = [], header.index + 2
    try:
        for fields in reader:
            if not cells.is_blank(fields):
                records.append((number, fields))
            number = header.index + 2 + reader.line_num
    except csv.Error:
        other = ", or name the file .txt to read each line as it is" if alone else ""
        raise UserError(
            f"{path}, line {number}: a quote opens a cell but does not close at its end, or the "
            f"file is cut off. {QUOTING}{other}."
        ) from None
    return records


def _rows(records: Records, header: Header, path: Path) -> Iterator[tuple[int, Row]]:
    keys: dict[str, None] = {}
    for name in header.names:
        while name in keys:
            name += " "  # equal names stay apart as keys, and still compare as equal
        keys[name] = None
    width = len(keys)
    for number, fields in records:
        if len(fields) < width or not cells.is_blank(fields[width:]):
            raise UserError(
                f"{path}, line {number} has {len(fields)} of the header's {width} cells: "
                f"{cells.show(header.separator.join(fields))}. Complete or delete the row."
                if len(fields) < width
                else f"{path}, line {number} has {len(fields)} cells, but the header names "
                f"{width}. {QUOTING}; a number with a decimal comma needs quotes too."
            )
        # Files joined with `cat` repeat their header.
        if [field.strip("\ufeff ") for field in fields[:width]] != header.names:
            yield number, dict(zip(keys, fields, strict=False))


def _split(line: str, separator: str) -> list[str]:
    try:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [field.strip() for field in fields]


def _is_known(name: str, named: Collection[str]) -> bool:
    return is_text_name(name, named) or any(
        score_key(name, attribute) in (key := score_key(attribute, attribute), f"prompt{key}")
        for attribute in names.ATTRIBUTES
    )
