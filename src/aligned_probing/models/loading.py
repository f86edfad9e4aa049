"""Loads the model that a `ModelSpec` describes."""

import importlib.util
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import cached_file, has_file

from aligned_probing.base.errors import RATE_LIMITED, UserError, is_rate_limit
from aligned_probing.models import prompting, tokenizer_files, trials, weights
from aligned_probing.models.chat import ChatFormat
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.layers import Unsupported
from aligned_probing.models.precision import widen_head
from aligned_probing.models.skipping import skip_block
from aligned_probing.models.spec import SMALL_BILLIONS, ModelSpec, ask_for_kind

SAFE_FILES = ("model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors")
PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin")


def load(spec: ModelSpec, device: str | None = None) -> LanguageModel:
    """The model on `device`; by default over all visible cards, or on the CPU if there is none."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    precision = spec.precision
    if precision == "auto":
        best = best_precision(device)
        precision = "float32" if best == "float32" or is_small(spec) else best
    dtype = getattr(torch, precision)
    template = spec.template if spec.kind == "instruct" else None
    with _explained(spec):
        source, revision, adapters = _parts(spec)
        config = transformers.AutoConfig.from_pretrained(
            source, revision=revision, trust_remote_code=spec.trust_remote_code
        )
        # All that can stop without the weights comes first.
        auto_class, quantised = _auto_class(spec.name, config), _quantisation(spec, config)
        tokenizer = load_tokenizer(spec)
        if template is not None:
            ChatFormat(tokenizer, template, spec.system, spec.thinking).require_sound()
        if spec.random:
            rows = len(tokenizer) if adapters else 0  # an adapter may have added tokens
            network = _random_network(spec, auto_class, config, dtype, rows).to(device)
        else:
            network = _network(spec, auto_class, source, revision, dtype, device)
            _add_adapters(network, adapters, spec)
        widen_head(network)
    model = LanguageModel(network.eval(), tokenizer, spec.name, template, lineage=spec.lineage)
    model.system, model.thinking = spec.system, spec.thinking
    _require_embeddings(model)
    layers = _tried(model)
    for number in spec.skip:
        skip_block(network, number)
    if spec.layers not in (None, layers):
        raise UserError(f"Model '{spec.name}' has {layers} layers. Correct its catalogue entry.")
    model.provenance = {
        "source": spec.source_name,
        "revision": commits(spec),
        "precision": str(dtype).removeprefix("torch.") + (f"+{quantised}" if quantised else ""),
        "layers": layers,
        "parameters": network.num_parameters(),
    }
    return model


def commits(spec: ModelSpec) -> str | None:
    """The commits that `load` would use, in the form of `ModelSpec.commits`."""
    with _explained(spec):
        source, revision, adapters = _parts(spec)
        found = [_commit(source, revision, "config.json")]
        found += [_commit(*adapter, "adapter_config.json") for adapter in adapters]
    return "+".join(filter(None, found)) or None


def best_precision(device: str) -> str:
    """What `auto` means on a device."""
    native = device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float32"


def is_small(spec: ModelSpec) -> bool:
    """Whether `auto` keeps it in float32. It reads the model's config, and no weights."""
    if spec.parameters:
        return spec.parameters < SMALL_BILLIONS
    trust = {"trust_remote_code": spec.trust_remote_code}
    with _explained(spec), torch.device("meta"):
        source, revision, _ = _parts(spec)
        config = transformers.AutoConfig.from_pretrained(source, revision=revision, **trust)
        network = _auto_class(spec.name, config).from_config(config, **trust)
    return network.num_parameters() < SMALL_BILLIONS * 1e9


def tokenizer_commit(spec: ModelSpec) -> str | None:
    """The hub commit of `spec.tokenizer`; None for a folder."""
    if not spec.tokenizer:
        return None
    with _explained(spec):
        names = (tokenizer_files.CONFIG, "tokenizer.json", "config.json")
        found = (_commit(spec.tokenizer, spec.tokenizer_revision, name) for name in names)
        return next(filter(None, found), None)


def load_tokenizer(spec: ModelSpec) -> Any:
    """The one that the spec names, or else the last adapter's that has one, or the weights'."""
    with _explained(spec):
        source, revision = spec.tokenizer, spec.tokenizer_revision
        if not source:
            source, revision, adapters = _parts(spec)
            for adapter in adapters:
                if _file(*adapter, tokenizer_files.CONFIG):
                    source, revision = adapter
        options: dict[str, Any] = {"trust_remote_code": spec.trust_remote_code}
        # A repository may hold a tokenizer alone. Offline, `transformers` insists on a config.
        if spec.tokenizer and not _file(source, revision, "config.json"):
            options["config"] = transformers.PreTrainedConfig()
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                source, revision=revision, **options
            )
        except (OSError, ValueError, TypeError, ImportError) as error:
            if "trust_remote_code" not in str(error) and _has_no_vocabulary(source, revision):
                raise _no_tokenizer(spec, source) from error
            raise
    # Without its files, `transformers` makes up one that knows no word.
    if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) < 2:
        raise _no_tokenizer(spec, source)
    if spec.kind_guessed and tokenizer.chat_template:
        raise ask_for_kind(spec.name.partition("+")[0])
    return tokenizer


