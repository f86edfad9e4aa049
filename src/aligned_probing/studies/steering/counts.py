"""How many runs the study makes at most, which planning must know without loading torch."""

from collections import Counter

from aligned_probing.config.steering import Steering
from aligned_probing.studies.steering.parts import Subset

FINALISTS = 3  # the candidates that are tried on all of the second part
SEARCH_STEPS = 4  # the doses that each of them tries
CURVE = (-1, 0.5, 1.5, 2)  # the multiples of a dose that was searched for which are measured too
SHARES_ERASED = (0.25, 0.5, 0.75)
DIRECTIONS = 2  # of each range of layers
DEEP = 100  # layers, with which no two default ranges are alike


def most_runs(design: Steering) -> Counter[tuple[str, Subset]]:
    """By part and subset."""
    ranges, positions = len(design.ranges(DEEP)), set(design.positions)
    candidates, doses = DIRECTIONS * ranges, len(design.doses_to_choose_from)
    curve = len(design.signed_doses) - 1 if design.doses else len(CURVE)
    runs: dict[tuple[str, Subset], int] = {
        ("choice", "few"): candidates * (doses or 1) * (candidates > FINALISTS),
        ("choice", "all"): min(candidates, FINALISTS) * (doses or SEARCH_STEPS) + 1,
        # Intact, steered, erased, instructed, and the controls.
        ("test", "all"): 4 + design.controls + 2,
        ("test", "few"): ranges - 1 + curve + len(positions) - 1,
        ("test", "high"): design.erasure_controls
        + len(SHARES_ERASED)
        + len(positions - {"prompt"}),
    }
    return Counter(runs)
