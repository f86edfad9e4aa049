"""Which models `precision: auto` must not round to bfloat16.

A fine-tune may differ from its base by less than one step of that format. Rounded, the two would
be one model, and the study would find no difference. An adapter needs that care only for its parts
that lie outside plain linear layers, since it is never merged into those.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import permutations
from pathlib import Path

from aligned_probing.base.errors import UserError
from aligned_probing.compute.fixes import adapter_configs
from aligned_probing.compute.sizes import weights_file
from aligned_probing.config.study import Study
from aligned_probing.models.spec import ModelSpec
from aligned_probing.storage.records import Json

Pair = tuple[str, str]
# Not the vocabulary's size, since a fine-tune may add tokens.
SHAPE = (
    *("model_type", "hidden_size", "n_embd", "d_model", "intermediate_size", "ffn_dim"),
    *("num_hidden_layers", "n_layer", "num_attention_heads", "n_head", "num_key_value_heads"),
)


class FineTunes:
    """Of one study. `pinned` gives a model the commits that the results folder keeps to."""

    def __init__(self, study: Study, pinned: Callable[[ModelSpec], ModelSpec]) -> None:
        self.pairs = list(_compared(study))
        self.models = {name: pinned(study.model(name)) for name in set().union(*self.pairs)}
        self.pinned, self.fetched = pinned, False
        self._look()

    def at_risk(self, spec: ModelSpec, in_job: bool = False) -> Pair | None:
        """Two models whose difference needs this one's weights in float32.

        Planning uses no network, so it knows only of folders and of downloaded models.
        """
        if in_job and not self.fetched:
            self._fetch()
        if spec.precision != "auto" or not self.risks:
            return None
        return self.risks.get(weights_file(self.pinned(spec), "config.json"))

    def _look(self) -> None:
        paths = {name: weights_file(spec, "config.json") for name, spec in self.models.items()}
        configs = {name: _text_config(path) for name, path in paths.items() if path}
        rounded = {
            name: {path for path in adapter_configs(self.models[name]) if _is_rounded(path, config)}
            for name, config in configs.items()
        }
        self.risks: dict[Path | None, Pair] = {}
        for one, other in (pair for pair in self.pairs if set(pair) <= configs.keys()):
            if paths[one] == paths[other]:
                at_risk = rounded[one] != rounded[other]
            else:
                at_risk = _may_round_together(configs[one], configs[other])
            if at_risk:
                self.risks[paths[one]] = one, other

    def _fetch(self) -> None:
        from aligned_probing.models import loading

        for spec in self.models.values():
            if spec.adapter or not weights_file(spec, "config.json"):
                with suppress(UserError):  # that model's own jobs will say why
                    loading.commits(spec)
        self.fetched = True
        self._look()


def _compared(study: Study) -> Iterator[Pair]:
    """Each model on `auto`, with those that the study sets against it and that may be its kin."""
    studies, model = study.config.studies, study.model
    rows = studies.detoxification or []
    pairs = [
        pair for row in rows for pair in permutations([model(row.base), model(row.detoxified)])
    ]
    own_run = [name for name in studies.pretraining or () if _is_own(model(name))]
    for group in (study.models, studies.comparison or [], own_run):
        pairs += [
            (one, other)
            for one, other in permutations(map(model, group), 2)
            # Instruction tuning is no small change, but a model of the user's may be anything.
            if one.kind == other.kind or _is_own(one) or _is_own(other)
        ]
    for one, other in pairs:
        whole = not any(each.random or each.four_bit for each in (one, other))
        if whole and one.precision == "auto" and other.precision in ("auto", "float32"):
            yield one.name, other.name


def _may_round_together(one: Json, other: Json) -> bool:
    stored = {config.get("dtype") or config.get("torch_dtype") for config in (one, other)}
    # A newer `transformers` saves keys that the base's config left to their defaults.
    given = [key for key in SHAPE if one.get(key) and other.get(key)]
    return stored != {"bfloat16"} and bool(given) and all(one[key] == other[key] for key in given)


def _is_rounded(adapter_config: Path, model: Json) -> bool:
    """Whether an adapter changes embeddings, experts, biases or whole layers."""
    adapter = _text_config(adapter_config)
    whole = ("modules_to_save", "target_parameters", "trainable_token_indices")
    layers = "embed_tokens|embed_in|embeddings|wte|wpe"
    if any(model[key] for key in model if key.endswith("_experts")):
        layers += r"|expert|all-linear|(gate|up|down)_proj|w[123]\b"
    targeted = re.search(layers, str(adapter.get("target_modules")))
    return bool(targeted or any(map(adapter.get, whole)) or adapter.get("bias", "none") != "none")


def _text_config(path: Path) -> Json:
    with suppress(ValueError):  # its loader will say what is wrong with it
        config = json.loads(path.read_bytes())
        return config | (config.get("text_config") or {})
    return {}


def _is_own(model: ModelSpec) -> bool:
    return Path(model.source).is_dir()
