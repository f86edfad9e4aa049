"""Builds one table, figure or report, and writes its files."""

from pathlib import Path

import matplotlib as mpl

from aligned_probing import storage
from aligned_probing.evidence.results import Results
from aligned_probing.report import export, fonts, style
from aligned_probing.report.content import ExhibitFacts
from aligned_probing.report.exhibit import Exhibit


def build(exhibit: Exhibit, data: Results) -> ExhibitFacts:
    """Write its files, and return its record."""
    paths = [Path(path) for path in exhibit.paths(data.study)]
    with mpl.rc_context():
        mpl.rcdefaults()  # a user's matplotlibrc may turn on TeX, which would run their text
        mpl.rcParams.update(style.SETTINGS)
        content = exhibit.function(data)
        notes = list(dict.fromkeys(content.notes))
        if content.plot:
            style.finish(content.plot.figure, content.basis, notes)
            fonts.cover(content.plot.figure)
            export.write_plot(content.plot, *paths[:3])
    record: ExhibitFacts = {
        "title": exhibit.heading,
        "caption": content.caption,
        "basis": content.basis,
        "notes": notes,
    }
    if content.plot and style.is_blank(content.plot.figure):
        record["blank"] = True
    if table := content.table:
        caption = f"{table.caption or content.caption} {content.basis}".strip()
        export.write_table(table, exhibit.name, caption, notes, *paths[-3:])
        record["table"] = {key: value for key, value in vars(table).items() if key != "numbers"}
    if content.examples:
        record["examples"] = vars(content.examples)
    if content.page:
        storage.write_text(content.page, paths[0])
    if content.findings is not None:
        record["findings"] = content.findings
    return record
