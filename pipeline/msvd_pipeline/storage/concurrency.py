"""Making requests side by side, since each spends most of its time waiting."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

REQUESTS_AT_ONCE = 32
# Files on a disk get a few threads once this many have taken so long each, as over a network.
_LOCAL_THREADS, _TRIED_IN_TURN, _SLOW_SECONDS = 4, 8, 0.002


def side_by_side[T, R](function: Callable[[T], R], items: Iterable[T], remote: bool) -> Iterator[R]:
    """The function's result for each item, in order. Threads only slow a local disk."""
    return _on_threads(function, items, REQUESTS_AT_ONCE) if remote else map(function, items)


def for_each_file[T, R](function: Callable[[T], R], items: Sequence[T], remote: bool) -> list[R]:
    """The same for a function that opens input files, which can be slow on a disk too."""
    found = list(map(function, items[:1]))  # alone, so that threads do not race to import a library
    deadline = time.monotonic() + _TRIED_IN_TURN * _SLOW_SECONDS
    while not remote and len(found) < len(items) and time.monotonic() < deadline:
        found.append(function(items[len(found)]))
        deadline += _SLOW_SECONDS
    threads = REQUESTS_AT_ONCE if remote else _LOCAL_THREADS
    return [*found, *_on_threads(function, items[len(found) :], threads)]


def _on_threads[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
