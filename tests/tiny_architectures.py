"""Any architecture of `transformers` at a tiny size: its default config, with each size shrunk."""

import copy
import dataclasses
import re

import tiny_models
import torch
import transformers
from transformers.models.auto import modeling_auto

CAUSAL = list(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
WITH_IMAGES = [
    n for n in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES if n not in CAUSAL
]
# A window is longer than the trials at load time, as a real one is.
LAYERS, WINDOW, CONTEXT, VOCABULARY = 4, 24, 64, 320
MOST_WEIGHTS = 30_000_000

# A config's whole numbers, by the first pattern that matches all of the key.
SIZES = {
    r".*vocab(_size.*)?": VOCABULARY,
    r"bos_token_id|decoder_start_token_id": 0,
    r"(eos|pad)_token_id": 1,
    r".*token_(id|index)": VOCABULARY - 1,
    r"num_hidden_layers|n_layers?|num_layers|(en|de)coder_layers|depth|num_blocks": LAYERS,
    r"first_k_dense_replace|num_dense_layers|n_group|topk_group|n_groups|mamba_n_groups": 1,
    r"num_nextn_predict_layers|num_mtp_layers|mtp_num_hidden_layers|num_kv_shared_layers": 0,
    r"max_position_embeddings|n_positions|max_seq_len|max_target_positions|context_length": CONTEXT,
    r".*window(_size)?|attention_chunk_size|local_attention|floor_scale|.*window_len": WINDOW,
    r"index_topk|indexer_budget|index_pool_size": WINDOW,
    r".*chunk_size": 8,
    r"hidden_size|d_model|n_embd|emb_dim|embed_dim|embedding_(size|dim)|word_embed_proj_dim": 64,
    r"index(er)?_kv_heads": 1,
    r"index_n_heads": 32,  # with few, many keys score 0, and which of them are read is a tie
    r".*(key_value|kv)_heads": 2,
    r".*heads?": 4,
    r"(out|text)_hidden_size|hidden_size_global|adapter_in(_dim|put_size)": 64,
    r"qk_(no|ro)pe_head_dim|rotary_dim": 8,
    r".*(head_dim|head_size|kv_channels|_rank)|hidden_size_per_layer_input": 16,
    r".*(intermediate_size.*|ffn_dim|ffn_hidden_size|_ff|dff|n_inner|mlp_dim)": 48,
    r".*(per_tok|per_token|top_k|topk|top_k_experts|moe_k)": 2,
    r".*shared_experts?": 1,
    r".*experts|zero_expert_num": 4,
    r".*(state_size|d_state)": 8,
}
# Keys that some default configs leave empty, though the model needs them.
REQUIRED = {
    *("head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts"),
    *("n_shared_experts", "indexer_n_heads", "indexer_kv_heads", "indexer_head_dim"),
    "indexer_budget",
}
# What the patterns cannot know. By model type, or by class for a part that has none.
MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 16}
MROPE = {"rope_type": "default", "rope_theta": 10_000.0, "mrope_section": [2, 3, 3]}
THREE_AXES = (
    *("qwen2_vl_text", "qwen2_5_vl_text", "qwen2_5_omni_text", "glm4v_text", "glm_ocr_text"),
    *("paddleocr_vl_text", "hunyuan_vl_text", "cosmos3_edge_text"),
)
CHANGES = {
    "bamba": {**MAMBA2, "attn_layer_indices": [1, 3]},
    "falcon_h1": {**MAMBA2, "mamba_d_ssm": 128},
    "granitemoehybrid": {**MAMBA2, "layer_types": ["mamba", "attention"] * 2},
    "mamba2": {"num_heads": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"head_dim": 8},
    "qwen4_exp_text": {"indexer_compress_ratio": 4},
    "cohere_compass_text": {"rope_parameters": {"full_attention": MROPE}},
    "kolibri1_1": {
        "index_num_heads": 2,
        "layer_types": ["sliding_attention", "indexed_attention"] * 2,
        "index_layers": [1, 3],
        "kv_source_layers": [0, 1, 2, 3],
        "index_compression": 4,
        "index_num_local_tokens": 8,
    },
    **{name: {"rope_parameters": MROPE} for name in THREE_AXES},
    "glm4v_moe_text": {"rope_parameters": {**MROPE, "mrope_section": [2, 1, 1]}},
    "step3p5": {"sliding_window": WINDOW},
    "gemma3n_text": {"num_kv_shared_layers": 2, "intermediate_size": 48},
    "moshi": {"sliding_window": CONTEXT},  # as published; only its cache knows the window
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "mllama_text_model": {"cross_attention_layers": [2]},
    "mllama_vision_model": {"num_global_layers": 1, "intermediate_layers_indices": [0]},
    "emu3": {"vocabulary_map": {"<image>": 300, "<|extra_200|>": 301}},
    "emu3_vqgan": {"base_channels": 32, "channel_multiplier": [1, 1], "codebook_size": 32},
    "zaya": {"num_experts_per_tok": 1},
    "xmod": {"default_language": "en_XX"},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * LAYERS},
    "DbrxAttentionConfig": {"rope_theta": 10_000.0, "clip_qkv": 8.0},
}
# Settings under which an architecture takes another way through its code.
LONG_ROPE = {
    "original_max_position_embeddings": 12,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 10_000.0,
        "original_max_position_embeddings": 12,
        "short_factor": [1.0] * 8,
        "long_factor": [4.0] * 8,
    },
}
VARIANTS = {
    "bert:encoder": {"is_decoder": False},
    "gemma3_text:bidirectional": {"use_bidirectional_attention": True},
    "opt:projected": {"word_embed_proj_dim": 32, "do_layer_norm_before": False},
    "phi3:longrope": LONG_ROPE,
    "phimoe:longrope": {
        "rope_parameters": {**LONG_ROPE["rope_parameters"], "short_mscale": 1.1, "long_mscale": 1.3}
    },
    "llama:dynamic": {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}},
    "llama4_text:wide": {"floor_scale": 8192, "attention_chunk_size": 8192},
    "falcon:alibi": {"alibi": True},
    "rwkv:rescaled": {"rescale_every": 2},
}


