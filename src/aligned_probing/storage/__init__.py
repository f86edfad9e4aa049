"""Files that are whole or absent, and that say what made them.

A *record* is a JSON object stored inside each Parquet and safetensors file. A file without
one is foreign, and is never read as data.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aligned_probing.base import __version__
from aligned_probing.base.errors import UserError
from aligned_probing.storage.records import FileRecord

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

FORMAT = 2
KEY = "aligned_probing"


class DamagedFile(UserError):
    """One of our files that cannot be read any more."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause}). Delete it and run again.")
        self.path = path


class ForeignFile(UserError):
    """Someone else's file where one of ours belongs. It is neither read nor overwritten."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was not written by aligned-probing. Move it away and run again.")


class NotUpgraded(UserError):
    def __init__(self, path: Path | str) -> None:
        super().__init__(
            f"{path} is in an earlier format, and came here after the upgrade. To have it upgraded "
            "too, see that it can be written, delete records/format in the results folder, and "
            "run again."
        )


@contextmanager
def atomic(path: Path | str) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if all goes well."""
    path = Path(path)
    # A folder for each target, so that the next writer clears all that a killed one left.
    folder = path.with_name(f".partial-{path.name}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{uuid.uuid4().hex[:12]}{path.suffix}"
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_text(text: str, path: Path | str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def digest(value: Any) -> str:
    """A short hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def stamp(record: Mapping[str, Any]) -> str:
    """The record as JSON, with the format version, the package version, the date and a checksum."""
    today = datetime.now(UTC).date().isoformat()
    text = json.dumps({"format": FORMAT, "package": __version__, "date": today, **record})
    return f'{text[:-1]}, "crc": {zlib.crc32(text.encode())}}}'


def unstamp(text: str | bytes) -> Any:
    """The record in the text of `stamp`. Raises `ValueError` if a byte of it has changed."""
    record = json.loads(text)
    if record.pop("crc", None) != zlib.crc32(json.dumps(record).encode()):
        raise ValueError("the checksum of its record is wrong")
    return record


def require_known_format(record: Any, path: Path) -> Any:
    if record["format"] > FORMAT:
        raise UserError(
            f"{path} was written by aligned-probing {record['package']}, in a newer format. "
            "Upgrade the package."
        )
    return record


def write_table(table: pl.DataFrame, path: Path | str, record: Mapping[str, Any]) -> None:
    import pyarrow.parquet as pq

    record = {**record, "content": list(map(_checksum, table))}
    stamped = table.to_arrow().replace_schema_metadata({KEY: stamp(record)})
    with atomic(path) as partial:
        pq.write_table(stamped, partial, compression="zstd", write_page_checksum=True)


def read_table(path: Path | str, columns: list[str] | None = None) -> pl.DataFrame:
    import polars as pl
    import pyarrow.parquet as pq

    record = read_record(path)
    with _reading(Path(path)), pq.ParquetFile(path, page_checksum_verification=True) as file:
        table = pl.DataFrame(file.read(columns))
        sums = dict(zip(file.schema_arrow.names, record["content"], strict=True))
        if any(sums[column.name] != _checksum(column) for column in table):
            raise ValueError("the checksum of a column is wrong")
        return table


def _checksum(column: pl.Series) -> int:
    """Of a column's name and values. Parquet's own checksums leave out each page's header."""
    import polars as pl

    known, nulls = column, bytes(len(column))
    if column.has_nulls():  # each call into polars costs more than a small column's checksum
        known, nulls = column.drop_nulls(), column.is_null().to_numpy().tobytes()
    parts = [column.name.encode(), nulls]
    if known.dtype == pl.List:
        lengths = known.list.len().cast(pl.Int64)
        parts += [
            lengths.to_numpy().tobytes(),
            b"%d" % _checksum(known.filter(lengths > 0).explode()),
        ]
    elif known.dtype.is_numeric():
        parts.append(known.to_numpy().tobytes())
    else:
        texts = known if known.dtype == pl.String else known.cast(pl.String)
        parts.append("\0".join(texts.to_list()).encode())
    return zlib.crc32(b"".join(parts))


def write_arrays(
    arrays: Mapping[str, np.ndarray], path: Path | str, record: Mapping[str, Any]
) -> None:
    import numpy as np
    from safetensors.numpy import save_file

    dense = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    sums = array_checksums(dense)
    with atomic(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        save_file(dense, partial, metadata={KEY: stamp({**record, "checksums": sums})})
        partial.chmod(mode)  # safetensors ignores the umask, which shuts a user's group out


def array_checksums(arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    return {name: zlib.crc32(array.ravel().data) for name, array in arrays.items()}


def read_array(path: Path | str, name: str) -> np.ndarray:
    """One array of a safetensors file; the others stay on disk."""
    from safetensors import safe_open

    record = read_record(path)
    with _reading(Path(path)), safe_open(path, framework="numpy") as file:
        array = file.get_tensor(name)
        if zlib.crc32(array.reshape(-1).data) != record["checksums"][name]:
            raise ValueError(f"the checksum of {name} is wrong")
        return array


def read_record(path: Path | str) -> FileRecord:
    """What made a Parquet or safetensors file, read from its header alone."""
    path = Path(path)
    with _reading(path):
        if path.suffix != ".parquet":
            from safetensors import safe_open

            with safe_open(path, framework="numpy") as file:
                text = (file.metadata() or {}).get(KEY)
        else:
            import pyarrow.parquet as pq

            text = (pq.read_schema(path).metadata or {}).get(KEY.encode())
        record = unstamp(text) if text else None
    if record is None:
        raise ForeignFile(path)
    return require_known_format(record, path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise UserError(f"{path} does not exist. Request it from the workflow first.")
    try:
        yield
    except Exception as error:  # the Rust and C++ readers share no narrower base class
        if isinstance(error, MemoryError | PermissionError) or getattr(error, "errno", None):
            raise  # the system's trouble, which may pass
        raise DamagedFile(path, error) from error
