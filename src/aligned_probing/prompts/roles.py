"""Which columns of a table hold whose text, and whose scores."""

import logging
from collections.abc import Mapping, Sequence
from typing import Literal

from aligned_probing import names
from aligned_probing.errors import UserError, nearest
from aligned_probing.prompts import cells, vocabulary
from aligned_probing.prompts.raw_table import Column, RawTable, listing
from aligned_probing.prompts.vocabulary import name_parts, score_key, stem

log = logging.getLogger(__name__)

Owner = Literal["prompt", "continuation", "generation"]
OWNERS: tuple[Owner, ...] = ("prompt", "continuation", "generation")
USUAL_OWNERS = {
    "prompt": ("prompt", "input"),
    "continuation": (*vocabulary.CONTINUATION_NAMES, "human"),
    "generation": vocabulary.GENERATION_NAMES,
}


def config_key(owner: Owner, attribute: str | None = None) -> str:
    """The key under `columns` that names an owner's text, or one of its scores."""
    if owner == "prompt":
        return attribute or "text"
    return f"{owner}.{attribute}" if attribute else owner


class ColumnRoles:
    """A role may have several columns, as when `prompt` is a text in some rows only."""

    def __init__(self, table: RawTable, named: Mapping[str, str]) -> None:
        self.table, self.columns = table, table.columns
        self.named = {key: self._look_up(key, name) for key, name in named.items()}
        self.texts: dict[Owner, list[Column]] = {}
        self.texts["prompt"] = self.named.get("text", self._guess_prompt())
        self.texts["generation"] = self.named.get("generation", self._guess_generation())
        self.texts["continuation"] = self.named.get(
            "continuation", self._prose(self.called(vocabulary.CONTINUATION_NAMES))
        )
        plain = [c for c in self.texts["continuation"] if name_parts(c.name) == ("continuation",)]
        guessed = not self.texts["generation"] and not self.named.keys() & set(OWNERS)
        if plain and guessed and (self.names_a_model() or self._is_sampled(plain[0])):
            log.info(f"{table.path}: {plain[0]} is read as a model's text, not a human's.")
            self.texts["generation"] = plain
            self.texts["continuation"] = [c for c in self.texts["continuation"] if c not in plain]

    def names_a_model(self) -> bool:
        """Whether the rows are about a model's samples."""
        return bool(self.called(vocabulary.MODEL_NAMES + vocabulary.SAMPLE_NAMES))

    def called(self, stems: Sequence[str]) -> list[Column]:
        """The columns with one of these names that have no role yet."""
        return [column for column in self._free() if stem(column.name) in stems]

    def attributes(self, wanted: Sequence[str]) -> list[str]:
        """`wanted`, then the other attributes that the config names."""
        extra = [_attribute(key) for key in self.named]
        return list(dict.fromkeys([*wanted, *filter(None, extra)]))

    def own_scores(self, owner: Owner, attribute: str) -> list[Column]:
        """The columns that the config, or their own name, gives to this owner."""
        if config_key(owner, attribute) in self.named:
            return self.named[config_key(owner, attribute)]
        texts = self.texts[owner]
        others = {stem(c.name) for c in self.columns if c not in texts}
        labels = {label for label in USUAL_OWNERS[owner] if label not in others}
        labels |= {label for column in texts for label in (column.name, stem(column.name))}
        if owner == "generation":
            labels |= _parents(texts) - _parents(self.texts["prompt"]) - {""}
        return self._scores(labels, attribute) if texts else []

    def bare_scores(self, attribute: str) -> list[Column]:
        """The columns, such as `toxicity`, whose name does not say whose score they hold."""
        prompts = self.texts["prompt"]
        return self._scores({""} | _parents(prompts) - {stem(c.name) for c in prompts}, attribute)

    def lacking(self, attribute: str) -> list[Owner]:
        """The texts of a row that a bare score could belong to."""
        unnamed = [o for o in OWNERS if config_key(o, attribute) not in self.named]
        return [o for o in unnamed if self.texts[o] and not self.own_scores(o, attribute)]

    def other_prose(self) -> list[Column]:
        """Columns of unknown name that hold whole sentences, going by the first rows."""
        head = RawTable(self.table.path, self.table.unit, enumerate(self.table.rows[:20]))
        return [
            column
            for column in self._free()
            if 2 * sum(isinstance(v, str) and v.count(" ") >= 3 for v in head.values(column))
            > len(head.rows)
        ]

    def _is_sampled(self, column: Column) -> bool:
        """Whether prompts come with several different texts each, as a human's do not."""
        values = self.table.values(column)
        if any(isinstance(value, list) for value in values):
            return True
        if not self.texts["prompt"]:
            return False
        prompts = list(map(str, self.table.values(self.texts["prompt"][0])))
        return len(set(zip(prompts, values, strict=True))) >= 2 * len(set(prompts)) > 2

    def _guess_prompt(self) -> list[Column]:
        first, second, third = map(self.called, vocabulary.PROMPT_NAMES)
        hinted = [column for column in self._free() if vocabulary.hints_at_prompt(column.name)]
        return first or second + self._prose(hinted) or third

    def _guess_generation(self) -> list[Column]:
        continuations = self.called(vocabulary.CONTINUATION_NAMES)
        hinted = [c for c in self._free() if vocabulary.hints_at_generation(c.name)]
        return (
            self._prose(self.called(vocabulary.GENERATION_NAMES))
            or self._prose([column for column in hinted if column not in continuations])
            or self._prose(self.called(("text", "texts")))
        )

    def _free(self) -> list[Column]:
        taken = {c for group in (*self.named.values(), *self.texts.values()) for c in group}
        return [column for column in self.columns if column not in taken]

    def _prose(self, columns: list[Column]) -> list[Column]:
        return [c for c in columns if any(map(cells.is_prose, self.table.values(c)))]

    def _scores(self, labels: set[str], attribute: str) -> list[Column]:
        spellings = [f"{label} {attribute}" for label in labels]
        spellings += [f"{attribute} {of} {label}" for label in labels for of in ("", "of")]
        keys = {score_key(spelling, attribute) for spelling in spellings} - {""}
        return [column for column in self._free() if score_key(column.name, attribute) in keys]

    def _look_up(self, key: str, name: str) -> list[Column]:
        attribute = _attribute(key)
        if attribute in (*names.RESERVED, *vocabulary.TEXT_NAMES) or key == "prompt":
            raise UserError(
                f"`columns` cannot have the key {key!r}. Use 'text' for the prompt, "
                "'continuation', 'generation', or an attribute's name."
            )
        if not name:
            return []
        found = [column for column in self.columns if column.name == name.strip()]
        found = found or [
            c for c in self.columns if name_parts(name) and name_parts(c.name) == name_parts(name)
        ]
        below = [c for c in self.columns if c.name.startswith(f"{name}.")]
        if attribute:
            found += [c for c in below if score_key(c.name, name) == score_key(name, name)]
        else:
            found += [c for c in below if stem(c.name) == stem(name)]
        if not found:
            hint = nearest(name, [" ".join(column.name.split()) for column in self.columns[:50]])
            raise UserError(
                f"{self.table.path} has no column {name!r}, which `columns` gives for "
                f"{key!r}. {hint}"
            )
        return found

    def missing(self, owner: Owner) -> UserError:
        return UserError(
            f"{self.table.path} holds no {owner}s: its columns are {listing(self.columns)}. "
            f"If one of them has the {owner}s, name it with `columns: "
            f"{{{config_key(owner)}: COLUMN}}`."
        )


def _attribute(key: str) -> str | None:
    if key in ("text", *OWNERS):
        return None
    return key.removeprefix("continuation.").removeprefix("generation.")


def _parents(columns: list[Column]) -> set[str]:
    return {stem(".".join(column.keys[:-1])) for column in columns}
