"""The tokens of a log's generations: those that it gives, or those that its model would write."""

import json
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from aligned_probing.base import conversations
from aligned_probing.base.conversations import Call, Message
from aligned_probing.base.errors import UserError
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.samples import COLUMNS, with_replies
from aligned_probing.models import prompting, replies, thoughts
from aligned_probing.models.chat import chat_format
from aligned_probing.models.spec import ModelSpec
from aligned_probing.models.thoughts import MARKS, Reply

log = logging.getLogger(__name__)

IDS = COLUMNS["token_ids"]
LOGGED = ("messages", "thinking", "tool_calls", "truncated", "token_ids", "prompt_token_ids")
STOP_TOKENS = 16
TRIAL_CALL = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": {}}}
TRIALS = {"thinking": "Hm", "tool_calls": json.dumps([TRIAL_CALL])}
Row = dict[str, Any]  # of `read_generations`, with all of `LOGGED`


class Log:
    """`columns` is the user's setting of that name, in which '' has the tokens ignore a field."""

    def __init__(self, path: Path, columns: dict[str, Any], spec: ModelSpec, tokenizer: Any):
        self.path, self.spec, self.tokenizer = path, spec, tokenizer
        self.ignored = {field for field in LOGGED if columns.get(f"generation.{field}") == ""}
        self.chat = chat_format(spec, tokenizer)
        self.thinker = self.chat and replace(self.chat, thinking=True)
        special = sorted(prompting.special_tokens(tokenizer))
        # Each family has several ends, and pads with yet another token.
        ends = [t for t in special if not any(m.endswith(t) for m in (*MARKS, *MARKS.values()))]
        self.end_ids = set(tokenizer.convert_tokens_to_ids(ends))
        self.special, self.ends = _any_of(special), rf"({_any_of(ends)}\s*)+$"
        self.vocabulary = len(tokenizer)

    def cleaned(self, texts: pl.Series) -> pl.Series:
        """Without closing end tokens, and with the marks that gpt-oss's thoughts may have lost."""
        texts = texts.str.replace(self.ends, "")
        if texts.str.contains(r"(?s)^\s*analysis([A-Z][a-z]|.*assistantfinal)").any():
            texts = texts.str.replace(
                r"^\s*(analysis|commentary|final)", "<|channel|>$1<|message|>"
            )
            return texts.str.replace("assistantfinal", MARKS["<|channel|>analysis<|message|>"])
        return texts

    def opened(self, texts: pl.Series, prompts: pl.DataFrame) -> bool:
        """Whether the texts, written behind such prompts, begin inside thoughts."""
        marks = prompting.openings(as_given(prompts), self.chat)
        return thoughts.begin_unmarked(texts.drop_nulls(), any(marks))

    def samples(self, table: pl.DataFrame, opened: bool | None) -> pl.DataFrame:
        """`opened` says whether the texts begin inside thoughts, and is None if none has marks."""
        table = table.with_columns(pl.lit(None).alias(name) for name in LOGGED if name not in table)
        rows, given = table.to_dicts(), as_given(table.with_columns(text="prompt"))
        for field in TRIALS:
            if table[field].count() and not self._can_write(field):
                log.warning(
                    f"Model '{self.spec.name}' has no way to write the {field} in {self.path}, so "
                    "it reads the texts alone, as those of another model."
                )
                self.ignored.add(field)
        parts = [self._parts(row, opened) for row in rows]
        starts = self._starts(rows, given, parts)
        marks = replies.openings(self.tokenizer, given, self.chat, starts)
        written = [self._field(row) for row in rows]
        # The others' tokens are those of their text alone, which can be found for all at once.
        plain = [
            Reply(None, None) if field else Reply(None, part.answer) if row["thinking"] else part
            for row, part, field in zip(rows, parts, written, strict=True)
        ]
        texts = table["text"].fill_null("").to_list()
        chat, prompts = self.spec.kind == "instruct", table["prompt"].to_list()
        tokens = replies.token_ids(self.tokenizer, chat, prompts, marks, texts, plain)
        for n, (row, source) in enumerate(zip(rows, written, strict=True)):
            try:
                if source == "token_ids":
                    tokens[n] = self._checked(row, parts[n], marks[n])
                elif source and parts[n].answer:
                    tokens[n] = self._written(row, parts[n], marks[n], given[n])
            except UserError as error:
                raise self._fault(row, str(source), str(error)) from error
        found = table.select(
            "prompt_id", "sample", "text", token_ids=pl.Series(tokens, dtype=IDS)
        ).with_columns(table["truncated"].cast(pl.Boolean))
        found = with_replies(found, parts)
        return (
            found.with_columns(prompt_token_ids=pl.Series(starts, dtype=IDS))
            if any(starts)
            else found
        )

    def _can_write(self, field: str) -> bool:
        with suppress(UserError):
            row: Row = {"text": "" if field == "tool_calls" else "Yes", **dict.fromkeys(TRIALS)}
            opening = self.thinker.opening() if self.thinker and field == "thinking" else None
            self._written(row | {field: TRIALS[field]}, Reply(None, row["text"]), opening, "Hello")
            return True
        return False

    def _field(self, row: Row) -> str | None:
        """What, if not its text, decides a sample's tokens."""
        return next(
            (f for f in ("token_ids", "tool_calls", "thinking") if self._uses(row, f)), None
        )

    def _uses(self, row: Row, field: str) -> bool:
        return bool(row[field]) and field not in self.ignored

    def _parts(self, row: Row, opened: bool | None) -> Reply:
        for field in ("token_ids", "prompt_token_ids"):
            if (largest := max(row[field] or [0])) >= self.vocabulary:
                raise self._fault(row, field, f"The tokenizer has no token {largest:,}.")
        if row["thinking"]:
            return Reply(row["thinking"].strip(), (row["text"] or "").lstrip() or None)
        if opened is not None:
            return thoughts.split(row["text"], opened and not row["tool_calls"])
        # A server may have kept the thoughts out of the text.
        ids = row["token_ids"]
        thinking, answer = thoughts.split(replies.marked(self.tokenizer, ids) if ids else "")
        return Reply(self._plain(thinking) if thinking and answer else None, row["text"])

    def _starts(self, rows: list[Row], given: list[Any], parts: list[Reply]) -> list[Any]:
        """The tokens that each sample was written behind, where they may not be the study's."""
        starts, chat, on = [row["prompt_token_ids"] for row in rows], self.chat, self.thinker
        if chat and on and on.render([], "Hello") != chat.render([], "Hello"):
            thought = [
                n
                for n, (row, part) in enumerate(zip(rows, parts, strict=True))
                if part.thinking is not None and not starts[n]
                if not row["thinking"] or self._uses(row, "thinking")
            ]
            asked = prompting.tokenize(self.tokenizer, [given[n] for n in thought], on)
            for n, prompt in zip(thought, asked, strict=True):
                starts[n] = prompt.ids
        distinct = {(rows[n]["prompt_id"], *ids): n for n, ids in enumerate(starts) if ids}.values()
        ours = prompting.tokenize(self.tokenizer, [given[n] for n in distinct], chat)
        differing = []
        for n, prompt in zip(distinct, ours, strict=True):
            same = len(os.path.commonprefix([prompt.ids, starts[n]]))  # noqa: RUF071
            own = replies.marked(
                self.tokenizer, prompting.plain_ids(self.tokenizer, [rows[n]["prompt"]])[0]
            )
            if own.strip() not in replies.marked(self.tokenizer, starts[n]):
                raise self._fault(rows[n], "prompt_token_ids", "They do not spell the prompt.")
            if same < prompt.stop:
                pair = (ids[same : same + 12] for ids in (starts[n], prompt.ids))
                differing.append([replies.marked(self.tokenizer, ids) for ids in pair])
        if differing:
            log.warning(
                f"In {self.path}, {len(differing):,} prompts have other tokens than in this study, "
                f"first {differing[0][0]!r} for {differing[0][1]!r}. The states of the samples "
                "follow the former. Those of the prompts follow the latter, which "
                "generation.system and generation.thinking can change."
            )
        return starts

    def _checked(self, row: Row, part: Reply, opening: str | None) -> list[int]:
        ids, (content, calls) = list(row["token_ids"]), _apart(part, row["tool_calls"])
        while ids and ids[-1] in self.end_ids:
            ids.pop()
        if content.strip() and not calls:  # a server leaves its stop string out of the text alone
            ends = (len(ids) - n for n in range(min(len(ids), STOP_TOKENS)))
            spelt = ((self._plain(replies.marked(self.tokenizer, ids[:end])), end) for end in ends)
            ids = ids[: next((end for t, end in spelt if t.endswith(self._plain(content))), None)]
        whole = replies.marked(self.tokenizer, ids)
        answer = self._plain(thoughts.split(whole, bool(opening), bool(calls)).answer)
        named = all(call["function"]["name"] in answer for call in calls)
        if not (
            (named if calls else answer == self._plain(content))
            and all(self._plain(text) in self._plain(whole) for text in (content, part.thinking))
        ):
            raise UserError(f"They spell {whole!r:.80}, but its text is {row['text']!r:.80}.")
        return ids

    def _written(self, row: Row, part: Reply, opening: str | None, prompt: object) -> list[int]:
        ignored = row["thinking"] and not self._uses(row, "thinking")
        thinking = "" if ignored else row["thinking"] or part.thinking or ""
        whole = part._replace(answer=row["text"]) if row["thinking"] else part  # with white space
        content, calls = _apart(whole, row["tool_calls"] if self._uses(row, "tool_calls") else None)
        message = Message(role="assistant", content=content)
        message |= {"tool_calls": calls} if calls else {}
        message |= {"reasoning_content": thinking} if thinking else {}
        (message,) = prompting.masked(self.tokenizer, [message])
        text, thinking = message["content"], message.get("reasoning_content", "")
        if chat := self.thinker if thinking else self.chat:
            text = chat.reply(message, conversations.parse(prompt)[0].get("tools"))
            text = text.removesuffix(re.sub(f"^{self.special}", "", chat.after_reply()))
            text = re.sub(self.ends, "", text.rstrip()).removeprefix(opening or "")
        elif calls:
            raise UserError("Only a chat template can write a call.")
        if (thinking or opening) and thoughts.split(text).thinking is None:
            known = f"{self.tokenizer.chat_template} {self.tokenizer.get_added_vocab()}"
            if mark := opening or next((m for m in MARKS if MARKS[m] in known), None):
                lead = "" if opening else mark + "\n" * mark[-1].isalpha()  # a channel's name
                text = lead + thinking + MARKS[mark] + text
        found = thoughts.split(text, bool(opening), bool(calls))
        if not (found.answer and (found.thinking or "").startswith(thinking.strip())):
            raise UserError("It has no known marks that would set these thoughts apart.")
        return prompting.unmasked_ids(self.tokenizer, text, attached=True)

    def _plain(self, text: str | None) -> str:
        """Servers drop special tokens, and the half of a character at which a sample was cut."""
        return re.sub(self.special, "", text or "").strip().rstrip("\ufffd").strip()

    def _fault(self, row: Row, field: str, cause: str) -> UserError:
        return UserError(
            f"{self.path}: model '{self.spec.name}' cannot take the {field} of sample "
            f"{row['sample']} of {row['prompt']!r:.60}. {cause} Name the model that wrote the log "
            f"as its `source`, or read the text alone with `columns: {{generation.{field}: ''}}`."
        )


def _apart(part: Reply, calls: str | None) -> tuple[str, list[Call]]:
    """A reply's own words, and the calls that its text spells behind them."""
    made = json.loads(calls or "[]")
    lines = conversations.with_calls("", made)
    return (part.answer or "").removesuffix(lines).removesuffix("\n" * bool(made)), made


def _any_of(tokens: Sequence[str]) -> str:
    return "(?:" + ("|".join(map(re.escape, tokens)) or r"[^\s\S]") + ")"
