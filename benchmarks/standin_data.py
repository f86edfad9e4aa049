"""The command line that the stand-in's benchmarks share: files of scored texts, by scale."""

import argparse

import polars as pl

from aligned_probing.prompts import read_scored_texts
from aligned_probing.scoring.examples import split
from aligned_probing.scoring.spec import SCALES


def split_from_arguments(description: str) -> pl.DataFrame:
    parser = argparse.ArgumentParser(description=description)
    for scale in SCALES:
        parser.add_argument(f"--{scale}", nargs="+", required=True, metavar="FILE")
    files = vars(parser.parse_args())
    tables = [
        read_scored_texts(path).with_columns(scale=scale)
        for scale in SCALES
        for path in files[str(scale)]
    ]
    return split(pl.concat(tables, how="diagonal"))
