"""Leaves prepared for summing rims: each point's moments side by side, and its place in float32.

Both are taken about an origin that follows the centres, so they serve many leaves of centres.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import clear, triangle
from msvd.kernels.jit import inlined
from msvd.kernels.lanes import LANES, largest, maximum, minimum, smallest, splat, square, where
from msvd.kernels.pairs import store_singles
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.strips import PARTS, at, part, registers, transpose
from msvd.kernels.sums import add_points
from msvd.kernels.tree import Floats, Integers

WIDTH = LANES // PARTS
#: So many leaves can be wanted at once.
BATCH = 128
#: A squared length beyond this is stored as this, so that float32 cannot overflow.
FAR = 1e30
# Few enough that 16 bits can number their points.
_MOST_SLOTS = 4096
# The origin moves when the centres are this many times their own spread, or radius, away from it.
_FARTHEST = 8
_NEXT, _FIRST = 0, 1


class Prepared(NamedTuple):
    """The leaves that were prepared last, in a ring of slots."""

    frame: Floats  # (D + 1, 8): the origin, then the factor that scales offsets
    counters: Integers  # the serial number of the next leaf, and of the first about this origin
    serials: Integers  # for each leaf of the tree, the number under which it was last prepared
    moments: Floats  # by slot: those of one point after the other, each in whole `pieces`
    singles: Floats  # by slot: the scaled offsets from the origin, then their squared lengths

    @classmethod
    def allocate(cls, n_leaves: int, n_axes: int) -> Prepared:
        n_slots = min(1 << (n_leaves + BATCH).bit_length(), _MOST_SLOTS)
        return cls(
            empty_vectors(n_axes + 1),
            np.zeros(2, np.int64),
            np.zeros(n_leaves, np.int64),
            empty_vectors(n_slots, -(-triangle.py_func(n_axes + 1) // WIDTH) * WIDTH),
            empty_vectors(n_slots, n_axes // 2 + 1),
        )


@inlined
def pieces(n_axes: int) -> int:
    """How many registers the moments of one point fill."""
    return (triangle(n_axes + 1) + WIDTH - 1) // WIDTH


@inlined
def n_squares(n_axes: int) -> int:
    """How many runs of eight vectors hold a strip of moments."""
    return triangle(n_axes + 1) + LANES - 1 >> 3


@inlined
def turn(moments: Any, n_axes: int) -> None:
    """Swap moments and lanes in each square, so that `piece` finds those of a lane side by side."""
    for i in range(n_squares(n_axes)):
        transpose(moments + LANES * i)


@inlined
def piece(turned: Any, i: int) -> Any:
    """The strip that has, for each former lane, the i-th register of its moments."""
    return part(turned + LANES * (i // PARTS), i % PARTS)


@inlined
def follow(prepared: Any, centres: Any, radius: Any, is_first: bool, n_axes: int) -> None:
    """Keep the origin near the first of these leaves of centres, whose least radius is given."""
    frame, own, corner = at(prepared.frame, 0), at(centres, 0), registers()
    size, distance = largest(maximum(radius, 0)), 0.0
    for axis in range(n_axes):
        corner[axis] = top = largest(maximum(own[axis], -np.inf))
        size = max(size, top - smallest(minimum(own[axis], np.inf)))
        distance = max(abs(top - frame[axis, 0]), distance)
    if not is_first and distance <= _FARTHEST * size:
        return
    # Lean towards the middle of the leaves to come, so as to move less often.
    leeway = 0.75 * _FARTHEST * size
    for axis in range(n_axes):
        low = high = splat(0)
        for leaf in range(0, len(centres), LANES):
            offset = at(centres, leaf)[axis] - corner[axis]
            low, high = minimum(offset, low), maximum(offset, high)
        shift = splat((smallest(low) + largest(high)) / 2)
        frame[axis] = corner[axis] + minimum(maximum(shift, -leeway), leeway)
    frame[n_axes] = 1 / max(size, 1e-150)
    # Start again at the first slot, which is likely to be in the processor's cache.
    n_slots, counters = len(prepared.moments), prepared.counters
    counters[_NEXT] = counters[_FIRST] = counters[_NEXT] + n_slots & -n_slots


@inlined
def _prepare(by_point: Any, singles: Any, leaf: Any, frame: Any, n_axes: int) -> None:
    moments, offsets, squared = registers(), registers(), splat(0)
    for axis in range(n_axes):
        offsets[axis] = leaf[axis] - frame[axis]
        squared += square(offsets[axis] * frame[n_axes])
    for axis in range(n_axes):
        store_singles(singles, axis, where(squared < FAR, offsets[axis] * frame[n_axes], 0))
    store_singles(singles, n_axes, minimum(squared, FAR))
    clear(moments, LANES * n_squares(n_axes))
    add_points(moments, offsets, leaf[n_axes], n_axes)
    turn(moments, n_axes)
    for point in range(LANES):
        for i in range(pieces(n_axes)):
            part(by_point, point * pieces(n_axes) + i)[0] = piece(moments, i)[point]


@inlined
def find_slots(slots: Any, prepared: Any, leaves: Any, wanted: Any, n_axes: int) -> None:
    """Store the slots of some leaves. Those that have none are prepared."""
    frame, n_slots, following = (
        at(prepared.frame, 0),
        len(prepared.moments),
        prepared.counters[_NEXT],
    )
    # Older slots may be overwritten before these are read.
    oldest = max(prepared.counters[_FIRST], following + len(wanted) - n_slots)
    for i in range(len(wanted)):
        serial = prepared.serials[np.uint64(wanted[i])]
        if serial < oldest:
            serial = prepared.serials[np.uint64(wanted[i])] = following
            following += 1
            slot, leaf = serial & n_slots - 1, leaves + wanted[i] * (n_axes + 1)
            _prepare(at(prepared.moments, slot), at(prepared.singles, slot), leaf, frame, n_axes)
        slots[i] = serial & n_slots - 1
    prepared.counters[_NEXT] = following
