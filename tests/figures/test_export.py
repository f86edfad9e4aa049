import csv
import re

import polars as pl
import pytest

from aligned_probing.figures import export
from aligned_probing.figures.content import Table


def test_csv_text_cannot_be_a_formula_and_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", "+a", "-a", "@a", "\tb", " =c", 'plain, "quoted"\nline']
    numbers = [-0.5, None, float("nan"), 1e-12, 1 / 3, 2.0, 3.0]
    export.write_csv(pl.DataFrame({"=head": texts, "n": numbers}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert first == ("'=head", *(f"'{text}" for text in texts[:-1]), texts[-1])
    assert second == ("n", "-0.5", "", "", "1e-12", "0.333333333", "2", "3")


@pytest.mark.parametrize(
    ("text", "markdown", "latex"),
    [
        ("a|b\nc", r"a\|b c", r"a\textbar{}b c"),
        (r"\input{x}", r"\\input{x}", r"\textbackslash{}input\{x\}"),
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
