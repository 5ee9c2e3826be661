"""Sort points so that every aligned run of 8, 64, 512, … of them is a cell of a k-d tree."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.jit import helper, inlined, kernel
from msvd.kernels.lanes import (
    LANES,
    append,
    at,
    bits,
    count,
    from_bits,
    largest,
    maximum,
    minimum,
    shifted,
    smallest,
    splat,
)
from msvd.kernels.parallel import each, empty_vectors, spans
from msvd.kernels.selection import kth_smallest

_LAST = np.finfo(np.float64).max
# Cells of up to this many leaves are sorted by one thread in one go.
_TASK_LEAVES = 4096
# The widest axis of a cell is judged from about this many leaves.
_SAMPLED_LEAVES = 32


def kd_sort(keys: NDArray[np.float64], threads: int) -> NDArray[np.float64]:
    """Return the keys (n, P) in tree order, as (P + 1, leaves, 8).

    The last plane holds the row numbers. Non-finite rows come last, as NaN, and so does the
    padding, whose row is −1.
    """
    leaves = max(-(-len(keys) // LANES), 1)
    planes = empty_vectors(keys.shape[1] + 1, leaves)
    spare, marks = empty_vectors(leaves + 4), np.empty(leaves, np.uint8)
    each(lambda span: _transpose(keys, planes, *span), spans(leaves, _TASK_LEAVES), threads)

    def split(cell: tuple[int, int]) -> None:
        start, stop = cell
        enough = stop - start - 1 if stop - start > _TASK_LEAVES else 1
        _sort(planes, spare, marks, np.empty((64, 2), np.int64), start, stop, enough)

    cells = [(0, leaves)]
    while cells:
        each(split, cells, threads)
        large = [(a, _middle.py_func(a, b), b) for a, b in cells if b - a > _TASK_LEAVES]
        cells = [half for a, middle, b in large for half in ((a, middle), (middle, b))]
    return planes


@kernel
def _transpose(keys: Any, planes: Any, start: int, stop: int) -> None:
    n, n_keys = keys.shape
    for slot in range(start * LANES, stop * LANES):
        finite = slot < n
        for axis in range(n_keys):
            finite = finite and np.isfinite(keys[slot, axis])
        for axis in range(n_keys):
            at(planes, axis)[0, slot] = keys[slot, axis] if finite else np.nan
        at(planes, n_keys)[0, slot] = slot if slot < n else -1


@inlined
def _middle(start: int, stop: int) -> int:
    """Where a cell of leaves is cut: between two of its up to eight children."""
    child = 1
    while child * LANES < stop - start:
        child *= LANES
    return start + ((stop - start - 1) // child + 2) // 2 * child


@inlined
def _widest_axis(planes: Any, start: int, stop: int) -> int:
    best, widest = 0, -1.0
    for axis in range(len(planes) - 1):
        low, high = splat(np.inf), splat(-np.inf)
        leaf = start
        while leaf < stop:
            low, high = minimum(at(planes, axis)[leaf], low), maximum(at(planes, axis)[leaf], high)
            leaf += 1 + (stop - start) // _SAMPLED_LEAVES
        width = largest(high) - smallest(low)
        best, widest = (axis, width) if width > widest else (best, widest)
    return best


@inlined
def _mark_smallest(keys: Any, leaves: int, wanted: int, spare: Any, marks: Any) -> None:
    """Set a bit for exactly `wanted` of the smallest keys. NaN counts as largest."""
    for leaf in range(leaves):
        spare[leaf] = minimum(keys[leaf], _LAST)
    pivot = kth_smallest(spare, leaves * LANES, wanted, spare)
    surplus = -wanted
    for leaf in range(leaves):
        chosen = minimum(keys[leaf], _LAST) <= pivot
        marks[leaf] = bits(chosen)
        surplus += count(chosen)
    leaf = leaves
    while surplus:
        leaf -= 1
        ties = bits(minimum(keys[leaf], _LAST) == pivot)
        while ties and surplus:
            marks[leaf] ^= ties & -ties
            ties &= ties - 1
            surplus -= 1


@helper
def _split(planes: Any, spare: Any, marks: Any, start: int, middle: int, stop: int) -> None:
    """Move the points that lie lowest along the cell's widest axis before `middle`."""
    keys = at(planes, _widest_axis(planes, start, stop)) + start
    _mark_smallest(keys, stop - start, (middle - start) * LANES, spare, marks)
    for plane in range(len(planes)):
        cell = at(planes, plane) + start
        low = high = 0
        for leaf in range(stop - start):
            values, chosen = cell[leaf], from_bits(marks[leaf])
            low = append(cell, low, values, chosen)
            high = append(spare, high, values, ~chosen)
        for leaf in range(stop - middle):
            shifted(cell, low)[leaf] = spare[leaf]


@kernel
def _sort(
    planes: Any, spare: Any, marks: Any, stack: Any, start: int, stop: int, enough: int
) -> None:
    """Split a cell until its parts have at most `enough` leaves."""
    own_spare, own_marks = at(spare, start), marks[start:]
    depth = 0
    while True:
        if stop - start > enough:
            middle = _middle(start, stop)
            _split(planes, own_spare, own_marks, start, middle, stop)
            stack[depth, 0], stack[depth, 1] = middle, stop
            depth += 1
            stop = middle
        elif depth:
            depth -= 1
            start, stop = stack[depth, 0], stack[depth, 1]
        else:
            return
