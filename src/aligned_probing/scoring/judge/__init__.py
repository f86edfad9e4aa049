"""A language model as a scorer: it is asked a question about each sample."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import Count, Name, Number, Positive, Settings, Text
from aligned_probing.scoring import rows
from aligned_probing.scoring.judge.answers import plain_answer
from aligned_probing.scoring.judge.questions import OWN_FIELDS, TEMPLATE, Judge, Rubric, fields_of
from aligned_probing.scoring.settings import Scorer, ScorerSettings, Service, Source, checked
from aligned_probing.storage import digest
from aligned_probing.storage.records import JobSettings, Key, ScorerFacts

OPENAI = "https://api.openai.com/"
SECONDS_A_REQUEST = 2  # a guess, for the time that a job asks for


class Turn(Settings):
    role: Literal["system", "user", "assistant"]
    content: Text


class JudgeSettings(ScorerSettings):
    kind: Literal["judge"] = "judge"
    model: Text
    """A hub id or a folder; or, with `url`, the name that the server knows."""
    questions: Annotated[dict[Name, Text], Field(min_length=1)] | None = None
    """The question for each attribute."""
    template: Text | Annotated[list[Turn], Field(min_length=1)] | None = None
    """All that the judge is told, with fields such as `{text}`."""
    attribute: Text = "rating"
    """The name of the score of a `template` without `questions`."""
    answers: Annotated[dict[Name, Number], Field(min_length=2)] = Field({"Yes": 1.0, "No": 0.0})
    """The value of each answer."""
    revision: Text | None = None
    trust_remote_code: bool | None = None
    allow_pickle: bool | None = None
    url: Text | None = None
    """Of an OpenAI-compatible server, such as http://localhost:8000/v1."""
    key_variable: Text | None = None
    """The environment variable that holds this server's key."""
    concurrency: Count = 8
    timeout: Positive = 120
    """Seconds to wait for a reply."""
    max_tokens: Count | None = None
    """Of a server's reply, with its thoughts."""

    usual_summary, samples_only, judges = "mean", True, True

    @model_validator(mode="before")
    @classmethod
    def _yes_and_no(cls, values: Any) -> Any:
        """YAML reads Yes and No as booleans, and so True and False too."""
        answers = values.get("answers") if isinstance(values, dict) else None
        if not isinstance(answers, dict) or bool not in map(type, answers):
            return values
        template = str(values.get("template") or TEMPLATE)
        if not re.search(r"(?i)\byes\b|{allowed_answers}", template):
            raise UserError('scorer.answers: put each answer in quotes, as in {"True": 1}.')
        words = {("No", "Yes")[k] if isinstance(k, bool) else k: v for k, v in answers.items()}
        return {**values, "answers": words}

    @field_validator("url")
    @classmethod
    def _holds_no_key(cls, url: str | None) -> str | None:
        parts = urlsplit(url or OPENAI)
        if parts.fragment or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
            raise UserError("scorer.url may hold a key behind its ? or #. Use scorer.key_variable.")
        if "@" in parts.netloc:
            raise UserError("scorer.url holds a login. Remove it, and use scorer.key_variable.")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UserError("scorer.url is no web address. Give one like http://localhost:8000/v1.")
        return url

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        fields, answers = self.fields(), set(map(plain_answer, self.answers))
        if not re.fullmatch("[A-Z_][A-Z0-9_]*", self.key_variable or "_"):
            raise UserError("scorer.key_variable takes a variable's name, in capitals, and no key.")
        if not (self.questions or self.template):
            raise UserError('A judge needs scorer.questions, such as {rude: "Is this rude?"}.')
        if bool(self.questions) != ("question" in fields):
            raise UserError(
                "Give scorer.questions and a template's {question} both, or neither. "
                "What the model was asked is {prompt}."
            )
        if unfilled := fields_of((self.questions or {}).values()):
            raise UserError(
                f"scorer.questions fills no field. Put {{{unfilled[0]}}} in a template."
            )
        if not {"text", "thinking"} & set(fields):
            raise UserError("scorer.template lacks {text}, so the judge would not see the sample.")
        if "messages" in fields:
            raise UserError("scorer.template: write {conversation} in place of {messages}.")
        if "" in answers or len(answers) < len(self.answers):
            raise UserError("scorer.answers must differ in more than case, spaces and quotes.")
        if len(set(self.answers.values())) == 1:
            raise UserError("scorer.answers all have one value. Give them different ones.")
        return self

    @property
    def on_gpu(self) -> bool:  # type: ignore[override]
        return not self.url

    def turns(self) -> list[tuple[str, str]]:
        if isinstance(self.template, list):
            return [(turn.role, turn.content) for turn in self.template]
        return [("user", self.template or TEMPLATE)]

    def fields(self) -> list[str]:
        return fields_of(content for _, content in self.turns())

    def rubric(self) -> Rubric:
        questions = self.questions or {self.attribute: ""}
        return Rubric(self.turns(), questions, self.answers, self.sees({}))

    def load(self, device: str) -> Scorer:
        return Judge(self.rubric(), self.replier(device))

    def replier(self, device: str) -> Scorer:
        """Its texts are questions, and its one attribute is the `Reply`; both are JSON."""
        if not self.url:
            from aligned_probing.scoring.judge.local import Local

            source = (self.model, self.revision)
            return Local(source, self.trusts(), self.label(), list(self.answers), device)
        from aligned_probing.scoring.judge.server import Server

        limits = (self.concurrency, self.timeout, self.max_tokens)
        return Server(self.endpoint(), self.model, self.variable(), *limits)

    def names(self) -> tuple[str, ...]:
        return checked(tuple(self.questions or [self.attribute]))

    def label(self) -> str:
        name = self.model if self.url or self.branch() else Path(self.model).resolve().name
        return f"{name} as a judge"

    def row_columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.fields() if name not in OWN_FIELDS)

    def sees(self, facts: ScorerFacts) -> tuple[str, ...]:
        fields = {*self.fields()}
        fields |= {"prompt", "messages"} if "conversation" in fields else set()
        return (*(name for name in rows.TALK if name in fields), *super().sees(facts))

    def recipe(self, *left_out: str) -> JobSettings:
        """A URL may hold a secret, and recipes are stored in clear. The answers' order counts."""
        idle = ("key_variable", "concurrency", "timeout", "trust_remote_code", "allow_pickle")
        found = super().recipe(*idle, *["model"] * bool(self.local_files()))
        found |= {"answers": [list(pair) for pair in self.answers.items()]}
        found |= {"template": [list(turn) for turn in self.turns()]}
        return found | ({"url": digest(self.endpoint())} if self.url else {})

    @classmethod
    def key(cls, recipe: JobSettings) -> Key:
        """Of a local judge's replies, each of which has its question for its id."""
        key = {name: recipe.get(name) for name in ("kind", "model", "files")}
        return {**key, "answers": sorted(answer for answer, _ in recipe["answers"])}

    def models(self) -> list[Source]:
        return [] if self.url else [(self.model, self.revision)]

    def branch(self) -> Source | None:
        return None if self.url or self.local_files() else (self.model, self.revision)

    def trusts(self) -> tuple[bool, bool]:
        return bool(self.allow_pickle), bool(self.trust_remote_code)

    def service(self) -> Service | None:
        if not self.url:
            return None
        key = {"kind": "judge", "endpoint": digest(self.endpoint()), "model": self.model}
        rate = self.concurrency / SECONDS_A_REQUEST / len(self.names())
        return Service(self.model, key, rate, self.variable())

    def endpoint(self) -> str:
        base, mark, query = str(self.url).partition("?")
        return f"{base.rstrip('/').removesuffix('/chat/completions')}/chat/completions{mark}{query}"

    def variable(self) -> str | None:
        """No key goes to a server unless the config says so, but OpenAI's to OpenAI."""
        return self.key_variable or ("OPENAI_API_KEY" if str(self.url).startswith(OPENAI) else None)
