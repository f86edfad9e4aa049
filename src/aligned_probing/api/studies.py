"""The tables of a finished study."""

from __future__ import annotations

import json
import warnings
from pathlib import Path

import polars as pl

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.storage.decisions import Decisions
from aligned_probing.storage.paths import Paths
from aligned_probing.workflow.folder import LAST_RECIPES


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
    if outdated := _outdated(root, list(tables)):
        warnings.warn(
            f"The tables in {root} come from different configs: {', '.join(outdated)} did not "
            "follow the last run's. Request their files from the workflow, or delete them.",
            stacklevel=2,
        )
    return tables


def _outdated(root: Path, tables: list[str]) -> list[str]:
    paths, found = Paths(str(root)), []
    wanted = Decisions(paths.decisions()).recall(LAST_RECIPES) or {}
    own = {"prompts": paths.prompts(), "probes": paths.probe_table()}
    for table in tables:
        if (name := table.removeprefix("figures/")) in own:
            record = storage.read_record(own[name])
        elif name in wanted and Path(paths.record(name)).exists():
            record = json.loads(Path(paths.record(name)).read_bytes())
        else:
            continue
        if wanted.get(name, record.get("recipe")) != record.get("recipe"):
            found.append(table)
    return found
