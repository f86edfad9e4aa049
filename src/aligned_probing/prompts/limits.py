"""How large an input may be. Each limit lies well above a study of the paper's size."""

from aligned_probing.base.errors import UserError

# The bytes count also when unpacked. A sheet's cells are all up to its last, empty or not.
FILE = {"bytes": 2**30, "rows": 10_000_000, "columns": 10_000, "cells": 20_000_000}
LINE_CHARACTERS = 16_000_000
TEXT_CHARACTERS = 1_000_000
NESTING = 64


def check(where: object, count: int, unit: str) -> None:
    if count > FILE[unit]:
        raise UserError(
            f"{where} has more than the limit of {FILE[unit]:,} {unit}. "
            "Save only the rows and columns that you need."
        )


def check_line(path: object, number: int, characters: int) -> None:
    if characters > LINE_CHARACTERS:
        raise UserError(
            f"{path}, line {number} is longer than the limit of {LINE_CHARACTERS:,} characters. "
            "Put one row on each line."
        )


def too_deep(where: object) -> UserError:
    return UserError(f"{where} nests deeper than the limit of {NESTING} levels. Flatten it.")
