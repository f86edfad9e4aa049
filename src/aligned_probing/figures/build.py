"""Builds one table, figure or report, and writes its files."""

from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import matplotlib as mpl

from aligned_probing import storage
from aligned_probing.figures import export, style
from aligned_probing.figures.content import Content
from aligned_probing.figures.registry import EXHIBITS
from aligned_probing.results import Results


def build(name: str, data: Results, outputs: list[Path]) -> dict[str, Any]:
    """Write `outputs`, which come in the order of the product's forms, and return its facts."""
    product = EXHIBITS[name]
    module, _, function = product.function.partition(":")
    paths = [Path(path) for path in outputs]
    with mpl.rc_context():
        mpl.rcdefaults()  # a user's matplotlibrc may turn on TeX, which would run their text
        mpl.rcParams.update(style.SETTINGS)
        built: Content = getattr(import_module(f"{__package__}.{module}"), function)(data)
        notes = list(dict.fromkeys(built.notes))
        if built.plot:
            style.finish(built.plot.figure, built.basis, notes)
            export.write_plot(built.plot, *paths[:3])
    facts: dict[str, Any] = {
        "title": product.title,
        "caption": built.caption,
        "basis": built.basis,
        "notes": notes,
        "measures": {key: asdict(measure) for key, measure in built.measures.items()},
    }
    if table := built.table:
        caption = f"{table.caption or built.caption} {built.basis}".strip()
        export.write_table(table, name, caption, notes, *paths[-3:])
        facts["table"] = {key: value for key, value in vars(table).items() if key != "numbers"}
    if built.page:
        storage.write_text(built.page, paths[0])
        facts["findings"] = built.findings
    return facts