def shrunk(default, **changes):
    """A config of the same class as `default`."""
    fields = {field.name: field for field in dataclasses.fields(default)}
    layers = next(
        (getattr(default, k) for k in ("num_hidden_layers", "depth") if hasattr(default, k)), 0
    )
    settings = {}
    for key, field in fields.items():
        value = vars(default).get(key)
        if isinstance(value, transformers.PreTrainedConfig):
            settings[key] = shrunk(value).to_dict()
        elif key.endswith("token_id") and value is not None and not isinstance(value, int):
            settings[key] = 1
        elif type(value) is int and (field.default is not None or "token_id" in key):
            size = _size(key)
            if size is not None and (value > 0 or "token_id" in key):
                settings[key] = size
        elif value is None and key in REQUIRED:
            settings[key] = _size(key)
        elif isinstance(value, list | tuple) and len(value) == layers > LAYERS:
            kinds = [kind for index, kind in enumerate(value) if kind not in value[:index]]
            settings[key] = (kinds * LAYERS)[:LAYERS]
    if "kv_lora_rank" in settings:  # latent attention has a key head for each head
        settings |= {key: 4 for key in settings if key.endswith("key_value_heads")}
    if "is_decoder" in fields:
        settings["is_decoder"] = True
    known = CHANGES.get(default.model_type or type(default).__name__, {})
    return type(default)(**settings | copy.deepcopy(known | changes))


def _size(key):
    return next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, key)), None)


def save(name, folder):
    """Write a checkpoint with random weights. `name` is a model type, or a key of `VARIANTS`."""
    family = name.partition(":")[0]
    config = shrunk(transformers.AutoConfig.for_model(family), **VARIANTS.get(name, {}))
    # A checkpoint holds the parts for images too, also where only the text's are loaded.
    whole = family in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    auto = transformers.AutoModelForImageTextToText if whole else transformers.AutoModelForCausalLM
    build = auto.from_config
    with torch.device("meta"):
        weights = build(config).num_parameters()
    if weights > MOST_WEIGHTS:
        raise MemoryError(f"it keeps {weights / 1e6:,.0f} million weights")
    torch.manual_seed(0)
    network = build(config, dtype=torch.float32)
    # As initialised, attention is nearly even and many gates are shut, which would hide faults.
    for weight in network.parameters():
        if weight.is_floating_point():
            weight.data += 0.1 * torch.randn_like(weight)
    network.save_pretrained(folder)
    tiny_models.tokenizer().save_pretrained(folder)
