"""The command line of standin_distillation.py: files of scored texts, by scale."""

import argparse

import polars as pl

from aligned_probing.prompts import read_scored_texts
from aligned_probing.scoring.examples import split
from aligned_probing.scoring.kinds import SCALES


def split_from_arguments(description: str) -> pl.DataFrame:
    parser = argparse.ArgumentParser(description=description)
    for scale in SCALES:
        parser.add_argument(f"--{scale}", nargs="+", required=True, metavar="FILE")
    given = vars(parser.parse_args())
    tables = [
        read_scored_texts(path).with_columns(scale=scale)
        for scale in SCALES
        for path in given[str(scale)]
    ]
    return split(pl.concat(tables, how="diagonal"))
