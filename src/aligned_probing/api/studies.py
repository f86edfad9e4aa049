"""The tables of a finished study."""

from __future__ import annotations

from pathlib import Path

import polars as pl

from aligned_probing import storage
from aligned_probing.errors import UserError


def load_study(results: Path | str = "results") -> dict[str, pl.DataFrame]:
    """A study's tables by name, such as `probes`; a figure's numbers are `figures/NAME`."""
    root = Path(results)
    tables = {
        prefix + path.stem: pl.read_csv(path, infer_schema_length=None)
        for folder, prefix in (("tables", ""), ("figures", "figures/"))
        for path in sorted((root / folder).glob("[!.]*.csv"))
    }
    for path in (root / "prompts.parquet", root / "tables" / "probes.parquet"):
        if path.exists():
            tables[path.stem] = storage.read_table(path)
    if not tables:
        raise UserError(f"{root} holds no results. Name the folder of the config key 'results'.")
    return tables
