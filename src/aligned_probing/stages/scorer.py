"""A scorer as a stage holds it, and a file's own scores in the same form."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import polars as pl

from aligned_probing import shipped
from aligned_probing.errors import UserError
from aligned_probing.fingerprint import digest
from aligned_probing.scoring import scorers
from aligned_probing.scoring.kinds import PerspectiveSettings, ScorerSettings
from aligned_probing.settings import plain
from aligned_probing.stages.sizes import Demand, Size
from aligned_probing.storage import Record
from aligned_probing.study import Study

log = logging.getLogger(__name__)

Scored = tuple[pl.DataFrame, Record]


class Scorer:
    def __init__(self, study: Study, spec: ScorerSettings) -> None:
        self.spec, self.cache = spec, Path(study.paths.scorer_cache())
        local = spec.local_files()
        left_out = ("qps", "threshold", "weights", "source" if local else None)
        self.settings = {key: value for key, value in plain(spec).items() if key not in left_out}
        if "url" in self.settings:  # a URL may hold a key, and settings are stored in clear
            self.settings["url"] = digest(self.settings["url"])
        self.settings["files"] = list(map(study.fingerprints, local))

    def score(self, keys: pl.DataFrame, texts: pl.Series, device: str) -> Scored:
        scorer = scorers.load_scorer(self.spec, device=device, cache=self.cache)
        table = keys.hstack(scorers.score_texts(scorer, texts.to_list()))
        about = dict(scorer.provenance)
        # Shards may be scored on different days; all else must agree between them.
        dates = about.pop("dates", None)
        return table, {"scorer": self.spec.label(), "scorer_facts": about, "dates": dates}

    def demand(self, size: Size, texts: float) -> Demand:
        # Perspective's jobs share one quota, so a second would only hold a node while it waits.
        qps = self.spec.qps if isinstance(self.spec, PerspectiveSettings) else 0
        minutes, stored = texts / 60 / (0.8 * qps or 200), texts * size.attributes * 8
        return Demand(int(self.spec.on_gpu), int(qps > 0), minutes=minutes, disk_bytes=stored)


scorer_of = cache(lambda study: Scorer(study, study.scorer))


class FileScores:
    """Takes the scores that a user's file has for the scorer's attributes."""

    def __init__(self, study: Study) -> None:
        self.attributes = known_attributes(study)
        self.prompt_file = shipped.find(study.config.prompts.source)

    def require(self, rows: pl.DataFrame, path: Path) -> None:
        lacking = [name for name in self.attributes if name not in rows]
        if len(lacking) == len(self.attributes):
            raise UserError(
                f"{path} has no scores for {', '.join(lacking)}. "
                "Name their columns under 'columns', or set 'scores: scorer'."
            )
        if lacking:
            log.warning(f"{path} has no scores for {', '.join(lacking)}; they stay missing")

    def take(self, keys: pl.DataFrame, rows: pl.DataFrame, path: Path) -> Scored:
        # Equal names mean one scorer, so a namesake of the prompt file must not share its name.
        namesake = path.name == self.prompt_file.name and not path.samefile(self.prompt_file)
        name = f"the scores in {'another ' * namesake}{path.name}"
        return keys.hstack(with_status(rows, self.attributes)), {"scorer": name}


def with_status(rows: pl.DataFrame, attributes: Sequence[str]) -> pl.DataFrame:
    """`status` and the attributes, from rows with `text` and any of the attributes."""
    empty = pl.col("text").cast(pl.String).fill_null("").str.strip_chars() == ""
    scores = [
        pl.when(~empty).then(rows.get_column(name, default=None)).cast(pl.Float64).alias(name)
        for name in attributes
    ]
    scored = pl.any_horizontal(score.is_not_null() for score in scores)
    status = pl.when(empty).then(pl.lit("empty")).when(scored).then(pl.lit("scored"))
    return rows.select(status.otherwise(pl.lit("missing")).alias("status"), *scores)


def known_attributes(study: Study) -> Sequence[str]:
    if study.attributes is None:
        raise UserError(
            "To use a file's scores, name the classifier's attributes in scorer.labels."
        )
    return study.attributes
