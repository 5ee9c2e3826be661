"""The moments of every subset of each half of a leaf, so that a rim is summed by look-ups.

Whichever points of a leaf a ball holds, their sum is two entries of the leaf's table. Tables are
made when first needed, about an origin that follows the centres, and serve many leaves of centres.

An entry has a moment in each lane. Entries are summed in *squares* of eight vectors: a square for
each eight moments, and in it a vector for each centre.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import clear, triangle
from msvd.kernels.jit import inlined
from msvd.kernels.lanes import (
    LANES,
    largest,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    splat,
    square,
    where,
)
from msvd.kernels.pairs import store_singles
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.strips import PARTS, at, byte_at, opaque, registers, shifted, transpose, twos
from msvd.kernels.sums import add_points
from msvd.kernels.tree import Floats, Integers

_SUBSETS = 16  # of half a leaf
_ENTRIES = 2 * _SUBSETS
# In each byte, the bits of eight times a subset's number.
_PLACES = 0x7878787878787878
_MOST_SLOTS = 4096
#: So many tables can be wanted at once.
BATCH = 128
# The origin moves when the centres are this many times their own spread, or radius, away from it.
_FARTHEST = 8
#: A squared length beyond this is stored as this, so that float32 cannot overflow.
FAR = 1e30
NEXT, FIRST = 0, 1


class Subsets(NamedTuple):
    """The latest tables, in a ring of slots.

    A table has the first vector of each entry, then the second, and so on. Where one or two moments
    are left over, as in 3-D, they follow as *tails*.
    """

    frame: Floats  # (D + 1, 8): the origin, then the factor that scales offsets
    counters: Integers  # the number of the NEXT table, and that of the FIRST about this origin
    numbers: Integers  # for each leaf of the tree, the number of its latest table
    tables: Floats
    singles: Floats  # for `screen`: the scaled offsets from the origin, then their squared lengths

    @classmethod
    def allocate(cls, n_leaves: int, n_axes: int) -> Subsets:
        n_slots = min(1 << (n_leaves + BATCH).bit_length(), _MOST_SLOTS)
        entries = _ENTRIES * ((triangle.py_func(n_axes + 1) + 5) // LANES) + _ENTRIES // 4
        # An odd size spreads the same entry of all tables over the processor's cache.
        tables = empty_vectors(n_slots, entries + 1)
        numbers, singles = np.zeros(n_leaves, np.int64), empty_vectors(n_slots, n_axes // 2 + 1)
        return cls(empty_vectors(n_axes + 1), np.zeros(2, np.int64), numbers, tables, singles)


@inlined
def _vectors(n_axes: int) -> int:
    """How many vectors an entry fills, without its tail."""
    return (triangle(n_axes + 1) + 5) >> 3


@inlined
def squares_size(n_axes: int) -> int:
    return triangle(n_axes + 1) + LANES - 1 & -LANES


@inlined
def turn(squares: Any, n_axes: int) -> None:
    """Turn squares into a strip of moments, or back."""
    for i in range(squares_size(n_axes) >> 3):
        transpose(squares + LANES * i)


@inlined
def follow(subsets: Any, centres: Any, radius: Any, is_first: bool, n_axes: int) -> None:
    """Keep the origin near the first of these leaves of centres, whose least radius is given."""
    frame, own, corner = at(subsets.frame, 0), at(centres, 0), registers()
    size, distance = largest(maximum(radius, 0)), 0.0
    for axis in range(n_axes):
        corner[axis] = high = largest(maximum(own[axis], -np.inf))
        size = max(size, high - smallest(minimum(own[axis], np.inf)))
        distance = max(abs(high - frame[axis, 0]), distance)
    if is_first or not distance <= _FARTHEST * size:
        # Lean towards the middle of the leaves to come, so as to move less often.
        for axis in range(n_axes):
            low = high_end = corner[axis]
            for leaf in range(0, len(centres), LANES):
                low = minimum(at(centres, leaf)[axis], low)
                high_end = maximum(at(centres, leaf)[axis], high_end)
            shift = (smallest(low) - corner[axis, 0] + (largest(high_end) - corner[axis, 0])) / 2
            leeway = _FARTHEST * size * 0.75
            frame[axis] = corner[axis] + minimum(maximum(splat(shift), -leeway), leeway)
        frame[n_axes] = 1 / max(size, 1e-150)
        # Start again at the first slot, which is likely to be in the processor's cache.
        n_slots, counters = len(subsets.tables), subsets.counters
        counters[NEXT] = counters[FIRST] = counters[NEXT] + n_slots & -n_slots


@inlined
def _tabulate(table: Any, singles: Any, leaf: Any, frame: Any, n_axes: int) -> None:
    moments, offsets, squared = registers(), registers(), splat(0)
    for axis in range(n_axes):
        squared += square((leaf[axis] - frame[axis]) * frame[n_axes])
        offsets[axis] = where(leaf[n_axes] > 0, leaf[axis] - frame[axis], 0)
    for axis in range(n_axes):
        store_singles(singles, axis, where(squared < FAR, offsets[axis] * frame[n_axes], 0))
    store_singles(singles, n_axes, minimum(squared, FAR))

    clear(moments, squares_size(n_axes))
    add_points(moments, offsets, leaf[n_axes], n_axes)
    turn(moments, n_axes)
    for half in range(2):
        for i in range(squares_size(n_axes) >> 3):
            points, sums = moments + (LANES * i + 4 * half), registers()
            sums[0] = 0
            for subset in range(_SUBSETS):
                if subset:
                    sums[subset] = sums[subset & subset - 1] + points[lowest_bit(subset)]
                entry = _SUBSETS * half + subset
                if i < _vectors(n_axes):
                    table[_ENTRIES * i + entry] = sums[subset]
                else:
                    twos(table + _ENTRIES * i, 16 * entry)[0] = twos(sums, 0)[subset]


@inlined
def find_tables(slots: Any, subsets: Any, leaves: Any, wanted: Any, n_axes: int) -> None:
    """Store the slots of some leaves' tables. Those that are missing are made."""
    tables, following = subsets.tables, subsets.counters[NEXT]
    # Older tables may be overwritten before these are read.
    oldest = max(subsets.counters[FIRST], following + len(wanted) - len(tables))
    for i in range(len(wanted)):
        number = subsets.numbers[np.uint64(wanted[i])]
        if number < oldest:
            number = subsets.numbers[np.uint64(wanted[i])] = following
            following += 1
            slot, points = number & len(tables) - 1, leaves + wanted[i] * (n_axes + 1)
            frame = at(subsets.frame, 0)
            _tabulate(at(tables, slot), at(subsets.singles, slot), points, frame, n_axes)
        slots[i] = number & len(tables) - 1
    subsets.counters[NEXT] = following


