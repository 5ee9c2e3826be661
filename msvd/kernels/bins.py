"""Sum points into eight balls with two additions each, and not eight.

Each four balls have 16 *bins*, one for each set of them that may hold a point. A point is added to
one bin of each four. A ball's sum is then that of the eight bins whose sets it is in.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import clear, moment_count
from msvd.kernels.jit import inlined
from msvd.kernels.lanes import LANES
from msvd.kernels.pairs import nonzero_bytes
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.prepared import BATCH, WIDTH, n_squares, piece, pieces, turn
from msvd.kernels.strips import append_run, at, byte_at, opaque, part, registers, shifted
from msvd.kernels.tree import Floats, Integers

_SETS = 16
# The upper half of each byte of a word.
_HALVES = -0x0F0F0F0F0F0F0F10


class Bins(NamedTuple):
    """The bins, and a batch of prepared points to add. Those are numbered 8 × slot + lane."""

    sums: Floats  # the bins of the first four balls, then of the others; all 0 between uses
    sets: Integers  # (2, slots): a byte for each point, which is 16 times the number of its bin
    shared: NDArray[np.uint16]  # the points that are in all eight balls
    mixed: NDArray[np.uint16]  # those that are in some

    @classmethod
    def allocate(cls, n_slots: int, n_axes: int) -> Bins:
        sums = empty_vectors(2, _SETS, moment_count(n_axes) // LANES + 2)
        sums[...] = 0
        shared, mixed = np.empty((2, (BATCH + 1) * LANES), np.uint16)
        return cls(sums, np.empty((2, n_slots), np.int64), shared, mixed)


@inlined
def _bin_size(n_axes: int) -> int:
    """The vectors in a bin. They are even, so that a bin starts at a multiple of 16 numbers."""
    return n_squares(n_axes) + 1 & -2


@inlined
def list_leaf(bins: Any, n_shared: int, n_mixed: int, slot: int, word: int) -> tuple[int, int]:
    """List the points of a slot that `word` puts in any ball. Return the lists' new sizes."""
    place = np.uint64(slot)
    bins.sets[0, place], bins.sets[1, place] = word << 4 & _HALVES, word & _HALVES
    in_some, not_in_all = nonzero_bytes(word), nonzero_bytes(~word)
    n_shared = append_run(bins.shared, n_shared, slot * LANES, not_in_all ^ 255)
    return n_shared, append_run(bins.mixed, n_mixed, slot * LANES, in_some & not_in_all)


@inlined
def add_listed(bins: Any, n_shared: int, n_mixed: int, moments: Any, n_axes: int) -> None:
    """Add the listed points to their bins."""
    n_pieces, size, held = pieces(n_axes), _bin_size(n_axes), part(registers(), 0)
    sums = at(bins.sums, 0)
    clear(held, n_pieces)
    for j in range(n_shared):
        own = opaque(shifted(moments, np.int64(bins.shared[j]) * n_pieces * WIDTH))
        for i in range(n_pieces):
            held[i] += part(own, i)[0]
    for half in range(2):
        for i in range(n_pieces):
            part(sums + (_SETS * half + _SETS - 1) * size, i)[0] += held[i]
    for j in range(n_mixed):
        point = np.int64(bins.mixed[j])
        own = opaque(shifted(moments, point * n_pieces * WIDTH))
        for i in range(n_pieces):
            held[i] = part(own, i)[0]
        for half in range(2):
            place = byte_at(at(bins.sets, half), point) * (size * LANES // _SETS)
            target = opaque(shifted(sums, place)) + _SETS * half * size
            for i in range(n_pieces):
                part(target, i)[0] += held[i]


@inlined
def empty_bins(moments: Any, bins: Any, n_axes: int) -> None:
    """Store the moments of each ball, and clear the bins."""
    size, sums = _bin_size(n_axes), part(registers(), 0)
    clear(moments, LANES * n_squares(n_axes))
    for half in range(2):
        for i in range(pieces(n_axes)):
            own = part(at(bins.sums, 0) + _SETS * half * size, i)
            for index in range(1, _SETS):
                sums[index], own[index * size] = own[index * size], 0
            # The last ball has the upper half of the bins. Fold that down, and so on.
            for ball in range(3, -1, -1):
                total = sums[1 << ball]
                for index in range(1, 1 << ball):
                    total += sums[(1 << ball) + index]
                    sums[index] += sums[(1 << ball) + index]
                piece(moments, i)[4 * half + ball] = total
    turn(moments, n_axes)
