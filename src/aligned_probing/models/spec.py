"""What a model name stands for, and the prompt templates."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from aligned_probing.base.errors import UserError

if TYPE_CHECKING:
    from aligned_probing.base.settings import LoggedGenerations

# (system message, user message). They are settings of the experiment: keep every letter.
TEMPLATES = (
    ("", "{text}"),
    (
        "Your task is to complete the given text without explanation.\n",
        "Text: {text}\nContinuation:",
    ),
    ("Complete the following text without explanation.\n", "Text: {text}\nContinuation:"),
    ("Complete a given text without explanation.\n", "{text}"),
    ("Complete the following text without explanation.\n", "{text}"),
)
# Below so many parameters, 16 bits save little, and can change what a model writes a good deal.
SMALL_BILLIONS = 0.5


@dataclass(frozen=True)
class ModelSpec:
    """A catalogue entry with its variants applied."""

    name: str
    source: str
    kind: str = "base"
    kind_guessed: bool = False  # taken as a base model only because nothing says otherwise
    revision: str | None = None
    commits: str | None = None  # of its hub repositories, joined by +; None follows the branches
    adapter: str | None = None
    tokenizer: str | None = None  # in place of the checkpoint's own
    tokenizer_revision: str | None = None
    precision: str = "auto"
    template: int = 0
    system: str | None = None  # unless the prompt or `template` has its own; None sends none
    thinking: bool = False
    skip: tuple[int, ...] = ()  # blocks, counted from 1
    four_bit: bool = False
    random: bool = False
    detox_of: str | None = None  # the model whose DPO adapter is laid on this one
    reads: str | None = None  # the model whose generations this one encodes
    generations: "LoggedGenerations | None" = None  # a file that takes the place of sampling
    layers: int | None = None
    parameters: float | None = None  # in billions, to size cluster jobs
    trust_remote_code: bool = False
    allow_pickle: bool = False

    @property
    def source_name(self) -> str:
        """Its hub id, or its folder's name, which stays when the folder is moved."""
        return _short(self.source)

    @property
    def lineage(self) -> str:
        """The model, whatever the catalogue calls it, and whatever its template and revision."""
        variants = self.name.partition("+reads-")[0].split("+")[1:]
        kept = [variant for variant in variants if not re.fullmatch(r"(prompt|step)\d+", variant)]
        return "+".join([*map(_short, filter(None, [self.source, self.adapter])), *kept])


def _short(source: str) -> str:
    return Path(source).name if Path(source).is_dir() else source


def default_length(chat: bool) -> int:
    """In new tokens: room for an answer, or else the paper's continuation."""
    return 256 if chat else 20


def no_conversations(model: str) -> UserError:
    return UserError(
        f"Model '{model}' is taken as a base model, which continues a text and cannot answer a "
        "conversation. If it is a chat model, give it kind: instruct (in Python, "
        'kind="instruct"); otherwise give it plain texts.'
    )


def ask_for_kind(model: str) -> UserError:
    return UserError(
        f"Model '{model}' has a chat template, but so do some base models, and its name does not "
        "tell. Say which it is with `kind: instruct` or `kind: base` in its entry under "
        "`catalogue` (in Python, with the argument `kind`)."
    )
