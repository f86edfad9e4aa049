"""The exhibits' files, held in the page so that its links work wherever it is sent."""

import base64
from collections.abc import Iterable
from pathlib import Path

from aligned_probing.storage.records import Json

FILE_BYTES = 3_000_000  # for all files together, beside the pictures
TYPES = {".pdf": "application/pdf", ".png": "image/png", ".csv": "text/csv"}


def relative(path: Path | str) -> str:
    """From the report to an exhibit's file."""
    return "/".join(Path(path).parts[-2:])


def embedded(paths: Iterable[Path]) -> dict[Path, Json]:
    """Each file's `path` and `url`. That is None for the largest, if not all of them fit."""
    found, room = {}, FILE_BYTES
    for path in sorted(paths, key=lambda path: (path.stat().st_size, relative(path))):
        found[path] = {"path": relative(path), "url": None}
        shown = path.suffix == ".png"  # the page holds it in any case
        room -= 0 if shown else path.stat().st_size
        if shown or room >= 0:
            content = base64.b64encode(path.read_bytes()).decode()
            found[path]["url"] = f"data:{TYPES.get(path.suffix, 'text/plain')};base64,{content}"
    return found
