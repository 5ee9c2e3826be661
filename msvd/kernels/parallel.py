"""Run kernels on several cores. They release the GIL, so threads will do."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.lanes import LANES

Item = TypeVar("Item")
_FIRST_CAPACITY = 1024


def available_cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def each(function: Callable[[Item], Any], items: Sequence[Item], threads: int) -> None:
    """Call `function` on every item."""
    if threads == 1 or len(items) <= 1:
        for item in items:
            function(item)
        return
    waiting = list(reversed(items))

    def work() -> None:
        try:
            while taken := _take(waiting):
                function(taken[0])
        finally:  # after an error or Ctrl-C, the other threads stop too
            waiting.clear()

    helpers = min(threads, len(items)) - 1
    with ThreadPoolExecutor(helpers) as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        work()
    for future in futures:
        future.result()


def _take(waiting: list[Item]) -> tuple[Item, ...]:
    try:
        return (waiting.pop(),)
    except IndexError:
        return ()


def spans(size: int, step: int) -> list[tuple[int, int]]:
    """Cut `range(size)` into (start, stop) pairs."""
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def each_span(
    function: Callable[[Any, int, int], int],
    workspace: Callable[[int], Any],
    all_spans: Sequence[tuple[int, int]],
    threads: int,
) -> None:
    """Call `function(space, start, stop)` on every span, with one workspace per thread.

    The function returns how far it came. If that is short of `stop`, it goes on from there in a
    workspace of larger capacity, so memory follows the largest ball rather than the cloud.
    """
    own = threading.local()

    def work(span: tuple[int, int]) -> None:
        if not hasattr(own, "space"):
            own.capacity, own.space = _FIRST_CAPACITY, workspace(_FIRST_CAPACITY)
        start, stop = span
        while (start := function(own.space, start, stop)) < stop:
            own.capacity *= 4
            own.space = workspace(own.capacity)

    each(work, all_spans, threads)


def empty_vectors(*shape: int) -> NDArray[np.float64]:
    """Return an array of shape (*shape, 8) whose vectors each fill one cache line."""
    size = math.prod(shape) * LANES
    raw = np.empty(size + LANES)
    start = -raw.__array_interface__["data"][0] // raw.itemsize % LANES
    return raw[start : start + size].reshape(*shape, LANES)
