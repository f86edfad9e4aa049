"""Whether a model may think before it answers. `model` is the model's part of a recipe."""

from aligned_probing.models.chat import ChatFormat
from aligned_probing.models.spec import ModelSpec
from aligned_probing.storage.decisions import Decisions
from aligned_probing.storage.records import JobSettings, Key


def is_on(decisions: Decisions, model: JobSettings, asked: bool | None) -> bool:
    """Where the config is silent, only if the results folder keeps to that."""
    wanted = decisions.recall(default_question(model)) if asked is None else asked
    return bool(wanted) and model["kind"] == "instruct"


def default_question(model: JobSettings) -> list[str]:
    return ["default", "thinking", model["source"]]


def key(decisions: Decisions, model: JobSettings, spec: ModelSpec, in_job: bool) -> Key:
    """Its part of a key in the store: none, unless it changes what the model reads."""
    if spec.kind != "instruct":
        return {}
    parts = [model.get(part) for part in ("source", "revision", "adapter")]
    parts += filter(None, [model.get("tokenizer")])
    question = ["thinking changes the prompt", *parts, spec.thinking]
    if in_job:
        decisions.settle(question, lambda: _changes_prompt(spec))
    return {"thinking": spec.thinking} if decisions.recall(question) else {}


def _changes_prompt(spec: ModelSpec) -> bool:
    from aligned_probing.models import loading

    tokenizer = loading.load_tokenizer(spec)
    return any(
        ChatFormat(tokenizer, 0, system, spec.thinking).render([], "Hello")
        != ChatFormat(tokenizer, 0, system, None).render([], "Hello")
        for system in ("", None)
    )
