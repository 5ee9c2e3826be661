"""A list of neighbours for each of eight centres, in any dimension.

Distances are sums of squared differences, never differences of products, so they are exact at any
offset. A centre's bound shrinks whenever its list has grown to three times what it needs.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import clear, squared_reach
from msvd.kernels.jit import helper, inlined
from msvd.kernels.lanes import LANES, bits, from_bits, minimum, splat, sqrt, square, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.selection import kth_below, partition
from msvd.kernels.strips import PARTS, append, at, part, registers
from msvd.kernels.tree import MAX_KEYS, Floats, Integers

# The vectors of a leaf's `state`: the bound on each list's squared distances, the centres' largest
# absolute coordinates, and the two ends of intervals that hold their keys.
BOUNDS, MAGNITUDES, LOW, HIGH = 0, 1, 2, 2 + MAX_KEYS
# The place after a leaf's eight `sizes` holds the size at which its lists are cut back.
CROWDED = LANES


class Lists(NamedTuple):
    """The lists of a leaf of centres."""

    squared: Floats  # (8, vectors, 8): squared distances
    rows: Integers  # (8, capacity)
    sizes: Integers  # (9,)
    state: Floats  # (·, 8)
    spare: Floats  # (2, vectors, 8)

    @classmethod
    def allocate(cls, capacity: int) -> Lists:
        # One more vector keeps the lists out of each other's cache sets.
        vectors = capacity // LANES + 1
        return cls(
            empty_vectors(LANES, vectors),
            np.empty((LANES, vectors * LANES), np.int64),
            np.zeros(CROWDED + 1, np.int64),
            empty_vectors(HIGH + MAX_KEYS),
            empty_vectors(2, vectors),
        )


@inlined
def keep_within(lists: Any, lane: int) -> None:
    """Cut a list to the entries within its bound. The others stay, past its end."""
    squared, rows, bound = at(lists.squared, lane), at(lists.rows, lane), lists.state[BOUNDS, lane]
    spare = at(lists.spare, 0), at(lists.spare, 1)
    lists.sizes[lane] = partition(squared, rows, lists.sizes[lane], bound, spare[0], spare[1])


@inlined
def kth_squared(lists: Any, lane: int, k: int) -> Any:
    """The k-th smallest squared distance in a list."""
    size, bound = lists.sizes[lane], lists.state[BOUNDS, lane]
    return kth_below(at(lists.squared, lane), size, k, bound, at(lists.spare, 0))


@inlined
def add_leaf(lists: Any, leaf: Any, rows: Any, centres: Any, n_axes: int, k: int) -> bool:
    """Append a leaf's points to the lists whose bound they are within. False if one is full."""
    squared, hits, longest = registers(), splat(0) > 0, 0
    clear(squared, LANES)
    # NumPy adds fewer than eight squares in this way, and so gets the same bits.
    for axis in range(n_axes if n_axes < 8 else 0):
        for lane in range(LANES):
            squared[lane] += square(leaf[axis] - centres[axis, lane])
    for which in range(PARTS if n_axes >= 8 else 0):
        sums, own = part(registers(), 0), part(leaf, which)
        clear(sums, LANES)
        for axis in range(n_axes):
            for lane in range(LANES):
                offset = own[axis] - centres[axis, lane]
                sums[lane] += offset * offset
        for lane in range(LANES):
            part(squared, which)[lane] = sums[lane]
    for lane in range(LANES):
        hits = hits | (squared[lane] <= lists.state[BOUNDS, lane])
    if not bits(hits):
        return True
    for lane in range(LANES):
        size, within = lists.sizes[lane], squared[lane] <= lists.state[BOUNDS, lane]
        append(at(lists.rows, lane), size, rows[0], within)
        size = lists.sizes[lane] = append(at(lists.squared, lane), size, squared[lane], within)
        longest = max(longest, size)
    if k and longest > lists.sizes[CROWDED]:
        longest = _shrink(lists, k)
    return bool(longest <= lists.rows.shape[1] - 3 * LANES)


@helper
def _shrink(lists: Any, k: int) -> int:
    """Cut the longer lists to their k nearest and ties, and return the longest size."""
    state, longest = at(lists.state, 0), 0
    for lane in range(LANES):
        if 3 * lists.sizes[lane] > 2 * lists.sizes[CROWDED]:
            reach = squared_reach(sqrt(splat(kth_squared(lists, lane, k))), state[MAGNITUDES])
            bounds = state[BOUNDS]
            state[BOUNDS] = where(from_bits(1 << lane), minimum(reach, bounds), bounds)
            keep_within(lists, lane)
        longest = max(longest, lists.sizes[lane])
    # Ties cannot be cut off, so raise the limit rather than shrink again at once.
    lists.sizes[CROWDED] = max(lists.sizes[CROWDED], 3 * longest // 2)
    return longest
