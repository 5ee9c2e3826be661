"""Making requests side by side, since each spends most of its time waiting."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 32


def side_by_side(function: Callable[[T], R], items: Iterable[T], remote: bool) -> Iterator[R]:
    """The function's result for each item, in order. Threads only slow a local disk."""
    if not remote:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
