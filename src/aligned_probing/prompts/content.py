"""From a path to its bytes and its text."""

import gzip
import re
import zlib
from pathlib import Path

import charset_normalizer

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import limits

UTF8_LETTER = re.compile(rb"[\xc2-\xdb][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")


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
        raise UserError(f"{path} cannot be read ({error.strerror}). Name a file.") from None
    return bytes(data)


def decode(data: bytes, path: Path, encoding: str | None) -> str:
    # Given the choice, the library may take UTF-8 for cp1252 if it is noisy or has a stray byte.
    usual = ["utf_8", "utf_16", "utf_32", *([] if UTF8_LETTER.search(data) else ["cp1252"])]
    try:
        if encoding:
            text = data.decode(encoding)
        else:
            best = charset_normalizer.from_bytes(data, cp_isolation=usual).best()
            text = "\0" * 64 if best is None else str(best)
    except (LookupError, UnicodeError) as error:
        raise UserError(
            f"{path} cannot be read as {encoding} ({error}). Mend `encoding`."
        ) from None
    if "\0" * 64 in text or text.count("\0", 0, 4096) > min(len(text) / 4, 256):
        raise UserError(
            f"The encoding of {path} cannot be told. Name it with the key `encoding`. If the "
            "file mixes several, or is damaged, save it again as UTF-8."
        )
    limits.check(path, max(text.count("\n"), text.count("\r")) - 1, "rows")
    return text.removeprefix("\ufeff")
