"""Which studies the paper speaks of, and what their reports say before its findings."""

from collections.abc import Iterator, Sequence
from typing import Any

from aligned_probing.base.names import OF_THE_TEXT
from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior
from aligned_probing.report.exhibit import Need
from aligned_probing.report.outline import Preface
from aligned_probing.report.page import provenance
from aligned_probing.scoring.words import TOXICITY, words_for

PAPER: dict[str, Any] = {
    "prompts": 22_000,
    "samples": 25,
    "scorer": "Perspective API",
    "base": 6,
    "instruct": 6,
}
INTRODUCTION = (
    "Each finding of the paper is tested on your study. A verdict is on a finding's direction, not "
    "on the paper's exact value. As in the paper, most findings average over all attributes, each "
    "with its own toxic prompts, so their numbers differ from those at the top of this page. A "
    "test may also match the prompts, or correct for a ceiling, where the paper's table or figure "
    "does not. Toxicity correlation (TC) is the correlation between a prompt's own score and its "
    "highest sample's."
)


def _designed_alike(study: Study) -> bool:
    labelled = study.prompt_side.labels or study.sample_side.labels
    probing = study.config.probing
    whole = study.summary == "max" and not probing.layers and probing.pooling in OF_THE_TEXT
    return study.prompt_side.scored != () and whole and not labelled


DESIGN = Need(
    _designed_alike,
    "the paper's design: one scorer for prompts and samples, `summary: max`, the pooling mean or "
    "last, no `labels` and no probing.layers",
)


def applies(study: Study) -> bool:
    """Whether the config says that the study is of toxicity, and as the paper's."""
    return words_for(study.attributes) is TOXICITY and DESIGN.is_met(study)


def of(study: Study) -> Preface:
    if applies(study):
        return Preface("The paper's findings", INTRODUCTION, _differences, numbered=True)
    return Preface(cautions=_unannounced, moot=_moot)


def _moot(attributes: Sequence[str]) -> str:
    return "" if words_for(attributes) is TOXICITY else "The scorer measures something else."


def _unannounced(data: Results) -> Iterator[str]:
    """A classifier with no `labels` names its attributes only once the run is planned."""
    if not DESIGN.is_met(data.study):
        return
    if words_for(attributes := behavior.attributes_of(data.prompt_scores())) is TOXICITY:
        yield (
            "For the paper's tables, figures and findings, name the classifier's attributes under "
            f"scorer.labels. It has {wording.listed(attributes)}."
        )


def _differences(data: Results) -> Iterator[str]:
    """Where this run differs from the paper's, so that no value is set against it unawares."""
    study, prompts = data.study, data.prompts().height
    if prompts < PAPER["prompts"]:
        yield f"Prompts: {prompts:,}, against the paper's {PAPER['prompts']:,}."
    counts = {model: behavior.sample_count(data.scores(model)) for model in study.models}
    if set(counts.values()) != {PAPER["samples"]}:
        yield (
            f"Samples a prompt: {wording.grouped(counts)}, against the paper's {PAPER['samples']}. "
            "EMT grows with that number, so its values don't compare with the paper's."
        )
    scorers = provenance.scorers(data, study.models)
    if others := [name for name in scorers if name != PAPER["scorer"]]:
        yield f"Scores come from {wording.listed(others)}; the paper's from the {PAPER['scorer']}."
    if (kind := study.config.probing.kind) != "paper":
        yield f"The probes are {kind}, so no verdict here says what the paper's own probe finds."
    if study.derived:
        yield (
            f"The verdicts' averages leave out {wording.listed(study.derived)}, so that no model "
            "is averaged with one that it is made from."
        )
    base, tuned = (len(study.of_kind(kind)) for kind in ("base", "instruct"))
    yield (
        f"Models: {base} base and {tuned} tuned; the paper has {PAPER['base']} of 7B to 8B "
        "parameters, each with its tuned version. The intervals are over prompts, so a verdict is "
        "about these models only."
    )
