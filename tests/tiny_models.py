"""Tiny random-weight models of many families, with a byte-level tokenizer; no download."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from aligned_probing.models.language_model import LanguageModel

SPECIAL = ["<s>", "</s>", "<|turn|>"]
VOCABULARY = 256 + len(SPECIAL)
CHAT = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content | trim }}</s>"
    "{% endfor %}<|turn|>assistant\n"
)
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
    "initializer_range": 0.2,
}
WIDE = {"intermediate_size": 48, "max_position_embeddings": 256}
GROUPED = {**WIDE, "num_key_value_heads": 2}
PACKED = {
    "gpt2": {"n_positions": 256},
    "gpt_neox": WIDE,
    "llama": GROUPED,
    "mistral": GROUPED,
    "olmo": GROUPED,
    "olmo2": GROUPED,
    "cohere": GROUPED,
    "phi": WIDE,  # its head has a bias
}
# A position bias, capped attention, a short window, a convolution, and no attention at all.
GENERAL = {
    "bloom": {},
    "gemma2": {**GROUPED, "head_dim": 8},
    "qwen2": {**GROUPED, "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0},
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention", "conv"]},
    "mamba": {"state_size": 4},
}
FAMILIES = {**PACKED, **GENERAL}


def tokenizer(chat=CHAT):
    symbols = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=chat
    )


def sentencepiece(legacy=False, chat=None):
    """Llama's kind, which puts a space before a text; `legacy` is the form of its older files."""
    words = ["▁The", "▁ans", "▁answer", "▁wer", "▁river", "▁run", "▁runs", "▁north", "wer"]
    merges = [(word[: end - 1], word[end - 1]) for word in words for end in range(2, len(word) + 1)]
    merges = list(dict.fromkeys(merges))
    symbols = [*SPECIAL, "<0x0A>", "▁", *map(chr, range(33, 127)), *map("".join, merges)]
    core = Tokenizer(models.BPE({s: i for i, s in enumerate(symbols)}, merges, byte_fallback=True))
    if legacy:
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        core.normalizer = normalizers.Sequence(steps)
    else:
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    core.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    core.add_special_tokens(SPECIAL)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=chat
    )


def network(family="llama", dtype=torch.float64, seed=0, **changes):
    config = transformers.AutoConfig.for_model(family, **{**SMALL, **FAMILIES[family], **changes})
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def model(family="llama", template=None, **options):
    return LanguageModel(network(family, **options), tokenizer(), family, template)


def save(folder, family="llama", **options):
    network(family, dtype=torch.float32, **options).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)
