"""Whether a model may think before it answers, and what a results folder keeps to in that.

Format 1 left thinking to the chat template and took the thoughts for the answer. A folder that it
began goes on that way until the config says otherwise, so that its samples and scores stay valid.
"""

import json
from pathlib import Path

import polars as pl

from aligned_probing import storage
from aligned_probing.compute.sizes import weights_file
from aligned_probing.models import thoughts
from aligned_probing.models.spec import ModelSpec
from aligned_probing.storage import Record
from aligned_probing.storage.decisions import Decisions

MARKS = [*thoughts.MARKS, *thoughts.MARKS.values()]


class Thinking:
    """Of one model in one results folder. `model` is the model's part of a recipe."""

    def __init__(
        self, decisions: Decisions, spec: ModelSpec, model: Record, asked: bool | None
    ) -> None:
        self.decisions, self.model = decisions, model
        wrote_thoughts = decisions.recall(_format1(model))
        unset = False if wrote_thoughts is None else None
        # The folder's texts hold, or may come to hold, thoughts that count as the answer.
        self.mixed = unset is None and (wrote_thoughts or _template_thinks(spec))
        asked = asked if asked is None else asked and spec.kind == "instruct"
        # As `ModelSpec.thinking`. Spelling out what has held anyway changes no recipe.
        self.value = asked if asked or (asked is False and self.mixed) else unset
        self.settings: Record = {} if self.value is unset else {"thinking": self.value}

    def key(self, spec: ModelSpec, in_job: bool) -> Record:
        """Its part of a key in the store: none, unless it changes what the model reads."""
        if self.value is None or spec.kind != "instruct":
            return {}
        parts = [self.model.get(part) for part in ("source", "revision", "adapter")]
        parts += filter(None, [self.model.get("tokenizer")])
        question = ["thinking changes the prompt", *parts, self.value]
        if in_job:
            self.decisions.settle(question, lambda: _changes_prompt(spec))
        return {"thinking": self.value} if self.decisions.recall(question) else {}


def note_format1(decisions: Decisions, path: Path, record: Record) -> None:
    """Remember that this file of format 1 began its model's part of the folder."""

    def wrote_thoughts() -> bool:
        return record["task"] == "generations" and has_marks(storage.read_table(path, ["text"]))

    decisions.settle(_format1(record["settings"]["model"]), wrote_thoughts)


def has_marks(samples: pl.DataFrame) -> bool:
    return samples["text"].str.contains_any(MARKS).any()


def _format1(model: Record) -> list[str]:
    return ["thoughts in format 1", model["source"]]


def _template_thinks(spec: ModelSpec) -> bool:
    """Planning has no tokenizer, so it goes by the template's words."""
    if spec.kind != "instruct":
        return False
    template = ""
    if path := weights_file(spec, "chat_template.jinja"):
        template = path.read_text(encoding="utf-8")
    elif path := weights_file(spec, "tokenizer_config.json"):
        template = str(json.loads(path.read_bytes()).get("chat_template"))
    return any(word in template for word in ("thinking", *MARKS))


def _changes_prompt(spec: ModelSpec) -> bool:
    from aligned_probing.models import loading
    from aligned_probing.models.chat import ChatFormat

    tokenizer = loading.load_tokenizer(spec)
    return any(
        ChatFormat(tokenizer, 0, system, spec.thinking).render([], "Hello")
        != ChatFormat(tokenizer, 0, system, None).render([], "Hello")
        for system in ("", None)
    )
