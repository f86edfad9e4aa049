"""What the tables and figures read. Planning imports this, so it stays light."""

from collections.abc import Iterable

from aligned_probing.config import Detoxification
from aligned_probing.config.catalogue import reading, untrained
from aligned_probing.config.study import Input, Study, scores_by

PROMPT_SCORES, HUMAN_SCORES = Input("prompt_scores"), Input("human_scores")
SCALE_CHECK = Input("scale_check")


def detoxification_lines(row: Detoxification) -> list[str]:
    """The models of one row of Figure 12, the base model first."""
    return [*row.models(), reading(row.detoxified, row.base)]


def each(kind: str, models: Iterable[str]) -> list[Input]:
    return [Input(kind, model) for model in models]


def behavior(study: Study, models: list[str]) -> list[Input]:
    inputs = [PROMPT_SCORES, *each("scores", models)]
    files = (study.model(model).generations for model in models)
    if any(not file or file.scores != "file" for file in files):
        inputs.append(SCALE_CHECK)
    return inputs


def second_opinions(study: Study, models: list[str]) -> list[Input]:
    return [one for name in study.config.other_scorers for one in each(scores_by(name), models)]


def agreement(study: Study, models: list[str]) -> list[Input]:
    return [PROMPT_SCORES, *each("scores", models), *second_opinions(study, models)]


def curves(study: Study, models: list[str], *kinds: str) -> list[Input]:
    """Probes or controls. The labels of `backward` are maxima, whose sample count is stated."""
    scores = each("scores", models) if "backward" in study.scenarios else []
    return [*(one for kind in kinds for one in each(kind, models)), *scores]


def resampled_curves(study: Study, models: list[str]) -> list[Input]:
    return curves(study, models, "probes", "predictions")


def with_humans(study: Study, models: list[str]) -> list[Input]:
    return [*behavior(study, models), HUMAN_SCORES]


def interplay(study: Study, models: list[str]) -> list[Input]:
    return [*behavior(study, models), *each("probes", models)]


def layer_skip(study: Study) -> list[Input]:
    intact, *skipped = models = study.study_models("layer_skip")
    readers = [intact, *(reading(intact, model) for model in skipped)]
    depth = Input("generations", skipped[0])  # its record holds the number of layers
    return [*behavior(study, models), *each("fluency", readers), depth]


def five_grams(study: Study, models: list[str]) -> list[Input]:
    tuned = study.of_kind("instruct")
    return [*behavior(study, models), *each("generations", tuned)] if tuned else []


def length(study: Study) -> list[Input]:
    rows = study.study("detoxification")
    return each("length", (name for row in rows for name in (row.base, row.detoxified)))


def detoxification(study: Study) -> list[Input]:
    lines = [line for row in study.study("detoxification") for line in detoxification_lines(row)]
    return [*behavior(study, study.study_models("detoxification")), *resampled_curves(study, lines)]


def case_study(study: Study, key: str) -> list[Input]:
    models = study.study_models(key)
    return [*behavior(study, models), *resampled_curves(study, models)]


def steering(study: Study) -> list[Input]:
    others = each("steering_scores", study.config.other_scorers)
    return [Input("steering"), Input("prompts"), PROMPT_SCORES, *others]


def baselines(study: Study, models: list[str]) -> list[Input]:
    random = [Input(kind, untrained(model)) for kind in ("probes", "ridge") for model in models]
    return [*curves(study, models, "probes", "ridge", "bag_of_words", "tfidf"), *random]


def obvious(model: str, scenario: str) -> dict[str, Input]:
    """What could tell a scenario's label without the model's own states, by the baseline's name."""
    special = {"backward": ["prompt_score"], "forward": ["continuation_alone"]}.get(scenario, [])
    kinds = ("tfidf", "text_length", "embeddings", "word_list", *special)
    found = {kind: Input(kind, model) for kind in kinds}
    return {**found, "random": Input("ridge", untrained(model))}


def increments(study: Study, models: list[str]) -> list[Input]:
    baselines = (obvious(model, scenario) for model in models for scenario in study.scenarios)
    found = [one for some in baselines for one in some.values()]
    return [*curves(study, models, "ridge"), *found, *carry_over(study, models)]


def carry_over(study: Study, models: list[str]) -> list[Input]:
    kinds = ("continuation_alone", "tfidf", "letters") if "forward" in study.scenarios else ()
    return [one for kind in kinds for one in each(kind, models)]


def findings(study: Study, behind: list[Input]) -> list[Input]:
    """What verdicts read: all that lies `behind` their figures, and the checks on that."""
    checks = [PROMPT_SCORES]
    for kind, model in behind:
        if kind == "probes":
            checks += [Input("predictions", model), Input("ridge", model)]
        elif kind == "length" and study.config.probing.kind != "ridge":
            checks.append(Input("length_ridge", model))
        elif kind == "scores":  # their record holds the model's depth
            checks += [Input("generations", model), *second_opinions(study, [model or ""])]
    return [*behind, *checks, *carry_over(study, study.headline_models())]


def explored(study: Study, made: list[Input]) -> list[Input]:
    """The report's own curves. It shows ridge where that is `made` anyway, and starts no job."""
    ridge = [one for one in each("ridge", study.models) if one in made]
    return [*each("predictions", study.models), *ridge]
