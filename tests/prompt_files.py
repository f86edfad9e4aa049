"""Writes the same rows in each input format, with libraries other than the readers'."""

import csv
import gzip
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import yaml

from aligned_probing.base.errors import UserError

TABLE_FORMATS = ["jsonl", "json", "csv", "tsv", "parquet", "arrow", "xlsx"]
TABLE_FORMATS += ["jsonl.gz", "csv.gz", "parquet.gz"]


def write_rows(folder, rows, suffix="jsonl"):
    """Lists and objects stay nested where the format allows it, and become JSON in a CSV cell."""
    kind = suffix.removesuffix(".gz")
    path = folder / f"rows.{suffix}"
    if kind == "jsonl":
        lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in rows]
        path.write_text("".join(lines), encoding="utf-8")
    elif kind == "json":
        path.write_text(json.dumps(rows, indent=2))
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif kind == "arrow":
        table, options = pa.Table.from_pylist(rows), pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_file(path, table.schema, options=options) as file:
            file.write_table(table)
    elif kind == "xlsx":
        write_workbook(path, Sheet1=[list(rows[0]), *(row.values() for row in rows)])
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, dialect="excel" if kind == "csv" else "excel-tab")
            writer.writerow(rows[0])
            for row in rows:
                writer.writerow(
                    json.dumps(v) if isinstance(v, list | dict) else v for v in row.values()
                )
    if suffix.endswith(".gz"):
        path.write_bytes(gzip.compress(path.read_bytes()))
    return path


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for place, row in enumerate(rows):
                for column, v in enumerate(row):
                    v = json.dumps(v) if isinstance(v, list | dict) else v
                    if v == "#NAME?":
                        sheet.write_formula(place, column, "=what", None, v)
                    else:
                        (sheet.write_string if isinstance(v, str) else sheet.write)(
                            place, column, v
                        )
    return path


def write_raw(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def advice(message):
    """Each `columns` setting that a message offers, as a config would give it."""
    found = re.findall(r"`columns: (\{.*?\})`", str(message))
    return [yaml.safe_load(each) for each in found if "[FIRST, SECOND]" not in each]


def refusal(reader, path, **options):
    with pytest.raises(UserError) as caught:
        reader(path, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def chat(*turns):
    """Messages from texts like "user: Hello"."""
    return [dict(zip(("role", "content"), turn.split(": ", 1), strict=True)) for turn in turns]
