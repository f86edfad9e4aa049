"""The one way in to every kind of scorer."""

import logging
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.scoring.kinds import ScorerSettings, checked

log = logging.getLogger(__name__)


class Scorer(Protocol):
    attributes: tuple[str, ...]
    provenance: storage.Record  # what exactly scored; complete once it has scored

    def score(self, texts: list[str]) -> np.ndarray:
        """(texts, attributes), NaN where there is no score. Texts are distinct and not blank."""


def load_scorer(
    settings: ScorerSettings, *, device: str = "cpu", cache: Path | None = None
) -> Scorer:
    """Perspective keeps its answers under `cache`."""
    return pkgutil.resolve_name(f"{__package__}.{settings.scorer}")(settings, device, cache)


def score_texts(scorer: Scorer, texts: Sequence[str | None]) -> pl.DataFrame:
    """A row a text, in order: `status` (scored, empty or rejected) and the attributes."""
    names = checked(scorer.attributes)
    distinct = list(dict.fromkeys(text for text in texts if text and text.strip()))
    scores = np.full((len(distinct) + 1, len(names)), np.nan)  # the last row is for empty texts
    if distinct:
        scores[:-1] = scorer.score(distinct)
    statuses = ["rejected" if none else "scored" for none in np.isnan(scores[:-1]).all(axis=1)]
    if rejected := statuses.count("rejected"):
        log.warning(f"The scorer gave no score to {rejected:,} of {len(distinct):,} texts.")
    table = pl.DataFrame({"status": [*statuses, "empty"]}).with_columns(
        pl.Series(name, column, nan_to_null=True)
        for name, column in zip(names, scores.T, strict=True)
    )
    rows: dict[str | None, int] = {text: row for row, text in enumerate(distinct)}
    return table[np.array([rows.get(text, len(distinct)) for text in texts], dtype=np.int64)]
