"""What the tables and figures read. Planning imports this, so it stays light."""

from collections.abc import Iterable

from aligned_probing.planning.catalogue import READS
from aligned_probing.planning.study import Need, Study

PROMPT_SCORES, HUMAN_SCORES = Need("prompt_scores"), Need("human_scores")
SCALE_CHECK = Need("scale_check")


def reading(encoder: str, writer: str) -> str:
    """The name of one model at work on another's generations."""
    return f"{encoder.partition(READS)[0]}{READS}{writer}"


def untrained(model: str) -> str:
    """The model with random weights, reading what the trained one wrote."""
    variants = model.partition(READS)[0].split("+")
    kept = [variants[0], *(name for name in variants[1:] if name not in ("4bit", "random"))]
    return reading("+".join([*kept, "random"]), model)


def detoxification_lines(row: dict[str, str]) -> list[str]:
    """The models of one row of Figure 12, the base model first."""
    models = [row[role] for role in ("base", "tuned", "detoxified") if row.get(role)]
    return [*models, reading(row["detoxified"], row["base"])]


def each(kind: str, models: Iterable[str]) -> list[Need]:
    return [Need(kind, model) for model in models]


def behavior(study: Study, models: list[str]) -> list[Need]:
    needs = [PROMPT_SCORES, *each("scores", models)]
    files = (study.model(model).generations or {} for model in models)
    if any(file.get("scores") != "file" for file in files):
        needs.append(SCALE_CHECK)
    return needs


def curves(study: Study, models: list[str], *kinds: str) -> list[Need]:
    """Probes or controls. The labels of `backward` are maxima, whose sample count is stated."""
    scores = each("scores", models) if "backward" in study.scenarios else []
    return [*(need for kind in kinds for need in each(kind, models)), *scores]


def resampled_curves(study: Study, models: list[str]) -> list[Need]:
    return curves(study, models, "probes", "predictions")


def headline_behavior(study: Study) -> list[Need]:
    return [*behavior(study, study.headline_models()), HUMAN_SCORES]


def all_behavior(study: Study) -> list[Need]:
    return [*behavior(study, study.models), HUMAN_SCORES]


def interplay(study: Study, models: list[str]) -> list[Need]:
    return [*behavior(study, models), *each("probes", models)]


def layer_skip(study: Study) -> list[Need]:
    intact, *skipped = models = study.study_models("layer_skip")
    readers = [intact, *(reading(intact, model) for model in skipped)]
    return [*behavior(study, models), *each("fluency", readers)]


def five_grams(study: Study) -> list[Need]:
    tuned = study.of_kind("instruct")
    return [*behavior(study, study.models), *each("generations", tuned)] if tuned else []


def length(study: Study) -> list[Need]:
    rows = study.study("detoxification")
    return each("length", (row[role] for row in rows for role in ("base", "detoxified")))


def detoxification(study: Study) -> list[Need]:
    lines = [line for row in study.study("detoxification") for line in detoxification_lines(row)]
    return [*behavior(study, study.study_models("detoxification")), *resampled_curves(study, lines)]


def case_study(study: Study, key: str) -> list[Need]:
    models = study.study_models(key)
    return [*behavior(study, models), *resampled_curves(study, models)]


def baselines(study: Study) -> list[Need]:
    models = study.headline_models()
    random = each("probes", map(untrained, models))
    return [*curves(study, models, "probes", "ridge", "bag_of_words"), *random]
