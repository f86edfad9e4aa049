"""The entries of resources/paper_findings.yaml, as claims."""

from functools import cache
from pkgutil import resolve_name

import yaml

from aligned_probing.base import shipped
from aligned_probing.config.study import Study
from aligned_probing.evidence.claims import Claim

FUNCTIONS = ("measure", "reads", "remark")  # each as "module:name" in this package


def claims_on(exhibit: str, study: Study) -> list[Claim]:
    return [claim for claim in _claims() if claim.exhibit == exhibit]


@cache
def _claims() -> list[Claim]:
    entries = yaml.safe_load(shipped.FINDINGS.read_bytes())
    for entry in entries:
        entry |= {k: resolve_name(f"{__package__}.{entry[k]}") for k in FUNCTIONS if k in entry}
    return [Claim(**entry) for entry in entries]