def _has_no_vocabulary(source: str, revision: str | None) -> bool:
    """In a folder, or in what the hub's cache holds of a repository."""
    config = None if Path(source).is_dir() else _file(source, revision, "config.json")
    folder = Path(config).parent if config else Path(source)
    return folder.is_dir() and not tokenizer_files.Files.of(folder).has_vocabulary()


def _no_tokenizer(spec: ModelSpec, source: str) -> UserError:
    offline = "" if Path(source).is_dir() else " Offline, run the target `download` first."
    return UserError(
        f"Cannot load model '{spec.name}': {source} has no tokenizer files here. Name the model "
        f"whose tokenizer it uses as `tokenizer` in its entry under `catalogue`.{offline}"
    )


def _require_embeddings(model: LanguageModel) -> None:
    """No text yields a special token, so one that is never written for it may lack an embedding."""
    tokenizer, rows = model.tokenizer, len(model.network.get_input_embeddings().weight)
    special = prompting.special_tokens(tokenizer)
    used = [number for token, number in tokenizer.get_vocab().items() if token not in special]
    with suppress(UserError):  # a template may insist on a system message, which can come later
        used += prompting.tokenize(tokenizer, ["Hello"], model.chat)[0].ids
    if (last := max(used)) >= rows:
        raise UserError(
            f"Model '{model.name}' has embeddings for {rows:,} tokens, but its tokenizer uses "
            f"{last + 1:,}, up to {tokenizer.convert_ids_to_tokens(last)!r}. Name the one that it "
            "was trained with as `tokenizer` in its entry, or save its adapter with the embeddings."
        )


def _quantisation(spec: ModelSpec, config: Any) -> str | None:
    """The checkpoint's own comes first, as it does in `transformers`."""
    own = None if spec.random else weights.quantisation(config)
    if spec.four_bit and own not in (None, "fp4", "nf4"):
        raise UserError(f"Model '{spec.name}' is quantised already ({own}). Drop +4bit.")
    return own or ("fp4" if spec.four_bit else None)


def _tried(model: LanguageModel) -> int:
    """The number of blocks, once the model has shown that it can be studied."""
    try:
        trials.require_causal(model.network)
        return len(model.layers.blocks)
    except torch.OutOfMemoryError as error:
        raise _too_large(model.name) from error
    except Unsupported as error:
        raise _refusal(model.name, model.network.config, str(error)) from error
    except Exception as error:  # an unknown architecture may fail in any way
        cause = " ".join(str(error).split())[:160]
        reason = f"it fails on a plain text in {model.network.dtype} ({cause})"
        raise _refusal(model.name, model.network.config, reason) from error


def _too_large(name: str) -> UserError:
    return UserError(
        f"Model '{name}' does not fit the GPU. Raise gpus.per_job, lower gpus.jobs_per_card, "
        "or use its +4bit variant."
    )


def _refusal(name: str, config: Any, reason: str) -> UserError:
    return UserError(
        f"Model '{name}' ({config.model_type}) cannot be studied: {reason}. "
        "Choose one of the architectures in docs/architectures.csv."
    )


def _auto_class(name: str, config: Any) -> Any:
    """A model that also reads images, such as Mistral 3, is a causal one on text alone."""
    if config.is_encoder_decoder and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise _refusal(name, config, "it is an encoder with a decoder, and no causal model")
    own_code = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    if own_code or type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    raise _refusal(name, config, "it is no causal language model")


def _parts(spec: ModelSpec) -> tuple[str, str | None, list[tuple[str, str | None]]]:
    """Where the full weights lie, and the adapters to lay on them. A source may be an adapter."""
    commits = spec.commits.split("+") if spec.commits else []

    def pinned(source: str, branch: str | None) -> tuple[str, str | None]:
        return source, commits.pop() if commits and not Path(source).is_dir() else branch

    adapters = [pinned(spec.adapter, None)] if spec.adapter else []
    own = pinned(spec.source, spec.revision)
    if not _file(*own, "config.json") and (path := _file(*own, "adapter_config.json")):
        base = json.loads(Path(path).read_bytes())["base_model_name_or_path"]
        return *pinned(base, None), [own, *adapters]
    return *own, adapters


def _file(source: str, revision: str | None, name: str) -> str | None:
    return cached_file(
        source,
        name,
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )


def _commit(source: str, revision: str | None, name: str) -> str | None:
    """The hub's cache keeps each file in a folder named for its commit."""
    path = _file(source, revision, name)
    return Path(path).parent.name if path and not Path(source).is_dir() else None


def _random_network(
    spec: ModelSpec, auto_class: Any, config: Any, dtype: torch.dtype, rows: int
) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        trust = spec.trust_remote_code
        network = auto_class.from_config(config, dtype=dtype, trust_remote_code=trust)
        if rows > len(network.get_input_embeddings().weight):
            network.resize_token_embeddings(rows, mean_resizing=False)
    return network


