"""Keep the smallest numbers of each lane in order, by bitonic sorting networks.

They compare whole vectors and never branch on a value, so eight lists are sorted as one. Sizes
are powers of two, from `BLOCK` up. A negative `step` reads a strip backwards. They sort parts of
vectors, or `grades`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from numba import types

from msvd.kernels.grades import GRADES, choose_grade
from msvd.kernels.jit import helper, inlined, variable
from msvd.kernels.lanes import choose, lowest_bit, minimum
from msvd.kernels.machine import INT64, PART, Width, define

# The number of vectors that are sorted in registers.
BLOCK = 16
Pairs = Iterator[tuple[int, int]]


def _merging_pairs(size: int) -> Pairs:
    """The comparisons that sort a sequence which rises and then falls."""
    for level in reversed(range(size.bit_length() - 1)):
        yield from ((i, i + 2**level) for i in range(size) if not i & 2**level)


def _sorting_pairs(size: int) -> Pairs:
    """The comparisons of Batcher's odd-even merge sort."""
    for level in range(size.bit_length() - 1):
        run = 2**level
        for gap in (run >> i for i in range(level + 1)):
            for start in range(gap % run, size - gap, 2 * gap):
                pairs = ((i, i + gap) for i in range(start, start + gap))
                yield from ((a, b) for a, b in pairs if a // (2 * run) == b // (2 * run))


def _network(size: int, pairs: Pairs) -> Any:
    """Return `network(strip, step)`, which puts these pairs of its vectors in order."""
    comparisons = list(pairs)

    def network() -> None:
        """Only kernels can call this."""

    def emit(width: Width, order: Any, builder: Any, strip: Any, step: Any) -> None:
        places = [builder.mul(step, INT64(i)) for i in range(size)]
        held = [width.load(builder, strip, place) for place in places]
        for a, b in comparisons:
            held[a], held[b] = (order(symbol, builder, held[a], held[b]) for symbol in "<>")
        for place, values in zip(places, held, strict=True):
            width.store(builder, strip, place, values)

    for width, order in [(PART, choose), (GRADES, choose_grade)]:
        define(network, types.none, width.strip, types.int64)(partial(emit, width, order))
    return network


_sort_block = _network(BLOCK, _sorting_pairs(BLOCK))
_merge_2, _merge_4, _merge_8, _merge_16 = (_network(n, _merging_pairs(n)) for n in (2, 4, 8, 16))


@helper
def _merge(values: Any, step: int, size: int) -> None:
    """Sort a sequence that rises and then falls. Each pass over it does up to four levels."""
    levels = lowest_bit(size) & 3
    span = size >> levels
    for i in range(span if levels else 0):
        if levels == 1:
            _merge_2(values + i * step, span * step)
        elif levels == 2:
            _merge_4(values + i * step, span * step)
        else:
            _merge_8(values + i * step, span * step)
    while span > 1:
        span >>= 4
        for i in range(size >> 4):
            start = ((i & -span) << 4) + (i & span - 1)
            _merge_16(values + start * step, span * step)


@inlined
def _sort(values: Any, size: int) -> None:
    width = variable(BLOCK)
    while width <= size:
        start = 0
        while start < size:
            # Every other run falls, so that two of them rise and then fall.
            step, run = (-1, start + width - 1) if start & width else (1, start)
            if width == BLOCK:
                _sort_block(values + run, step)
            else:
                _merge(values + run, step, width)
            start += width
        width *= 2


@helper
def keep_smallest(kept: Any, size: int, new: Any, n_new: int, is_first: bool) -> None:
    """Merge up to `size` unsorted vectors into the `size` sorted ones. Overwrites `new`."""
    _sort(new, n_new)
    for i in range(n_new):
        if is_first:
            kept[i] = new[i]
        else:
            kept[size - 1 - i] = minimum(kept[size - 1 - i], new[i])
    if not is_first:
        _merge(kept, variable(1), size)
