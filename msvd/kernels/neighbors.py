"""Neighbour lists for a run of centres, partitioned so that every ball is a prefix of its list."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import BOX_MARGIN, magnitude, squared_reach
from msvd.kernels.descent import enclosing_radius
from msvd.kernels.jit import helper, inlined, kernel, variable
from msvd.kernels.lanes import (
    LANES,
    bits,
    count,
    first_lanes,
    largest,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)
from msvd.kernels.lists import BOUNDS, MAGNITUDES, keep_within, kth_squared
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.search import search
from msvd.kernels.selection import vectors_in
from msvd.kernels.strips import at, registers
from msvd.kernels.tree import Floats, Integers

# Guess the radius as this multiple of the previous leaf's largest. The search tries the guess
# first, because the guaranteed bound would list about twice as many points.
_GUESS = 1.12
_FEWEST_ENTRIES = 2**18


class Neighbors(NamedTuple):
    """The lists of many leaves of centres, one after the other."""

    rows: Integers
    squared: Floats
    stops: Integers  # (leaves, 1 + scales, 8): where a list starts, then each ball ends
    radii: Floats  # (leaves, scales, 8)

    @classmethod
    def allocate(cls, n_entries: int, n_leaves: int, n_scales: int) -> Neighbors:
        """Make room for at least `n_entries`, which one leaf may need."""
        size = max(n_entries, _FEWEST_ENTRIES)
        stops = np.empty((n_leaves, 1 + n_scales, LANES), np.int64)
        return cls(
            np.empty(size, np.int64), np.empty(size), stops, empty_vectors(n_leaves, n_scales)
        )

    def of_leaves(self, leaves: slice) -> Neighbors:
        return self._replace(stops=self.stops[leaves], radii=self.radii[leaves])


@inlined
def _count_within(lists: Any, lane: int, limit: float, copies: Any) -> int:
    held = 0
    for j in range(lists.sizes[lane]):
        held += copies[lists.rows[lane, j]] * (at(lists.squared, lane)[0, j] <= limit)
    return held


@inlined
def _kth_distance(lists: Any, lane: int, k: int, copies: Any) -> Any:
    """The squared distance to the k-th neighbour; infinite if the list is too short."""
    size = lists.sizes[lane]
    held = _count_within(lists, lane, np.inf, copies) if len(copies) else size
    if held < k:
        return np.inf
    # With copies, bisect for the rank of the position at which the count reaches k.
    low, high = max(k - 1 - (held - size), 0), min(k, size)
    while True:
        rank = high if high - low == 1 else (low + high) // 2
        squared = kth_squared(lists, lane, rank)
        if high - low == 1:
            return squared
        enough = _count_within(lists, lane, squared, copies) >= k
        low, high = (low, rank) if enough else (rank, high)


@inlined
def _cut_balls(lists: Any, counts: Any, copies: Any, radii: Any, stops: Any) -> None:
    """Partition the lists from the largest ball down. With `counts`, find the radii too."""
    squared, magnitudes = registers(), at(lists.state, 0)[MAGNITUDES]
    for scale in range(len(stops) - 2, -1, -1):
        if len(counts):
            for lane in range(LANES):
                squared[0, lane] = _kth_distance(lists, lane, counts[scale], copies)
            radii[scale] = where(magnitudes >= 0, sqrt(squared[0]), np.nan)
        at(lists.state, 0)[BOUNDS] = squared_reach(radii[scale], magnitudes)
        for lane in range(LANES):
            keep_within(lists, lane)
            stops[scale + 1, lane] = lists.sizes[lane]


@inlined
def _all_hold(lists: Any, k: int, radius: Any, magnitudes: Any) -> bool:
    """Whether each centre has k listed points within `radius`."""
    limits = registers()
    limits[0] = where(magnitudes >= 0, radius * radius * (1 - BOX_MARGIN), np.nan)
    for lane in range(LANES):
        size, held = lists.sizes[lane], 0
        for i in range(vectors_in(size)):
            real = first_lanes(size - i * LANES)
            held += count(real & (at(lists.squared, lane)[i] <= limits[0, lane]))
        if held < k and not np.isnan(limits[0, lane]):
            return False
    return True


@inlined
def _store_lists(lists: Any, stops: Any, used: int, found: Any) -> int:
    """Copy a leaf's lists to `found` from `used` on. Return its new size, or −1 if it is full."""
    for lane in range(LANES):
        size = stops[len(stops) - 1, lane]
        if used + size + LANES > len(found.rows):
            return -1
        for i in range(vectors_in(size)):
            at(found.rows, used)[i] = at(lists.rows, lane)[i]
            at(found.squared, used)[i] = at(lists.squared, lane)[i]
        stops[0, lane] = 0
        for scale in range(len(stops)):
            stops[scale, lane] += used
        used += size
    return used


@helper
def store_balls(lists: Any, counts: Any, copies: Any, found: Any, leaf: int, used: int) -> int:
    """Cut a leaf's lists into balls, and add them to the `used` entries of `found`.

    Return how many are used then, or −1 if there is no room.
    """
    _cut_balls(lists, counts, copies, at(found.radii, leaf), found.stops[leaf])
    return _store_lists(lists, found.stops[leaf], used, found)


@kernel
def list_neighbors(
    tree: Any,
    frame: Any,
    copies: Any,
    centres: Any,
    radii: Any,
    counts: Any,
    summaries: Any,
    notes: Any,
    lists: Any,
    stack: Any,
    found: Any,
) -> int:
    """List the balls of some leaves of `centres`, and return how many leaves had room.

    Balls hold `counts` points each, or if that is empty have `radii` (leaves or 1, scales, 8).
    """
    n_axes, n_scales = len(frame.basis), found.radii.shape[1]
    k, used = counts[n_scales - 1] if len(counts) else 0, variable(0)
    for leaf in range(len(centres)):
        own, own_radii = at(centres, leaf), at(found.radii, leaf)
        magnitudes, whole = magnitude(own, n_axes), (summaries, notes, leaf, own_radii, n_scales)
        for scale in range(n_scales):
            own_radii[scale] = at(radii, min(leaf, len(radii) - 1))[scale]
        radius = guess = splat(np.inf) if k else own_radii[n_scales - 1]
        if k and leaf:
            previous = at(found.radii, leaf - 1) + (n_scales - 1)
            radius = enclosing_radius(own, at(centres, leaf - 1), previous, n_axes)
            guess = minimum(radius, _GUESS * largest(maximum(previous[0], 0)))
        while True:
            bound = squared_reach(guess, magnitudes)
            if not search(tree, frame, own, bound, k, whole, lists, stack):
                return leaf
            if not bits(guess < radius) or _all_hold(lists, k, guess, magnitudes):
                break
            guess = radius
        used = store_balls(lists, counts, copies, found, leaf, used)
        if used < 0:
            return leaf
    return len(centres)
