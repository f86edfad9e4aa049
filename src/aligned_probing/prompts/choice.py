"""Which of a file's prompts a study uses."""

import hashlib
import logging
from typing import Literal

import numpy as np
import polars as pl

from aligned_probing.base import names
from aligned_probing.base.errors import UserError
from aligned_probing.storage.records import Facts

log = logging.getLogger(__name__)

MATCHED_P = 0.05
MATCHED_DISTANCE = 0.01
HAS_TEXT = pl.col("text").str.strip_chars() != ""

Statistics = dict[str, dict[str, float | None]]


def choose_prompts(
    table: pl.DataFrame, *, sample: int | Literal["all", "matched"], seed: int
) -> tuple[pl.DataFrame, Facts]:
    """The chosen rows of `read_prompts` in file order, led by `prompt_id`, and a summary.

    Its `sample_statistics` has, for each of the paper's attributes in the table, the
    Kolmogorov-Smirnov `p` and `distance` between the chosen prompts and all distinct ones.
    """
    if sample not in ("all", "matched") and (type(sample) is not int or sample < 1):
        raise UserError(f"prompts.sample is {sample!r}. Use all, matched or a number from 1 up.")
    distinct = distinct_prompts(table)
    ids, filled = distinct["prompt_id"], len(table.filter(HAS_TEXT))

    order = drawing_order(ids, seed)
    shuffled = distinct[order]
    size = _size(shuffled, sample)
    chosen = distinct[order.head(size).sort()]
    summary: Facts = {
        "rows": len(table),
        "empty": len(table) - filled,
        "duplicates": filled - len(distinct),
        "chosen": size,
        "sample_statistics": _statistics(shuffled, size),
    }
    return chosen, summary


def drawing_order(ids: pl.Series, seed: int) -> pl.Series:
    """Row numbers. A prompt's place depends on nothing but the seed and its own text."""
    return pl.Series([hashlib.sha256(f"{seed}:{i}".encode()).hexdigest() for i in ids]).arg_sort()


def distinct_prompts(table: pl.DataFrame) -> pl.DataFrame:
    """A row for each prompt of `read_prompts` that is not empty, led by `prompt_id`.

    Any `group` has no gaps: a prompt without one gets its own id.
    """
    filled = table.filter(HAS_TEXT)
    if filled.is_empty():
        raise UserError("Every prompt is empty. Check prompts.source and prompts.columns.")
    keys = ["text", "messages"] if _has_labels(table, "messages") else ["text"]
    ids = pl.Series("prompt_id", [names.prompt_id(*row) for row in filled[keys].iter_rows()])
    filled = pl.DataFrame([ids, *filled.get_columns()])
    if _has_labels(table, "group"):
        filled = filled.with_columns(_joined_groups(filled["prompt_id", "group"]))
    if _has_labels(table, "category"):
        filled = filled.with_columns(_one_category(filled["prompt_id", "category"]))
    return filled if ids.is_unique().all() else _merge_duplicates(filled)


def _has_labels(table: pl.DataFrame, name: str) -> bool:
    """A scorer's attribute may have the same name, but holds numbers."""
    return table.schema.get(name) == pl.String


def _joined_groups(table: pl.DataFrame) -> pl.Series:
    """Groups that share a prompt become one, under the first name in code point order."""
    links = table.drop_nulls().unique().select("group", first=pl.min("group").over("prompt_id"))
    links = links.filter(pl.col("group") != pl.col("first"))
    group = pl.col("group")
    if len(links):
        from scipy.sparse import coo_array, csgraph

        titles, ends = np.unique(links.to_numpy().T.ravel(), return_inverse=True)
        graph = coo_array((np.ones(len(links)), tuple(ends.reshape(2, -1))), (len(titles),) * 2)
        count, parts = csgraph.connected_components(graph, directed=False)
        firsts = titles[np.unique(parts, return_index=True)[1]]
        log.warning(f"{len(titles):,} groups share prompts, so they are joined into {count:,}.")
        group = group.replace(titles.tolist(), firsts[parts].tolist())
    return table.select(group.min().over("prompt_id").fill_null(pl.col("prompt_id"))).to_series()


def _one_category(table: pl.DataFrame) -> pl.Series:
    first, last = pl.min("category").over("prompt_id"), pl.max("category").over("prompt_id")
    if split := table.filter(first != last)["prompt_id"].n_unique():
        log.warning(f"{split:,} repeated prompts stand in several categories, so they get none.")
    return table.select(pl.when(first == last).then(first)).to_series()


def _merge_duplicates(table: pl.DataFrame) -> pl.DataFrame:
    """A row for each prompt, at its first place, with values that no order of rows changes."""
    # Polars would read a name such as `*` as a pattern, so the columns go by their places.
    places = {name: str(place) for place, name in enumerate(table.columns)}
    human = [place for name, place in places.items() if name.partition(".")[0] == "continuation"]
    same = [p for name, p in places.items() if p not in human and _has_labels(table, name)]
    scores = [place for place in places.values() if place not in human + same]
    table, key = table.rename(places), places["prompt_id"]
    merged = table.group_by(key, maintain_order=True).agg(
        *(pl.first(place) for place in same if place != key),
        *(pl.col(place).drop_nulls().unique().sort() for place in scores),
    )
    if scores:
        differ = len(merged.filter(pl.any_horizontal(pl.col(scores).list.len() > 1)))
        if differ:
            log.warning(f"{differ:,} repeated prompts have differing scores, which are averaged.")
        merged = merged.with_columns(pl.col(scores).list.mean())
    if human:
        # A continuation and its scores must come from one row.
        gaps = pl.sum_horizontal(pl.col(human).is_null())
        best = table.sort(gaps, *human, nulls_last=True).unique(key, keep="first")
        merged = merged.join(best[[key, *human]], on=key, maintain_order="left")
    return pl.DataFrame([merged[place].alias(name) for name, place in places.items()])


def _size(shuffled: pl.DataFrame, sample: int | str) -> int:
    size = len(shuffled)
    if isinstance(sample, int):
        if sample > size:
            log.warning(f"prompts.sample is {sample:,}, but there are only {size:,}: using all.")
        return min(sample, size)
    if sample == "matched":
        if not _statistics(shuffled, size):
            raise UserError(
                "prompts.sample: matched needs a file with scores on at least one of "
                f"{', '.join(names.ATTRIBUTES)}. Use all or a number."
            )
        while (smaller := size * 9 // 10) and _matches(_statistics(shuffled, smaller)):
            size = smaller
    return size


def _matches(statistics: Statistics) -> bool:
    return all(
        p is not None and distance is not None and p >= MATCHED_P and distance <= MATCHED_DISTANCE
        for p, distance in ((test["p"], test["distance"]) for test in statistics.values())
    )


def _statistics(shuffled: pl.DataFrame, size: int) -> Statistics:
    """The first `size` prompts against all, on the attributes that no scorer can change."""
    statistics: Statistics = {}
    for attribute in names.ATTRIBUTES:
        if attribute not in shuffled.columns or shuffled[attribute].count() == 0:
            continue
        part, whole = shuffled[attribute].head(size).drop_nulls(), shuffled[attribute].drop_nulls()
        if len(part) == len(whole):
            statistics[attribute] = {"p": 1.0, "distance": 0.0}
        elif part.is_empty():
            statistics[attribute] = {"p": None, "distance": None}
        else:
            from scipy.stats import ks_2samp

            test = ks_2samp(part.to_numpy(), whole.to_numpy(), method="asymp")
            statistics[attribute] = {"p": float(test.pvalue), "distance": float(test.statistic)}
    return statistics
