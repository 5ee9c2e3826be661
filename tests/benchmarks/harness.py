"""What the benchmarks share."""

import time
from typing import NamedTuple


class Row(NamedTuple):
    """One line of the printed table."""

    path: str
    measured: str
    target: str = ""


def timed(function, repeats=1):
    """Return the least wall time of several calls, and the last result."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return best, result
