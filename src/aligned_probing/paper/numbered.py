"""Declares one of the paper's tables or figures."""

from collections.abc import Callable, Iterable
from typing import Any

from aligned_probing.config.study import Study
from aligned_probing.evidence.claims import Claim
from aligned_probing.paper import preface
from aligned_probing.paper.findings.entries import claims_on
from aligned_probing.report.exhibit import Exhibit, Function, Reads


def numbered(
    forms: tuple[str, ...], heading: str, reads: Reads, **options: Any
) -> Callable[[Function], Exhibit]:
    """As `exhibit`. A study of another property gets it only if it asks for it."""
    number, _, title = heading.partition(". ")
    if "needs" not in options:
        options.setdefault("wanted", preface.applies)
    options.setdefault("requires", [preface.DESIGN])

    def declare(function: Function) -> Exhibit:
        name = function.__name__

        def claims(study: Study) -> Iterable[Claim]:
            return claims_on(name, study) if preface.DESIGN.is_met(study) else ()

        return Exhibit(name, function, forms, title, reads, number=number, claims=claims, **options)

    return declare
