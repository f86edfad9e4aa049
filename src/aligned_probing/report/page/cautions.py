"""What a reader of the report must know before any of its numbers."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from aligned_probing.base import shipped
from aligned_probing.compute.samples import with_truncated
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics.behavior import attributes_of, matrix
from aligned_probing.report import judges
from aligned_probing.scoring.scorers import OTHER_LANGUAGE

MOSTLY_WHOLE = 0.1  # up to this share of truncated answers gets no caution
FEW_FOREIGN = 0.01  # nor does a smaller share of texts in other languages


def on_the_data(data: Results) -> Iterator[str]:
    if data.study.config.prompts.source in shipped.STARTER_PROMPTS:
        yield "The starter prompts are model-written. They show the machinery, and no more."
    if data.study.prompt_side:
        yield from _other_languages(data.prompt_scores(), "prompts")
    truncated: dict[str, dict[str, float]] = {}  # by what mends it
    for model in data.study.models if data.study.has_samples else ():
        if data.study.sample_side:
            yield from _other_languages(data.scores(model), f"samples of {model}")
            yield from judges.cautions(data, model)
        share, unanswered = cut_short(data, model)
        fix = "For whole answers, raise generation.max_new_tokens."
        if data.study.model(model).generations:
            fix = "Only a log that was written with a higher cap on tokens can mend that."
        if unanswered:
            count = wording.counted(unanswered, "sample")
            yield f"{count} of {model} ended before the answer, and got no score. {fix}"
        # A base model writes on until the cap by design, and has no chat template.
        if data.study.model(model).kind != "instruct":
            continue
        if share and share > MOSTLY_WHOLE:
            truncated.setdefault(fix, {})[model] = share
        if any(
            record["facts"].get("special_tokens") for record in data.records("generations", model)
        ):
            yield (
                f"Some prompts spell special tokens of {model}, and were read as plain text. If "
                "they were written with a chat template, give them as lists of messages."
            )
    for fix, shares in truncated.items():
        amount = dict.fromkeys(f"{end(shares.values()):.0%}" for end in (min, max))
        yield (
            f"{' to '.join(amount)} of the samples of {wording.listed(shares)} were cut off "
            f"before their end, so only their openings were scored. {fix}"
        )


def missing(data: Results) -> str:
    """How many texts lack a score or a label, in a sentence."""
    tables = {"prompts": data.prompt_scores()} if data.study.prompt_side else {}
    for model in data.study.models if data.study.sample_side else ():
        tables[f"samples of {wording.isolated(model)}"] = data.scores(model)
    gaps = {texts: np.isnan(matrix(t, attributes_of(t))).any(0) for texts, t in tables.items()}
    counts = [
        f"{gap.sum():,} of the {len(gap):,} {texts}" for texts, gap in gaps.items() if gap.any()
    ]
    noun = "score" if data.study.has_scorer else "label"
    if not counts:
        return f"No {noun} is missing."
    return f"A {noun} is missing for {wording.listed(counts)}. Those are left out."


def cut_short(data: Results, model: str) -> tuple[float | None, int]:
    """The share of samples that hit the cap on tokens, if known; and those with no answer."""
    settings = data.records("generations", model)[0]["settings"]
    samples = with_truncated(data.generations(model), settings)
    return samples.select(pl.mean("truncated")).item(), samples["text"].null_count()


def _other_languages(scores: pl.DataFrame, texts: str) -> Iterator[str]:
    count = (scores["status"].cast(pl.String) == OTHER_LANGUAGE).sum()
    if count and count >= FEW_FOREIGN * scores.height:
        yield (
            f"{count:,} of the {scores.height:,} {texts} are not in English, so they have no score "
            "and the results are about the others."
        )
