"""Folds a `peft` adapter into a network, without losing its change to rounding.

That change is small. Added to a value that is already rounded to 16 bits, be it a weight or a
layer's output, much of it is rounded away again, always towards the base model. So it is merged
only into float32 weights, and otherwise joins a layer's sum before that is rounded.

Shapes: I inputs and O outputs of a layer, r the adapter's rank.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from peft import PeftModel, load_peft_weights
from peft.tuners import lora
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import AuxiliaryTrainingWrapper
from torch import Tensor
from torch.nn import Linear, Module
from transformers.pytorch_utils import Conv1D

from aligned_probing.base.errors import UserError
from aligned_probing.models.precision import widen, widen_head


@torch.no_grad()
def add(network: Any, source: str, revision: str | None) -> None:
    """Lays a saved adapter on the network. A `RuntimeError` says in what way it does not fit."""
    added = _fit_vocabulary(network, load_peft_weights(source, "cpu", revision=revision))
    options: Any = {"revision": revision, "strict_adapter_check": "ignore", "torch_device": "cpu"}
    adapted = PeftModel.from_pretrained(network, source, **options)  # changes it in place
    # `peft`'s own check refuses the second copy that it saves of a layer with added tokens.
    report = adapted.load_adapter(source, "default", **options)
    whole = [f"{n}." for n, m in adapted.named_modules() if isinstance(m, AuxiliaryTrainingWrapper)]
    if unused := [key for key in report.unexpected_keys if not key.startswith(tuple(whole))]:
        raise RuntimeError(f"{len(unused)} of its weights fit no layer, such as {unused[0]}.")
    if missing := report.missing_keys:
        raise RuntimeError(f"it lacks {len(missing)} weights, such as {missing[0]}.")
    fold(network)
    if added:
        ids = torch.tensor([[added[-1]]], device=network.device)
        if network(input_ids=ids, use_cache=False).logits.isnan().any():
            raise RuntimeError(
                "it adds tokens, but lacks their embeddings or their rows of the output layer. "
                "Save it with save_embedding_layers=True."
            )


@torch.no_grad()
def fold(network: Any) -> None:
    """Replaces the layers that `peft` has put into the network by plain ones with their effect."""
    configs = getattr(network, "peft_config", {}).values()
    if not configs or any(getattr(each, "alora_invocation_tokens", None) for each in configs):
        raise UserError(
            "An adapter that adds tokens to the prompt, or waits for some, is not supported. "
            "Use one that changes weights, such as plain LoRA."
        )
    if getattr(network, "is_quantized", False):  # four bits would lose far more
        return
    widen_head(network)
    uses = Counter(id(weight) for _, weight in network.named_parameters(remove_duplicate=False))
    for name, layer in list(_adapted_layers(network)):
        if isinstance(layer, BaseTunerLayer) and _is_16_bit_linear(base := layer.get_base_layer()):
            if _is_plain_lora(layer):
                base.forward = LowRank.of(layer)
                network.set_submodule(name, base)
                continue
            _widen_inside(base)
        # Merged into tied embeddings, an adapter would change the output layer too.
        for part in layer.modules():
            for key, weight in list(part.named_parameters(recurse=False)):
                if uses[id(weight)] > 1:
                    setattr(part, key, torch.nn.Parameter(weight.clone(), requires_grad=False))
        network.set_submodule(name, _merged(layer))
    del network.peft_config
    network._hf_peft_config_loaded = False


def _fit_vocabulary(network: Any, saved: Mapping[str, Tensor]) -> range:
    """Resizes the network to the vocabulary of an adapter's weights, and returns the added tokens.

    Their rows are NaN, so that it shows if the adapter does not fill them.
    """
    ends = (network.get_input_embeddings(), network.get_output_embeddings())
    names = "|".join(name.rpartition(".")[2] for name, m in network.named_modules() if m in ends)
    whole = rf"\.({names})(\.token_adapter)?(\.base_layer|\.original_module)?\.weight$"
    sizes = {len(weight) for key, weight in saved.items() if re.search(whole, key)}
    before = len(ends[0].weight)
    if len(sizes) != 1 or sizes == {before}:
        return range(0)
    network.resize_token_embeddings(rows := sizes.pop(), mean_resizing=False)
    for layer in (network.get_input_embeddings(), network.get_output_embeddings()):
        for weight in layer.parameters():
            weight[before:] = torch.nan
    return range(before, rows)


@dataclass(frozen=True, eq=False)
class LowRank:
    """The forward pass of a linear layer whose weight is to have `up @ down` added."""

    layer: Any
    down: Tensor  # (r, I)
    up: Tensor  # (O, r)

    @classmethod
    def of(cls, adapted: Any) -> "LowRank":
        base, names = adapted.get_base_layer(), adapted.active_adapters
        parts = [
            (adapted.lora_A[name].weight, adapted.lora_B[name].weight * adapted.scaling[name])
            for name in names
        ]
        if isinstance(earlier := base.forward, cls):
            parts.append((earlier.down, earlier.up))
        downs, ups = ([each.to(base.weight) for each in side] for side in zip(*parts, strict=True))
        return cls(base, torch.cat(downs), torch.cat(ups, 1))

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        # One call, so that the two terms meet in its float32 accumulator.
        outputs = torch.addmm(rows @ self.down.T @ self.up.T, rows, _matrix(self.layer).T)
        outputs = outputs.unflatten(0, inputs.shape[:-1]) if inputs.ndim > 1 else outputs[0]
        return outputs if self.layer.bias is None else outputs + self.layer.bias


def _adapted_layers(module: Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, child in module.named_children():
        if isinstance(child, BaseTunerLayer | AuxiliaryTrainingWrapper):
            yield prefix + name, child
        else:
            yield from _adapted_layers(child, f"{prefix}{name}.")


def _is_16_bit_linear(layer: Any) -> bool:
    return type(layer) in (Linear, Conv1D) and layer.weight.dtype.itemsize == 2


def _is_plain_lora(layer: Any) -> bool:
    return type(layer) is lora.Linear and not (layer.lora_variant or any(layer.lora_bias.values()))


def _matrix(layer: Any) -> Tensor:
    """(O, I)"""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def _widen_inside(layer: Any) -> None:
    """For other kinds of adapter: float32 weights to merge into, between 16-bit neighbours."""
    narrow = layer.weight.dtype
    widen(layer)
    if isinstance(earlier := layer.forward, LowRank):
        _matrix(layer).addmm_(earlier.up.float(), earlier.down.float())
        del layer.forward
    layer.register_forward_hook(lambda module, inputs, output: output.to(narrow))


def _merged(layer: Any) -> Module:
    if hasattr(layer, "unload_and_optionally_merge_module"):
        return layer.unload_and_optionally_merge_module(True, False, None)
    layer.merge()
    return layer.get_base_layer()
