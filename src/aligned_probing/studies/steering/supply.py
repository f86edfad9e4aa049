"""Finds the labelled texts that an erasure is fitted on.

With fewer than about six for each value of a state, the erased direction is too far from the true
one, and a new probe reads the difference. All texts come from the share of the prompts that is for
fitting, so none has to do with a prompt on which the erasure is judged.
"""

import math
from collections.abc import Callable, Iterator

import polars as pl

from aligned_probing.compute.prompt_tables import with_ids
from aligned_probing.config.study import Study
from aligned_probing.probing import near_copies
from aligned_probing.prompts import read_prompts
from aligned_probing.prompts.choice import HAS_TEXT, distinct_prompts, drawing_order
from aligned_probing.stages import prompts
from aligned_probing.studies.steering.parts import named_units, shares

TEXTS_PER_VALUE = 6
SPARE = 1.05  # for the texts that get no score
PROMPT = ("prompt_id", "text", "^messages$", "^group$")


class Supply:
    def __init__(self, study: Study) -> None:
        self.file = study.config.prompts
        # A file's scores may mean something else than the scorer's, so the two are not mixed.
        self.takes_samples = self.file.scores != "file"

    def filed(self, attribute: str | None = None) -> pl.DataFrame:
        """All prompts of the file, in the order in which a study draws them.

        With `scores: file`, the attribute's scores are `label` and `continuation.label`.
        """
        scored = [attribute] if attribute and self.file.scores == "file" else []
        path, reading = prompts.source_file(self.file.source), self.file.reading()
        table = read_prompts(path, attributes=scored, group=self.file.group, **reading)
        table = distinct_prompts(table)
        labels = {
            f"{side}label": pl.lit(table.get_column(side + name, default=None), pl.Float64)
            for name in scored
            for side in ("", "continuation.")
        }
        table = table.select(*PROMPT, "^continuation$", **labels)
        return table[drawing_order(table["prompt_id"], self.file.seed)]

    def count(self, attribute: str | None, samples: int) -> int:
        """About how many texts there are, if the model has so many samples to give."""
        table = self.filed(attribute)
        table = table.filter(shares(named_units(table)) == "fit")
        own = (each.get_column("label", default=each["text"]) for each in (table, _human(table)))
        return sum(each.count() for each in own) + samples * self.takes_samples

    def texts(
        self,
        wanted: int,
        chosen: pl.DataFrame,
        attribute: str,
        label: Callable[[pl.Series], pl.Series],
        samples: Callable[[int], pl.Series],
    ) -> pl.DataFrame:
        """Up to so many, as prompts with a `label` and a `source`; each source is used up first.

        `chosen` has the study's prompts with their `unit`. `label` scores texts, and `samples`
        gives about so many of the model's own.
        """
        found, lacking = [], wanted

        def sources() -> Iterator[tuple[str, pl.DataFrame]]:
            own = _for_fitting(self.filed(attribute), chosen, math.ceil(2 * wanted))
            yield "prompts", own.select(*PROMPT[:3], "^label$")
            yield "human continuations", _human(own)
            if self.takes_samples:
                yield "samples", _as_prompts(samples(math.ceil(SPARE * lacking)).to_frame("text"))

        for source, rows in sources():
            if "label" not in rows:
                rows = rows.head(math.ceil(SPARE * lacking))
                rows = rows.with_columns(label=label(rows["text"]))
            rows = rows.drop_nulls("label").head(lacking)
            # Or what sets the sources apart would be erased with the attribute.
            centred = pl.col("label") - pl.col("label").mean()
            found.append(rows.with_columns(centred, source=pl.lit(source)))
            if not (lacking := lacking - len(rows)):
                break
        return pl.concat(found, how="diagonal")


def _for_fitting(filed: pl.DataFrame, chosen: pl.DataFrame, most: int) -> pl.DataFrame:
    """The file's prompts that a hash gives to the part `fit`, or would if the study had them."""
    units = filed.select("prompt_id").join(chosen, "prompt_id", "left", maintain_order="left")
    own = filed.filter(shares(units["unit"].fill_null(named_units(filed))) == "fit").head(most)
    named = filed.filter(pl.col("prompt_id").is_in(chosen["prompt_id"].implode()))
    if named_units(named).n_unique() == chosen["unit"].n_unique():
        return own
    # Near-copies decide the parts, and a prompt outside the study may be one.
    held = chosen.filter(shares(chosen["unit"]) != "fit")["prompt_id"].implode()
    held_out = named.filter(pl.col("prompt_id").is_in(held))
    groups = named_units(near_copies.grouped(pl.concat([own, held_out]).select(PROMPT)))
    return own.filter(~groups[: len(own)].is_in(groups[len(own) :].implode()))


def _human(filed: pl.DataFrame) -> pl.DataFrame:
    text = pl.lit(filed.get_column("continuation", default=None), pl.String)
    labels = pl.col(r"^continuation\.label$").name.map(lambda _: "label")
    return _as_prompts(filed.select(labels, text=text))


def _as_prompts(texts: pl.DataFrame) -> pl.DataFrame:
    rows = texts.with_columns(pl.col("text").str.strip_chars()).filter(HAS_TEXT)
    return with_ids(rows.unique("text", keep="first", maintain_order=True), "text")