@inlined
def choose(choice: Any, start: int, word: int) -> None:
    """Record that the balls hold the points of `word`, of the table at `start`."""
    choice[0], choice[1], choice[2] = start, word << 3 & _PLACES, word >> 1 & _PLACES


@inlined
def add_chosen(squares: Any, tables: Any, choices: Any, n_axes: int) -> None:
    """Add to each centre's sums the points that were chosen for it."""
    n_vectors, held, tails = _vectors(n_axes), registers(), twos(registers(), 0)
    has_tail, all_tails = squares_size(n_axes) > LANES * n_vectors, squares + LANES * n_vectors
    # So many centres' sums fit in the registers.
    together = LANES // PARTS >> (n_vectors > 1) + (n_vectors > 2)
    for first in range(0, LANES, together):
        for centre in range(together):
            for i in range(n_vectors):
                held[centre * n_vectors + i] = squares[LANES * i + first + centre]
            if has_tail:
                tails[centre] = twos(all_tails, 0)[first + centre]
        for j in range(len(choices)):
            table, choice = shifted(tables, choices[j, 0]), at(choices, j)
            for centre in range(together):
                for half in range(2):
                    place = byte_at(choice, LANES * (1 + half) + first + centre)
                    entry = opaque(shifted(table, place)) + _SUBSETS * half
                    for i in range(n_vectors):
                        held[centre * n_vectors + i] += entry[_ENTRIES * i]
                    if has_tail:
                        tails[centre] += twos(table + (_ENTRIES * n_vectors + 4 * half), 2 * place)[
                            0
                        ]
        for centre in range(together):
            for i in range(n_vectors):
                squares[LANES * i + first + centre] = held[centre * n_vectors + i]
            if has_tail:
                twos(all_tails, 0)[first + centre] = tails[centre]
