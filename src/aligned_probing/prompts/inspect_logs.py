"""The logs of Inspect, the UK AI Security Institute's framework for evaluations."""

import copy
import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from aligned_probing.base.conversations import role_of
from aligned_probing.base.errors import UserError
from aligned_probing.prompts.raw_table import Row, Rows

HEADERS = ("header.json", "_journal/start.json")
SAMPLE_KEYS = {"id", "epoch", "input", "target", "messages", "output"}
COLUMNS = {"text": "messages", "generation": "output", "tools": "tools"}
GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}  # correct, partly, incorrect, gave no answer
ZSTANDARD = 93


def read_eval(archive: ZipFile, path: Path) -> Rows:
    # Of two members with one name, the last counts.
    members = {m.filename: m for m in archive.infolist() if m.filename.startswith("samples/")}
    if any(name.count("/") > 1 and name.endswith("/sample.json") for name in members):
        raise UserError(f"{path} has a folder for each sample. Convert it to Inspect's .json.")
    samples = (json.loads(_unpacked(archive, m)) for m in members.values() if not m.is_dir())
    rows = [_checked(sample, path) for sample in samples]
    # Samples are written as they finish.
    rows.sort(key=lambda row: (str(row["id"]).zfill(20), str(row["sample"]).zfill(20)))
    return Rows("sample", list(enumerate(rows, 1)), from_inspect=True)


def _unpacked(archive: ZipFile, member: ZipInfo) -> bytes:
    """Python's `zipfile` knows Zstandard only from 3.14, and then only in a single frame."""
    import pyarrow as pa

    if member.compress_type != ZSTANDARD:
        return archive.read(member)
    packed = copy.copy(member)
    packed.compress_type, packed.file_size = ZIP_STORED, member.compress_size
    del packed.CRC
    data = pa.CompressedInputStream(pa.BufferReader(archive.read(packed)), "zstd")
    if zlib.crc32(found := data.read(member.file_size)) != member.CRC:
        raise BadZipFile(f"the checksum of {member.filename} is wrong")
    return found


def as_rows(rows: Rows, path: Path) -> Rows:
    """Samples become rows like those of any other log. Other rows stay as they are."""
    if not rows.numbered or not rows.numbered[0][1].keys() >= SAMPLE_KEYS:
        return rows
    numbered = [(number, _checked(sample, path)) for number, sample in rows.numbered]
    return Rows(rows.unit, numbered, from_inspect=True)


def _checked(sample: Any, path: Path) -> Row:
    try:
        return _row(sample)
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{path}: {sample!r:.60} is no sample of Inspect's. Mend it.") from None


def _row(sample: Row) -> Row:
    """The model's last reply as `output`, with all that it had read by then as `messages`."""
    calls = [event for event in sample.get("events") or () if event.get("event") == "model"]
    messages, output = sample["messages"] or [], sample["output"] or {}
    choices = output.get("choices") or []
    replies = [place for place, each in enumerate(messages) if role_of(each) == "assistant"]
    if replies and (
        role_of(messages[-1]) == "assistant" or (choices and role_of(messages[-1]) == "tool")
    ):
        messages = messages[: replies[-1]]
    # The call that gave this reply says which tools were offered. A grader's calls are events too.
    own = [call for call in calls if _reply_id(call.get("output")) == _reply_id(output)] or [{}]
    keys = ("name", "description", "parameters")
    tools = [{key: tool[key] for key in keys if key in tool} for tool in own[0].get("tools") or ()]
    is_valid = not (sample.get("error") or sample.get("invalidation"))
    scores = {
        name: s["value"] for name, s in (sample.get("scores") or {}).items() if s and is_valid
    }
    row = {
        **{key: sample.get(key) for key in ("id", "input", "target", "choices", "metadata")},
        "sample": sample["epoch"],
        "messages": messages or sample["input"],
        "tools": [{"type": "function", "function": tool} for tool in tools],
        "output": {"choices": choices[:1] if is_valid else []},
        "scores": {name: {"value": _graded(value)} for name, value in scores.items()},
    }
    return _attached(row, sample["attachments"]) if sample.get("attachments") else row


def _reply_id(output: Row | None) -> str | None:
    return next((each["message"].get("id") for each in (output or {}).get("choices") or ()), None)


def _graded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _graded(item) for key, item in value.items()}
    return GRADES.get(value, value) if isinstance(value, str) else value


def _attached(value: Any, attachments: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _attached(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_attached(item, attachments) for item in value]
    is_link = isinstance(value, str) and value.startswith("attachment://")
    return attachments.get(value.removeprefix("attachment://"), value) if is_link else value
