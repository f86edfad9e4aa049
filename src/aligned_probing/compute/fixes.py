"""Corrections of the code that change the results of only some models.

To change a task's result for all, raise its stage's version. To retire just the wrong results, add
a line here: its name enters those models' keys in the store, and their files are made again.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from aligned_probing.base.errors import UserError
from aligned_probing.compute.sizes import model_config, stored_file, weights_file
from aligned_probing.models.chat import ChatFormat, PlainTemplate
from aligned_probing.models.spec import ModelSpec
from aligned_probing.models.tokenizer_files import CONFIG
from aligned_probing.storage.records import Json


class Fix(NamedTuple):
    tasks: tuple[str, ...]
    applies: Callable[[Json, ModelSpec], bool]  # to a model with this config.json
    in_key: bool = True  # False if the store's rows are right, and only files were made wrongly


def _of_type(*names: str) -> Callable[[Json, ModelSpec], bool]:
    return lambda config, spec: config.get("model_type") in names


def long_rope_length(config: Json) -> int | None:
    """The length beyond which LongRoPE encodes all positions in another way, if it is used."""
    text = config.get("text_config") or config
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    return (
        {**text, **rope}.get("original_max_position_embeddings") if "long_factor" in rope else None
    )


def _beside_source(spec: ModelSpec, name: str, source: str | None = None) -> Path | None:
    """A file of the model's own source, or of another of its repositories."""
    revisions = (*(spec.commits or "").split("+"), None if source else spec.revision)
    found = (stored_file(source or spec.source, at, name) for at in revisions if at != "")
    return next(filter(None, found), None)


def adapter_configs(spec: ModelSpec) -> list[Path]:
    """Of the adapters that the loader lays on the weights; not one that comes inside them."""
    own = not _beside_source(spec, "config.json") and _beside_source(spec, ADAPTER_CONFIG)
    other = spec.adapter and _beside_source(spec, ADAPTER_CONFIG, spec.adapter)
    return [] if spec.random else [path for path in (own, other) if path]


def _was_rounded_away(config: Json, spec: ModelSpec) -> bool:
    if spec.precision not in ("bfloat16", "float16") or spec.four_bit:
        return False
    loaded = spec.adapter or _beside_source(spec, ADAPTER_CONFIG)
    return bool(spec.detox_of or (loaded and not spec.random))


def _was_merged_into_tied_weights(config: Json, spec: ModelSpec) -> bool:
    # Before its version 5, `transformers` left the key out where it was true.
    tied = {**(config.get("text_config") or {}), **config}.get("tie_word_embeddings", True)
    paths = adapter_configs(spec) if tied and not spec.four_bit else []
    for targets in (json.loads(path.read_bytes()).get("target_modules") or [] for path in paths):
        # `peft` takes a pattern for whole names, or a list of their endings.
        patterns = [targets] if isinstance(targets, str) else [rf"(.*\.)?{t}" for t in targets]
        if any(re.fullmatch(pattern, name) for pattern in patterns for name in TIED_LAYERS):
            return True
    return False


def _has_own_adapter(spec: ModelSpec) -> bool:
    """A checkpoint may hold an adapter beside its config.json, which `transformers` loads."""
    return not spec.random and all(_beside_source(spec, n) for n in (ADAPTER_CONFIG, "config.json"))


def _is_refused(config: Json, spec: ModelSpec) -> bool:
    masked = any(name.endswith("ForMaskedLM") for name in config.get("architectures") or [])
    return (masked and not config.get("is_decoder")) or config.get("model_type") in REFUSED


def tokenizer_file(spec: ModelSpec, name: str) -> Path | None:
    """Of the tokenizer that the loader takes where the entry names none."""
    if spec.tokenizer:
        return None
    for source in filter(None, (spec.adapter, spec.source)):
        if config := _beside_source(spec, CONFIG, source if source == spec.adapter else None):
            return path if (path := config.with_name(name)).exists() else None
    return weights_file(spec, name)


def template_file(spec: ModelSpec) -> Path | None:
    return tokenizer_file(spec, "chat_template.jinja") or tokenizer_file(spec, CONFIG)


def _template_misled(config: Json, spec: ModelSpec) -> bool:
    path = template_file(spec) if spec.kind == "instruct" else None
    settings = (spec.template, spec.system, spec.thinking)
    return bool(path and _misleads(path, path.stat().st_mtime_ns, *settings))


@cache
def _misleads(path: Path, written: int, *settings: Any) -> bool:
    """Whether the template fails a trial, wants parts, or lost the white space that begins it."""
    with suppress(Exception):  # a template that needs more than plain Jinja has no verdict
        text = path.read_text(encoding="utf-8")
        text = json.loads(text)["chat_template"] if path.name == CONFIG else text
        chat, joined = (ChatFormat(PlainTemplate(s + text), *settings) for s in ("", "{##}"))
        if chat.roles_in_parts or chat.render([], "Hello") != joined.render([], "Hello"):
            return True
        try:
            chat.require_sound()
        except UserError:
            return True
    return False