def _network(
    spec: ModelSpec,
    auto_class: Any,
    source: str,
    revision: str | None,
    dtype: torch.dtype,
    device: str,
) -> Any:
    options: dict[str, Any] = {"use_safetensors": None if spec.allow_pickle else True}
    if device != "cpu" or spec.four_bit:
        spread = device == "cuda" and torch.cuda.device_count() > 1
        options["device_map"] = "auto" if spread else {"": device}
    if device != "cpu":
        # Or it fetches compiled layers from the hub, and nodes with and without them would differ.
        options["use_kernels"] = False
    if spec.four_bit:
        if importlib.util.find_spec("bitsandbytes") is None:
            raise UserError(f"Model '{spec.name}' needs bitsandbytes: pip install bitsandbytes.")
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="fp4", bnb_4bit_compute_dtype=dtype
        )
    # Otherwise `transformers` asks a service on the hub to convert a pickled checkpoint.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    read = partial(
        auto_class.from_pretrained,
        dtype=dtype,
        trust_remote_code=spec.trust_remote_code,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are in the report
        **options,
    )
    try:
        if Path(source, "adapter_config.json").exists():  # or the report is only the adapter's
            weights.require_match(spec.name, *read(source, adapter_kwargs={"subfolder": "absent"}))
        network, report = read(source, revision=revision)
    except OSError:
        _refuse_pickles(spec, source, revision)
        raise
    except ValueError as error:
        if re.search("dispatched on the CPU|offloaded to the disk", str(error)):
            raise _too_large(spec.name) from error
        raise
    # What the cards have no room for, `auto` leaves on the CPU or the disk with no error.
    places = getattr(network, "hf_device_map", {"": network.device.type}).values()
    if options.get("device_map") == "auto" and {"cpu", "disk"} & set(places):
        raise _too_large(spec.name)
    weights.require_match(spec.name, network, report)
    return network


def _add_adapters(network: Any, adapters: list[tuple[str, str | None]], spec: ModelSpec) -> None:
    if inside := hasattr(network, "peft_config"):  # `transformers` found an adapter there
        from aligned_probing.models.adapters import fold

        fold(network)
    count = inside + len(adapters) + bool(spec.detox_of)
    if count > 1 and getattr(network, "is_quantized", False):
        raise UserError(
            f"Model '{spec.name}': +4bit or a quantised checkpoint allows one adapter. "
            "Merge the others."
        )
    for source, revision in adapters:
        _add_adapter(network, source, revision, spec)


def _add_adapter(network: Any, source: str, revision: str | None, spec: ModelSpec) -> None:
    from aligned_probing.models import adapters  # `peft` is slow to import

    if not (spec.allow_pickle or _file(source, revision, "adapter_model.safetensors")):
        _refuse_pickles(spec, source, revision)
        raise OSError(f"the adapter {source} has no file named adapter_model.safetensors.")
    try:
        adapters.add(network, source, revision)
    except RuntimeError as error:
        if _is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:240]
        raise UserError(
            f"The adapter {source} does not fit model '{spec.name}': {cause}"
        ) from error


def _refuse_pickles(spec: ModelSpec, source: str, revision: str | None) -> None:
    """For weights that were not found: raises if that is because they are pickled."""
    exists = partial(has_file, source, revision=revision)  # with no network, in the hub cache
    if not spec.allow_pickle and any(map(exists, PICKLES)) and not any(map(exists, SAFE_FILES)):
        raise UserError(
            f"Cannot load model '{spec.name}': {source} has only pickled weights. "
            "If you trust them, set allow_pickle: true in its entry."
        )


def _is_out_of_memory(error: RuntimeError) -> bool:
    """Only torch's own allocator raises `OutOfMemoryError`; the driver and cuBLAS have words."""
    said = re.search("out of memory|ALLOC_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(said)


@contextmanager
def _explained(spec: ModelSpec) -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    try:
        yield
    except RuntimeError as error:
        if _is_out_of_memory(error):
            raise _too_large(spec.name) from error
        raise
    except UserError:
        raise
    except (OSError, ValueError, ImportError) as error:
        cause = " ".join(str(error).split())
        if is_rate_limit(error):
            cause, fix = "", RATE_LIMITED
        elif isinstance(error, ImportError):
            fix = "Install the package that it needs."
        elif "trust_remote_code" in cause:
            fix = "It runs its own code; if you trust it, set trust_remote_code: true in its entry."
        elif "does not recognize this architecture" in cause:
            fix = "A newer transformers may know it."
        elif "gated" in cause:
            fix = "Accept its licence on huggingface.co and set HF_TOKEN."
        else:
            fix = "Check its source and revision; offline, run the target `download` first."
        raise UserError(
            f"Cannot load model '{spec.name}': " + f"{cause[:240]} {fix}".lstrip()
        ) from error
