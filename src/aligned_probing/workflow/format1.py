"""What must be inferred for files of the first release, whose records say less than today's."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

from aligned_probing.compute.model import PARTS
from aligned_probing.config.catalogue import local_base
from aligned_probing.config.study import Study
from aligned_probing.evidence.results import MODEL_KEYS
from aligned_probing.storage import Record

FOLDER_MARKS = ["format 1 fingerprints"]  # a question to the folder's decisions
COPY_SECONDS = 60  # a copy made on the same day shuffles its files' times by about so much


def is_format1(record: Record) -> bool:
    return "made_from" not in record


def superseded(file: Path | str, record: Record, source: Path | str, of_source: Record) -> bool:
    """Whether the input `source` was made again, with the same recipe, after this file."""
    if not is_format1(of_source) or of_source["date"] > record["date"]:
        return True
    if record["arguments"].get("model", 0) == of_source["arguments"].get("model"):
        pairs = ([each["facts"].get(key) for each in (record, of_source)] for key in MODEL_KEYS)
        if any(all(pair) and pair[0] != pair[1] for pair in pairs):
            return True
    if not (os.path.exists(file) and os.path.exists(source)):
        return False
    # Times count only while they are still those of the writing.
    made, remade = os.path.getmtime(file), os.path.getmtime(source)
    days = [datetime.fromtimestamp(time, UTC).date().isoformat() for time in (made, remade)]
    return days == [record["date"], of_source["date"]] and remade > made + COPY_SECONDS


def keep_fingerprints(study: Study, records: list[Record]) -> None:
    """Format 1 hashed a model's README too. Its recipes must stay, or all would run again."""
    old = [record["settings"] for record in records if is_format1(record)]
    marks = {each.get("model", {}).get(part) for each in old for part in PARTS}
    marks |= {mark for each in old for mark in each.get("scorer", {}).get("files", [])}
    # A later config may name the folder, when the files that had its hash are long gone.
    marks = study.decisions.settle(FOLDER_MARKS, lambda: sorted(filter(None, marks)) or None)
    models = map(study.model, study.all_models())
    parts = [part for m in models for part in (m.source, m.adapter, local_base(m.source)) if part]
    for folder in {*map(Path, parts), *study.config.scorer.local_files()} if marks else ():
        if folder.is_dir() and (pair := study.fingerprints.keep_whole(folder, marks)):
            _copy_entries(study, *pair)


def _copy_entries(study: Study, whole: str, essential: str) -> None:
    """Rows that were taken in before their folder was known lie under the hash of all its files."""
    for entry in study.store.entries():
        if (first := next(entry.records(), None)) and whole in (key := json.dumps(first["key"])):
            right = json.loads(key.replace(whole, essential))
            twin = study.store.entry(entry.folder.parent.name, right, first["label"])
            for chunk in entry.find():
                twin.add(chunk.rows, chunk.provenance, chunk.id)
