"""Sort points so that every aligned run of 8, 64, 512, … of them is a cell of a k-d tree."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.jit import helper, inlined, kernel, variable
from msvd.kernels.lanes import (
    LANES,
    bits,
    count,
    largest,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    splat,
)
from msvd.kernels.parallel import each, empty_vectors, spans
from msvd.kernels.selection import kth_smallest
from msvd.kernels.strips import at, deal, shifted

_LAST = np.finfo(np.float64).max
# Cells of up to this many leaves are sorted by one thread in one go.
_TASK_LEAVES = 2048
# The widest axis of a cell is judged from about this many leaves.
_SAMPLED_LEAVES = 32
_FEW_LEAVES = 16
# A dense cluster: the first share of a cell's points, in a radius of the second share of its width.
_CLUSTER_SHARE, _CLUSTER_RADIUS = 1 / 6, 1 / 32


def kd_sort(keys: NDArray[np.float64], threads: int) -> NDArray[np.float64]:
    """Return the keys (n, P) in tree order, as (P + 1, leaves, 8).

    The last plane holds the row numbers. Non-finite rows come last, as NaN, and so does the
    padding, whose row is −1.
    """
    leaves = max(-(-len(keys) // LANES), 1)
    planes = empty_vectors(keys.shape[1] + 1, leaves)
    spare, marks = empty_vectors(2, leaves + 4), np.empty(leaves, np.uint8)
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
    for place in range(start * LANES, stop * LANES):
        finite = place < n
        for axis in range(n_keys):
            finite = finite and np.isfinite(keys[place, axis])
        for axis in range(n_keys):
            at(planes, axis)[0, place] = keys[place, axis] if finite else np.nan
        at(planes, n_keys)[0, place] = place if place < n else -1


@inlined
def _middle(start: int, stop: int) -> int:
    """Where a cell of leaves is cut: between two of its up to eight children."""
    child = 1
    while child * LANES < stop - start:
        child *= LANES
    return start + ((stop - start - 1) // child + 2) // 2 * child


@inlined
def _sampling_step(start: int, stop: int) -> int:
    return 1 + (stop - start) // _SAMPLED_LEAVES


@inlined
def _widest_axis(planes: Any, start: int, stop: int) -> tuple[int, float]:
    """Return the axis and the cell's width along it."""
    best, widest = 0, -1.0
    for axis in range(len(planes) - 1):
        low, high = splat(np.inf), splat(-np.inf)
        leaf = start
        while leaf < stop:
            low, high = minimum(at(planes, axis)[leaf], low), maximum(at(planes, axis)[leaf], high)
            leaf += _sampling_step(start, stop)
        width = largest(high) - smallest(low)
        best, widest = (axis, width) if width > widest else (best, widest)
    return best, widest


@helper
def _kth_key(keys: Any, leaves: int, k: int, spare: Any) -> Any:
    """The k-th smallest key, where NaN counts as largest."""
    for leaf in range(leaves):
        spare[leaf] = minimum(keys[leaf], _LAST)
    return kth_smallest(spare, leaves * LANES, k, spare)


@inlined
def _squared_distances(planes: Any, leaf: int, place: int) -> Any:
    """Squared distances from a leaf's points to the point at a given place."""
    squared = splat(0)
    for axis in range(len(planes) - 1):
        offset = at(planes, axis)[leaf] - at(planes, axis)[0, place]
        squared += offset * offset
    return squared


@inlined
def _cluster_at(planes: Any, start: int, stop: int, keys: Any, pivot: float, width: float) -> int:
    """The place of a point with this key, if it lies in a dense cluster, or −1."""
    leaf = 0
    while leaf < stop - start - 1 and not bits(keys[leaf] == pivot):
        leaf += 1
    place = (start + leaf) * LANES + lowest_bit(bits(keys[leaf] == pivot) | 1 << LANES - 1)
    close, sampled, leaf = 0, 0, start
    while leaf < stop:
        close += count(_squared_distances(planes, leaf, place) < (_CLUSTER_RADIUS * width) ** 2)
        sampled, leaf = sampled + LANES, leaf + _sampling_step(start, stop)
    return place if close > _CLUSTER_SHARE * sampled else -1


@inlined
def _mark_smallest(keys: Any, leaves: int, wanted: int, pivot: float, marks: Any) -> None:
    """Set a bit for exactly `wanted` of the smallest keys, of which `pivot` is the last."""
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
def _split(planes: Any, spare: Any, distances: Any, marks: Any, start: int, stop: int) -> None:
    """Move the points that lie lowest along the cell's widest axis before its middle.

    Such cuts would deal a dense cluster out among many cells, each with some far points. So where
    one meets a cluster, the points nearest to that go first instead.
    """
    leaves, middle = stop - start, _middle(start, stop)
    axis, width = _widest_axis(planes, start, stop)
    keys, wanted = at(planes, axis) + start, (middle - start) * LANES
    pivot = _kth_key(keys, leaves, wanted, spare)
    place = _cluster_at(planes, start, stop, keys, pivot, width) if leaves > _FEW_LEAVES else -1
    if place >= 0:
        for leaf in range(leaves):
            distances[leaf] = _squared_distances(planes, start + leaf, place)
        keys, pivot = distances, _kth_key(distances, leaves, wanted, spare)
    _mark_smallest(keys, leaves, wanted, pivot, marks)
    for plane in range(len(planes)):
        cell = at(planes, plane) + start
        low, end = variable(0), (stop - middle + 1) * LANES
        for leaf in range(leaves):
            back = shifted(spare, end - leaf * LANES + low)
            low += deal(shifted(cell, low), back, cell[leaf], marks[leaf])
        for leaf in range(stop - middle):
            shifted(cell, low)[leaf] = spare[leaf + 1]


@kernel
def _sort(
    planes: Any, spare: Any, marks: Any, stack: Any, start: int, stop: int, enough: int
) -> None:
    """Split a cell until its parts have at most `enough` leaves."""
    own_spare, distances = at(spare, 0) + start, at(spare, 1) + start
    own_marks, depth = marks[start:], 0
    while True:
        if stop - start > enough:
            middle = _middle(start, stop)
            _split(planes, own_spare, distances, own_marks, start, stop)
            stack[depth, 0], stack[depth, 1] = middle, stop
            depth += 1
            stop = middle
        elif depth:
            depth -= 1
            start, stop = stack[depth, 0], stack[depth, 1]
        else:
            return
