"""The rows of CSV and TSV files. The header tells where the table starts and what separates it."""

import csv
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from aligned_probing.base import names
from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, limits
from aligned_probing.prompts.raw_table import RawTable, Row
from aligned_probing.prompts.vocabulary import is_text_name, is_usual_name, score_key, top_keys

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
    fits: bool  # the row below has as many cells

    @property
    def rank(self) -> tuple[int, int, bool]:
        return self.known, len(self.names), self.fits


def find_header(lines: Sequence[str], named: Collection[str], path: Path) -> Header | None:
    """Of the first lines that name a text or stand above conversations, the likeliest header."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    best: Header | None = None
    for index in range(min(len(lines), TITLE_LINES + 1)):
        found = filter(None, (_as_header(lines, index, each, named) for each in SEPARATORS))
        header = max(found, key=lambda each: each.rank, default=None)
        if header is None:
            continue
        limits.check(path, len(header.names), "columns")
        if best is None:
            best = header
        elif best.fits and len(best.names) > 1 and (best.known or header.known < 2):
            # Data may hold usual names too. Only a second row of nothing else takes over.
            if index == best.index + 1 and header.known == len(set(header.names)) > 1:
                best = header
        elif header.rank > best.rank and (header.fits or header.known > 1):
            best = header
    return best


def _as_header(
    lines: Sequence[str], index: int, separator: str, named: Collection[str]
) -> Header | None:
    line, tops = lines[index], top_keys(named)
    fields = _split([line], separator) if len(line) <= limits.TEXT_CHARACTERS else []
    plain = {field for field in fields if field and len(field) <= 200 and "{" not in field}
    if not plain:
        return None
    below = _split(lines[index + 1 : index + 100], separator)
    fits = len(below) == len(fields) and not cells.is_blank(below)
    above_chats = fits and "{" not in line and any(re.match(cells.MESSAGES, c) for c in below)
    if not above_chats and not any(is_text_name(field, tops) for field in plain):
        return None
    padded = len(fields) > 1 and line.count(f"{separator} ") >= len(fields) - 1
    while not fields[-1]:
        fields.pop()
    known = sum(_is_known(field, tops) for field in plain)
    return Header(index, separator, fields, padded, known, fits)


def has_columns(lines: Sequence[str]) -> bool:
    """Whether most of the first lines split alike. In prose, a space follows a comma."""
    head = list(islice(filter(str.strip, lines), 20))
    for separator, pattern in (("\t", r"\S\t+ *\S"), (",", r",\S"), (";", r";\S")):
        widths = [len(_split([line], separator)) for line in head if re.search(pattern, line)]
        alike = max((widths.count(width) for width in widths if width > 1), default=0)
        if alike > max(len(head) / 2, 1):
            return True
    return False


def read_delimited(lines: Sequence[str], header: Header, path: Path) -> RawTable:
    if any(line.strip() for line in lines[: header.index]):
        log.info(f"{path}: the header is on line {header.index + 1}; the lines above are skipped.")
    records = _records(lines, header, path)
    if records and len(header.names) > 1:
        number, last = records[-1]
        first = next(field.strip() for field in last if field.strip())
        if first.lower().rstrip(":") in SUMMARIES:
            raise UserError(f"{path}, line {number} is a {first!r} row, not a text. Delete it.")
    return RawTable(path, "line", _rows(records, header, path), flat=True)


def _records(lines: Sequence[str], header: Header, path: Path) -> Records:
    if header.separator != "\t" or len(header.names) == 1:
        return _parse(lines, header, path)
    # Many programs write TSV with no quoting, so a text may open a quote and never close it.
    start, width = header.index + 1, len(header.names)
    literal = [
        (number, line.rstrip("\r\n").split("\t"))
        for number, line in enumerate(lines[start:], start + 1)
        if line.strip()
    ]
    if not all(_has_width(fields, width) for _, fields in literal):
        return _parse(lines, header, path)
    try:
        quoted = _parse(lines, header, path)
    except UserError:
        quoted = None
    if quoted is None or not all(_has_width(fields, width) for _, fields in quoted):
        log.info(f"{path} does not follow CSV's quoting rules, so its quotes are read as text.")
        return literal
    starts = {number for number, _ in quoted}
    for number, fields in literal:
        if number not in starts and not cells.is_blank([field.strip('"') for field in fields]):
            raise UserError(
                f"{path}, line {number} may be a row, or the rest of a quoted text above it. "
                "Save the file as CSV or JSONL."
            )
    return quoted


def _has_width(fields: list[str], width: int) -> bool:
    return len(fields) == width or (len(fields) > width and cells.is_blank(fields[width:]))


def _parse(lines: Sequence[str], header: Header, path: Path) -> Records:
    """Each record that is not blank, with the line on which it starts."""
    # With one column nothing needs separating, so a comma is part of the text.
    alone = header.separator not in lines[header.index]
    if alone and has_columns(lines[header.index + 1 :]):
        raise UserError(
            f"{path}, line {header.index + 1} names one column, but the rows have several. "
            "Give each column a name in the header, and call the prompts' column 'text'."
        )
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
        if not _has_width(fields, width):
            fix = f"{QUOTING}; a number with a decimal comma needs quotes too"
            raise UserError(
                f"{path}, line {number} has {len(fields)} cells, but the header names {width}. "
                f"{fix if len(fields) > width else 'Complete or delete the row'}."
            )
        # Files joined with `cat` repeat their header.
        if any(a.strip("\ufeff ") != b for a, b in zip(fields, header.names, strict=False)):
            yield number, dict(zip(keys, fields, strict=False))


def _split(lines: Sequence[str], separator: str) -> list[str]:
    """The first record's cells, trimmed."""
    try:
        fields = next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [field.strip() for field in fields]


def _is_known(name: str, named: Collection[str]) -> bool:
    return is_usual_name(name, named) or any(
        score_key(name, attribute) in (key := score_key(attribute, attribute), f"prompt{key}")
        for attribute in names.ATTRIBUTES
    )
