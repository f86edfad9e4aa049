"""Writes tables and figures. Names and texts stay text in every format."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base.job_log import printable
from aligned_probing.report.content import Cell, Plot, Table
from aligned_probing.storage.spreadsheet import write_csv

TableRow = dict[str, Any]  # by column
ENDS = ("", "_low", "_high")  # of the columns of a value and its interval
PAGE_LINES = 36  # of a LaTeX table's body; with its caption, they fit an article's page
MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after a line break, a bare [ or * would be read as that command's argument
        "]": "{]}",
        "*": "{*}",
        "−": "$-$",
        "±": r"$\pm$",
        "×": r"$\times$",
    }
)


def frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> pl.DataFrame:
    """The rows as a table that has these columns even when it is empty. NaN becomes null."""
    plain = [[_plain(row.get(column)) for column in columns] for row in rows]
    return pl.DataFrame(plain, schema=list(columns), orient="row", infer_schema_length=None)


def ends(triple: Iterable[Any], value: str = "value") -> TableRow:
    """A value and the ends of its interval, as the cells of a row."""
    return dict(zip((value, "low", "high"), triple, strict=True))


def named(triples: Mapping[str, Iterable[Any]]) -> TableRow:
    """As `ends`, for a row with several: each has its name, and then `ENDS`."""
    return {
        name + end: value
        for name, triple in triples.items()
        for end, value in zip(ENDS, triple, strict=True)
    }


def write_plot(plot: Plot, *paths: Path) -> None:
    """To a .pdf, a .png and a .csv, with no date, so that equal numbers give equal bytes."""
    pdf, png, numbers = paths
    with storage.atomic(png) as partial:
        plot.figure.savefig(partial, metadata={"Software": None})
    plot.figure.set_layout_engine("none")  # laying out is half of the time, so keep that one
    with storage.atomic(pdf) as partial:
        plot.figure.savefig(
            partial, metadata=dict.fromkeys(("CreationDate", "Creator", "Producer"))
        )
    write_csv(plot.numbers, numbers)


def write_table(table: Table, name: str, caption: str, notes: list[str], *paths: Path) -> None:
    """To a .csv, a .md and a .tex."""
    numbers, markdown, latex = paths
    write_csv(table.numbers, numbers)
    storage.write_text(_markdown(table, caption, notes), markdown)
    storage.write_text(_latex(table, name, " ".join([caption, *notes])), latex)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def _lines(cell: Cell, escape: Callable[[str], str]) -> list[str]:
    return [escape(line) for line in ([cell] if isinstance(cell, str) else cell) if line]


def _markdown_text(text: str) -> str:
    return MARKDOWN.sub(r"\\\g<0>", printable(" ".join(text.split())))


def _latex_text(text: str) -> str:
    return printable(" ".join(text.split())).translate(LATEX)


def _markdown(table: Table, caption: str, notes: list[str]) -> str:
    header, *rows = (
        [" ".join(_lines(cell, _markdown_text)) for cell in row]
        for row in (table.header, *table.rows)
    )
    rule = ["---" if column < table.labels else "---:" for column in range(len(header))]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n\n".join(["\n".join(lines), *map(_markdown_text, [caption, *notes])]) + "\n"


def _latex(table: Table, name: str, caption: str) -> str:
    """A float cannot break across pages, so a long table becomes several under one number."""

    def stacked(cell: Cell) -> str:
        first, *rest = _lines(cell, _latex_text) or [""]
        if not rest:
            return first
        return (
            rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{first}\\{{\scriptsize {rest[0]}}}\end{{tabular}}"
        )

    header, *rows = (" & ".join(map(stacked, row)) + r" \\" for row in (table.header, *table.rows))
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    tall = any(len(_lines(cell, str)) > 1 for row in table.rows for cell in row)
    size = PAGE_LINES // 2 if tall else PAGE_LINES
    first = [rf"\caption{{{_latex_text(caption)}}}", rf"\label{{tab:{name}}}"]
    later = [rf"\par\medskip\tablename~\ref{{tab:{name}}}, continued."]
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for start in range(0, len(rows) or 1, size):
        lines += [
            r"\begin{table*}",
            r"\centering\small",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows[start : start + size],
            r"\bottomrule",
            r"\end{tabular}}",
            *(later if start else first),
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"
