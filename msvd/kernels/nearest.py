"""The k nearest points of each centre, in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import LANES, at, count, shifted, splat
from msvd.kernels.search import keep_within, kth_squared, nearest_bound, search
from msvd.kernels.selection import vectors_in


@inlined
def _precedes(leaves: Any, first: int, second: int) -> bool:
    """Order two points of the tree by their coordinates."""
    for axis in range(leaves.shape[1] - 1):
        a, b = leaves[first >> 3, axis, first & 7], leaves[second >> 3, axis, second & 7]
        if a != b:
            return bool(a < b)
    return first < second


@inlined
def _rank(tree: Any, lists: Any, lane: int, size: int, indices: Any, distances: Any) -> None:
    """Write a list's leading entries in order, each at the count of those that precede it."""
    squared, slots = at(lists.squared, lane), lists.slots[lane]
    shifted(squared, size)[0] = splat(np.inf)
    for j in range(size):
        rank = most = 0
        for i in range(vectors_in(size)):
            rank += count(squared[i] < squared[0, j])
            most += count(squared[i] <= squared[0, j])
        for i in range(size if most > rank + 1 else 0):
            rank += squared[0, i] == squared[0, j] and _precedes(tree.leaves, slots[i], slots[j])
        if rank < len(indices):
            indices[rank] = tree.rows[slots[j] >> 3, slots[j] & 7]
            distances[rank] = np.sqrt(squared[0, j])


@kernel
def find_nearest(
    tree: Any,
    frame: Any,
    centres: Any,
    lists: Any,
    radii: Any,
    indices: Any,
    distances: Any,
    start: int,
    stop: int,
) -> int:
    """Fill the rows of these leaves of the tree of centres. Return how far it came.

    `radii` carries the k-th distances from one leaf to the next, and starts as infinite.
    """
    k = indices.shape[1]
    for leaf in range(start, stop):
        own, previous = at(centres.leaves, leaf), at(centres.leaves, max(leaf - 1, 0))
        bound = nearest_bound(own, previous, at(radii, 0), len(frame.basis))
        if not search(tree, frame, own, bound, k, lists):
            return leaf
        for lane in range(LANES):
            row, size = centres.rows[leaf, lane], lists.sizes[lane]
            radii[0, lane] = np.inf
            if row < 0:
                continue
            if size > k:
                size = keep_within(lists, lane, size, kth_squared(lists, lane, size, k))
            for j in range(size, k):  # too far off for float64
                indices[row, j], distances[row, j] = 0, np.inf
            _rank(tree, lists, lane, size, indices[row], distances[row])
            radii[0, lane] = distances[row, k - 1]
    return stop
