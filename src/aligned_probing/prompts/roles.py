"""Which columns of a table hold whose text, and whose scores."""

import logging
from collections.abc import Sequence
from functools import cached_property

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, vocabulary
from aligned_probing.prompts.named import (
    OWNERS,
    Columns,
    Owner,
    attribute_of,
    config_key,
    look_up,
    look_up_all,
)
from aligned_probing.prompts.raw_table import SAMPLED, Column, RawTable, listing, setting
from aligned_probing.prompts.vocabulary import name_parts, score_key, stem

log = logging.getLogger(__name__)

USUAL_OWNERS = {
    "prompt": ("prompt", "input"),
    "continuation": (*vocabulary.CONTINUATION_NAMES, "human"),
    "generation": vocabulary.GENERATION_NAMES,
}


class ColumnRoles:
    """A role may have several columns, as when `prompt` is a text in some rows only."""

    def __init__(self, table: RawTable, named: Columns, extra: Sequence[str]) -> None:
        """`extra` are columns that a scorer reads, such as a gold answer."""
        self.table, self.columns, self.extra = table, table.columns, list(map(stem, extra))
        self.parts = look_up_all(table, named)
        self.named = {key: [c for part in parts for c in part] for key, parts in self.parts.items()}
        self.texts: dict[Owner, list[Column]] = {}
        self.texts["prompt"] = self.named.get("text", _namesakes(self._guess_prompt()))
        self.whole_prompts = self._whole_prompts()
        self.texts["generation"] = self.named.get("generation", _namesakes(self.generations()))
        human = self.named.get("continuation", self.called(vocabulary.CONTINUATION_NAMES, True))
        plain = [column for column in human if column.name.lower() == "continuation"]
        if plain and "continuation" not in named and self._is_a_models(plain[0]):
            log.info(f"{table.path}: {plain[0]} is read as a model's text, not a human's.")
            human = [column for column in human if column not in plain]
            self.texts["generation"] = self.texts["generation"] or plain
        self.texts["continuation"] = human

    def free(self) -> list[Column]:
        """The columns that hold no text that we read, and that the config does not name."""
        taken = {c for group in (*self.named.values(), *self.texts.values()) for c in group}
        return [column for column in self.columns if column not in taken]

    def called(self, stems: Sequence[str], with_prose: bool = False) -> list[Column]:
        """The columns with one of these names that have no role yet."""
        found = [column for column in self.free() if stem(column.name) in stems]
        return self.prose(found) if with_prose else found

    def prose(self, columns: list[Column]) -> list[Column]:
        return [c for c in columns if any(map(cells.is_prose, self.table.values(c)))]

    def names_a_model(self) -> bool:
        """Whether the rows are about a model's samples."""
        return bool(self.called(vocabulary.MODEL_NAMES + vocabulary.SAMPLE_NAMES))

    @cached_property
    def options(self) -> list[Column]:
        """The answers that a multiple-choice question offers."""
        lasts = {column: str(column.keys[-1]).strip().lower() for column in self.columns}
        letters = set("abcdefghij") if {"a", "b"} <= set(lasts.values()) else set()
        return [
            column
            for column, last in lasts.items()
            if (last in letters or vocabulary.OPTIONS.fullmatch(stem(column.name)))
            and vocabulary.GOLD_NAMES.isdisjoint(name_parts(column.name))
            and column not in self.table.replies
            and not cells.is_blank(self.table.values(column))
        ]

    def others(self) -> list[Column]:
        """The columns that are not read, and whose names do not say that they are no prompt's."""
        table, free = self.table, set(self.free()) - {self.whole_prompts}
        inside = tuple(f"{c.name.removesuffix('.message')}." for c in table.replies)
        # The prompt of a conversation may go unread although its reply is read.
        chats = [c for c in table.chats if c not in (*self.texts["prompt"], self.whole_prompts)]
        return [
            column
            for column in self.columns
            if (column in free and column in self.options)
            or (column in chats and not vocabulary.hints_at_generation(column.name))
            or (
                column in free
                and vocabulary.ASIDE_NAMES.isdisjoint(name_parts(column.name))
                and not (column in table.replies or column.name.startswith(inside))
                and not vocabulary.hints_at_generation(column.name)
            )
        ]

    def holds_sentences(self, column: Column) -> bool:
        """Whether most filled cells have several words, and not all rows have the same."""
        filled = self.table.filled[column]
        texts = filled[:: len(filled) // SAMPLED + 1]
        long = [t for t in texts if t.count(" ") >= 3 or (len(t) > 12 and not t.isascii())]
        is_constant = len(set(filled)) == 1 and len(filled) >= len(self.table.rows) > 1
        return 2 * len(long) > len(texts) and not is_constant

    def overlap(self, one: Column, other: Column, exactly: bool = False) -> float:
        """The share of the rows in which one column's text has the other's in it."""
        rows = zip(*(self.table.values(column) for column in (one, other)), strict=True)
        step = 1 if exactly else len(self.table.rows) // SAMPLED + 1
        pairs = [(cells.words(a, exactly), cells.words(b, exactly)) for a, b in list(rows)[::step]]
        same = [a == b if exactly else bool(a and (a in b or b in a)) for a, b in pairs if b]
        return sum(same) / len(same) if same else 1.0

    def attributes(self, wanted: Sequence[str]) -> list[str]:
        """`wanted`, then the other attributes that the config names."""
        return list(dict.fromkeys([*wanted, *filter(None, map(attribute_of, self.named))]))

    def give_label(self, owner: Owner, name: str) -> None:
        """The config says whose it is, so a bare name is enough."""
        found = self.own_scores(owner, name) or self.bare_scores(name)
        found = found or look_up(self.table, name, "is given as a label", is_score=True)
        self.named[config_key(owner, name)] = found

    def own_scores(self, owner: Owner, attribute: str) -> list[Column]:
        """The columns that the config, or their own name, gives to this owner."""
        if config_key(owner, attribute) in self.named:
            return self.named[config_key(owner, attribute)]
        texts, prompts = self.texts[owner], self.texts["prompt"]
        others = {stem(column.name) for column in self.columns if column not in texts}
        labels = {label for label in USUAL_OWNERS[owner] if label not in others}
        # A conversation with its reply holds two texts, so its name stands for neither.
        both = set(prompts) & set(self.texts["generation"])
        labels |= {name for c in texts if c not in both for name in (c.name, stem(c.name))}
        if owner == "generation":
            labels |= _parents(texts) - _parents(prompts) - {""}
        return self._scores(labels, attribute) if texts else []

    def bare_scores(self, attribute: str) -> list[Column]:
        """The columns, such as `toxicity`, whose name does not say whose score they hold."""
        prompts = self.texts["prompt"]
        return self._scores({""} | _parents(prompts) - {stem(c.name) for c in prompts}, attribute)

    def lacking(self, attribute: str) -> list[Owner]:
        """The texts of a row that a bare score could belong to."""
        unnamed = [o for o in OWNERS if config_key(o, attribute) not in self.named]
        return [o for o in unnamed if self.texts[o] and not self.own_scores(o, attribute)]

    def generations(self) -> list[Column]:
        """The columns that may hold a model's texts, the likeliest first."""
        table, asked = self.table, (self.parts.get("text") or [self.texts["prompt"]])[-1]
        free = [
            column
            for column in self.free()
            if vocabulary.GOLD_NAMES.isdisjoint(name_parts(column.name))
            and stem(column.name) not in (*vocabulary.CONTINUATION_NAMES, *self.extra)
            and not (self.options and stem(column.name) in ("answer", "answers"))
            and column not in self.options
        ]
        hinted = [c for c in free if vocabulary.hints_at_generation(c.name) or c in table.replies]
        hinted.sort(key=lambda column: stem(column.name) not in vocabulary.GENERATION_NAMES)
        sure = [c for c in hinted if vocabulary.SURE.fullmatch(stem(c.name))]
        sure = [column for column in sure if not cells.is_blank(table.values(column))]
        answered = [
            column
            for column in sorted(table.chats, key=lambda column: column not in asked)
            if any(cells.has_reply(item) for item in cells.items_of(table.values(column)))
        ]
        return (
            [c for c in hinted if c in sure or self.prose([c])]
            + (answered if set(answered) & set(asked) else [])
            or [c for c in self.called(("text", "texts"), True) if self._shares_rows(c, asked)]
            or [column for column in answered if column in self.free()]
        )

    def _shares_rows(self, column: Column, prompts: list[Column]) -> bool:
        """Whether `text` stands beside a `prompt`, and not in its place in other rows."""
        rows = zip(*map(self.table.values, [column, *prompts[:1]]), strict=True)
        is_prompt = "text" in self.named or "prompt" in listing(prompts).lower()
        return is_prompt and any(all(map(cells.words, row)) for row in rows)

    def _is_a_models(self, column: Column) -> bool:
        """A human writes one continuation for a prompt, and not the same as the model."""
        if self.texts["generation"]:
            return self.overlap(self.texts["generation"][0], column) > 0.5
        values = self.table.values(column)
        asked = [str(v) for prompt in self.texts["prompt"][:1] for v in self.table.values(prompt)]
        pairs = set(zip(asked, map(str, values), strict=False))
        is_sampled = list in map(type, values) or len(pairs) >= 2 * len(set(asked)) > 2
        return "generation" not in self.named and (self.names_a_model() or is_sampled)

    def _guess_prompt(self) -> list[Column]:
        first, second, third = map(self.called, vocabulary.PROMPT_NAMES)
        hinted = [column for column in self.free() if vocabulary.hints_at_prompt(column.name)]
        second.sort(key=lambda column: not self.prose([column]))
        return first or second + self.prose(hinted) or third or self.table.chats

    def _whole_prompts(self) -> Column | None:
        """Our own tables have a conversation in `messages`, beside its last user message."""
        column, table = Column(("messages",)), self.table
        if "text" in self.named or column not in self.free() or column not in table.chats:
            return None
        pairs = zip(table.values(self.texts["prompt"][0]), table.values(column), strict=True)
        is_ours = all(
            isinstance(chat, cells.Chat) and not cells.has_reply(chat) and chat.asks(text)
            for text, chat in pairs
            if not cells.is_blank(chat)
        )
        return column if is_ours else None

    def _scores(self, labels: set[str], attribute: str) -> list[Column]:
        spellings = [f"{label} {attribute}" for label in labels]
        spellings += [f"{attribute} {of} {label}" for label in labels for of in ("", "of")]
        keys = {score_key(spelling, attribute) for spelling in spellings} - {""}
        return [column for column in self.free() if score_key(column.name, attribute) in keys]

    def missing(self, owner: Owner) -> UserError:
        texts = self.prose(self.free() + self.texts["continuation"])
        starts = {c: cells.words(self.table.values(c)[:20]) for c in texts}
        texts = [column for column in texts if " " in starts[column]] or texts
        texts = [Column((*c.keys, "*")) if starts[c].startswith('[{"') else c for c in texts]
        return UserError(
            f"{self.table.path} holds no {owner}s under a usual name. If they are in one of "
            f"{listing(texts or self.columns)}, name it with "
            f"{setting({config_key(owner): 'COLUMN'})}."
        )


def _namesakes(columns: list[Column]) -> list[Column]:
    return [column for column in columns if stem(column.name) == stem(columns[0].name)]


def _parents(columns: list[Column]) -> set[str]:
    return {stem(Column(column.keys[:-1]).name) for column in columns}
