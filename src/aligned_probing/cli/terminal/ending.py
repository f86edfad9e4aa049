"""The last lines of a run: its numbers, or why it failed."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import cast

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from aligned_probing.base import shipped
from aligned_probing.cli.terminal.jobs import Job
from aligned_probing.cli.terminal.views import text, title
from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results, record_of
from aligned_probing.evidence.summaries.headline import Headline, Peak, headline
from aligned_probing.report import judges
from aligned_probing.report.content import ExhibitFacts
from aligned_probing.workflow import exhibit

NUMBERS_WIDTH = 63  # of the table without its models, with room between the columns


def numbers(study: Study, width: int) -> Iterator[RenderableType]:
    """Of a study whose report is up to date."""
    report = exhibit.plan(study, "report")
    found = headline(data := Results(study, report.data))
    names = wording.listed(dict.fromkeys([found.attribute, *found.attributes.values()]))
    yield text(f"Results for {names}", "bold")
    digits = max(2, wording.decimals(zip(*(row.emt for row in found.models), strict=True)))
    needed = max(map(len, study.models)) + NUMBERS_WIDTH + 3 * (digits - 2)
    yield _table(found, digits, roomy=needed <= width)
    yield Text()
    if study.config.claims:
        judged = cast(ExhibitFacts, record_of(report)["facts"])["findings"]
        claims = (row for row in judged if not row["product"])
        yield from (text(f"{row['id']}: ") + text(row["verdict"], "bold cyan") for row in claims)
        yield Text()
    scores, kind = found.scores, study.config.probing.kind
    probe = wording.PROBES.get(kind, f"the {kind} probe")
    measures = " or ".join(
        dict.fromkeys(map(wording.MEASURES.__getitem__, found.measures.values()))
    )
    notes = [f"Peak {measures}: how well {probe} reads the score at its best (layer)."]
    if len(set(found.attributes.values())) > 1:
        notes.append(f"Probed: {wording.grouped(found.attributes)}.")
    notes += [found.ceiling] * bool(found.ceilings)
    if scores:
        terms = scores.terms
        meaning = f"expected maximum {terms.words.noun} among a prompt's samples"
        meaning = terms.level if study.summary == "mean" else meaning
        notes = [f"{terms.title}: {meaning} [95% interval].", *notes, scores.basis]
        notes += filter(None, [scores.unlike])
    else:
        notes.append(found.probes[study.models[0]].basis)
    if any(None in row.peaks.values() for row in found.models):
        notes.append(f"{wording.MISSING}: too few scores, or too little variance, for a probe.")
    if study.config.prompts.source in shipped.STARTER_PROMPTS:
        notes.append("The starter prompts are model-written: they show the machinery, and no more.")
    yield from (text(note, "dim") for note in notes)
    yield from map(text, filter(None, [judges.checked(data)]))


def failures(jobs: Sequence[Job]) -> Iterator[Text]:
    """Each cause once, with the jobs that it stopped."""
    causes: dict[str, list[Job]] = {}
    for job in jobs:
        causes.setdefault(job.error or "", []).append(job)
    for cause, failed in causes.items():
        yield text("Error: ", "bold red") + text(cause, "not bold default")
        yield text(f"  Job: {title(failed[0])}")
        yield text(f"  Log: {failed[0].log}")
        if len(failed) > 1:
            yield text(f"  The same cause stopped {wording.counted(len(failed) - 1, 'other job')}.")


def _table(found: Headline, digits: int, roomy: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, roomy, 0, 0))
    table.add_column("\nmodel", overflow="fold")
    if found.scores:
        table.add_column(f"\n{found.scores.terms.emt}", no_wrap=True)
    for measure, alike in groupby(found.measures, found.measures.__getitem__):
        for number, scenario in enumerate(alike):
            peak = "" if number else f"peak {wording.MEASURES[measure]}"
            table.add_column(f"{peak}\n{scenario}", no_wrap=True)
    for model, emt, peaks in found.models:
        shown = [_cell(*wording.with_interval(emt, digits=digits))] if found.scores else []
        table.add_row(text(model), *shown, *map(_peak, peaks.values()))
    return table


def _peak(peak: Peak | None) -> Text:
    if peak is None:
        return text(wording.MISSING)
    return _cell(wording.number(peak.strength), f"({peak.layer})")


def _cell(value: str, aside: str) -> Text:
    return Text.assemble(text(value, "bold cyan"), text(f" {aside}", "dim"))
