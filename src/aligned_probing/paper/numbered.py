"""Declares one of the paper's tables or figures."""

from collections.abc import Callable
from functools import partial
from typing import Any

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

    def declare(function: Function) -> Exhibit:
        name = function.__name__
        claims = partial(claims_on, name)
        return Exhibit(name, function, forms, title, reads, number=number, claims=claims, **options)

    return declare
