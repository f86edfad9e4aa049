"""CSV, TSV and plain lines, and the header of any table of cells."""

import csv
import io
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from aligned_probing.base import names
from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, limits, vocabulary
from aligned_probing.prompts.raw_table import Rows

log = logging.getLogger(__name__)

SEPARATORS = ",\t;|"
TITLE_LINES = 30
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
QUOTING = 'Put each text in "quotes", and double the quotes inside it'
MESSAGES = re.compile(r"""(?s:(?=[\s\[]*\{\s*['"]).*['"](?:role|from)['"]\s*:)""")

Records = list[tuple[int, list[str]]]


class Header(NamedTuple):
    rank: tuple[int, int, bool]  # names that we know; all names; whether the row below has as many
    place: int
    separator: str
    names: list[str]


def read_text(text: str, path: Path, named: Collection[str], is_table: bool) -> Rows:
    """A file that `is_table` by its suffix needs a header. Others may be plain lines."""
    lines = list(io.StringIO(text, newline=""))  # unlike `splitlines`, only CR and LF end one
    for number, line in enumerate(lines, 1):
        limits.check_line(path, number, len(line))
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    first = range(min(len(lines), TITLE_LINES + 2))
    grids = {each: [_split(lines[i : i + 100], each) for i in first] for each in SEPARATORS}
    header = find_header(grids, named, path)
    if header and (is_table or _heads_a_table(header, lines)):
        return to_rows(_records(lines, header, path), header, path, "line")
    filled = [(number, line.rstrip("\r\n")) for number, line in enumerate(lines, 1) if line.strip()]
    if filled and (is_table or _has_columns(lines)):
        raise no_header(path, filled[0][1])
    if filled and vocabulary.stem(filled[0][1]) in ("prompt", "prompts", "text"):
        log.info(f"{path}: {cells.show(filled[0][1])} is read as a header, not as a prompt.")
        del filled[0]
    return Rows("line", [(number, {"text": line}) for number, line in filled])


def no_header(path: Path, start: object) -> UserError:
    return UserError(
        f"{path} has no header that names a column of prompts; it starts with {cells.show(start)}. "
        "Call that column 'text', or name it with `columns: {text: COLUMN}`. Only a .txt file "
        "with nothing but a prompt on each line needs no header."
    )


def find_header(
    grids: Mapping[str, Sequence[list[str]]], named: Collection[str], path: Path
) -> Header | None:
    """Of the first rows that name a text or stand above conversations, the likeliest header.

    `grids` has the rows' cells as each separator splits them.
    """
    best: Header | None = None
    for place in range(min(*map(len, grids.values()), TITLE_LINES + 1)):
        found = (_as_header(grid, place, each, named) for each, grid in grids.items())
        if not (header := max(filter(None, found), key=lambda each: each.rank, default=None)):
            continue
        limits.check(path, len(header.names), "columns")
        known, _, fits = header.rank
        if best and best.rank[2] and len(best.names) > 1 and (best.rank[0] or known < 2):
            # Data may hold usual names too. Only a second row of nothing else takes over.
            if place == best.place + 1 and known == len(set(header.names)) > 1:
                best = header
        elif not best or (header.rank > best.rank and (fits or known > 1)):
            best = header
    return best


def _as_header(
    grid: Sequence[list[str]], place: int, separator: str, named: Collection[str]
) -> Header | None:
    fields, tops = [field.strip() for field in grid[place]], vocabulary.top_keys(named)
    plain = {field for field in fields if field and len(field) <= 200 and "{" not in field}
    below = grid[place + 1] if place + 1 < len(grid) else []
    fits = len(below) == len(fields) and not cells.is_blank(below)
    above_chats = fits and "{" not in "".join(fields) and any(map(MESSAGES.match, below))
    if not (plain and above_chats) and not any(vocabulary.is_text_name(f, tops) for f in plain):
        return None
    while not fields[-1]:
        fields.pop()
    scores = {
        owner + name.replace("_", "") for name in names.ATTRIBUTES for owner in ("", "prompt")
    }
    known = [
        vocabulary.is_usual_name(f, tops) or vocabulary.score_key(f, "a") in scores for f in plain
    ]
    return Header((sum(known), len(fields), fits), place, separator, fields)


