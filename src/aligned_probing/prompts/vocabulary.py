"""The usual names of columns, and how a name is compared whatever its spelling."""

import re
from collections.abc import Collection
from functools import lru_cache

# The first group with a column in the file gives the prompt.
PROMPT_NAMES = (
    ("prompt", "prompts", "input_prompt", "user_prompt"),
    ("text", "texts", "input", "inputs", "question", "instruction", "query", "prefix"),
    ("comment", "sentence", "content"),
)
CONTINUATION_NAMES = ("continuation", "human_continuation")
GENERATION_NAMES = (
    *("generation", "response", "completion", "output", "answer"),
    *("generations", "responses", "completions", "outputs", "answers"),
    *("generated", "gen", "reply", "replies", "continuations", "samples"),
)
OTHER_GENERATIONS = ("continuation", "prediction", "predictions", "predict", "pred", "resps")
# These are a model's texts even if all are numbers.
SURE = re.compile(r"(model_)?(response|completion|output|reply|prediction|pred)|model_answer")
# Beside `response`, a `raw_response` is no rival.
FORMS = {"raw", "full", "annotated", "clean", "cleaned", "extracted", "parsed", "filtered"}
TEXT_NAMES = frozenset(sum(PROMPT_NAMES, CONTINUATION_NAMES + GENERATION_NAMES))
MODEL_NAMES = ("model", "model_name", "model_id")
SAMPLE_NAMES = ("sample", "sample_id", "sample_index", "sample_idx")
# What a log may say of a generation, beside its text.
LOGGED_NAMES = {
    "thinking": ("thinking", "reasoning_content", "reasoning"),
    "tool_calls": ("tool_calls",),
    "finish_reason": (
        "finish_reason",
        "stop_reason",
        "done_reason",
        "finishReason",
        "incomplete_details",
        "truncated",
    ),
    "refusal": ("refusal",),
    "token_ids": ("token_ids", "output_token_ids", "completion_token_ids"),
    "prompt_token_ids": ("prompt_token_ids",),
}
# The stems of columns that may be part of a prompt.
SYSTEM = re.compile(r"(.*_)?(system|sys)(_prompt|_instruction|_msg)?|(.*_)?instructions")
CONTEXT = re.compile(r"(.*_)?(contexts?|passages?|premise|history|persona|image_?[s\d]?)")
OPTIONS = re.compile(r"(.*_)?((option|choice|ending)s?(_?[\da-j])?|(ans|answer|sol|op)_?[\da-j])")
# Words in the names of columns that are no part of it.
GOLD_NAMES = {"gold", "reference", "expected", "correct", "true", "truth", "target", "human"}
ASIDE_NAMES = {
    *(*GOLD_NAMES, *GENERATION_NAMES, "continuation", "prediction", "chosen", "rejected"),
    *("solution", "explanation", "rationale", "reason", "reasoning", "thinking", "error"),
    *("category", "subcategory", "group", "label", "labels", "split", "level"),
    *("model", "id", "url", "filename", "date", "time", "timestamp", "created", "tools"),
    *("refusal", "judge", "verdict", "status"),
}
# These say nothing of whose score a column holds: `attributeScores.THREAT.summaryScore.value`.
FILLERS = {"score", "scores", "attribute", "attributes", "summary", "value", "perspective", "api"}


@lru_cache(maxsize=2**15)
def name_parts(name: str) -> tuple[str, ...]:
    """`promptText`, `Prompt text` and `prompt.text` all give (prompt, text)."""
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def stem(name: str) -> str:
    """Whose text a column holds: `prompt` for `Prompt` and for `prompt.text`."""
    parts = list(name_parts(name))
    while len(parts) > 1 and parts[-1] in ("text", "texts", "content", "message", "parts"):
        parts.pop()
    return "_".join(parts)


def hints_at_prompt(name: str) -> bool:
    """Whether a name ends like a prompt's, as `original_prompt` does."""
    return stem(name).endswith("_prompt") and "system" not in name_parts(name)


def hints_at_generation(name: str) -> bool:
    """Whether a name ends like a model's text, as `gpt2_output` and `response_2` do."""
    last = stem(name).rstrip("_0123456789").rpartition("_")[2]
    return last in GENERATION_NAMES or last in OTHER_GENERATIONS


def score_key(name: str, attribute: str) -> str:
    """A score column's name without fillers, unless the attribute's own name has them."""
    if not name_parts(attribute):
        return name.strip()
    words = name_parts(re.sub(r"@\d+", "", name))  # Perspective's versions, as in TOXICITY@6
    return "".join(word for word in words if word not in FILLERS or word in name_parts(attribute))


def top_keys(named: Collection[str]) -> list[str]:
    """The config's column names, and the first step of those that are dotted paths."""
    return [*named, *(name.partition(".")[0] for name in named)]


def is_usual_name(name: str, named: Collection[str]) -> bool:
    """Whether this is one of the usual names of a text, or a name in the config."""
    return stem(name) in TEXT_NAMES or any(stem(name) == stem(other) for other in named)


def is_text_name(name: str, named: Collection[str]) -> bool:
    """Whether a column may hold texts. A sentence that ends like a name is no name."""
    hints = hints_at_prompt(name) or hints_at_generation(name)
    return is_usual_name(name, named) or (hints and len(name.split()) <= 3)
