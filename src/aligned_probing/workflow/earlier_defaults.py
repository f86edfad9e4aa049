"""Notes which defaults a results folder began with, if it is older than its memory of them."""

import os
from collections.abc import Iterator
from pathlib import Path

from aligned_probing.config import defaults
from aligned_probing.storage import Record
from aligned_probing.storage.decisions import Decisions
from aligned_probing.storage.paths import Paths
from aligned_probing.storage.store import Store
from aligned_probing.workflow.adoption import readable_records

FILES = ("generations/**/shard-*.parquet", "states/**/input/shard-*.safetensors")
LENGTH = 20


def note(paths: Paths) -> None:
    """It must come before the study is made, which reads that memory."""
    decisions = Decisions(paths.decisions())
    if decisions.recall(defaults.KEPT) or not os.access(paths.root, os.W_OK):
        return
    found = list(_runs(paths))
    for name, settings, facts in found:
        model, names = settings["model"], (name, facts.get("source", name))
        if settings.get(defaults.LENGTH) == LENGTH:
            defaults.remember(decisions, defaults.LENGTH, LENGTH, model["kind"], names)
        # An empty system turn is the one that a key does not mention.
        if model["kind"] == "instruct" and not model["template"] and "system" not in model:
            defaults.remember(decisions, defaults.SYSTEM, "", model["kind"], names)
    decisions.settle(defaults.KEPT, lambda: bool(found) or None)


def _runs(paths: Paths) -> Iterator[tuple[str, Record, Record]]:
    """A model's name, settings and provenance, for each file that it made."""
    for record in readable_records(Path(paths.root), FILES).values():
        yield record["arguments"]["model"], record["settings"], record["facts"]
    # A job that was killed has left rows and no file.
    for entry in Store(paths.store()).entries():
        if entry.folder.parent.name == "samples" and (first := next(entry.records(), None)):
            yield first["label"], first["key"], first["facts"]
