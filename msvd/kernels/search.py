"""Find the points within a radius, or the k nearest, for a leaf of eight centres in any dimension.

The walk goes nearest child first, and a centre's bound shrinks whenever its list has grown to
three times what it needs. Distances are sums of squared differences, never differences of
products, so they are exact at any offset.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import clear, magnitude, squared_reach
from msvd.kernels.descent import allocate_stack, visit
from msvd.kernels.jit import inlined
from msvd.kernels.lanes import (
    LANES,
    append,
    at,
    from_bits,
    lowest_bit,
    maximum,
    minimum,
    registers,
    splat,
    sqrt,
    square,
    where,
)
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.selection import kth_below, partition
from msvd.kernels.tree import KEY_LIMIT, Floats
from msvd.kernels.whole_nodes import first_whole_scale, note, overflowed

# Finite keys leave an empty box infinitely far away.
_LARGEST = np.finfo(np.float64).max


class Lists(NamedTuple):
    """One list of neighbours per centre of a leaf, and the memory to make them."""

    squared: Floats  # (8, vectors, 8): squared distances
    rows: NDArray[np.int64]  # (8, capacity)
    sizes: NDArray[np.int64]
    bounds: Floats  # (1, 8): no squared distance in a list is larger
    spare: Floats  # (2, vectors, 8)
    stack: NDArray[np.int64]

    @classmethod
    def allocate(cls, capacity: int) -> Lists:
        # One more vector keeps the eight lists out of each other's cache sets.
        vectors = capacity // LANES + 1
        return cls(
            empty_vectors(LANES, vectors),
            np.empty((LANES, vectors * LANES), np.int64),
            np.zeros(LANES, np.int64),
            empty_vectors(1),
            empty_vectors(2, vectors),
            allocate_stack(),
        )


@inlined
def keep_within(lists: Any, lane: int, size: int, limit: float) -> Any:
    """Move those of a list's first `size` entries that are within `limit` to its front."""
    squared, rows = at(lists.squared, lane), at(lists.rows, lane)
    return partition(squared, rows, size, limit, at(lists.spare, 0), at(lists.spare, 1))


@inlined
def kth_squared(lists: Any, lane: int, size: int, k: int) -> Any:
    """The k-th smallest squared distance among a list's first `size` entries."""
    return kth_below(at(lists.squared, lane), size, k, lists.bounds[0, lane], at(lists.spare, 0))


@inlined
def _centre_keys(frame: Any, centres: Any, low: Any, high: Any) -> None:
    """Store an interval that holds each key of each centre, whatever the rounding."""
    n_axes, n_keys = frame.basis.shape
    clear(low, n_keys)
    error = splat(0)
    for axis in range(n_axes):
        offset = centres[axis] - frame.origin[axis]
        error += frame.rounding * abs(offset)
        for key in range(n_keys):
            low[key] += offset * frame.basis[axis, key]
    for key in range(n_keys):
        high[key] = minimum(maximum(low[key] + error, -KEY_LIMIT), _LARGEST)
        low[key] = maximum(minimum(low[key] - error, KEY_LIMIT), -_LARGEST)


@inlined
def _scan_leaf(leaf: Any, rows: Any, centres: Any, n_axes: int, bounds: Any, lists: Any) -> int:
    """Append a leaf's points to the lists whose bound they are within. Return the longest size."""
    squared = registers()
    clear(squared, LANES)
    # NumPy adds fewer than eight squares in this way, and so gets the same bits.
    for axis in range(n_axes if n_axes < 8 else 0):
        for lane in range(LANES):
            squared[lane] += square(leaf[axis] - centres[axis, lane])
    for axis in range(n_axes if n_axes >= 8 else 0):
        for lane in range(LANES):
            offset = leaf[axis] - centres[axis, lane]
            squared[lane] += offset * offset
    longest = 0
    for lane in range(LANES):
        size, within = lists.sizes[lane], squared[lane] <= bounds[0, lane]
        append(at(lists.rows, lane), size, rows, within)
        size = lists.sizes[lane] = append(at(lists.squared, lane), size, squared[lane], within)
        longest = max(longest, size)
    return longest


@inlined
def _shrink(lists: Any, k: int, above: int, magnitudes: Any, bounds: Any) -> int:
    """Cut lists longer than `above` to their k nearest and ties. Return the longest size."""
    longest = 0
    for lane in range(LANES):
        size = lists.sizes[lane]
        if size > above:
            reach = squared_reach(sqrt(splat(kth_squared(lists, lane, size, k))), magnitudes)
            bounds[0] = where(from_bits(1 << lane), minimum(reach, bounds[0]), bounds[0])
            size = lists.sizes[lane] = keep_within(lists, lane, size, bounds[0, lane])
        longest = max(longest, size)
    return longest


@inlined
def search(tree: Any, frame: Any, centres: Any, bound: Any, k: int, lists: Any, whole: Any) -> bool:
    """List the points within each squared `bound`, or at least the k nearest of them and ties.

    With k = 0, all are listed, but for nodes that the balls hold whole. Those are noted instead.
    Return False if the lists are too small.
    """
    summaries, notes, own_leaf, radii, n_scales = whole
    n_axes, n_keys = frame.basis.shape
    low, high, bounds = registers(), registers(), at(lists.bounds, 0)
    _centre_keys(frame, centres, low, high)
    bounds[0], magnitudes = bound, magnitude(centres, n_axes)
    for lane in range(LANES):
        lists.sizes[lane] = 0
    room = lists.rows.shape[1] - 3 * LANES
    crowded = 3 * k + 3 * LANES if k else room
    lists.stack[0], top = len(tree.boxes) - 1, 1
    while top:
        top, node = top - 1, lists.stack[top - 1]
        if len(summaries.counts):
            scale = first_whole_scale(summaries, node, centres, radii, n_scales)
            if scale >= 0:
                note(notes, own_leaf, node, scale)
                continue
        top, leaves = visit(tree, lists.stack, top, low, high, bounds[0], n_keys)
        while leaves:
            leaf, leaves = node * LANES + lowest_bit(leaves), leaves & leaves - 1
            rows = at(tree.rows, leaf)[0]
            longest = _scan_leaf(at(tree.leaves, leaf), rows, centres, n_axes, bounds, lists)
            if k and longest > crowded:
                # Ties may keep a list long: let it grow before trying again.
                longest = _shrink(lists, k, 2 * crowded // 3, magnitudes, bounds)
                crowded = max(crowded, 3 * longest // 2)
            if longest > room:
                return False
    return not overflowed(notes)
