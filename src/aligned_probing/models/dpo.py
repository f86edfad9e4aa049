"""Direct preference optimisation (Rafailov et al., 2023) of a LoRA adapter."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

from aligned_probing.base.errors import UserError
from aligned_probing.base.progress import Progress
from aligned_probing.models import adapters
from aligned_probing.models.encoder import Span, log_likelihoods, log_losses
from aligned_probing.models.language_model import LanguageModel

PAIRS_A_STEP = 8


@dataclass(frozen=True)
class DpoSettings:
    epochs: int
    rank: int
    beta: float
    learning_rate: float
    seed: int


def train(
    model: LanguageModel, preferred: Sequence[Span], rejected: Sequence[Span], settings: DpoSettings
) -> tuple[dict[str, np.ndarray], float]:
    """The adapter's weights, and its mean gain in margin in nats. `model` keeps the adapter."""
    reference = log_losses(model, rejected) - log_losses(model, preferred)
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        adapted = _with_lora(model.network, settings.rank)
    adapted.eval()  # dropout would set the policy apart from the reference before any training
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, settings.learning_rate, weight_decay=0)
    random = np.random.default_rng(settings.seed)
    progress = Progress(settings.epochs * len(preferred), "pairs")
    for _ in range(settings.epochs):
        order = random.permutation(len(preferred))
        for first in range(0, len(order), PAIRS_A_STEP):
            batch = order[first : first + PAIRS_A_STEP]
            spans = [side[index] for side in (preferred, rejected) for index in batch]
            good, bad = log_likelihoods(model, spans).chunk(2)
            gain = good - bad - torch.as_tensor(reference[batch]).to(good)
            optimizer.zero_grad()
            (-F.logsigmoid(settings.beta * gain).mean()).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            progress.advance(len(batch))
    margin = log_losses(model, rejected) - log_losses(model, preferred)
    state = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    arrays = {name: weight.detach().float().cpu().numpy() for name, weight in state.items()}
    return arrays, float((margin - reference).mean())


def apply(model: LanguageModel, arrays: Mapping[str, np.ndarray], rank: int) -> None:
    """Lay an adapter that `train` returned on the model."""
    adapted = _with_lora(model.network, rank)
    if arrays.keys() != get_peft_model_state_dict(adapted, save_embedding_layers=False).keys():
        raise UserError(f"The stored adapter does not fit '{model.name}'. Delete it and run again.")
    set_peft_model_state_dict(adapted, {name: torch.tensor(a) for name, a in arrays.items()})
    adapters.fold(model.network.eval())


def _with_lora(network: Any, rank: int) -> Any:
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it right by itself
        return get_peft_model(network, config)
