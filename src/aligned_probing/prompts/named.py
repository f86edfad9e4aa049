"""The setting `columns`: what its keys mean, and which columns its values name."""

from collections.abc import Mapping, Sequence
from typing import Literal

from aligned_probing.base import conversations, names
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.prompts.raw_table import Column, RawTable
from aligned_probing.prompts.vocabulary import LOGGED_NAMES, TEXT_NAMES, name_parts, score_key, stem

Owner = Literal["prompt", "continuation", "generation"]
OWNERS: tuple[Owner, ...] = ("prompt", "continuation", "generation")
TEXT_KEYS = ("text", "continuation", "generation")
PROMPT_KEYS = ("text", "system", "tools")
Columns = Mapping[str, str | Sequence[str]]


def config_key(owner: Owner, attribute: str | None = None) -> str:
    """The key under `columns` that names an owner's text, or one of its scores."""
    if owner == "prompt":
        return attribute or "text"
    return f"{owner}.{attribute}" if attribute else owner


def attribute_of(key: str) -> str | None:
    if key in (*TEXT_KEYS, *PROMPT_KEYS, *(f"generation.{name}" for name in LOGGED_NAMES)):
        return None
    return key.removeprefix("continuation.").removeprefix("generation.")


def names_in(value: str | Sequence[str] | None) -> list[str]:
    return [name for name in ([value] if isinstance(value, str) else value or []) if name]


def look_up_all(table: RawTable, columns: Columns) -> dict[str, list[list[Column]]]:
    """For each key, the parts to be joined. A part is the columns that go by one name."""
    found = {}
    for key, value in columns.items():
        attribute, parts = attribute_of(key), names_in(value)
        if attribute in (*names.RESERVED, *TEXT_NAMES):
            raise UserError(
                f"`columns` cannot have the key {key!r}. Use 'text' for the prompt, "
                "'continuation', 'generation', or an attribute's name."
            )
        if key not in TEXT_KEYS and len(parts) > 1:
            raise UserError(f"`columns` gives a list for the score {key!r}. Give one column.")
        purpose = f"`columns` gives for {key!r}"
        found[key] = [look_up(table, name, purpose, is_score=bool(attribute)) for name in parts]
    return found


def look_up(table: RawTable, name: str, purpose: str, is_score: bool = False) -> list[Column]:
    """The columns of this name, and the text, reply or score inside an object of this name."""
    name = name.removesuffix(".*")
    columns, parts = table.columns, name_parts(name)
    found = [column for column in columns if column.name == name.strip()]
    found = found or [column for column in columns if parts and name_parts(column.name) == parts]
    below = [column for column in columns if column.name.startswith(f"{name}.")]
    if is_score:
        found += [c for c in below if score_key(c.name, name) == score_key(name, name)]
    else:
        found += [c for c in below if stem(c.name) == stem(name) or c in table.replies]
    paths = [name] if is_score else [name, f"{name}.message", f"{name}.text", f"{name}.content"]
    found = found or list(filter(None, map(table.follow, paths)))[:1]
    if not found:
        hint = nearest(name, [" ".join(column.name.split()) for column in (below or columns)[:50]])
        raise UserError(f"{table.path} has no column {name!r}, which {purpose}. {hint}")
    # A message's content stands for the message, which may hold a refusal or thoughts instead.
    last = Column(found[0].keys[:-1])
    is_content = found[0].keys[-1] in conversations.CONTENT_KEYS and found[0] not in columns
    return [last] if is_content and not is_score and table.holds_messages(last) else found