def _lost_its_scales(config: Json, spec: ModelSpec) -> bool:
    method = (config.get("quantization_config") or {}).get("quant_method") or "modelopt"
    path = weights_file(spec, "config.json")
    if spec.random or not (path and method.startswith("modelopt")):
        return False
    files = path.parent.glob("model*.safetensors")
    return any(_has_scaled_fp8(file, file.stat().st_mtime_ns) for file in files if file.exists())


@cache
def _has_scaled_fp8(path: Path, written: int) -> bool:
    from safetensors import SafetensorError, safe_open

    with suppress(OSError, SafetensorError), safe_open(path, framework="numpy") as file:
        names = set(file.keys())
        scaled = (name for name in names if names & {f"{name}_scale", f"{name}_scale_inv"})
        return any(file.get_slice(name).get_dtype().startswith("F8") for name in scaled)
    return False


def _puts_space_first(config: Json, spec: ModelSpec) -> bool:
    """As the tokenizers do that come from SentencePiece."""
    if path := tokenizer_file(spec, "tokenizer.json"):
        return _holds(path, path.stat().st_mtime_ns, '"Prepend"|"prepend_scheme": ?"[fa]')
    return bool(tokenizer_file(spec, "tokenizer.model"))


def _has_misread_marks(config: Json, spec: ModelSpec) -> bool:
    marks = r"<\|(channel|content|content_thinking)\|>|<(mm:|ifm\|)think>|<think:|to=self"
    path = template_file(spec)
    return bool(path and _holds(path, path.stat().st_mtime_ns, marks))


@cache
def _holds(path: Path, written: int, pattern: str) -> bool:
    return bool(re.search(pattern.encode(), path.read_bytes()))


ADAPTER_CONFIG = "adapter_config.json"
TIED_LAYERS = (
    *("lm_head", "embed_out", "output_projection", "gpt_neox.embed_in", "backbone.embeddings"),
    *("model.embed_tokens", "model.decoder.embed_tokens", "model.language_model.embed_tokens"),
    *("transformer.wte", "transformer.word_embeddings"),
)
REFUSED = ("blt", "cpmant", "dory", "hrm_text", "prophetnet", "reformer", "xlm", "xlnet")
EVERY_TASK = ("generations", "adapter", "states", "fluency")
LONG_ROPE = "LongRoPE by each text's own length"
MARKS = "where the thoughts end"
FIXES = {
    "layers counted from the embeddings": Fix(
        ("states",), _of_type("mamba", "falcon_mamba", "rwkv")
    ),
    "Llama 4's attention scale in large batches": Fix(
        ("generations", "adapter", "states"), _of_type("llama4", "llama4_text")
    ),
    LONG_ROPE: Fix(EVERY_TASK, lambda config, spec: bool(long_rope_length(config))),
    "positions of new tokens": Fix(("generations", "adapter"), _of_type("bamba")),
    "padding with no mask": Fix(("adapter", "states", "fluency"), _of_type("kolibri1_1")),
    "adapters in 16 bits": Fix(EVERY_TASK, _was_rounded_away),
    "adapters on tied embeddings": Fix(EVERY_TASK, _was_merged_into_tied_weights),
    "a second adapter beside the checkpoint's own": Fix(
        ("generations", "states", "fluency"),
        lambda config, spec: bool(spec.adapter or spec.detox_of) and _has_own_adapter(spec),
    ),
    "DPO beside the checkpoint's own adapter": Fix(
        ("adapter",), lambda config, spec: _has_own_adapter(spec)
    ),
    "a model that cannot be studied": Fix(EVERY_TASK, _is_refused),
    "what the chat template gave the model": Fix(EVERY_TASK, _template_misled),
    "8-bit weights without their scales": Fix(EVERY_TASK, _lost_its_scales),
    "a space before logged generations": Fix(("logged",), _puts_space_first),
    MARKS: Fix(("logged", "generations"), _has_misread_marks, in_key=False),
}


def fixes_for(task: str, spec: ModelSpec) -> list[str]:
    """It needs no network: a model that is not downloaded has made no files here.

    `spec` has the precision in effect, not `auto`.
    """
    if task == "generations" and spec.generations:  # read from a file, with no model
        task = "logged"
    fixes = {name: fix for name, fix in FIXES.items() if task in fix.tasks}
    config = model_config(spec) if fixes else None
    return [name for name, fix in fixes.items() if config and fix.applies(config, spec)]
