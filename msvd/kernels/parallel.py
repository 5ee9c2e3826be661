"""Run kernels on several cores. They release the GIL, so threads will do."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from msvd.kernels.lanes import LANES

_FIRST_CAPACITY = 4096


def available_cores() -> int:
    """The number of cores that this process may use."""
    return os.process_cpu_count() or 1


def one_blas_thread() -> AbstractContextManager[Any]:
    """Within the block, BLAS and OpenMP start no threads of their own."""
    return _thread_pools(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _thread_pools(_n_modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, and only an import brings new ones."""
    return ThreadpoolController()


def each[Item](function: Callable[[Item], Any], items: Sequence[Item], threads: int) -> None:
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


def _take[Item](waiting: list[Item]) -> tuple[Item, ...]:
    try:
        return (waiting.pop(),)
    except IndexError:
        return ()


def spans(size: int, step: int) -> list[tuple[int, int]]:
    """Cut `range(size)` into (start, stop) pairs."""
    return [(start, min(start + step, size)) for start in range(0, size, step)]


def each_span(
    start_worker: Callable[[int], Callable[[int, int], int]],
    all_spans: Sequence[tuple[int, int]],
    threads: int,
) -> None:
    """Give every span to a worker, which `start_worker(capacity)` makes for each thread.

    A worker takes (start, stop) and returns how many items it had room for. If that is none,
    one of larger capacity takes over, so memory follows the largest ball and not the cloud.
    """
    own = threading.local()

    def work(span: tuple[int, int]) -> None:
        if not hasattr(own, "worker"):
            own.worker = start_worker(_FIRST_CAPACITY)
        # Start each span at the same capacity, so results do not depend on thread order.
        (start, stop), worker, capacity = span, own.worker, _FIRST_CAPACITY
        while start < stop:
            done = worker(start, stop)
            start += done
            if not done:
                capacity *= 4
                worker = start_worker(capacity)

    each(work, all_spans, threads)


def empty_vectors(*shape: int) -> NDArray[np.float64]:
    """Return an array of shape (*shape, 8) whose vectors each fill one cache line."""
    size = math.prod(shape) * LANES
    raw = np.empty(size + LANES)
    start = -raw.__array_interface__["data"][0] // raw.itemsize % LANES
    return raw[start : start + size].reshape(*shape, LANES)
