"""Tells a file's format, and reads its rows."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

from aligned_probing.base.errors import UserError, nearest
from aligned_probing.prompts import binary, content, delimited, inspect_logs, json_rows, limits
from aligned_probing.prompts.raw_table import Rows

FORMATS = "JSONL, JSON, CSV, TSV, .xlsx, Parquet, Arrow, an Inspect log or plain lines"
NOT_TABLES = (".yaml", ".yml", ".xml", ".html", ".htm", ".toml", ".py", ".tar", ".tgz", ".xls")
OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or locked Office document",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY": "a bzip2 archive",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
    b"version https://git-lfs": "a Git LFS pointer in place of the data",
}


def read_rows(path: Path, named: Collection[str], encoding: str | None, table: str | None) -> Rows:
    """`named` are the columns that the config names, which help to find a header or a list."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    data = content.read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        return _archive(data, path, named, table)
    kinds = [kind for magic, kind in OTHER_FORMATS.items() if data.startswith(magic)]
    if kinds or suffix in NOT_TABLES:
        raise UserError(f"{path} is {[*kinds, f'a {suffix} file'][0]}. Give the data as {FORMATS}.")
    if suffix in (".parquet", ".pq", ".arrow") or data.startswith(binary.MAGIC):
        return _only(binary.read_columnar(data, path), path, table)
    text = content.decode(data, path, encoding)
    del data
    if re.match(r"\s*```", text) and text.rstrip().endswith("```"):
        raise UserError(f"{path} is wrapped in a Markdown code fence. Remove the two ``` lines.")
    if suffix in (".json", ".jsonl", ".ndjson") or json_rows.START.match(text):
        return json_rows.read_json(text, path, named, table)
    is_table = suffix in (".csv", ".tsv", ".tab")
    return _only(delimited.read_text(text, path, named, is_table), path, table)


def _only(rows: Rows, path: Path, table: str | None) -> Rows:
    if table is not None:
        raise UserError(f"{path} has no sheets or lists to choose from. Remove the key `table`.")
    return rows


def _archive(data: bytes, path: Path, named: Collection[str], table: str | None) -> Rows:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        limits.check(path, sum(member.file_size for member in archive.infolist()), "bytes")
        if any(name in inspect_logs.HEADERS for name in archive.namelist()):
            return _only(inspect_logs.read_eval(archive, path), path, table)
        if "xl/workbook.xml" not in archive.namelist():
            raise UserError(f"{path} is a zip archive, but no .xlsx. Give the data as {FORMATS}.")
        sheets = binary.read_sheets(archive, data, path, table)
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError) as error:
        raise binary.damaged(path, "workbook or log", error) from None
    if table is not None and table not in sheets:
        raise UserError(f"{path} has no sheet {table!r}. {nearest(table, sheets)}")
    grids = {name: grid for name, grid in sheets.items() if grid and table in (None, name)}
    headers = {name: delimited.find_header({"": grids[name]}, named, path) for name in grids}
    headed = {name: header for name, header in headers.items() if header}
    if len(headed) > 1:
        offers = " or ".join(f"`table: {name!r}`" for name in list(headed)[:8])
        raise UserError(f"{path} has texts on several sheets. Choose with {offers}.")
    for name, header in headed.items():
        records = list(enumerate(grids[name], 1))[header.place + 1 :]
        return delimited.to_rows(records, header, path, "row")
    raise delimited.no_header(path, next((grid[0] for grid in grids.values()), ""))
