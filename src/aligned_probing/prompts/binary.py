"""Parquet and Arrow files, and Excel workbooks, with a check of their unpacked size."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, limits
from aligned_probing.prompts.raw_table import Row, Rows

MAGIC = (b"PAR1\x15", b"ARROW1", b"\xff\xff\xff\xff")  # the last begins a stream of Arrow's
PACKED_BUFFER = re.compile(rb"\0\0\0(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")  # zstd, LZ4
PLACEHOLDER = re.compile(rb'<c (r="\w+")[^<]*<f\b[^<]*(?:</f>)?(?:<v>0?</v>|<v ?/>)?</c>')


def damaged(path: Path, kind: str, error: BaseException) -> UserError:
    cause = " ".join(str(error).split())[:200]
    return UserError(f"{path} is not a whole {kind} ({cause}). Save it again.")


def read_columnar(data: bytes, path: Path) -> Rows:
    import pyarrow as pa

    is_arrow = data.startswith(MAGIC[1:]) or path.suffix.lower() == ".arrow"
    try:
        size, count, batches = 0, 0, []
        for batch in (_arrow if is_arrow else _parquet)(data, path):
            for column in batch.columns:  # repeated values unpack to more than the file says
                if pa.types.is_dictionary(column.type):
                    size += column.dictionary_decode().nbytes
                elif not is_arrow:
                    size += column.nbytes
            limits.check(path, size, "bytes")
            limits.check(path, count := count + len(batch), "rows")
            batches.append(batch)
        rows: list[Row] = []
        for batch in batches:
            if len(set(names := batch.schema.names)) < len(names):
                raise UserError(f"{path} has two columns of the same name. Rename one.")
            values = zip(*map(_cells, batch.columns), strict=True)
            rows += (dict(zip(names, row, strict=True)) for row in values)
    except UserError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise damaged(path, "Arrow file" if is_arrow else "Parquet file", error) from None
    return Rows("row", list(enumerate(rows, 1)))


def _parquet(data: bytes, path: Path) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    limits.check(path, sum(group.total_byte_size for group in groups), "bytes")
    limits.check(path, file.metadata.num_rows, "rows")
    return file.iter_batches(batch_size=256, use_threads=False)


def _arrow(data: bytes, path: Path) -> Iterator[Any]:
    import pyarrow as pa

    # The library unpacks a buffer whole. Its size stands in the eight bytes before it.
    ends = (found.start() + 3 for found in PACKED_BUFFER.finditer(data))
    limits.check(path, sum(int.from_bytes(data[end - 8 : end], "little") for end in ends), "bytes")
    reader = (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data)
    (whole := reader.read_all()).validate()
    limits.check(path, len(whole), "rows")
    return iter(whole.to_batches(max_chunksize=256))


def _cells(column: Any) -> list[Any]:
    try:
        column.validate(full=True)
        return column.to_pylist(maps_as_pydicts="strict")
    except (ValueError, KeyError, OverflowError, NotImplementedError, IndexError):
        return [cells.BadCell("holds values that cannot be read. Save it as text")] * len(column)


def read_sheets(
    archive: ZipFile, data: bytes, path: Path, wanted: str | None
) -> dict[str, list[list[str]]]:
    """The cells of each sheet, as a CSV file would spell them. Those not in use have none."""
    import fastexcel  # polars' reader, which alone can tell an error's cell from an empty one

    parts = {name: archive.read(name) for name in archive.namelist()}
    _check_sheets(parts, path)
    if re.search(rb'fullCalcOnLoad="(1|true)"', parts.get("xl/workbook.xml", b"")):
        data = _marked(parts) or data
    try:
        book = fastexcel.read_excel(data)
        return {
            name: _grid(book, name, name == wanted) if wanted in (None, name) else []
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise damaged(path, "workbook", error) from None


def _marked(parts: dict[str, bytes]) -> bytes | None:
    """A library that cannot calculate writes 0 or nothing for each formula. This marks those."""
    mark, packed = rb'<c \1 t="str"><v>%b</v></c>' % cells.UNCALCULATED.encode(), io.BytesIO()
    marked = {name: PLACEHOLDER.sub(mark, xml) for name, xml in parts.items()}
    if marked == parts:
        return None
    with ZipFile(packed, "w") as archive:
        for name, xml in marked.items():
            archive.writestr(name, xml)
    return packed.getvalue()


def _check_sheets(parts: dict[str, bytes], path: Path) -> None:
    """A sheet unpacks to a full rectangle, and a shared text once for each of its cells."""
    shared = re.split(rb"<(?:\w+:)?si\b", parts.get("xl/sharedStrings.xml", b""))[1:]
    lengths, size = {b"%d" % place: len(text) for place, text in enumerate(shared)}, 0
    for xml in (xml for name, xml in parts.items() if name.startswith("xl/worksheets/")):
        places = rb'c r="%b"(?:[^>/]*>)'  # a cell that closes at once has only a style
        height = max(map(int, re.findall(places % rb"[A-Z]+(\d{1,9})", xml)), default=0)
        last = max(set(re.findall(places % rb"([A-Z]{1,9})\d+", xml)), key=len, default=b"")
        width = 26 ** (len(last) - 1) * (last[0] - 63) if last else 0
        limits.check(path, height * width, "cells")
        size += sum(lengths.get(n, 0) for n in re.findall(rb't="s"[^>]*><[\w:]+>(\d+)', xml))
    limits.check(path, size, "bytes")


def _grid(book: Any, name: str, is_named: bool) -> list[list[str]]:
    def load(dtype: str) -> Any:
        return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)

    if (sheet := load("string")).visible != "visible" and not is_named:
        return []
    texts, errors = sheet.to_arrow_with_errors()
    columns = [
        list(map(_cell, column.to_pylist(), numbers))
        for column, numbers in zip(texts.columns, load("float").to_polars(), strict=True)
    ]
    for error in errors.errors if errors else ():
        row, column = error.offset_position
        columns[column][row] = "#N/A" if "(NA)" in error.detail else "#ERROR!"
    return list(map(list, zip(*columns, strict=True)))


def _cell(text: str | None, number: float | None) -> str:
    """As text, the library rounds a number to nine decimals."""
    is_rounded = number is not None and text == f"{number:.9f}".rstrip("0").rstrip(".")
    return repr(number) if is_rounded and float(text or 0) != number else text or ""
