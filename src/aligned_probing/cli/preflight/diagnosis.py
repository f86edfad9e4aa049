"""What `check` has to say."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from aligned_probing.base.errors import UserError
from aligned_probing.cli.preflight.hub import Unreachable


@dataclass
class Diagnosis:
    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each would stop the run

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Note an error and go on, so that one pass finds them all."""
        try:
            yield
        except Unreachable as error:
            self.unknown.append(str(error))
        except UserError as error:
            self.problems.append(str(error))

    def __str__(self) -> str:
        kinds = {
            "": self.summary,
            "Warning: ": self.warnings,
            "Could not tell: ": self.unknown,
            "Problem: ": self.problems,
        }
        lines = [kind + line for kind, found in kinds.items() for line in dict.fromkeys(found)]
        if self.problems:
            verdict = "The run would stop."
        elif self.unknown:
            verdict = "Found nothing that would stop the run, but could not check everything."
        else:
            verdict = "Found nothing that would stop the run."
        return "\n".join([*lines, verdict])


def gigabytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
