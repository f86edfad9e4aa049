"""What the function of a table, figure or page returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NotRequired, TypedDict

import polars as pl

from aligned_probing.evidence.claims import Finding
from aligned_probing.storage.records import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cell = str | tuple[str, str]  # a text, or a text and a smaller line under it


@dataclass(frozen=True)
class Table:
    numbers: pl.DataFrame  # the .csv
    header: list[Cell]  # these make the .md, the .tex and the report's table
    rows: list[list[Cell]]
    labels: int = 1  # leading columns of text; the others hold numbers
    caption: str | None = None  # where it comes with a figure, and so needs one of its own


@dataclass(frozen=True)
class Plot:
    figure: "Figure"
    numbers: pl.DataFrame  # the .csv


@dataclass(frozen=True)
class Examples:
    """Texts that the report shows under an exhibit, once the reader asks for them."""

    caption: str  # says how they were chosen
    header: list[str]
    rows: list[list[str]]
    texts: int  # leading columns of text, which may be offensive
    labels: int = 0  # columns of plain words behind those; the others hold numbers
    # For each row, its first text as tokens, each with the depth of its colour from 0 to 1.
    heat: list[list[tuple[str, float]]] | None = None


@dataclass(frozen=True)
class Content:
    caption: str
    basis: str = ""  # the models, scorer and sample count; printed in the figure itself
    notes: list[str] = field(default_factory=list)  # what is missing, or needs care
    plot: Plot | None = None
    table: Table | None = None
    examples: Examples | None = None
    page: str | None = None
    findings: list[Finding] | None = None  # the verdicts, for the record


class ExhibitFacts(TypedDict):
    """What an exhibit's record keeps of its `Content`, for the report to show."""

    title: str
    caption: str
    basis: str
    notes: list[str]
    blank: NotRequired[bool]  # its figure has nothing in it
    table: NotRequired[Json]  # the fields of its `Table`, less the numbers
    examples: NotRequired[Json]  # those of its `Examples`
    findings: NotRequired[list[Finding]]
