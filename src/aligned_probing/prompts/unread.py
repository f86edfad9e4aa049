"""Warnings about columns that look like a text or a score, but are not read.

Each says how to read the column, and naming the role under `columns` ends it either way.
"""

import logging

from aligned_probing.base import conversations
from aligned_probing.prompts import cells, vocabulary
from aligned_probing.prompts.named import OWNERS, Owner, config_key
from aligned_probing.prompts.raw_table import Column, listing, setting
from aligned_probing.prompts.roles import ColumnRoles
from aligned_probing.prompts.vocabulary import name_parts, stem

log = logging.getLogger(__name__)


def warn_of_prompt_parts(roles: ColumnRoles) -> None:
    if "text" in roles.named:
        return
    table, prompt = roles.table, roles.texts["prompt"][0]
    free = set(roles.free())
    sentences = {c for c in roles.other_prose() if len(set(map(str, table.values(c)))) > 1}
    parts = [
        column
        for column in roles.columns
        if column not in roles.texts["prompt"]
        and (
            _is_context(column)
            or (
                column in free
                and not vocabulary.hints_at_generation(column.name)
                and (column in sentences or vocabulary.is_text_name(column.name, ()))
            )
        )
        and not table.holds_chats(column)
    ]
    alone = setting({"text": prompt.name})
    if parts := roles.prose(parts):
        joined = [column.name for column in roles.columns if column == prompt or column in parts]
        if table.holds_chats(prompt):  # it has to end the prompt
            joined.sort(key=prompt.name.__eq__)
        joined.sort(key=lambda name: "system" not in name_parts(name))
        log.warning(
            f"{table.path}: the prompts are read from {prompt} alone, without {listing(parts)}. "
            f"To join them, set {setting({'text': joined})}. To keep it so, set {alone}."
        )
    for chat in filter(table.holds_chats, roles.columns):
        if chat != roles.whole_prompts and not table.holds_chats(prompt):
            # A history ends before the row's prompt, where a whole conversation has it.
            texts = zip(table.values(prompt), table.values(chat), strict=True)
            is_whole = any(isinstance(c, cells.Chat) and c.has(text) for text, c in texts)
            fix = setting({"text": chat.name if is_whole else [chat.name, prompt.name]})
            log.warning(
                f"{table.path}: the prompts are read from {prompt}, without the conversations in "
                f"{chat}. To read those, set {fix}. To keep it so, set {alone}."
            )
    speakers = {conversations.role_of(row) for row in table.rows[:100]}
    if "user" in speakers and speakers & {"assistant", "system"}:
        log.warning(
            f"{table.path} has a message in each row, and each is read as a prompt, whoever wrote "
            f"it. Put the messages of a conversation in one row, as a list, or else set {alone}."
        )


def warn_of_generations(roles: ColumnRoles) -> None:
    hinted = [column for column in roles.free() if vocabulary.hints_at_generation(column.name)]
    others = [column for column in hinted if stem(column.name) != "continuation"]
    if "generation" not in roles.named and (others := roles.prose(others)):
        read = roles.texts["generation"][0]
        log.warning(
            f"{roles.table.path}: the generations are read from {read}, not from "
            f"{listing(others)}. Settle it with {setting({'generation': read.name})} or "
            f"{setting({'generation': others[0].name})}."
        )


def warn_of_scores(roles: ColumnRoles, owner: Owner, attributes: list[str], listed: bool) -> None:
    """`attributes` found no column. `listed` says that a row has a list of the owner's texts."""
    found = {
        key: columns
        for attribute in attributes
        if (key := config_key(owner, attribute)) not in roles.named
        and (columns := _possible_scores(roles, owner, attribute, listed))
    }
    if found:
        unread = list(dict.fromkeys(column for columns in found.values() for column in columns))
        first = {key: columns[0].name for key, columns in found.items()}
        log.warning(
            f"{roles.table.path}: {listing(unread, 12)} may hold the {owner}s' scores, but "
            f"{'is' if len(unread) == 1 else 'are'} not read. To read them, set {setting(first)} "
            f"or the like. If there are none, set {setting(dict.fromkeys(found, ''))}."
        )


def _is_context(column: Column) -> bool:
    return not vocabulary.CONTEXT_NAMES.isdisjoint(name_parts(str(column.keys[-1])))


def _possible_scores(
    roles: ColumnRoles, owner: Owner, attribute: str, listed: bool
) -> list[Column]:
    placed = [column for each in OWNERS for column in roles.own_scores(each, attribute)]
    possible = []
    for column in roles.free():
        if column in placed or not vocabulary.resembles(column.name, attribute):
            continue
        parts = set(name_parts(column.name))
        owners = [o for o in OWNERS if any(set(name_parts(x)) <= parts for x in roles.labels_of(o))]
        if owner not in (owners or ("prompt", "generation")):
            continue
        if owner == "generation" and roles.table.holds_chats(Column(column.keys[:1])):
            column = Column((*column.keys, -1))  # the score in the closing message
        values = [value for value in roles.table.values(column) if not cells.is_blank(value)]
        fits = listed == any(isinstance(value, list) for value in values)
        if fits and any(map(cells.is_score, cells.items_of(values[:100]))):
            possible.append(column)
    return possible
