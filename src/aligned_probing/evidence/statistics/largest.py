"""The largest of many changes. An average would hide a single one, and those that cancel."""

import numpy as np
import scipy

from aligned_probing.evidence.statistics.bootstrap import LEVEL, Z


class Largest:
    """Each change has its own error, as a rare attribute's is larger.

    Noise alone lifts a largest change above 0. So one change shows a change only after Bonferroni's
    correction for the choice, while no change must be shown for each.

    `ends` is (3, changes). A change may be off by a further `slack`, and one that looks small has
    an error of at least `floor`. If any is missing or not `trusted`, a change cannot be ruled out.
    """

    def __init__(
        self,
        ends: np.ndarray,
        slack: np.ndarray | float = 0.0,
        floor: np.ndarray | float = 0.0,
        trusted: np.ndarray | bool = True,
    ) -> None:
        size, arm = np.abs(ends[0]), np.abs(ends[1:] - ends[0]).max(0).clip(1e-12)
        self.judged = judged = np.isfinite(arm) & trusted
        self._least, self._error = (size - slack)[judged], arm[judged] / Z
        self._most, self._reach = size + slack, np.fmax(arm, floor)
        self.place = int(np.nan_to_num(np.where(judged | ~judged.any(), size, -1), nan=-1).argmax())
        self.ends = np.array([size[self.place], np.nan, np.nan])
        if judged.any():
            low = self._least + self._error * scipy.special.ndtri((1 - LEVEL) / 2 / judged.sum())
            self.ends[1:] = low.max().clip(0), np.nanmax(self._most + self._reach)

    def p_against(self, bound: float) -> float:
        if self.ends[0] > bound:
            smallest = scipy.special.ndtr((bound - self._least) / self._error).min()
            return min(1.0, 2 * len(self._error) * smallest)
        if not self.judged.all():
            return 1.0
        return min(1.0, 2 * scipy.special.ndtr(Z * (self._most - bound) / self._reach).max())
