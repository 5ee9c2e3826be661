"""The moments of the points that eight balls hold in the leaves that their rims cut.

Float32 decides which points those are, unless one lies too near a rim for that. They are summed
about a shared origin, unless a ball has so little spread that this would cost it digits.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import clear, triangle
from msvd.kernels.bins import Bins, add_listed, empty_bins, list_leaf
from msvd.kernels.jit import helper, inlined, variable
from msvd.kernels.lanes import LANES, bits, largest, splat, where
from msvd.kernels.pairs import nonzero_bytes, screen, store_singles
from msvd.kernels.prepared import BATCH, FAR, Prepared, find_slots
from msvd.kernels.strips import append_run, at, registers, shifted
from msvd.kernels.sums import add_moments, squared_distance, sum_points
from msvd.kernels.tree import Integers

# In up to six axes, |p|² − 2p·c + |c|² − r² is rounded by less than this share of (2|c| + r)² + r².
_ROUNDING = 12 * 2.0**-24
# The shared origin serves a ball whose second variance is above this share of its moment about it.
_LEAST_SPREAD = 1e-5
_EACH_BYTE = 0x0101010101010101


class Rims(NamedTuple):
    """Working memory."""

    prepared: Prepared
    bins: Bins
    words: Integers  # for each leaf that is cut, which points are in which balls
    slots: Integers  # those of a batch of leaves

    @classmethod
    def allocate(cls, capacity: int, n_leaves: int, n_axes: int) -> Rims:
        prepared = Prepared.allocate(n_leaves, n_axes)
        bins = Bins.allocate(len(prepared.moments), n_axes)
        return cls(prepared, bins, np.empty(capacity, np.int64), np.empty(BATCH, np.int64))


@inlined
def _describe_balls(singles: Any, frame: Any, centres: Any, reach: Any, n_axes: int) -> float:
    """Store the factors that turn a leaf's singles into d² − r² + margin. Return the margin.

    Below 0 a point is then surely inside, and above twice the margin it is surely outside.
    """
    real, squared = reach >= 0, splat(0)
    for axis in range(n_axes):
        offset = where(real, (centres[axis] - frame[axis]) * frame[n_axes], 0)
        store_singles(singles, axis, -2 * offset)
        squared += offset * offset
    limit = where(real, reach * frame[n_axes] * frame[n_axes], 0)
    bound = 8 * squared + 3 * limit  # at least (2|c| + r)² + r²
    margin = largest(where(bound < 1e-6 * FAR, bound * _ROUNDING + 1 / FAR, np.inf))
    store_singles(singles, n_axes, where(real, squared - limit + margin, FAR))
    if margin == np.inf:  # float32 would overflow, so leave every pair in doubt
        clear(singles, n_axes // 2 + 1)
    return margin


@helper
def _exact_word(leaf: Any, centres: Any, reach: Any, axes: Any) -> int:
    word = variable(0)
    for point in range(LANES):
        squared = squared_distance(shifted(leaf, point), centres, len(axes))
        word |= bits(squared <= reach) << LANES * point
    return word


@inlined
def _lacks_spread(sums: Any, n_axes: int) -> Any:
    """The balls whose points are nearly on a line, beside their distance from the origin."""
    about_origin, trace, squares = splat(0), splat(0), splat(0)
    for a in range(n_axes):
        about_origin += sums[triangle(a + 1) + a + 1]
    inverse, unit = 1 / sums[0], 1 / about_origin
    for a in range(n_axes):
        row = sums + triangle(a + 1)
        for b in range(a + 1):
            entry = (row[b + 1] - row[0] * inverse * sums[triangle(b + 1)]) * unit
            squares += entry * entry * (1 if a == b else 2)
        trace += entry
    # The left side is twice the sum of the products of two eigenvalues.
    return ~(trace * trace - squares > 2 * _LEAST_SPREAD * abs(trace)) & (sums[0] > 0)


@inlined
def sum_rims(
    ball: Any, leaves: Any, cut: Any, centres: Any, reach: Any, rims: Any, places: Any, axes: Any
) -> None:
    """Store the moments of each ball's points in the leaves `cut`. `places` is overwritten."""
    n_axes, prepared, slots = len(axes), rims.prepared, rims.slots
    frame, balls, sums = at(prepared.frame, 0), registers(), registers()
    margin = _describe_balls(balls, frame, centres, reach, n_axes)
    for start in range(0, len(cut), BATCH):
        batch, words = cut[start : start + BATCH], rims.words[start:]
        find_slots(slots, prepared, leaves, batch, n_axes)
        n_shared = n_mixed = variable(0)
        for i in range(len(batch)):
            singles = at(prepared.singles, 0) + slots[i] * (n_axes // 2 + 1)
            words[i], is_sure = screen(singles, balls, 2 * margin, axes)
            if not is_sure:
                words[i] = _exact_word(leaves + batch[i] * (n_axes + 1), centres, reach, axes)
        for i in range(len(batch)):
            n_shared, n_mixed = list_leaf(rims.bins, n_shared, n_mixed, slots[i], words[i])
        add_listed(rims.bins, n_shared, n_mixed, at(prepared.moments, 0), n_axes)
    empty_bins(sums, rims.bins, n_axes)

    lacking, direct, moved = _lacks_spread(sums, n_axes), registers(), registers()
    if bits(lacking):
        size = variable(0)
        for i in range(len(cut)):
            held = nonzero_bytes(rims.words[i] & bits(lacking) * _EACH_BYTE)
            size = append_run(places, size, cut[i] * (n_axes + 1) * LANES, held)
        sum_points(direct, leaves, places[:size], None, centres, reach, reach, 0, axes)
    clear(moved, triangle(n_axes + 1))
    add_moments(moved, sums, frame, centres, sums[0] > 0, n_axes)
    ball[0] = sums[0]
    for i in range(triangle(n_axes + 1)):
        ball[i + 1] = where(lacking, direct[i + 1], moved[i])
