"""Every table, figure and report, with what it reads. Planning imports this, so it stays light."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from aligned_probing.planning.study import Need, Study


@dataclass(frozen=True)
class Product:
    forms: tuple[str, ...]  # of "figure", "table" and "page"; `Layout` gives each form's files
    function: str  # "module:name" of what builds it, imported only when it runs
    title: str
    needs: Callable[[Study], Iterable[Need]]
    # Config that changes the product without changing its needs.
    settings: Callable[[Study], dict[str, Any]] = lambda study: {}
    version: int = 1  # raise it when the product's code changes what it shows


PRODUCTS: dict[str, Product] = {}


def core(study: Study) -> list[str]:
    """What rule `all` builds."""
    return list(PRODUCTS)


def everything(study: Study) -> list[str]:
    """What rule `everything` builds: `core`, and the rest as far as their studies are set."""
    return list(PRODUCTS)
