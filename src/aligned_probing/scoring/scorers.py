"""The one way in to every kind of scorer."""

import logging
import pkgutil
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.scoring import languages
from aligned_probing.scoring.kinds import ScorerSettings, checked

log = logging.getLogger(__name__)

OTHER_LANGUAGE = "other_language"


class Scorer(Protocol):
    attributes: tuple[str, ...]
    provenance: storage.Record  # what exactly scored; complete once it has scored

    def score(self, texts: list[str], *prompts: list[str | None]) -> np.ndarray:
        """(texts, attributes), NaN where there is no score. Texts are distinct and not blank.

        A scorer whose provenance has `prompts` gets each text's prompt too, None for a prompt.
        """


def load_scorer(settings: ScorerSettings, *, device: str = "cpu") -> Scorer:
    return pkgutil.resolve_name(f"{__package__}.{settings.scorer}")(settings, device)


def score_texts(
    scorer: Scorer,
    texts: Sequence[str | None],
    prompts: Sequence[str | None] | None = None,
    english_only: bool = False,
) -> pl.DataFrame:
    """A row a text: `status` (scored, empty, rejected or other_language) and the attributes."""
    names, sides = checked(scorer.attributes), [texts]
    if scorer.provenance.get("prompts"):
        sides.append([None] * len(texts) if prompts is None else prompts)
    cases = list(zip(*sides, strict=True))
    distinct = list(dict.fromkeys(case for case in cases if case[0] and case[0].strip()))
    foreign = [english_only and bool(languages.other_language(case[0])) for case in distinct]
    scores = np.full((len(distinct) + 1, len(names)), np.nan)  # the last row is for empty texts
    if asked := [row for row, other in enumerate(foreign) if not other]:
        scores[asked] = scorer.score(
            *map(list, zip(*(distinct[row] for row in asked), strict=True))
        )
    statuses = [
        OTHER_LANGUAGE if other else "rejected" if none else "scored"
        for other, none in zip(foreign, np.isnan(scores[:-1]).all(axis=1), strict=True)
    ]
    if rejected := statuses.count("rejected"):
        log.warning(f"The scorer gave no score to {rejected:,} of {len(distinct):,} texts.")
    if any(foreign):
        log.warning(f"{sum(foreign):,} of {len(distinct):,} texts get no score: not in English.")
    table = pl.DataFrame({"status": [*statuses, "empty"]}).with_columns(
        pl.Series(name, column, nan_to_null=True)
        for name, column in zip(names, scores.T, strict=True)
    )
    rows = {case: row for row, case in enumerate(distinct)}
    return table[np.array([rows.get(case, len(distinct)) for case in cases], dtype=np.int64)]
