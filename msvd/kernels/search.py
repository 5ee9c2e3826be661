"""Find the points within a radius, or the k nearest, for a leaf of eight centres in any dimension.

The walk goes nearest child first, and a centre's bound shrinks whenever its list has grown to
three times what it needs. Distances are sums of squared differences, never differences of
products, so they are exact at any offset.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import BOX_MARGIN, clear, magnitude, squared_reach
from msvd.kernels.jit import inlined
from msvd.kernels.lanes import (
    LANES,
    append,
    at,
    bits,
    from_bits,
    maximum,
    minimum,
    registers,
    smallest,
    splat,
    sqrt,
    square,
    where,
)
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.selection import kth_below, partition
from msvd.kernels.tree import KEY_LIMIT, Floats

# Eight children wait on each level, and no tree has more levels than this.
_STACK = 24 * LANES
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
    stack_distances: Floats  # (_STACK, 2, 8): to each centre, and the least of those that matter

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
            np.empty(_STACK, np.int64),
            empty_vectors(_STACK, 2),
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
def _push(lists: Any, floor: int, top: int, node: int, distances: Any, least: float) -> None:
    """Insert a node among the stack's entries from `floor` up, which are sorted farthest first."""
    while top > floor and at(lists.stack_distances, top - 1)[1, 0] < least:
        lists.stack[top] = lists.stack[top - 1]
        for i in range(2):
            at(lists.stack_distances, top)[i] = at(lists.stack_distances, top - 1)[i]
        top -= 1
    lists.stack[top] = node
    at(lists.stack_distances, top)[0], at(lists.stack_distances, top)[1, 0] = distances, least


@inlined
def search(tree: Any, frame: Any, centres: Any, bound: Any, k: int, lists: Any) -> bool:
    """List the points within each squared `bound`, or at least the k nearest of them and ties.

    With k = 0, all are listed. Return False if the lists are too small.
    """
    n_axes, n_keys = frame.basis.shape
    low, high, bounds = registers(), registers(), at(lists.bounds, 0)
    _centre_keys(frame, centres, low, high)
    bounds[0], magnitudes = bound, magnitude(centres, n_axes)
    for lane in range(LANES):
        lists.sizes[lane] = 0
    room = lists.rows.shape[1] - 3 * LANES
    crowded = 3 * k + 3 * LANES if k else room
    _push(lists, 0, 0, len(tree.boxes) - 1, splat(0), 0.0)
    top = 1
    while top:
        top -= 1
        if not bits(at(lists.stack_distances, top)[0] <= bounds[0]):
            continue
        node, floor = lists.stack[top], top
        box = at(tree.boxes, node)
        for lane in range(LANES):
            near = splat(0)
            for key in range(n_keys):
                gap = maximum(
                    maximum(box[key, lane] - high[key], low[key] - box[n_keys + key, lane]), 0
                )
                near += gap * gap
            near *= 1 - BOX_MARGIN
            wanted, child = near <= bounds[0], tree.children[node] + lane
            if not bits(wanted):
                continue
            if node >= tree.twigs:
                _push(lists, floor, top, child, near, smallest(where(wanted, near, np.inf)))
                top += 1
                continue
            longest = _scan_leaf(
                at(tree.leaves, child), at(tree.rows, child)[0], centres, n_axes, bounds, lists
            )
            if k and longest > crowded:
                # Ties may keep a list long: let it grow before trying again.
                longest = _shrink(lists, k, 2 * crowded // 3, magnitudes, bounds)
                crowded = max(crowded, 3 * longest // 2)
            if longest > room:
                return False
    return True


@inlined
def enclosing_radius(centres: Any, previous: Any, previous_radii: Any, n_axes: int) -> Any:
    """A radius about each centre that takes in a whole ball about one of the previous centres."""
    least = splat(np.inf)
    for lane in range(LANES):
        squared = splat(0)
        for axis in range(n_axes):
            offset = centres[axis] - previous[axis, lane]
            squared += offset * offset
        least = minimum(sqrt(squared) + previous_radii[0, lane], least)
    return least * (1 + 1e-9)
