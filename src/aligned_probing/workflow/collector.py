"""The pace of Python's garbage collector in a run and its jobs."""

import atexit
import gc


def slow_down() -> None:
    """At its default pace it takes a third of a start, and its last sweep most of a second."""
    gc.set_threshold(200_000, 10, 100)
    atexit.register(gc.freeze)
