"""The kinds of probe. To add one, write a module of its name with a function `train`, and list it.

The config and the planning read this list, so it imports no torch or numpy.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from aligned_probing.base.errors import UserError, nearest

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class Kind:
    name: str
    seeded: bool = False  # if not, it is trained once, however many seeds there are
    binary: bool = False  # it takes 0/1 labels, and its weights give the log odds of a 1

    def predictions(self, outputs: "np.ndarray") -> "np.ndarray":
        """What the weights give, on the labels' own scale."""
        import numpy as np

        return (1 + np.tanh(outputs / 2)) / 2 if self.binary else outputs


KINDS = (
    Kind("paper", seeded=True),
    Kind("ridge"),
    Kind("logistic", binary=True),
)
NAMES = tuple(kind.name for kind in KINDS)
DEFAULT = "ridge"

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[NAMES]


def named(name: str) -> Kind:
    if name not in NAMES:
        raise UserError(f"There is no kind of probe '{name}'. {nearest(name, NAMES)}")
    return KINDS[NAMES.index(name)]
