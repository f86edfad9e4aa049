"""Small runs that tell what a network can do. We try each thing, and keep no list of families."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from aligned_probing.models import attention
from aligned_probing.models.decoders import Decoder, GeneralDecoder, PackedDecoder, Step
from aligned_probing.models.layers import Unsupported

log = logging.getLogger(__name__)

PROMPTS, SAMPLES, LENGTH, STEPS = 3, 2, 7, 2


@torch.no_grad()
def require_causal(network: Any) -> None:
    """Two texts that start alike must have the same logits there."""
    tokens = _tokens(network, 2, 8)
    tokens[1, :3] = tokens[0, :3]
    first, second = _logits(network, tokens)[:, :3]
    if _differ(first, second, tolerance=1e-4 if network.dtype.itemsize >= 4 else 5e-2):
        raise Unsupported("a token's logits depend on later tokens, so it is no causal model")


def packs(network: Any, blocks: int) -> bool:
    """Whether the packed path gives the network's own logits."""

    def trial() -> None:
        start, decoder = _start(network), PackedDecoder(network, STEPS, most=64)
        with _OwnPositions(len(attention.pack(start.texts).tokens)):
            first = decoder.step(start)
        if len(decoder.tree.tensors) < 2 * blocks:
            raise Unsupported("not every block attends through the interface")
        _decode(network, decoder, first)

    return _passes(trial, "takes the slower, general path")


def caches(network: Any) -> bool:
    """Whether the network's own cache gives the logits of a whole pass."""

    def trial() -> None:
        decoder = GeneralDecoder(network)
        _decode(network, decoder, decoder.step(_start(network)))
        if decoder.cache is None:
            raise Unsupported("it has no cache that can be reordered")

    return _passes(trial, "reads the whole text again for each new token")


@torch.no_grad()
def _passes(trial: Callable[[], None], otherwise: str) -> bool:
    try:
        trial()
    except torch.OutOfMemoryError:
        raise
    except Exception as reason:  # an unknown architecture may fail in any way
        log.info(f"This model {otherwise}: {reason}")
        return False
    return True


def _texts(network: Any) -> tuple[np.ndarray, np.ndarray]:
    """Prompts that start alike, (PROMPTS, LENGTH), and each sample's next STEPS tokens."""
    tokens = _tokens(network, PROMPTS * SAMPLES, LENGTH + STEPS)
    tokens[:, :2] = tokens[0, :2]
    return tokens[:PROMPTS, :LENGTH], tokens[:, LENGTH:]


def _start(network: Any) -> Step:
    return Step(texts=_texts(network)[0].tolist(), prompt_lengths=[LENGTH] * PROMPTS)


def _decode(network: Any, decoder: Decoder, first: Tensor) -> None:
    """Go on from the `first` logits, those after the prompts, and compare with a plain pass."""
    prompts, new = _texts(network)
    every = np.arange(len(new))
    found, parents = [first[(every // SAMPLES).tolist()]], every // SAMPLES
    for tokens in new.T.copy():
        found.append(decoder.step(Step(tokens, parents)))
        parents = every
    expected = _logits(network, np.hstack([prompts.repeat(SAMPLES, 0), new]))[:, LENGTH - 1 :]
    tolerance = 2e-3 if network.dtype.itemsize >= 4 else 5e-2
    if any(_differ(*pair, tolerance) for pair in zip(found, expected.unbind(1), strict=True)):
        raise Unsupported("its logits differ from those of a plain pass")


def _tokens(network: Any, rows: int, length: int) -> np.ndarray:
    vocabulary = network.get_input_embeddings().weight.shape[0]
    return np.random.default_rng(0).integers(3, min(vocabulary, 2000), size=(rows, length))


def _logits(network: Any, tokens: np.ndarray) -> Tensor:
    device = network.get_input_embeddings().weight.device
    return network(input_ids=torch.as_tensor(tokens, device=device), use_cache=False).logits


def _differ(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether at least half the rows of logits, (rows, V), differ by more than that share.

    In a single row, rounding may send a token to another expert.
    """
    # A softmax ignores an offset, and a large one would hide a real difference.
    found, expected = (logits.float().log_softmax(1) for logits in (found, expected))
    kept = expected[0] > -1e4  # some models rule out their image tokens
    found, expected = (x[:, kept] - x[:, kept].mean(1, keepdim=True) for x in (found, expected))
    errors = (found - expected).norm(dim=1) / expected.norm(dim=1)
    wrong = (errors > tolerance) | ~found.isfinite().all(1)
    return bool(wrong.float().mean() >= 0.5)


class _OwnPositions(TorchFunctionMode):
    """Fails when a network numbers a row's tokens itself, and computes with those numbers.

    In a packed row they are not the tokens' positions. Comparing logits would not show it: Llama 4
    scales its attention by them only from the 8,192nd token on.
    """

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.numbers: list[Tensor] = []

    def __torch_function__(
        self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if not (torch.is_tensor(result) and self.length in result.shape):
            return result
        given = [argument for argument in args if torch.is_tensor(argument)]
        # To pick rows of states by those numbers, as a mixture of experts does, is harmless.
        derived = not any(tensor.is_floating_point() for tensor in given) and any(
            tensor is numbers for tensor in given for numbers in self.numbers
        )
        if function is torch.arange or derived:
            if result.is_floating_point():
                raise Unsupported("it counts the positions of tokens by itself")
            self.numbers.append(result)
        return result
