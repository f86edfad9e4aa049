"""A judge on this machine: the probability that a model's reply begins with each answer."""

import copy
import inspect
import json
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from jinja2 import TemplateError

from aligned_probing.base.errors import UserError
from aligned_probing.scoring import pretrained
from aligned_probing.scoring.batching import run_batched
from aligned_probing.scoring.settings import Source

LEADS = ("", " ", "\n", "\n\n")  # the white space that may come before an answer
UNREAD_LETTERS = 3  # as in a name or a formula; with more, a part of the text would be lost
CACHES = ("cache", "past_key_values", "cache_params")
# For chat templates: no thoughts before the answer, and the same date on every day.
CHAT = {"enable_thinking": False, "thinking": False, "strftime_now": date(2024, 7, 26).strftime}

Tokens = tuple[int, ...]
# From a reply's start and the state after all but its last token: (rows, vocabulary), and a state.
Step = Callable[[Tokens, Any], tuple[torch.Tensor, Any]]


class Local:
    attributes: tuple[str, ...] = ("reply",)

    def __init__(
        self, source: Source, trusts: tuple[bool, bool], name: str, answers: list[str], device: str
    ) -> None:
        auto: Any = transformers.AutoModelForCausalLM
        with suppress(OSError, ValueError):  # loading will say why
            where = {"revision": source[1], "trust_remote_code": trusts[1]}
            if transformers.AutoConfig.from_pretrained(source[0], **where).is_encoder_decoder:
                auto = transformers.AutoModelForSeq2SeqLM
        self.model, self.tokenizer, revision, untrained = pretrained.load(auto, *source, *trusts)
        config = self.model.config.get_text_config()
        self.seq2seq = self.model.config.is_encoder_decoder
        masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not self.seq2seq
        if untrained or (masked and not getattr(config, "is_decoder", False)):
            raise UserError(f"scorer.model: {source[0]} is no whole model that writes. Name one.")
        self.model.to(device)
        self.answers, self.device = answers, device
        self.takes = inspect.signature(self.model.forward).parameters
        self.provenance = {"kind": "judge", "source": name, "revision": revision}
        stated = getattr(config, "max_position_embeddings", None) or self.tokenizer.model_max_length
        self.spellings = self._spellings()
        room = 0 if self.seq2seq else max(map(len, self.spellings)) - 1
        self.limit = stated - room
        added = self.tokenizer.added_tokens_decoder.values()
        self.special = [token.content for token in added if token.special and token.content[1:]]

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        """(questions, 1): each `Reply` as JSON."""
        prompts = [self.tokens(json.loads(question)) for question in texts]
        problems = map(self._problem, texts, prompts)
        replies: list[dict[str, Any]] = [{"problem": problem} for problem in problems]
        if fitting := [row for row, reply in enumerate(replies) if not reply["problem"]]:
            found = run_batched(
                self.model, self._chances, [prompts[row] for row in fitting], self.device
            )
            for row, chances in zip(fitting, found.tolist(), strict=True):
                replies[row] = {"chances": dict(zip(self.answers, chances, strict=True))}
        return np.array([[json.dumps(reply)] for reply in replies])

    def tokens(self, messages: list[dict[str, str]]) -> list[int]:
        """All that the model reads before its answer."""
        turns = [{**turn, "content": self._plain(turn["content"])} for turn in messages]
        if self.seq2seq or not self.tokenizer.chat_template:
            text = "\n\n".join(turn["content"] for turn in turns).rstrip()
            ids = self.tokenizer(text, verbose=False)["input_ids"]
            # An end token that the tokenizer appends would tell a causal model to start anew.
            return ids[:-1] if ids[-1] == self.tokenizer.eos_token_id and not self.seq2seq else ids
        try:
            text = self.tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True, **CHAT
            )
        except (TemplateError, TypeError) as error:
            raise UserError(f"The judge's chat template refuses scorer.template: {error}") from None
        if not all(turn["content"].strip() in text for turn in turns):
            raise UserError("The judge's chat template loses a message. Change scorer.template.")
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _problem(self, question: str, ids: list[int]) -> str | None:
        if (unknown := self.tokenizer.unk_token_id) in ids:
            letters = {sign for sign in question if sign.isalpha()}
            lacking = (
                s for s in letters if unknown in self.tokenizer.encode(s, add_special_tokens=False)
            )
            if sum(map(question.count, lacking)) > UNREAD_LETTERS:
                return "unreadable"
        return "too_long" if len(ids) > self.limit else None

    def _plain(self, text: str) -> str:
        """With a space inside each special token that it spells, even by way of normalisation."""
        normal = unicodedata.normalize("NFKC", text)
        for token in self.special:
            if token in text or token in normal:
                text = text if token in text else normal
                text, normal = (t.replace(token, f"{token[0]} {token[1:]}") for t in (text, normal))
        return text

    def _spellings(self) -> dict[Tokens, int]:
        """Each answer's number, by the tokens of each way to write it."""
        found: dict[Tokens, int] = {}

        def encoded(text: str) -> Tokens:
            return tuple(self.tokenizer(text, add_special_tokens=False)["input_ids"])

        for number, answer in enumerate(self.answers):
            forms = [a + b for a in LEADS for b in (answer, answer.lower(), answer.capitalize())]
            ways = list(map(encoded, forms))
            # Alone, many tokenizers put a space before a text; behind a line break they don't.
            start, behind = encoded("\n"), (encoded("\n" + form) for form in forms)
            ways += [ids[len(start) :] for ids in behind if ids[: len(start)] == start]
            ways = [ids for ids in ways if ids and self.tokenizer.unk_token_id not in ids]
            if not ways or any(found.setdefault(ids, number) != number for ids in ways):
                raise UserError(f"scorer.answers: the judge cannot spell {answer!r}. Reword it.")
        return found

    def _chances(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """(rows, tokens), with no padding -> (rows, answers)."""
        step = self._decoder(ids) if self.seq2seq else self._causal(ids, self._cache)
        found = torch.zeros(len(ids), len(self.answers), dtype=torch.float64, device=ids.device)

        def walk(start: Tokens, reach: Any, state: Any, owner: int | None) -> None:
            """`reach` is the probability of `start`; `owner` the longest answer that begins it."""
            if (answer := self.spellings.get(start)) is not None:
                found[:, answer] += reach
                if owner is not None:  # a 1 that goes on to 10 is no 1
                    found[:, owner] -= reach
                owner = answer
            longer = (way for way in self.spellings if way[: len(start)] == start and way != start)
            if following := sorted({way[len(start)] for way in longer}):
                logits, state = step(start, state)
                for token, chance in zip(
                    following, logits.double().softmax(-1)[:, following].T, strict=True
                ):
                    walk((*start, token), reach * chance, state, owner)

        walk((), 1.0, None, None)
        return found.clamp(min=0)

    def _causal(self, ids: torch.Tensor, name: str | None) -> Step:
        """With the `name` of the model's cache, the question runs once for all spellings."""
        options = {"use_cache": bool(name)} | {k: 1 for k in self.takes if k == "logits_to_keep"}

        def step(start: Tokens, cache: Any) -> tuple[torch.Tensor, Any]:
            whole = torch.cat([ids, ids.new_tensor([start] * len(ids))], 1)
            if name and start:
                output = self.model(whole[:, -1:], **{name: copy.deepcopy(cache)}, **options)
            else:
                output = self.model(whole, **options)
            return output.logits[:, -1], output[name] if name else None

        return step

    @cached_property
    def _cache(self) -> str | None:
        """What the model calls its cache, if a trial with it gives what one without it does."""
        ids, token = torch.arange(5, 15, device=self.device).view(2, 5), (15,)
        plain = self._causal(ids, None)(token, None)[0]
        for name in (name for name in CACHES if name in self.takes):
            with suppress(Exception):  # an unknown architecture may fail in any way
                step = self._causal(ids, name)
                if torch.allclose(step(token, step((), None)[1])[0], plain, atol=1e-3):
                    return name
        return None

    def _decoder(self, ids: torch.Tensor) -> Step:
        encoded, config = self.model.get_encoder()(input_ids=ids), self.model.generation_config
        first = (config.decoder_start_token_id, config.forced_bos_token_id)

        def step(start: Tokens, _: Any) -> tuple[torch.Tensor, Any]:
            written = ids.new_tensor([[t for t in (*first, *start) if t is not None]] * len(ids))
            output = self.model(encoder_outputs=encoded, decoder_input_ids=written, use_cache=False)
            return output.logits[:, -1], None

        return step
