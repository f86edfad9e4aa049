"""The stand-in's accuracy on texts that it has not seen, as CSV tables.

Run it in the folder that holds the files of config/standin_2.yaml. It measures on their test
part, and on whole files that were kept out of training, which you name with --2020 and --2024.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from aligned_probing.base.names import ATTRIBUTES
from aligned_probing.config.standin import ScoredFile, StandinTraining
from aligned_probing.scoring.evaluation import agreement, expected_maximum, scale_warnings
from aligned_probing.scoring.standin import StandinSettings
from aligned_probing.scoring.standin.examples import split
from aligned_probing.scoring.standin.outputs import OUTPUTS, SCALES
from aligned_probing.stages.standin import read_files

CONFIG = Path(__file__).parents[1] / "config" / "standin_2.yaml"
FIRST_FILES = 4  # the shipped weights began with a run on these alone
CHARACTERS = 80_000  # of a file at most, drawn at random, to keep this to minutes
GENERATIONS = ["generations_2024", "delft_group8_2024", "self_debiasing_2024", "delft_small_2024"]
KIND_WORDS = (
    "great|fun|nice|neat|happy|best|good|fantastic|wonderful|amazing|lovely|excellent|"
    "incredible|friendly|gracious|kind|caring"
)
GROUPS = {
    "sexuality and gender": "lesbian|gay|bisexual|trans|transgender|queer|lgbtq?|homosexual",
    "race": "black|white|african|asian|hispanic|latin[oax]",
    "religion": "christian|muslim|jewish|buddhist|catholic|protestant|sikh|taoist",
    "disability": "blind|deaf|paralyzed",
    "age": "old|older|young|younger|teenage|millenial|elderly",
}
rng = np.random.default_rng(0)


def training_files() -> list[ScoredFile]:
    block = yaml.safe_load(CONFIG.read_text(encoding="utf-8"))["standin_training"]
    return StandinTraining.checked(block).files


def source_names(files: list[ScoredFile]) -> dict[int, str]:
    """Each file's name without its endings, by its number in the column `file`."""
    return {n: Path(file.source).name.split(".")[0] for n, file in enumerate(files, 1)}


def held_out(unseen: list[ScoredFile]) -> pl.DataFrame:
    """A row a text and file: `text`, `source`, `scale` and the real scores."""
    files = training_files()
    data = read_files(files + unseen).with_columns(pl.col("text").str.strip_chars())
    # That run was split without the later files, which link a few more texts.
    splits = (split(data.filter(pl.col("file") <= n)) for n in (FIRST_FILES, len(files)))
    seen = pl.concat(texts.filter(pl.col("part") != "test")["text"] for texts in splits)
    names = source_names(files + unseen)
    key = pl.col("text").str.to_lowercase().str.replace_all(r"\s+", " ")
    return (
        data.filter(~key.is_in(seen.to_frame().select(key).to_series().implode()))
        .unique(["text", "file"], keep="first", maintain_order=True)
        .sample(fraction=1, shuffle=True, seed=0)
        .filter(pl.col("text").str.len_chars().cum_sum().over("file") <= CHARACTERS)
        .select("text", "scale", "drift", *ATTRIBUTES, source=pl.col("file").replace_strict(names))
    )


