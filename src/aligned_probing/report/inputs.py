"""What several exhibits read."""

from collections.abc import Iterable

from aligned_probing.config.study import Input, Study, scores_by
from aligned_probing.report.exhibit import Reads

PROMPTS, PROMPT_SCORES, HUMAN_SCORES = map(Input, ("prompts", "prompt_scores", "human_scores"))


def each(kind: str, models: Iterable[str]) -> list[Input]:
    return [Input(kind, model) for model in models]


def just(*inputs: Input) -> Reads:
    """The same, whatever the study."""
    return lambda study, models: inputs


def prompt_scores(study: Study) -> list[Input]:
    return [PROMPT_SCORES if study.prompt_side else PROMPTS]


def behavior(study: Study, models: list[str]) -> list[Input]:
    if not study.sample_side:
        return prompt_scores(study)
    inputs = [*prompt_scores(study), *each("scores", models)]
    files = (study.model(model).generations for model in models)
    if not study.scorer.samples_only and any(not f or f.scores != "file" for f in files):
        inputs.append(Input("scale_check"))
    return inputs


def with_humans(study: Study, models: list[str]) -> list[Input]:
    return [*behavior(study, models), *[HUMAN_SCORES] * (study.prompt_side.scored != ())]


def agreement(study: Study, models: list[str]) -> list[Input]:
    """The samples' scores by every scorer."""
    kinds = ("scores", *map(scores_by, study.config.other_scorers))
    return [*prompt_scores(study), *(one for kind in kinds for one in each(kind, models))]


def curves(*kinds: str) -> Reads:
    """Probes or controls. The labels of `backward` sum up samples, whose count is stated."""

    def reads(study: Study, models: list[str]) -> list[Input]:
        scores = each("scores", models) if "backward" in study.scenarios else []
        return [*(one for kind in kinds for one in each(kind, models)), *scores]

    return reads


resampled_curves = curves("probes", "predictions")


def behavior_and_curves(study: Study, models: list[str]) -> list[Input]:
    return [*behavior(study, models), *resampled_curves(study, models)]
