"""What one report holds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from aligned_probing.base.settings import plain
from aligned_probing.config.study import Study
from aligned_probing.evidence.claims import Claim
from aligned_probing.evidence.results import Results
from aligned_probing.report.exhibit import Exhibit


@dataclass(frozen=True)
class Preface:
    """What a report says of its claims, as opposed to their verdicts."""

    title: str = "Findings"
    introduction: str = ""
    cautions: Callable[[Results], Iterable[str]] = lambda data: ()
    # From the attributes: why no claim is judged, if none is.
    moot: Callable[[Sequence[str]], str] = lambda attributes: ""
    numbered: bool = False  # whether its exhibits go by their numbers in a publication


@dataclass(frozen=True)
class Outline:
    shown: list[Exhibit]  # its tables and figures, in order
    others: list[Exhibit]  # those that it leaves out
    claims: list[Claim]
    findings: str  # the name of the table of their verdicts
    preface: Preface

    @property
    def names(self) -> list[str]:
        """Of the exhibits that the page holds."""
        return [each.name for each in self.shown] + [self.findings] * bool(self.claims)

    def title(self, exhibit: Exhibit) -> str:
        return exhibit.heading if self.preface.numbered else exhibit.title

    def studies(self, study: Study) -> dict[str, Any]:
        """The settings of those that it shows."""
        keys = {each.study for each in self.shown}
        return {key: plain(study.study(key)) for key in study.studies if key in keys}


Outliner = Callable[[Study], Outline]
