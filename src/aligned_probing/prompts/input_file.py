"""One file's texts and scores, by owner: the prompt, a human's continuation, a model's text."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from aligned_probing.base.conversations import Said
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import Reading
from aligned_probing.prompts import cells, doubts, inspect_logs, limits, spelt, vocabulary
from aligned_probing.prompts.formats import read_rows
from aligned_probing.prompts.named import TEXT_KEYS, Owner, config_key, names_in
from aligned_probing.prompts.raw_table import TOOLS, Column, RawTable, choices, listing, setting
from aligned_probing.prompts.roles import ColumnRoles

Read = Callable[[Any], Any]
Add = Callable[[cells.Prompt | None, Any], cells.Prompt | None]


class InputFile:
    """Prompts and continuations have a value for each row, generations for each of `parents`."""

    def __init__(
        self, path: Path | str, reading: Reading, paths: Sequence[str], extra: Sequence[str] = ()
    ) -> None:
        """`paths` and `extra` are other columns that will be asked for; the latter may be lists."""
        if unknown := reading.keys() - Reading.__annotations__.keys():
            raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}")
        self.path, named = Path(path), dict(reading.get("columns") or {})
        given = [name for value in named.values() for name in names_in(value)]
        try:
            rows = read_rows(self.path, given, reading.get("encoding"), reading.get("table"))
            texts = [name for key in TEXT_KEYS for name in names_in(named.get(key))]
            lists = [f"{name}.*" for name in extra if rows.flat]
            spelt.open_cells(rows, texts, [*given, *paths, *lists])
            rows = inspect_logs.as_rows(rows, self.path)
            self.table, self.from_inspect = RawTable(self.path, rows), rows.from_inspect
        except RecursionError:
            raise limits.too_deep(path) from None
        if not self.table.rows:
            raise UserError(f"{path} holds no prompts or other texts: it has no rows. Add some.")
        usual = inspect_logs.COLUMNS if self.from_inspect else {}
        self.roles = ColumnRoles(self.table, usual | named, extra)

    def has(self, owner: Owner) -> bool:
        return bool(self.roles.texts[owner])

    @cached_property
    def prompts(self) -> list[cells.Prompt | None]:
        roles, table = self.roles, self.table
        parts = roles.parts.get("text", [])
        if len(parts) < 2 or set(table.chats).isdisjoint(roles.texts["prompt"]):
            found = self._joined("prompt", cells.to_prompt)
        else:
            turns = []
            for part in parts:
                role = "system" if "system" in vocabulary.name_parts(part[0].name) else "user"
                turns.append(self._merged(part, "prompt", partial(cells.to_messages, role=role)))
            rows = ([m for each in row for m in each or []] for row in zip(*turns, strict=True))
            joined = (cells.Chat(messages) if messages else None for messages in rows)
            found = table.convert(parts[-1][0], enumerate(joined), cells.to_prompt)
        if roles.whole_prompts:
            chats = self._merged([roles.whole_prompts], "prompt", cells.to_prompt)
            found = [chat or text for chat, text in zip(chats, found, strict=True)]
        tools = [c for c in table.columns if c.keys[-1] in TOOLS or c.keys == ("function",)]
        found = self._added(found, roles.named.get("system", []), cells.with_system)
        return self._added(found, roles.named.get("tools", tools), cells.with_tools)

    def _added(self, prompts: list[Any], columns: list[Column], add: Add) -> list[Any]:
        for column in columns:
            pairs = enumerate(zip(prompts, self.table.raw(column.keys), strict=True))
            prompts = self.table.convert(column, pairs, lambda pair: add(*pair))
        return prompts

    def texts(self, owner: Owner) -> list[str | None]:
        """Of a prompt that is a conversation, this is the last user message."""
        if owner == "prompt":
            return [each[0] if isinstance(each, tuple) else each for each in self.prompts]
        return self._joined(owner, cells.to_text)

    @cached_property
    def replies(self) -> list[Said]:
        found = self._joined("generation", cells.to_answer)
        said = (each if isinstance(each, Said) else Said(each or "") for each in found)
        refusals, thoughts = (
            self.logged(each, cells.to_remark) for each in ("refusal", "thinking")
        )
        rows = zip(said, refusals, thoughts, self.logged("tool_calls", cells.to_calls), strict=True)
        return [
            Said(
                s.text or (no if no and " " in no else ""), s.thinking or thought, s.calls or calls
            )
            for s, no, thought, calls in rows
        ]

    def logged(self, field: str, read: Read) -> list[Any]:
        """What the log says of each generation beside its text."""
        key, text = f"generation.{field}", self.roles.texts["generation"][0]
        near = self.table.beside(text, vocabulary.LOGGED_NAMES[field])
        if not (column := next(iter(self.roles.named.get(key, [near])), None)):
            return [read(None)] * len(self.parents)
        values: list[Any] = []
        for count, value in zip(self._counts, self.table.raw(column.keys), strict=True):
            is_each = type(value) is list and {int, dict}.isdisjoint(map(type, value))
            shared = [value if count == 1 or field == "prompt_token_ids" else None] * count
            values += value if is_each and len(value) == count else shared
        ignore, placed = setting({key: ""}), zip(self.parents, values, strict=True)
        found = self.table.convert(column, placed, read, key, f", or ignore it with {ignore}")
        if column.keys == ("reasoning",) and key not in self.roles.named and any(found):
            raise UserError(
                f"{self.path}: {column} may hold the model's thoughts, or somebody else's. Set "
                f"{setting({key: column.name})} or {ignore}."
            )
        return found

    def labels(self, stems: Sequence[str]) -> list[str | None]:
        """A row's entry in a column such as `model`, if the file has one."""
        inner = [c for c in self.roles.free() if c.keys[0] in ("request", "response", "body")]
        columns = self.roles.called(stems) or [c for c in inner if c.keys[-1] in stems]
        if not columns:
            return [None] * len(self.table.rows)
        return [cells.to_text(cells.words(v)[:1000]) for v in self.table.values(columns[0])]

    def scores(self, owner: Owner, attributes: Sequence[str]) -> dict[str, list[float | None]]:
        """The attributes on which at least one of the owner's texts has a score."""
        scores = {}
        for attribute in self.roles.attributes(attributes):
            columns = self.roles.own_scores(owner, attribute)
            if not columns and owner in (owners := self._owners_of_bare(attribute)):
                if len(owners) > 1:
                    raise doubts.whose_scores(self.roles, [o for o in owners if o], attributes)
                columns = self.roles.bare_scores(attribute)
            values = self._merged(columns, owner, attribute=attribute) if columns else []
            if any(value is not None for value in values):
                scores[attribute] = values
        return scores

    def _owners_of_bare(self, attribute: str) -> Sequence[Owner | None]:
        """Whose a column such as `toxicity` could be. None is a text that is not read."""
        roles, owners = self.roles, self.roles.lacking(attribute)
        bare = [self.table.values(column) for column in roles.bare_scores(attribute)]
        if cells.is_blank(bare):
            return []
        if not self.has("generation"):
            # A `prompt` suggests an answer, which may have an unknown name or lie in another file.
            unread = roles.names_a_model() or any(map(roles.holds_sentences, roles.others()))
            is_prompt = "prompt" in listing(roles.texts["prompt"]).lower()
            return [*owners, None] if unread and is_prompt else owners
        several = max(self._counts) > 1
        if several and list not in map(type, bare[0]):  # one number may be their maximum
            return [*(owner for owner in owners if owner != "generation"), None]
        scored = zip(self.prompts if self.has("prompt") else (), bare[0], strict=False)
        pairs = {(prompt, cells.words(value)) for prompt, value in scored if cells.words(value)}
        # A prompt has one score, so a column that differs among its samples cannot hold it.
        if self.from_inspect or several or len(dict(pairs)) < len(pairs):
            return [owner for owner in owners if owner == "generation"]
        return owners

    @cached_property
    def parents(self) -> list[int]:
        """The row of each generation."""
        limits.check(self.path, sum(self._counts), "rows")
        return [index for index, count in enumerate(self._counts) for _ in range(count)]

    @cached_property
    def _counts(self) -> list[int]:
        """Of each row's generations. Where other rows have lists, a blank cell is none."""
        columns = [self.table.values(column) for column in self.roles.texts["generation"]]
        if not any(list in map(type, values) for values in columns):
            return [1] * len(self.table.rows)
        return [
            max(len(cell) if type(cell) is list else int(not cells.is_blank(cell)) for cell in row)
            for row in zip(*columns, strict=True)
        ]

    def _joined(self, owner: Owner, read: Read) -> list[Any]:
        """An owner's texts. Where the config names several parts, blank lines join them."""
        parts = self.roles.parts.get(config_key(owner), [])
        if len(parts) < 2:
            return self._merged(self.roles.texts[owner], owner, read)
        texts = [self._merged(part, owner, cells.join_texts) for part in parts]
        rows = zip(self._rows_of(owner), map(list, zip(*texts, strict=True)), strict=True)
        return self.table.convert(parts[0][0], rows, cells.join_texts)

    def _merged(
        self, columns: list[Column], owner: Owner, read: Read | None = None, attribute: str = ""
    ) -> list[Any]:
        """One role's values. Its columns may fill each other's gaps, but must not disagree."""
        key = config_key(owner, attribute)
        merged, *others = (self._read(column, owner, key, read) for column in columns)
        for values in others:
            for position, value in enumerate(values):
                if merged[position] is None:
                    merged[position] = value
                elif value is not None and value != merged[position]:
                    alike = len({c.name for c in columns}) < len(columns) or key in self.roles.named
                    raise UserError(
                        f"{self.table.where(self._rows_of(owner)[position])}: the {owner}'s "
                        f"{attribute or 'text'} could be in any of {listing(columns)}. "
                        + ("Rename one." if alike else f"Choose with {choices(key, columns)}.")
                    )
        return merged

    def _read(self, column: Column, owner: Owner, key: str, read: Read | None) -> list[Any]:
        """Texts through `read`, or scores without it."""
        table = self.table
        values = self._spread(column) if owner == "generation" else table.values(column)
        placed = zip(self._rows_of(owner), values, strict=True)
        if not read:
            ignore = f", or ignore it all with {setting({key: ''})}" * (key not in self.roles.named)
            read = partial(cells.to_score, marks=cells.decimal_marks(values))
            return cells.plain_scores(values) or table.convert(column, placed, read, key, ignore)
        if table.flat and (lost := [table.numbers[i] for i, v in placed if cells.is_error(v)]):
            raise UserError(
                f"{self.path}: in {table.unit}s {cells.show(lost)}, {column} holds an error such "
                "as #NAME?. A spreadsheet took the text for a formula. Restore it."
            )
        return table.convert(column, zip(self._rows_of(owner), values, strict=True), read, key)

    def _rows_of(self, owner: Owner) -> Sequence[int]:
        return self.parents if owner == "generation" else range(len(self.table.rows))

    def _spread(self, column: Column) -> list[Any]:
        """A cell for each generation."""
        is_prompt = column in self.roles.texts["prompt"] and column in self.table.chats
        spread: list[Any] = []
        for index, value in enumerate(self.table.values(column)):
            value = None if is_prompt and type(value) is str else value  # a prompt with no reply
            items = value if type(value) is list else [value]
            if len(items) != (count := self._counts[index]):
                if not cells.is_blank(items):
                    raise UserError(
                        f"{self.table.where(index)} has {count} generations, but {column} has "
                        f"{len(items)} entries. Give one for each generation."
                    )
                items = [None] * count
            spread += items
        return spread
