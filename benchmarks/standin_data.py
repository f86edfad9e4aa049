"""The command line that the stand-in's benchmarks share: files of scored texts, by scale."""

import argparse

import polars as pl

from aligned_probing.prompts import read_scored_texts
from aligned_probing.scoring.examples import split
from aligned_probing.scoring.kinds import SCALES


def parser_with_files(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    for scale in SCALES:
        parser.add_argument(f"--{scale}", nargs="+", required=True, metavar="FILE")
    return parser


def split_of(arguments: argparse.Namespace) -> pl.DataFrame:
    tables = [
        read_scored_texts(path).with_columns(scale=scale)
        for scale in SCALES
        for path in vars(arguments)[str(scale)]
    ]
    return split(pl.concat(tables, how="diagonal"))


def split_from_arguments(description: str) -> pl.DataFrame:
    return split_of(parser_with_files(description).parse_args())
