"""From a path to its bytes, its text and its lines."""

import gzip
import io
import json
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from aligned_probing.errors import UserError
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
# Control bytes, a UTF-8 letter beside the broken one, or whole words of another script.
NOT_WESTERN = re.compile(
    rb"[\x00-\x08]|[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}|[\x80-\xff]{4}|[\xc0-\xff]{3}"
)


def read_bytes(path: Path) -> bytes:
    """The file's bytes, gunzipped where need be."""
    try:
        limits.check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            data = bytearray()
            while chunk := stream.read(2**22):
                data += chunk
                limits.check_size(path, len(data))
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
    """Unicode in any of its encodings, or else Windows-1252.

    A statistical detector is no help: on mostly ASCII text it often picks another code page.
    """
    for magic, kind in OTHER_FORMATS.items():
        if data.startswith(magic):
            raise UserError(f"{path} is {kind}. Give the data as {FORMATS}.")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        text = data.decode("cp1252", errors="replace")
        if encoding != "utf-8" or "\ufffd" in text or NOT_WESTERN.search(data):
            raise UserError(
                f"{path}, line {line}: the text is damaged, or its encoding is not UTF-8, UTF-16 "
                f"or Windows-1252. Save it as {FORMATS} in UTF-8."
            ) from None
        log.warning(
            f"{path} is not UTF-8, so it is read as Windows-1252: line {line} then has "
            f"{text[max(error.start - 15, 0) : error.start + 15]!r}. "
            "If that is wrong, save the file as UTF-8."
        )
    if "\0" * 64 in text or text.count("\0", 0, 4096) > 256:
        raise UserError(f"{path} holds binary data or is damaged. Give the data as {FORMATS}.")
    if re.match(r"\s*```", text) and text.rstrip().endswith("```"):
        raise UserError(f"{path} is wrapped in a Markdown code fence. Remove the two ``` lines.")
    limits.check_rows(path, max(text.count("\n"), text.count("\r")) - 1)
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
