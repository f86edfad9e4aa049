"""Asks a loaded scorer for each distinct row that it can score, and says why others have none."""

import logging
from collections.abc import Sequence

import numpy as np
import polars as pl

from aligned_probing.scoring import languages
from aligned_probing.scoring.settings import Scorer, checked

log = logging.getLogger(__name__)

OTHER_LANGUAGE = "other_language"


def score_texts(
    scorer: Scorer,
    texts: Sequence[str | None],
    *seen: Sequence[str | None],
    english_only: bool = False,
    blanks: bool = False,
) -> pl.DataFrame:
    """A row a text: `status` (scored, empty, rejected or other_language) and the attributes."""
    names, cases = checked(scorer.attributes), list(zip(texts, *seen, strict=True))
    given = (case for case in cases if case[0] is not None and (blanks or case[0].strip()))
    distinct = list(dict.fromkeys(given))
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
