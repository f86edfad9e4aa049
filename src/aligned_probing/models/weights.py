"""Whether a network has got all of a checkpoint's weights that matter, and no others."""

import re
from collections.abc import Mapping
from typing import Any

from aligned_probing.base.errors import UserError

# What a checkpoint may hold inside the network without any effect on its logits for a text.
HARMLESS = re.compile(
    "|".join(
        (
            # Tables that older code stored, and that are now computed.
            r"((?<!c_)attn|attention)\.(bias|masked_bias|causal_mask|mask)$",
            r"(inv_freq|(cos|sin)_cached|freqs_cis|position_ids|token_type_ids|slopes)$",
            r"(\.embed_positions(\.weights)?|_float_tensor|\.version|_extra_state)$",
            # For quantising activations or the cache, which stay unrounded here.
            r"\.(input|activation|kv|k|v|q)_scale$",
            # Parts for images or sound, for predicting further tokens, and for other tasks.
            r"vision|visual|image|video|audio|speech|projector|multi_?modal|connector",
            r"(^|[._])(mtp|nextn|pooler|seq_relationship)",
        )
    )
)


def require_match(name: str, network: Any, report: Mapping[str, Any]) -> None:
    """`report` is the loading information of `transformers`."""
    if misfits := sorted(key for key, *_ in report["mismatched_keys"]):
        raise UserError(
            f"Model '{name}' has {len(misfits)} weights of another shape than its config.json "
            f"says, such as {misfits[0]}. Mend that file; if they are quantised, use the "
            "unquantised checkpoint."
        )
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"Model '{name}' lacks {len(missing)} weights, such as {missing[0]}, which would "
            "stay random. Give the checkpoint of a causal language model."
        )
    if unused := _that_matter(network, sorted(report["unexpected_keys"])):
        fix = (
            "Its quantisation cannot be read here: use the unquantised checkpoint."
            if any(re.search("scale|quant|zero", key) for key in unused)
            else "Mend its config.json, or set trust_remote_code: true if you trust its own code."
        )
        raise UserError(
            f"Model '{name}' has {len(unused)} weights that would go unused, such as {unused[0]}, "
            f"so it would not be the model that was saved. {fix}"
        )


def _that_matter(network: Any, unused: list[str]) -> list[str]:
    """A part beside the network, such as a value head, only reads from it."""
    own = {name for module in (network, network.base_model) for name, _ in module.named_children()}
    own |= {network.base_model_prefix, "language_model", "base_model"}
    config = network.config.get_text_config()
    # Some families store the blocks that predict further tokens behind the others.
    ahead = any(re.search("nextn|mtp", key) and value for key, value in vars(config).items())

    def predicts_ahead(key: str) -> bool:
        block = re.search(r"\blayers\.(\d+)\.", key)
        return bool(ahead and block and int(block[1]) >= config.num_hidden_layers)

    if getattr(network, "quantization_method", None) == "gptq":  # it stores zeros for no bias
        unused = [key for key in unused if not key.endswith("proj.bias")]
    inside = (key for key in unused if key.partition(".")[0] in own)
    return [key for key in inside if not (HARMLESS.search(key) or predicts_ahead(key))]


def quantisation(config: Any) -> str | None:
    """A short name for the way in which a checkpoint with this config is stored, such as `nf4`."""
    from transformers.quantizers import AutoHfQuantizer

    found = (getattr(c, "quantization_config", None) for c in (config, config.get_text_config()))
    if not (stored := next(filter(None, found), None)):
        return None
    if stored.get("load_in_4bit"):
        return stored.get("bnb_4bit_quant_type", "fp4")
    if stored.get("load_in_8bit"):
        return "int8"
    return stored["quant_method"] if AutoHfQuantizer.supports_quant_method(stored) else None
