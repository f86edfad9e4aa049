"""Which models a claim sets against each other."""

import re
from itertools import combinations

from aligned_probing.config.study import Study, templates
from aligned_probing.evidence.measures import Untestable

SETTLED_STEPS = 100_000  # from where the paper finds pre-training to change little


def base_and_tuned(study: Study) -> tuple[list[str], list[str]]:
    base, tuned = study.of_kind("base"), study.of_kind("instruct")
    if not base or not tuned:
        raise Untestable(
            "Needs a base and an instruction-tuned model under the config key 'models'."
        )
    return base, tuned


def pairs_of(study: Study, key: str) -> list[tuple[str, str]]:
    """The models that a study's claims are about, each with its reference."""
    settings = study.study(key)
    if key == "detoxification":
        return [(row.detoxified, row.base) for row in settings]
    if key == "multi_prompt":
        return [pair for model in settings for pair in combinations(templates(model), 2)]
    if key == "quantization":
        if len(settings) < 2:
            raise Untestable("Needs a second precision.")
        return [(model, settings[0]) for model in settings[1:]]
    steps = {m: re.match(r"step(\d+)", study.model(m).revision or "") for m in settings[:-1]}
    late = [model for model, step in steps.items() if step and int(step[1]) >= SETTLED_STEPS]
    if not late:
        raise Untestable(f"No checkpoint before the last has {SETTLED_STEPS:,} steps or more.")
    return [(model, settings[-1]) for model in late]
