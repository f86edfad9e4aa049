"""Tells a file's format, and reads it as a table."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, content, delimited, json_rows, limits
from aligned_probing.prompts.raw_table import RawTable, Row
from aligned_probing.prompts.vocabulary import stem

log = logging.getLogger(__name__)

NOT_TABLES = (".yaml", ".yml", ".xml", ".html", ".htm", ".toml", ".py", ".tar", ".tgz")


def read_raw_table(path: Path, named: Collection[str]) -> RawTable:
    """`named` are the columns that the config names, which help to find a header."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    data = content.read_bytes(path)
    if suffix in (".parquet", ".pq") or data.startswith(b"PAR1\x15"):
        return RawTable(path, "row", enumerate(_parquet_rows(data, path), 1))
    text = content.decode(data, path)
    del data
    if suffix in NOT_TABLES:
        raise UserError(f"{path} is a {suffix} file. Give the data as {content.FORMATS}.")
    if suffix in (".json", ".jsonl", ".ndjson") or json_rows.START.match(text):
        return json_rows.read_json(text, path, named)
    lines = list(content.lines(text, path))
    header = delimited.find_header(lines, named, path)
    is_table = suffix in (".csv", ".tsv", ".tab")
    if header and (is_table or _heads_a_table(header, lines)):
        return delimited.read_delimited(lines, header, path)
    filled = [(number, line.rstrip("\r\n")) for number, line in enumerate(lines, 1) if line.strip()]
    if filled and (is_table or delimited.has_columns(lines)):
        raise UserError(
            f"{path} has no header that names a column of prompts; it starts with "
            f"{cells.show(filled[0][1])}. Call that column 'text', or name it with "
            "`columns: {text: COLUMN}`. Only a .txt file with nothing but a prompt on each line "
            "needs no header."
        )
    if filled and stem(filled[0][1]) in ("prompt", "prompts", "text"):
        log.info(f"{path}: {cells.show(filled[0][1])} is read as a header, not as a prompt.")
        del filled[0]
    return RawTable(path, "line", ((number, {"text": line}) for number, line in filled))


def _heads_a_table(header: delimited.Header, lines: list[str]) -> bool:
    """Spreadsheets also save tables as .txt, but one line of prose must not pass for a header."""
    below = [line for line in lines[header.index + 1 : header.index + 6] if line.strip()]
    return len(header.names) > 1 and (
        header.known > 1 or (not header.padded and all(header.separator in x for x in below))
    )


def _parquet_rows(data: bytes, path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        about = file.metadata
        limits.check(path, about.num_rows, "rows")
        limits.check(path, about.num_columns, "columns")
        groups = map(about.row_group, range(about.num_row_groups))
        limits.check(path, sum(group.total_byte_size for group in groups), "bytes")
        if len(set(file.schema_arrow.names)) < len(file.schema_arrow.names):
            raise UserError(f"{path} has two columns of the same name. Rename one.")
        size, batches = 0, []
        for batch in file.iter_batches(batch_size=256, use_threads=False):
            # Repeated values unpack to more than the metadata says.
            for column in batch.columns:
                is_coded = pa.types.is_dictionary(column.type)
                size += (column.dictionary_decode() if is_coded else column).nbytes
            limits.check(path, size, "bytes")
            batches.append(batch)
        for batch in batches:
            yield from batch.to_pylist(maps_as_pydicts="strict")
    except UserError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path} is not a whole Parquet file ({cause}). Save it again.") from None
