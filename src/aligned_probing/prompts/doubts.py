"""Stops at a file that could be read in two ways. Naming the role under `columns` settles it."""

import re
from collections.abc import Sequence
from typing import Any

from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, vocabulary
from aligned_probing.prompts.named import Owner, config_key
from aligned_probing.prompts.raw_table import Column, choices, listing, setting
from aligned_probing.prompts.roles import ColumnRoles
from aligned_probing.prompts.vocabulary import name_parts, stem

IN_ORDER = (
    "To join columns, list them in the order in which the model should read them: "
    "`columns: {text: [FIRST, SECOND]}`."
)
NO_WORD = re.compile(r"(?=\D*\d)[\w.,:/-]+|true|false")  # an id, a number or a truth
TEMPLATE_MARK = re.compile(r"<\|\w+\|>|\[/INST\]|<start_of_turn>")


def require_whole_prompts(roles: ColumnRoles, prompts: Sequence[cells.Prompt | None]) -> None:
    table, prompt = roles.table, roles.texts["prompt"][0]
    speakers = {conversations.role_of(row) for row in table.rows[:100]}
    if "user" in speakers and speakers & {"assistant", "system"}:
        raise UserError(
            f"{table.path} has a message in each row, whoever wrote it. Put the messages of a "
            "conversation in one row, as a list. If each is a prompt, name their column as `text`."
        )
    parts = [
        column
        for column in roles.others()
        if (_has_part_name(roles, column) or roles.holds_sentences(column))
        and any(map(_adds_to, table.values(column), prompts))
    ]
    if parts:
        raise UserError(
            f"{table.path}: {listing(parts)} may be part of the prompt, and would go unread "
            f"beside {prompt}. {_advice(roles, prompt, parts)}"
        )


def require_distinct_prompts(roles: ColumnRoles, prompts: Sequence[cells.Prompt | None]) -> None:
    texts = [] if roles.names_a_model() else roles.texts["generation"]
    columns = roles.others() + [column for column in texts if stem(column.name) == "text"]
    for column in filter(roles.table.filled.get, columns * (len(set(prompts)) < len(prompts))):
        seen: dict[cells.Prompt, str] = {}
        for index, value in enumerate(roles.table.values(column)):
            words, prompt = cells.words(value).casefold(), prompts[index]
            is_word = words not in cells.MISSING and not NO_WORD.fullmatch(words)
            if prompt and is_word and seen.setdefault(prompt, words) != words:
                raise UserError(
                    f"{roles.table.where(index)} repeats a prompt with another {column}, so "
                    f"distinct rows would become one. {IN_ORDER} If {roles.texts['prompt'][0]} is "
                    "the whole prompt, list it alone."
                )


def require_one_generation(roles: ColumnRoles, prompts: Sequence[cells.Prompt | None]) -> None:
    table, read = roles.table, roles.texts["generation"]
    for index, (value, prompt) in enumerate(zip(table.values(read[0]), prompts, strict=False)):
        chats = [] if read[0] in roles.texts["prompt"] else cells.items_of(value)
        if any(cells.has_reply(chat) and _adds_to(chat, prompt) for chat in chats):
            raise UserError(
                f"{table.where(index)}: the reply in {read[0]} answers another prompt than the "
                f"row's. Take both from the conversation, with {choices('text', read[:1])}."
            )
    is_clear = stem(read[0].name) in set(vocabulary.GENERATION_NAMES) - {"answer", "answers"}
    rivals = []
    for other in roles.generations():
        if other not in read:
            is_form = is_clear and not vocabulary.FORMS.isdisjoint(name_parts(other.name))
            rivals += [] if is_form or roles.overlap(read[0], other, exactly=True) == 1 else [other]
    if rivals:
        raise UserError(
            f"{table.path}: the generations could be in any of {listing([read[0], *rivals])}. "
            f"Choose with {choices('generation', [read[0], *rivals])}."
        )


def whose_scores(roles: ColumnRoles, owners: list[Owner], attributes: Sequence[str]) -> UserError:
    bare = {name: found[0] for name in attributes if (found := roles.bare_scores(name))}
    offers = {
        o: {config_key(o, name): column.name for name, column in bare.items()} for o in owners
    }
    return UserError(
        f"{roles.table.path} does not say whose scores are in {listing([*bare.values()])}. Set "
        + "".join(f"{setting(offer)} if they are the {o}'s, " for o, offer in offers.items())
        + f"or {setting({key: '' for offer in offers.values() for key in offer})} to ignore them."
    )


def _has_part_name(roles: ColumnRoles, column: Column) -> bool:
    name, last = stem(column.name), stem(str(column.keys[-1]))
    is_named = vocabulary.SYSTEM.fullmatch(name) or vocabulary.CONTEXT.fullmatch(name)
    is_prompt = last in sum(vocabulary.PROMPT_NAMES[:2], ()) or vocabulary.hints_at_prompt(name)
    if column in roles.options or column in roles.table.chats:
        return True
    return bool((is_named or is_prompt) and roles.prose([column]))


def _adds_to(value: Any, prompt: cells.Prompt | None) -> bool:
    if isinstance(value, cells.Chat):
        try:
            return value.prompt != prompt
        except (UserError, cells.BadCell):
            return True
    text = prompt[0] if isinstance(prompt, tuple) else prompt or ""
    return (words := cells.words(value)).lower() not in cells.MISSING and words != text.strip()


def _advice(roles: ColumnRoles, prompt: Column, parts: list[Column]) -> str:
    """A join is offered only where the names tell its order, and no part repeats another."""
    table = roles.table
    alike = [part for part in parts if roles.overlap(prompt, part) > 0.5]
    places = {column: _place(roles, column, prompt) for column in [prompt, *parts]}
    order = sorted(places, key=lambda column: (places[column] or 0, name_parts(column.name)))
    kinds = [place for column, place in places.items() if column not in roles.options[1:]]
    if not alike and None not in places.values() and len(set(kinds)) == len(kinds):
        system = {"system": order.pop(0).name} if places[order[0]] == 0 else {}
        text = [column.name for column in order] if len(order) > 1 else order[0].name
        return f"Read them all with {setting({**system, 'text': text})}, or name fewer."
    # With a prompt that has been through a chat template, a chat model would get that twice.
    is_templated = TEMPLATE_MARK.search(cells.words(table.values(prompt)[:20]))
    wholes = [part for part in alike if part not in roles.options]
    wholes = wholes if is_templated and wholes else [prompt, *wholes]
    wholes.sort(key=lambda column: column not in table.chats)
    return f"If one column is the whole prompt, set {choices('text', wholes)}. {IN_ORDER}"


def _place(roles: ColumnRoles, column: Column, prompt: Column) -> int | None:
    name, chats = stem(column.name), roles.table.chats
    stems = {stem(str(c.keys[-1])) for c in roles.columns}
    if vocabulary.SYSTEM.fullmatch(name):
        return 0
    if prompt in chats:
        return 3 if column == prompt else None
    if column in chats:
        return 1
    if column in roles.options:
        # Two columns `a` and `b` may be anything, and `answer_1` may be a model's.
        is_clear = len(roles.options) > 2 or re.search("option|choice|ending", name)
        is_whole = name.endswith("s") == (len(roles.options) == 1)
        return 5 if is_clear and is_whole and not re.search(r"answer_?\d", name) else None
    if name.rpartition("_")[2] in ("context", "passage"):
        return 2
    if {"instruction", "input"} <= stems and name.rpartition("_")[2] == "input":
        return 4
    return 3 if column == prompt or name == "instruction" else None
