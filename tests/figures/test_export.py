import csv
import re

import polars as pl
import pytest

from aligned_probing.evidence import wording
from aligned_probing.report import export
from aligned_probing.report.content import Table
from aligned_probing.storage.spreadsheet import write_csv


def test_csv_text_cannot_be_a_formula_and_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", "+a", "-a", "@a", "\tb", " =c", 'plain, "quoted"\n\x1bline']
    numbers = [-0.5, None, float("nan"), 1e-12, 1 / 3, 2.0, 3.0]
    write_csv(pl.DataFrame({"=head": texts, "n": numbers}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert first == ("'=head", *(f"'{text}" for text in texts[:-1]), texts[-1])
    assert second == ("n", "-0.5", "", "", "1e-12", "0.333333333", "2", "3")


@pytest.mark.parametrize(
    ("text", "markdown", "latex"),
    [
        ("a|b\nc", r"a\|b c", r"a\textbar{}b c"),
        (r"\input{x}", r"\\input{x}", r"\textbackslash{}input\{x\}"),
        ("\x1b\x9b", r"\\x1b\\x9b", r"\textbackslash{}x1b\textbackslash{}x9b"),
        ("a\u202e", r"a\\u202e", r"a\textbackslash{}u202e"),
        ("<b>&", r"\<b\>\&", r"\textless{}b\textgreater{}\&"),
        ("[a](b)", r"\[a\](b)", "{[}a{]}(b)"),
        ("_a_b_ 5% $#", r"\_a_b\_ 5% \$\#", r"\_a\_b\_ 5\% \$\#"),
    ],
)
def test_text_stays_text(tmp_path, text, markdown, latex):
    paths = [tmp_path / f"t.{suffix}" for suffix in ("csv", "md", "tex")]
    table = Table(pl.DataFrame({"a": [1]}), [text, "b"], [[text, ("1", text)]])
    export.write_table(table, "t", text, [text], *paths)
    assert paths[1].read_text().count(markdown) == 5
    assert paths[2].read_text().count(latex) == 5


@pytest.mark.parametrize(("cell", "sizes"), [("1", [36, 4]), (("1", "[0, 2]"), [18, 18, 4])])
def test_a_long_latex_table_is_cut_into_pages(tmp_path, cell, sizes):
    paths = [tmp_path / f"t.{suffix}" for suffix in ("csv", "md", "tex")]
    table = Table(pl.DataFrame({"a": [1]}), ["head", "b"], [[f"row{n}", cell] for n in range(40)])
    export.write_table(table, "t", "Caption.", [], *paths)
    latex = paths[2].read_text()
    pages = latex.split(r"\begin{table*}")[1:]
    assert [len(re.findall(r"row\d", page)) for page in pages] == sizes
    assert re.findall(r"row(\d+)", latex) == [str(n) for n in range(40)]
    assert latex.count("head & b") == len(sizes)
    assert latex.count(r"\caption") == latex.count(r"\label") == 1


@pytest.mark.parametrize(
    ("ends", "cell"),
    [
        ((0.00123, 0.00091, 0.00162), ("0.0012", "[0.0009, 0.0016]")),
        ((0.012, None, None), ("0.012", "")),
        ((0.001, -0.2, 0.2), ("0.00", "[−0.20, 0.20]")),
        ((0.254, 0.251, 0.257), ("0.25", "[0.25, 0.26]")),
        ((1e-17, 0, 1e-16), ("0.00", "[0.00, 0.00]")),
    ],
)
def test_small_numbers_keep_two_digits(ends, cell):
    assert wording.with_interval(ends) == cell
    assert wording.number(-0.00123) == "−0.0012"
