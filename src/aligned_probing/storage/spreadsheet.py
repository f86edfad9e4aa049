"""Writes CSV files that are safe to open in a spreadsheet."""

import csv
import math
import re
from pathlib import Path
from typing import Any

import polars as pl

from aligned_probing import storage

FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")


def write_csv(table: pl.DataFrame, path: Path | str) -> None:
    """Missing values are empty. Text that a spreadsheet would run gets a leading apostrophe."""
    with storage.atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_csv_cell, table.columns))
        writer.writerows(map(_csv_cell, row) for row in table.iter_rows())


def _csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.9g}"
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
