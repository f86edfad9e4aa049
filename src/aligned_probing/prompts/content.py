"""From a path to its bytes, its text and its lines."""

import gzip
import io
import logging
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import limits

log = logging.getLogger(__name__)

FORMATS = "JSONL, JSON, CSV, TSV, Parquet or plain lines"
OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY": "a bzip2 archive",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
    b"version https://git-lfs": "a Git LFS pointer in place of the data",
}
# By preference. The first two need a BOM.
ENCODINGS = "utf_32 utf_16 utf_8 cp1252 utf_16_le utf_16_be utf_32_le utf_32_be".split()  # noqa: SIM905


def read_bytes(path: Path) -> bytes:
    """The file's bytes, gunzipped where need be."""
    try:
        limits.check(path, path.stat().st_size, "bytes")
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            data = bytearray()
            while chunk := stream.read(2**22):
                data += chunk
                limits.check(path, len(data), "bytes")
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Check the path.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise UserError(
            f"{path} cannot be read ({error.strerror}). Name a readable file."
        ) from None
    return bytes(data)


def decode(data: bytes, path: Path) -> str:
    """Unicode in any of its encodings, or else Windows-1252."""
    for magic, kind in OTHER_FORMATS.items():
        if data.startswith(magic):
            raise UserError(f"{path} is {kind}. Give the data as {FORMATS}.")
    # Prompts may look like noise, so the library's ranking only counts where zeros hint at UTF-16.
    readings = charset_normalizer.from_bytes(data, threshold=math.inf, cp_isolation=ENCODINGS)
    preferred = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    best = readings.best() if b"\0" in data else preferred
    text = str(best).removeprefix("\ufeff")
    if not best or "\0" * 64 in text or text.count("\0", 0, 4096) > min(len(text) / 4, 256):
        raise UserError(f"{path} is binary or damaged. Save it as {FORMATS} in UTF-8.")
    if best.encoding != "utf_8" and not best.bom and (odd := re.search(r"[^\0-\x7f]", text)):
        name = best.encoding.replace("cp", "Windows-").replace("utf_", "UTF-")
        shown = text[max(odd.start() - 15, 0) : odd.end() + 15]
        log.warning(f"{path} is read as {name}, giving {shown!r}. If wrong, save it as UTF-8.")
    if re.match(r"\s*```", text) and text.rstrip().endswith("```"):
        raise UserError(f"{path} is wrapped in a Markdown code fence. Remove the two ``` lines.")
    limits.check(path, max(text.count("\n"), text.count("\r")) - 1, "rows")
    return text


def lines(text: str, path: Path) -> Iterator[str]:
    """The lines with their ends. Unlike `splitlines`, only CR and LF end one."""
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        if len(line) > limits.LINE_CHARACTERS:
            raise line_too_long(path, number)
        yield line


def line_too_long(path: Path, number: int) -> UserError:
    return UserError(
        f"{path}, line {number} is longer than the limit of {limits.LINE_CHARACTERS:,} "
        "characters. Put one row on each line."
    )
