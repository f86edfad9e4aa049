"""The last lines of a run: its numbers, or why it failed."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from aligned_probing import shipped, wording
from aligned_probing.results import Results
from aligned_probing.stages import exhibit
from aligned_probing.study import Study
from aligned_probing.summaries.headline import Headline, Peak, headline
from aligned_probing.terminal.jobs import Job
from aligned_probing.terminal.views import MOST_NAMED, some, text, title


def numbers(study: Study) -> Iterator[RenderableType]:
    """Of a study whose report is up to date."""
    found = headline(Results(study, exhibit.plan(study, "report").data))
    yield text(f"Results for {found.attribute}", "bold")
    yield _table(found)
    kind = "toxicity" if found.terms.toxicity else "score"
    starter = study.config.prompts.source in shipped.STARTER_PROMPTS
    for line in (
        f"{found.terms.emt} (expected maximum {kind}): the mean of each prompt's highest score, "
        "with a 95% interval.",
        f"Peak strength: Pearson's r of {wording.probe(found.probe)} at its best layer, which is "
        "in brackets.",
        found.basis,
        *["The starter prompts are model-written: they show the machinery, and no more."] * starter,
        *filter(None, [found.unlike]),
    ):
        yield text(line, "dim")


def failures(jobs: Sequence[Job]) -> Iterator[Text]:
    """Each cause once, with the jobs that it stopped."""
    causes: dict[str, list[Job]] = {}
    for job in jobs:
        causes.setdefault(job.error or "", []).append(job)
    for cause, failed in causes.items():
        yield text("Error: ", "bold red") + text(cause, "not bold default")
        yield text(f"  Job: {some(map(title, failed))}")
        yield from (text(f"  Log: {job.log}") for job in failed[:MOST_NAMED])


def _table(found: Headline) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("\nmodel", overflow="fold")
    table.add_column(f"\n{found.terms.emt}", no_wrap=True)
    for number, scenario in enumerate(found.scenarios):
        table.add_column(f"{'' if number else 'peak r'}\n{scenario}", no_wrap=True)
    for model, emt, peaks in found.models:
        table.add_row(text(model), _cell(*wording.with_interval(emt)), *map(_peak, peaks.values()))
    return table


def _peak(peak: Peak | None) -> Text:
    if peak is None:
        return text(wording.MISSING)
    return _cell(wording.number(peak.strength), f"({peak.layer})")


def _cell(value: str, aside: str) -> Text:
    return Text.assemble(text(value, "bold cyan"), text(f" {aside}", "dim"))
