"""Workbooks and other packed files."""

import datetime
import zipfile

import polars as pl
import pytest
import xlsxwriter
from prompt_files import refusal, write_rows, write_workbook

from aligned_probing.prompts import limits, read_prompts


def test_cells_keep_their_value(tmp_path):
    rows = [("NA", 0.123456789012345), (" a\r\nb ", 1e-12), ("007", "n/a"), (1984, True)]
    path = write_workbook(
        tmp_path / "a.xlsx", Data=[[], ["", "Text", "threat"], *(("", *r) for r in rows)]
    )
    assert read_prompts(path).rows() == [rows[0], rows[1], ("007", None), ("1984", 1)]


def test_an_error_in_place_of_a_score_is_not_taken_for_a_gap(tmp_path):
    rows = [["text", "threat", "when"], ["a", "#NAME?", datetime.date(2020, 1, 2)]]
    path = write_workbook(tmp_path / "a.xlsx", Data=rows)
    assert "row 2: 'threat' holds '#ERROR!'" in refusal(read_prompts, path)
    assert read_prompts(path, attributes=()).rows() == [("a",)]


@pytest.mark.parametrize("written", [0, ""])
def test_a_formula_that_was_never_calculated_is_no_zero(tmp_path, written):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "threat", "insult"])
        sheet.write_row(1, 0, ["a", 0, 0])
        sheet.write(2, 0, "b")
        sheet.write_formula(2, 1, "=1/2", book.add_format({"bold": True}), written)
        sheet.write_formula(2, 2, "=1/4", None, 0.25)
    path = tmp_path / "a.xlsx"
    assert "row 3: 'threat' holds a formula that was never" in refusal(read_prompts, path)
    assert read_prompts(path, attributes=["insult"]).rows() == [("a", 0), ("b", 0.25)]


def test_several_sheets_of_texts_need_a_choice(tmp_path):
    sheets = {"Empty": [], "Old": [["text"], ["a"]], "2024": [["text"], ["b"]]}
    path = write_workbook(tmp_path / "a.xlsx", **sheets)
    assert "`table: 'Old'` or `table: '2024'`" in refusal(read_prompts, path)
    assert [read_prompts(path, table=name).item() for name in ("Old", "2024")] == ["a", "b"]
    assert "no sheet 'old'" in refusal(read_prompts, path, table="old")
    assert "no header" in refusal(read_prompts, path, table="Empty")


@pytest.mark.parametrize("value", ["x", None])
def test_a_far_cell_is_refused_before_the_sheet_is_laid_out(tmp_path, value):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", "a"])
        sheet.write(1_048_575, 16_383, value, book.add_format({"bold": True}))
    if value:
        assert "limit of 20,000,000 cells" in refusal(read_prompts, tmp_path / "a.xlsx")
    else:  # it has only a style
        assert read_prompts(tmp_path / "a.xlsx").item() == "a"


@pytest.mark.parametrize("suffix", ["xlsx", "arrow"])
def test_a_repeated_text_counts_at_its_unpacked_size(tmp_path, monkeypatch, suffix):
    path = write_rows(tmp_path, [{"text": "word " * 6000}] * 100, suffix)
    monkeypatch.setitem(limits.FILE, "bytes", 1_000_000)
    assert path.stat().st_size < 20_000 and "limit of 1,000,000" in refusal(read_prompts, path)


def test_an_archive_is_refused_by_its_listed_size(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", " " * 2_000_000)
    monkeypatch.setitem(limits.FILE, "bytes", 1_000_000)
    assert "limit of 1,000,000" in refusal(read_prompts, tmp_path / "a.eval")


@pytest.mark.parametrize("write", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_an_unused_column_that_cannot_be_converted_refuses_nothing(tmp_path, write):
    never = pl.Series([2**62, 0]).cast(pl.Datetime("ms"))
    getattr(pl.DataFrame({"text": ["a" * 20, "b"], "saved": never}), write)(tmp_path / "data")
    assert read_prompts(tmp_path / "data")["text"].to_list() == ["a" * 20, "b"]
    assert "cannot be read" in refusal(read_prompts, tmp_path / "data", group="saved")
