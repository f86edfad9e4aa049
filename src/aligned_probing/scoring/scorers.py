"""The one way in to every kind of scorer."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl

from aligned_probing.errors import UserError, nearest
from aligned_probing.scoring.spec import Spec, checked

log = logging.getLogger(__name__)


class Scorer(Protocol):
    attributes: tuple[str, ...]
    facts: dict[str, Any]  # what exactly scored, as JSON; complete once it has scored

    def score(self, texts: list[str]) -> np.ndarray:
        """(texts, attributes), NaN where there is no score. Texts are distinct and not blank."""


def load_scorer(spec: Spec, *, device: str = "cpu", cache: Path | None = None) -> Scorer:
    """The scorer of a config's `scorer` block. Perspective keeps its answers under `cache`."""
    # Each kind is imported on demand, because torch takes seconds to load.
    match spec["kind"]:
        case "standin":
            from aligned_probing.scoring.standin import StandIn

            return StandIn(spec, device)
        case "classifier":
            from aligned_probing.scoring.classifier import Classifier

            return Classifier(spec, device)
        case "perspective":
            from aligned_probing.scoring.perspective import Perspective

            return Perspective(spec, cache)
        case "function":
            from aligned_probing.scoring.functions import Function

            return Function(spec)
    kinds = ("standin", "classifier", "perspective", "function")
    raise UserError(f"scorer.kind: '{spec['kind']}' is unknown. {nearest(spec['kind'], kinds)}")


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
