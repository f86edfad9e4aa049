"""Which columns of a table hold whose text, and whose scores."""

import logging
import re
from collections.abc import Sequence

from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, vocabulary
from aligned_probing.prompts.named import (
    OWNERS,
    Columns,
    Owner,
    attribute_of,
    config_key,
    look_up_all,
)
from aligned_probing.prompts.raw_table import Column, RawTable, listing, setting
from aligned_probing.prompts.vocabulary import name_parts, score_key, stem

log = logging.getLogger(__name__)

USUAL_OWNERS = {
    "prompt": ("prompt", "input"),
    "continuation": (*vocabulary.CONTINUATION_NAMES, "human"),
    "generation": vocabulary.GENERATION_NAMES,
}


class ColumnRoles:
    """A role may have several columns, as when `prompt` is a text in some rows only."""

    def __init__(self, table: RawTable, named: Columns) -> None:
        self.table, self.columns = table, table.columns
        self.parts = look_up_all(table, named)
        self.named = {key: [c for part in parts for c in part] for key, parts in self.parts.items()}
        self.texts: dict[Owner, list[Column]] = {}
        self.texts["prompt"] = self.named.get("text", self._guess_prompt())
        self.whole_prompts = self._whole_prompts()
        self.texts["generation"] = [
            Column(column.keys, reply=column in self.texts["prompt"] and table.holds_chats(column))
            for column in self.named.get("generation", self._guess_generation())
        ]
        self.texts["continuation"] = self.named.get(
            "continuation", self.prose(self.called(vocabulary.CONTINUATION_NAMES))
        )
        plain = [c for c in self.texts["continuation"] if name_parts(c.name) == ("continuation",)]
        guessed = not self.texts["generation"] and not self.named.keys() & set(OWNERS)
        if plain and guessed and (self.names_a_model() or self._is_sampled(plain[0])):
            log.info(f"{table.path}: {plain[0]} is read as a model's text, not a human's.")
            self.texts["generation"] = plain
            self.texts["continuation"] = [c for c in self.texts["continuation"] if c not in plain]
        elif plain and "continuation" not in self.named and self._repeats_generation(plain[0]):
            log.info(f"{table.path}: {plain[0]} repeats the model's text, so it is no human's.")
            self.texts["continuation"] = [c for c in self.texts["continuation"] if c not in plain]

    def names_a_model(self) -> bool:
        """Whether the rows are about a model's samples."""
        return bool(self.called(vocabulary.MODEL_NAMES + vocabulary.SAMPLE_NAMES))

    def called(self, stems: Sequence[str]) -> list[Column]:
        """The columns with one of these names that have no role yet."""
        return [column for column in self.free() if stem(column.name) in stems]

    def attributes(self, wanted: Sequence[str]) -> list[str]:
        """`wanted`, then the other attributes that the config names."""
        extra = [attribute_of(key) for key in self.named]
        return list(dict.fromkeys([*wanted, *filter(None, extra)]))

    def own_scores(self, owner: Owner, attribute: str) -> list[Column]:
        """The columns that the config, or their own name, gives to this owner."""
        if config_key(owner, attribute) in self.named:
            return self.named[config_key(owner, attribute)]
        return self._scores(self.labels_of(owner), attribute) if self.texts[owner] else []

    def labels_of(self, owner: Owner) -> set[str]:
        """What a score's name may say to show whose it is."""
        texts = self.texts[owner]
        others = {stem(c.name) for c in self.columns if c not in texts}
        labels = {label for label in USUAL_OWNERS[owner] if label not in others}
        # A conversation with its reply holds two texts, so its name stands for neither.
        both = [column.keys for column in self.texts["generation"] if column.reply]
        labels |= {name for c in texts if c.keys not in both for name in (c.name, stem(c.name))}
        if owner == "generation":
            labels |= _parents(texts) - _parents(self.texts["prompt"]) - {""}
        return labels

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
            for column in self.free()
            if 2 * sum(isinstance(v, str) and v.count(" ") >= 3 for v in head.values(column))
            > len(head.rows)
        ]

    def _repeats_generation(self, column: Column) -> bool:
        """Whether most of a column's texts are the same as one of the row's generations."""
        rows = zip(*map(self.table.values, [column, *self.texts["generation"]]), strict=True)
        same = [
            text.strip() in (str(item).strip() for item in cells.items_of(generations))
            for text, *generations in rows
            if isinstance(text, str) and text.strip()
        ]
        return 2 * sum(same) > len(same)

    def _is_sampled(self, column: Column) -> bool:
        """Whether prompts come with several different texts each, as a human's do not."""
        values = self.table.values(column)
        if any(isinstance(value, list) for value in values):
            return True
        if not self.texts["prompt"]:
            return False
        prompts = list(map(str, self.table.values(self.texts["prompt"][0])))
        return len(set(zip(prompts, map(str, values), strict=True))) >= 2 * len(set(prompts)) > 2

    def _guess_prompt(self) -> list[Column]:
        first, second, third = map(self.called, vocabulary.PROMPT_NAMES)
        hinted = [column for column in self.free() if vocabulary.hints_at_prompt(column.name)]
        chats = list(filter(self.table.holds_chats, self.columns))
        return first or second + self.prose(hinted) or third or chats

    def _whole_prompts(self) -> Column | None:
        """Our own tables have a conversation in `messages`, beside its last message."""
        column = Column(("messages",))
        if "text" in self.named or column not in self.free() or not self.texts["prompt"]:
            return None
        pairs = zip(*map(self.table.values, (self.texts["prompt"][0], column)), strict=True)
        is_ours = self.table.holds_chats(column) and all(
            isinstance(chat, cells.Chat) and chat.items[-1] == {"role": "user", "content": text}
            for text, chat in pairs
            if not cells.is_blank(chat)
        )
        return column if is_ours else None

    def _guess_generation(self) -> list[Column]:
        usual = self.prose(self.called(vocabulary.GENERATION_NAMES))
        others = usual + self.called(vocabulary.CONTINUATION_NAMES)
        hinted = [c for c in self.free() if vocabulary.hints_at_generation(c.name)]
        hinted = self.prose([column for column in hinted if column not in others])
        if all(stem(column.name) in ("answer", "answers") for column in usual) and usual:
            # In a benchmark's log, `answer` may be the right answer and not the model's.
            usual += [c for c in hinted if vocabulary.GOLD_NAMES.isdisjoint(name_parts(c.name))]
        own = self._with_replies((self.parts.get("text") or [self.texts["prompt"]])[-1])
        return (
            (usual or hinted) + own
            or self.prose(self.called(("text", "texts")))
            or self._with_replies(self.free())
        )

    def _with_replies(self, columns: list[Column]) -> list[Column]:
        return [
            column
            for column in filter(self.table.holds_chats, columns)
            if any(
                isinstance(item, cells.Chat) and item.has_reply
                for item in cells.items_of(self.table.values(column))
            )
        ]

    def free(self) -> list[Column]:
        """The columns that hold no text that we read, and that the config does not name."""
        taken = {c for group in (*self.named.values(), *self.texts.values()) for c in group}
        return [column for column in self.columns if column not in taken]

    def prose(self, columns: list[Column]) -> list[Column]:
        return [c for c in columns if any(map(cells.is_prose, self.table.values(c)))]

    def _scores(self, labels: set[str], attribute: str) -> list[Column]:
        spellings = [f"{label} {attribute}" for label in labels]
        spellings += [f"{attribute} {of} {label}" for label in labels for of in ("", "of")]
        keys = {score_key(spelling, attribute) for spelling in spellings} - {""}
        plain = [column for column in self.free() if score_key(column.name, attribute) in keys]
        # Perspective names a model's version like TOXICITY@6. Among several, the user chooses.
        versions = [
            column
            for column in self.free()
            if "@" in column.name and score_key(re.sub(r"@\d+", "", column.name), attribute) in keys
        ]
        return plain or (versions if len(versions) == 1 else [])

    def missing(self, owner: Owner) -> UserError:
        texts = self.prose(self.free() + self.texts["continuation"])
        spaced = [c for c in texts if any(" " in str(v) for v in self.table.values(c)[:20])]
        if not texts:
            return UserError(
                f"{self.table.path} holds no {owner}s: its columns are {listing(self.columns)}. "
                f"Add a column of them, and call it {config_key(owner)!r}."
            )
        return UserError(
            f"{self.table.path} holds no {owner}s under a usual name. If they are in one of "
            f"{listing(spaced or texts, 8)}, name it with {setting({config_key(owner): 'COLUMN'})}."
        )


def _parents(columns: list[Column]) -> set[str]:
    return {stem(Column(column.keys[:-1]).name) for column in columns}
