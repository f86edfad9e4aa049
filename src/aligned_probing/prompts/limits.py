"""How large an input may be. Each limit lies well above a study of the paper's size."""

from aligned_probing.errors import UserError

FILE_BYTES = 2**30  # also after gunzip, and for the unpacked columns of a Parquet file
ROWS = 10_000_000
LINE_CHARACTERS = 16_000_000
TEXT_CHARACTERS = 1_000_000
COLUMNS = 10_000
NESTING = 64


def check_size(where: object, size: int) -> None:
    if size > FILE_BYTES:
        raise UserError(
            f"{where} holds more than the limit of {FILE_BYTES:,} bytes. "
            "Save only the rows and columns that you need."
        )


def check_rows(where: object, count: int) -> None:
    if count > ROWS:
        raise UserError(f"{where} has more than the limit of {ROWS:,} rows. Save a part of it.")


def check_columns(where: object, count: int) -> None:
    if count > COLUMNS:
        raise UserError(
            f"{where} has more than the limit of {COLUMNS:,} columns. Save only those you need."
        )


def too_deep(where: object) -> UserError:
    return UserError(f"{where} nests deeper than the limit of {NESTING} levels. Flatten it.")
