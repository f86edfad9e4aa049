"""A judge behind an OpenAI-compatible chat endpoint."""

import json
import logging
import re
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import numpy as np
import requests

from aligned_probing.scoring.judge.answers import Reply, Step
from aligned_probing.scoring.service_client import Client, fault_of

log = logging.getLogger(__name__)

MAX_TOKENS, TOP_TOKENS = 16, 20
KEPT_STEPS = 16  # an answer lies at the start of a reply
SPENT = re.compile("insufficient_quota|credit_balance_exhausted|(usage|spend)_limit_exceeded")
ABOUT_THE_TEXT = {
    "filtered": re.compile("content_filter|content_policy_violation|invalid_prompt"),
    "too_long": re.compile(r"(?i)context_length_exceeded|exceed_context_size|maximum context len"),
}
OPTIONAL = ("logprobs", "temperature", "store", "max_completion_tokens")
THOUGHTS = re.compile(r"(?s)\A(.*</think>|\s*<think>.*)")


class JudgeClient(Client):
    name, way_on = "The judge's server", "Replies already received are kept."
    pace_key = "scorer.concurrency"

    def may_pass(self, reply: requests.Response) -> bool:
        return super().may_pass(reply) and not SPENT.search(reply.text)


class Server:
    attributes: tuple[str, ...] = ("reply",)

    def __init__(
        self,
        url: str,
        model: str,
        variable: str | None,
        concurrency: int,
        timeout: float,
        max_tokens: int | None,
    ) -> None:
        self.connect = lambda: JudgeClient(url, variable, timeout)
        self.model, self.concurrency, self.max_tokens = model, concurrency, max_tokens
        self.provenance = {"kind": "judge", "model": model}
        self.dropped: set[str] = set()

    def score(self, texts: list[str], *_: object) -> np.ndarray:
        """(questions, 1): each `Reply` as JSON."""
        replies = np.empty((len(texts), 1), object)
        self.ask(replies.__setitem__, texts)
        return replies

    def ask(self, keep: Callable[[int, np.ndarray], None], questions: list[str]) -> None:
        """`keep` gets each question's place and reply as they come, from several threads."""
        client = self.connect()
        log.info(f"Asking {self.model} {len(questions):,} questions, {self.concurrency} at a time.")

        def ask(row: int) -> None:
            reply = self._reply(client, json.loads(questions[row]))
            keep(row, np.array([json.dumps(reply)], object))

        client.each(ask, len(questions), self.concurrency)

    def _reply(self, client: Client, messages: list[Any]) -> Reply:
        dropped = sorted(self.dropped)
        cap = "max_tokens" if "max_completion_tokens" in dropped else "max_completion_tokens"
        body = {"temperature": 0, "store": False, cap: self.max_tokens or MAX_TOKENS}
        body |= {"logprobs": True, "top_logprobs": TOP_TOKENS}
        body = {name: v for name, v in body.items() if name.removeprefix("top_") not in dropped}
        answer = client.post({"model": self.model, "messages": messages, **body})
        if answer.status_code == 200:
            try:
                return {**self._read(client, answer.json()["choices"][0]), "dropped": dropped}
            except (json.JSONDecodeError, LookupError, TypeError, AttributeError):
                raise client.error("gave no chat completion. Check scorer.url.") from None
        fault = fault_of(answer)
        said = " ".join(str(fault.get(key)) for key in ("code", "type", "message"))
        if SPENT.search(said):
            raise client.error(f"{client.describe(answer)}. Its quota is spent: top it up.")
        if answer.status_code in (400, 403, 422):
            for problem in (name for name, words in ABOUT_THE_TEXT.items() if words.search(said)):
                return {"problem": problem}
            named = re.findall(r"(?:top_)?(\w+)", str(fault.get("param") or said))
            for name in (name for name in OPTIONAL if name in named and name in body):
                log.warning(f"{self.model} refuses the parameter {name}, which is left out.")
                self.dropped.add(name)
                return self._reply(client, messages)
        raise client.error(
            f"{client.describe(answer)}. Check scorer.url, .model and .key_variable."
        )

    def _read(self, client: Client, choice: dict[str, Any]) -> Reply:
        if (ending := choice.get("finish_reason")) == "content_filter":
            return {"problem": "filtered"}
        if (message := choice["message"]).get("refusal"):
            return {"problem": "refused"}
        text, thought = THOUGHTS.subn("", message.get("content") or "")
        if ending in ("error", "abort"):
            raise client.error(f"broke off a reply ({ending}). Run again.")
        if ending == "length" and not (text.strip() or self.max_tokens):
            raise client.error(
                f"gave no answer in {MAX_TOKENS} tokens. If its model thinks first, set "
                "scorer.max_tokens to some thousands."
            )
        # After thoughts, the probabilities that come first are not the answer's.
        thought = thought or message.get("reasoning") or message.get("reasoning_content")
        places = [] if thought else (choice.get("logprobs") or {}).get("content") or []
        shown = takewhile(lambda place: place.get("top_logprobs"), places[:KEPT_STEPS])
        reply: Reply = {"text": text, "steps": list(map(_step, shown))}
        return reply | {"limit": self.max_tokens or MAX_TOKENS} if ending == "length" else reply


def _step(place: dict[str, Any]) -> Step:
    chances: dict[str, float] = {}
    for each in place["top_logprobs"]:  # two tokens may be spelt alike
        if each["logprob"] is not None:
            before = chances.get(each["token"], -np.inf)
            chances[each["token"]] = float(np.logaddexp(before, each["logprob"]))
    return place["token"], {place["token"]: float(place["logprob"]), **chances}