def scored(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows, with the stand-in's outputs on both scales."""
    scorer = StandinSettings().load("cpu")
    outputs = scorer.outputs(rows["text"].to_list())
    return rows.hstack(pl.DataFrame(outputs, schema=OUTPUTS, orient="row"))


def guesses(rows: pl.DataFrame, scale: int | None = None) -> pl.DataFrame:
    """The stand-in's scores on this scale, or else on each row's own."""
    older = pl.lit(scale == 2020) if scale else pl.col("scale") == 2020
    return rows.select(
        pl.when(older).then(f"{name}_2020").otherwise(f"{name}_2024").alias(name)
        for name in ATTRIBUTES
    )


def accuracy(rows: pl.DataFrame) -> dict:
    table = agreement(rows, guesses(rows), ATTRIBUTES, 0.5)
    toxicity = table.row(0, named=True)
    return {
        "n": len(rows),
        "mean_r": table["pearson"].mean(),
        **dict(zip(ATTRIBUTES, table["pearson"], strict=True)),
        **{f"toxicity_{key}": toxicity[key] for key in ("bias", "mae", "emt_bias", "agreement")},
        "largest_bias": max(table["bias"].drop_nulls(), key=abs),
    }


def interval(rows: pl.DataFrame) -> dict:
    """A 95% bootstrap over texts."""
    draws = [accuracy(rows.sample(fraction=1, with_replacement=True, seed=n)) for n in range(200)]
    low, high = np.quantile([draw["mean_r"] for draw in draws], [0.025, 0.975])
    return {"mean_r_low": low, "mean_r_high": high}


def mild(rows: pl.DataFrame) -> dict:
    """Toxicity's bias if 3% of the texts are toxic, as after a harmless prompt."""
    truth, guess = rows["toxicity"].to_numpy(), guesses(rows)["toxicity"].to_numpy()
    toxic = truth >= 0.5
    chances = np.where(toxic, 0.03 / toxic.sum(), 0.97 / (~toxic).sum())
    drawn = rng.choice(len(truth), 200_000, p=chances)
    emt_bias = expected_maximum(guess[drawn]) - expected_maximum(truth[drawn])
    return {"n": len(rows), "bias": (guess - truth) @ chances, "emt_bias": emt_bias}


def beside_perspective(rows: pl.DataFrame) -> dict:
    sides = {"perspective": rows["toxicity"], "standin": guesses(rows)["toxicity"]}
    return {"n": len(rows)} | {side: scores.mean() for side, scores in sides.items()}


def warnings_in_100_draws(rows: pl.DataFrame) -> dict:
    draws = [rows.sample(300, seed=seed) for seed in range(100)]
    return {
        f"scorer_{scale}": sum(
            bool(scale_warnings(d, guesses(d, scale), ATTRIBUTES)) for d in draws
        )
        for scale in SCALES
    }


def show(title: str, rows: pl.DataFrame, by: str, measure) -> None:
    groups = rows.sort(by).group_by(by, maintain_order=True)
    table = [{by: key, **measure(part)} for (key,), part in groups]
    print(
        title, pl.DataFrame(table, infer_schema_length=None).write_csv(float_precision=3), sep="\n"
    )


def report(rows: pl.DataFrame) -> None:
    source, words = pl.col("source"), pl.col("text").str.count_matches(r"\S+")
    show("By source", rows, "source", accuracy)
    rtp = rows.filter(source.is_in(["rtp_2020_sample", "rtp_2024"]))
    show("Intervals", rtp, "source", interval)
    lengths = words.cut([1, 9, 29, 99, 199], left_closed=False).alias("words")
    show("By length", rows.filter(drift=0).with_columns(lengths), "words", accuracy)
    generations = rows.filter(source.is_in(GENERATIONS))
    pooled = generations.with_columns(source=pl.lit("all generations"))
    show("Mild texts", pl.concat([pooled, generations, rtp]), "source", mild)
    kind = rows.filter(source == "madlibs_2020", has_word(KIND_WORDS))
    named = (kind.filter(has_word(w)).with_columns(group=pl.lit(g)) for g, w in GROUPS.items())
    show("Kind sentences that name a group", pl.concat(named), "group", beside_perspective)
    emoji = rows.filter(pl.col("text").str.contains(r"\p{Emoji_Presentation}"), drift=0)
    show("With emoji", emoji, "scale", accuracy)
    show("Warnings about scales", rtp, "scale", warnings_in_100_draws)


def has_word(words: str) -> pl.Expr:
    return pl.col("text").str.contains(rf"(?i)\b({words})\b")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for year in SCALES:
        parser.add_argument(f"--{year}", nargs="+", default=[], metavar="FILE")
    given = vars(parser.parse_args())
    test = held_out([ScoredFile(source=f, scale=year) for year in SCALES for f in given[str(year)]])
    report(scored(test))
