"""The moments of the points that eight balls hold in the leaves that their rims cut.

Float32 decides which points those are, unless one lies too near a rim for that. Their sums come
from the leaves' tables, unless a ball has so little spread that the tables' origin costs digits.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import clear, triangle
from msvd.kernels.jit import helper, inlined, variable
from msvd.kernels.lanes import LANES, bits, largest, splat, square, where
from msvd.kernels.pairs import screen, store_singles
from msvd.kernels.strips import append_run, at, registers
from msvd.kernels.subsets import (
    BATCH,
    FAR,
    Subsets,
    add_chosen,
    choose,
    find_tables,
    squares_size,
    turn,
)
from msvd.kernels.sums import add_moments, sum_points
from msvd.kernels.tree import Integers

# In up to six axes, |p|² − 2p·c + |c|² − r² is rounded by less than this share of (2|c| + r)² + r².
_ROUNDING = 12 * 2.0**-24
# Tables serve a ball whose second variance is above this share of its moment about their origin.
_LEAST_SPREAD = 1e-5


class Rims(NamedTuple):
    """Working memory."""

    subsets: Subsets
    words: Integers  # for each leaf, the pairs whose point is in the ball
    slots: Integers  # of a batch of leaves
    choices: Integers  # for `add_chosen`

    @classmethod
    def allocate(cls, capacity: int, n_leaves: int, n_axes: int) -> Rims:
        shapes = capacity, BATCH, (BATCH, 3)
        return cls(Subsets.allocate(n_leaves, n_axes), *(np.empty(s, np.int64) for s in shapes))


@inlined
def _describe_balls(singles: Any, frame: Any, centres: Any, reach: Any, n_axes: int) -> float:
    """Store the factors that turn a leaf's `singles` into d² − r² + margin. Return the margin.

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
    """The pairs whose point is in the ball, by distances with the same bits as in NumPy."""
    word, limits = 0, registers()
    limits[0] = reach
    for centre in range(LANES):
        squared = square(leaf[0] - centres[0, centre])
        for axis in range(1, len(axes)):
            squared += square(leaf[axis] - centres[axis, centre])
        word |= bits(squared <= limits[0, centre]) << LANES * centre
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
def _list_points(places: Any, cut: Any, words: Any, lanes: int, n_axes: int) -> int:
    """List the points that are in any of these lanes' balls, and return how many they are."""
    chosen = size = variable(0)
    for centre in range(LANES):
        chosen |= (lanes >> centre & 1) * 255 << LANES * centre
    for i in range(len(cut)):
        word = words[i] & chosen
        word = (word | word >> 32) & 0xFFFFFFFF
        word |= word >> 16
        first = cut[i] * (n_axes + 1) * LANES
        size = append_run(at(places, 0), size, first, (word | word >> 8) & 255)
    return size


@inlined
def sum_rims(
    ball: Any, leaves: Any, cut: Any, centres: Any, reach: Any, rims: Any, places: Any, axes: Any
) -> None:
    """Store the moments of each ball's points in the leaves `cut`. `places` is overwritten."""
    n_axes, subsets, slots = len(axes), rims.subsets, rims.slots
    frame, tables, balls = at(subsets.frame, 0), at(subsets.tables, 0), registers()
    margin, sums = _describe_balls(balls, frame, centres, reach, n_axes), registers()
    clear(sums, squares_size(n_axes))
    for start in range(0, len(cut), BATCH):
        batch, words = cut[start : start + BATCH], rims.words[start:]
        find_tables(slots, subsets, leaves, batch, n_axes)
        for i in range(len(batch)):
            singles = at(subsets.singles, slots[i])
            if not screen(at(words, i), singles, balls, 2 * margin, axes):
                words[i] = _exact_word(leaves + batch[i] * (n_axes + 1), centres, reach, axes)
        n_chosen = variable(0)
        for i in range(len(batch)):
            word = words[i]
            choose(
                rims.choices[np.uint64(n_chosen)], slots[i] * subsets.tables.shape[1] * LANES, word
            )
            n_chosen += word != 0
        add_chosen(sums, tables, rims.choices[:n_chosen], n_axes)
    turn(sums, n_axes)

    n_sums, lacking, direct = triangle(n_axes + 1), _lacks_spread(sums, n_axes), registers()
    if bits(lacking):
        size = _list_points(places, cut, rims.words, bits(lacking), n_axes)
        sum_points(direct, leaves, places[:size], None, centres, reach, reach, 0, axes)
    moved = registers()
    clear(moved, n_sums)
    add_moments(moved, sums, frame, centres, sums[0] > 0, n_axes)
    for i in range(n_sums):
        ball[i + 1] = where(lacking, direct[i + 1], moved[i])
    ball[0] = sums[0]