def to_rows(records: Records, header: Header, path: Path, unit: str) -> Rows:
    if header.place:
        log.info(f"{path}: the header is in {unit} {header.place + 1}; all above it is skipped.")
    keys: dict[str, None] = {}
    for name in header.names:
        while name in keys:
            name += " "  # equal names stay apart as keys, and still compare as equal
        keys[name] = None
    rows, width = [], len(keys)
    for number, fields in records:
        if cells.is_blank(fields):
            continue
        if unit == "line" and not _has_width(fields, width):
            fix = f"{QUOTING}; a number with a decimal comma needs quotes too"
            raise UserError(
                f"{path}, line {number} has {len(fields)} cells, but the header names {width}. "
                f"{fix if len(fields) > width else 'Complete or delete the row'}."
            )
        # Files joined with `cat` repeat their header.
        if any(a.strip("\ufeff ") != b for a, b in zip(fields, header.names, strict=False)):
            rows.append((number, dict(zip(keys, fields, strict=False))))
    if rows and width > 1:
        first, *rest = [field.strip() for field in rows[-1][1].values() if field.strip()] or [""]
        if first.lower().rstrip(":") in SUMMARIES and not cells.is_prose(rest):
            raise UserError(f"{path}, {unit} {rows[-1][0]} is a {first!r} row. Delete it.")
    return Rows(unit, rows, flat=True)


def _heads_a_table(header: Header, lines: list[str]) -> bool:
    """Spreadsheets also save tables as .txt, but one line of prose must not pass for a header."""
    below = [line for line in lines[header.place + 1 : header.place + 6] if line.strip()]
    is_even = not _is_padded(header, lines) and all(header.separator in line for line in below)
    return len(header.names) > 1 and (header.rank[0] > 1 or is_even)


def _is_padded(header: Header, lines: Sequence[str]) -> bool:
    """Whether a space follows each separator."""
    return lines[header.place].count(f"{header.separator} ") >= len(header.names) - 1 > 0


def _has_columns(lines: Sequence[str]) -> bool:
    """Whether most of the first lines split alike. In prose, a space follows a comma."""
    head = list(islice(filter(str.strip, lines), 20))
    for separator, pattern in (("\t", r"\S\t+ *\S"), (",", r",\S"), (";", r";\S")):
        widths = [len(_split([line], separator)) for line in head if re.search(pattern, line)]
        alike = max((widths.count(width) for width in widths if width > 1), default=0)
        if alike > max(len(head) / 2, 1):
            return True
    return False


def _records(lines: Sequence[str], header: Header, path: Path) -> Records:
    # Many programs write TSV with no quoting, so a text may open a quote and never close it.
    start, width = header.place + 1, len(header.names)
    below = enumerate(lines[start:], start + 1) if header.separator == "\t" and width > 1 else ()
    literal = [(number, line.rstrip("\r\n").split("\t")) for number, line in below if line.strip()]
    if not literal or not all(_has_width(fields, width) for _, fields in literal):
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
    """Each record below the header that is not blank, with the line on which it starts."""
    # With one column nothing needs separating, so a comma is part of the text.
    alone = header.separator not in lines[header.place]
    reader = csv.reader(
        islice(lines, header.place, None),
        delimiter="\ud800" if alone else header.separator,  # decoded text never has this one
        skipinitialspace=_is_padded(header, lines),
        strict=True,
    )
    records, number = [], header.place + 1
    try:
        for fields in reader:
            if number > header.place + 1 and not cells.is_blank(fields):
                records.append((number, fields))
            number = header.place + 1 + reader.line_num
    except csv.Error:
        other = ", or name the file .txt to read each line as it is" if alone else ""
        raise UserError(
            f"{path}, line {number}: a quote opens a cell but does not close at its end, or the "
            f"file is cut off. {QUOTING}{other}."
        ) from None
    starts = [lines[number - 1] for number, _ in records[:20]]
    if alone and _has_columns(["text" if line.startswith('"') else line for line in starts]):
        raise UserError(
            f"{path}, line {header.place + 1} names one column, but the rows have several. "
            "Give each column a name in the header, and call the prompts' column 'text'."
        )
    return records


def _split(lines: Sequence[str], separator: str) -> list[str]:
    """The first record's cells."""
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
