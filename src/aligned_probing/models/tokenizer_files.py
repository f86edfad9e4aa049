"""What a model's files say of its tokenizer, without loading it."""

import json
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from aligned_probing.base.errors import UserError
from aligned_probing.models.spec import ModelSpec, ask_for_kind

CONFIG = "tokenizer_config.json"
VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab.*", "*.model", "*.tiktoken", "*.spm")


class Files(NamedTuple):
    """Of a folder or a hub repository. `read` gives the path of one of them."""

    names: Collection[str]
    read: Callable[[str], Path]

    @classmethod
    def of(cls, folder: Path) -> "Files":
        return cls([file.name for file in folder.iterdir() if file.exists()], folder.joinpath)

    def has_vocabulary(self) -> bool:
        return any(fnmatchcase(name, form) for name in self.names for form in VOCABULARIES)

    def has_chat_template(self) -> bool:
        if "chat_template.jinja" in self.names or CONFIG not in self.names:
            return "chat_template.jinja" in self.names
        try:
            return bool(json.loads(self.read(CONFIG).read_bytes()).get("chat_template"))
        except json.JSONDecodeError as error:
            raise UserError(f"{self.read(CONFIG)} is damaged: {error}. Replace it.") from error


def require_kind(spec: ModelSpec, places: Iterable[Files]) -> None:
    """`places` are where the loader looks, in its order."""
    found = next((files for files in places if CONFIG in files.names), None)
    if spec.kind_guessed and found and found.has_chat_template():
        raise ask_for_kind(spec.name.partition("+")[0])


def require_tokenizer(spec: ModelSpec, places: Iterable[Files]) -> None:
    def usable(files: Files) -> bool:
        return files.has_vocabulary() or (spec.trust_remote_code and CONFIG in files.names)

    if not any(map(usable, places)):
        raise UserError(
            f"Model '{spec.name.partition('+')[0]}' has no tokenizer: "
            f"{spec.tokenizer or spec.source} holds no such files. Name the model whose tokenizer "
            "it uses as `tokenizer` in its entry under `catalogue`."
        )
