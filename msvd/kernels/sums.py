"""Sums of products in few dimensions, where they all fit in registers.

Kernels that call these take `axes`, a tuple with one entry per axis. Its length is part of its
type, so numba compiles for each dimension and unrolls the loops over axes. Their `power` is the
smooth kernel's, 0 for none, or None if no point stands for several copies either.
"""

from __future__ import annotations

from typing import Any

from msvd.kernels.balls import clear, inverse_square, smooth_weight, triangle
from msvd.kernels.jit import inlined
from msvd.kernels.lanes import add_where, square, where
from msvd.kernels.strips import PARTS, part, registers, shifted

# Above this many axes, neighbour lists are faster.
MAX_AXES = 6


@inlined
def add_points(sums: Any, offsets: Any, weight: Any, n_axes: int) -> None:
    sums[0] += weight
    for a in range(n_axes):
        row, weighted = sums + triangle(a + 1), weight * offsets[a]
        row[0] += weighted
        for b in range(a + 1):
            row[b + 1] += weighted * offsets[b]


@inlined
def _add_single_points(sums: Any, offsets: Any, lanes: Any, n_axes: int) -> None:
    """`_add_points` for weights of 1 in the mask and 0 outside it, which saves the products."""
    sums[0] = add_where(lanes, sums[0], 1)
    for a in range(n_axes):
        row = sums + triangle(a + 1)
        row[0] = add_where(lanes, row[0], offsets[a])
        for b in range(a + 1):
            row[b + 1] = add_where(lanes, row[b + 1], offsets[a], offsets[b])


@inlined
def add_leaf(sums: Any, leaf: Any, origin: Any, lanes: Any, power: Any, n_axes: int) -> None:
    """Add the mask's points of one part of a leaf, each in its lane."""
    offsets = part(registers(), 0)
    for axis in range(n_axes):
        offset = leaf[axis] - origin[axis]
        offsets[axis] = offset if power is None else where(lanes, offset, 0)
    if power is None:
        _add_single_points(sums, offsets, lanes, n_axes)
    else:
        add_points(sums, offsets, where(lanes, leaf[n_axes], 0), n_axes)


@inlined
def add_moments(sums: Any, moments: Any, about: Any, origin: Any, lanes: Any, n_axes: int) -> None:
    """Add moments that were taken `about` other places to sums about `origin`."""
    sums[0] = add_where(lanes, sums[0], moments[0])
    for a in range(n_axes):
        row, shift = triangle(a + 1), about[a] - origin[a]
        first = moments[row] + moments[0] * shift
        sums[row] = add_where(lanes, sums[row], first)
        for b in range(a + 1):
            second = moments[row + b + 1] + shift * moments[triangle(b + 1)]
            second += first * (about[b] - origin[b])
            sums[row + b + 1] = add_where(lanes, sums[row + b + 1], second)


@inlined
def squared_distance(point: Any, centres: Any, n_axes: int) -> Any:
    """From the first point of a strip to each centre, with the same bits as in NumPy."""
    squared = square(point[0, 0] - centres[0])
    for axis in range(1, n_axes):
        squared += square(point[axis, 0] - centres[axis])
    return squared


@inlined
def sum_points(
    out: Any,
    leaves: Any,
    places: Any,
    known: Any,
    centres: Any,
    reach: Any,
    radius: Any,
    power: Any,
    axes: Any,
) -> None:
    """Store the moments of those points, at `places` in `leaves`, that each centre's ball holds.

    `known` has their squared distances, or is None.
    """
    n_axes, ball = len(axes), registers()
    ball[0], ball[1] = reach, inverse_square(radius)
    for which in range(PARTS):
        own, limit, inverse = part(centres, which), part(ball, which)[0], part(ball, which)[1]
        sums, offsets = part(registers(), 0) + 1, part(registers(), 0)
        clear(sums + -1, 1 + triangle(n_axes + 1))
        for i in range(len(places)):
            point = shifted(leaves, places[i])
            if known is None:
                squared = squared_distance(point, own, n_axes)
            else:
                squared = part(known, which)[i]
            for axis in range(n_axes):
                offsets[axis] = point[axis, 0] - own[axis]
            if power is None:
                _add_single_points(sums, offsets, squared <= limit, n_axes)
            else:
                weight = where(squared <= limit, point[n_axes, 0], 0)
                sums[-1] += weight
                if power:
                    weight *= smooth_weight(squared, inverse, power)
                add_points(sums, offsets, weight, n_axes)
        target = part(out, which)
        target[0] = sums[0] if power is None else sums[-1]
        for i in range(triangle(n_axes + 1)):
            target[i + 1] = sums[i]
