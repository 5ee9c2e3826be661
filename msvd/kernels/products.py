"""Moments of listed neighbours, for eight balls at once. Nested balls share their sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import clear, inverse_square, smooth_weight, triangle
from msvd.kernels.jit import helper, inlined, kernel
from msvd.kernels.lanes import LANES, first_lanes, splat, sqrt, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.rows import load_square
from msvd.kernels.strips import PARTS, at, load_where, part, registers, transpose
from msvd.kernels.tree import Floats, Integers

# Products are summed in blocks of this shape, which stay in registers.
_DOWN, _ACROSS = 4, 4 if PARTS == 1 else 3
# So many neighbours, or axes, are gathered at a time, to stay in the cache.
BATCH = 32


class Members(NamedTuple):
    """Some neighbours of each of eight centres, laid side by side."""

    rows: Integers  # (size, 8), into the cloud's points
    roots: Floats  # (size, 8): square roots of the weights, and 0 past the end of a list
    table: Floats  # their gathered coordinates

    @classmethod
    def allocate(cls, n_axes: int) -> Members:
        size = max(BATCH, n_axes)
        table = empty_vectors(BATCH * (n_axes + 1) + LANES)
        table.fill(0)
        return cls(np.empty((size, LANES), np.int64), empty_vectors(size), table)


@inlined
def longest_run(starts: Any, stops: Any) -> int:
    longest = 0
    for lane in range(LANES):
        longest = max(longest, stops[lane] - starts[lane])
    return longest


@inlined
def lay_out(
    members: Any,
    found: Any,
    starts: Any,
    stops: Any,
    skip: int,
    size: int,
    copies: Any,
    radius: Any,
    power: int,
) -> Any:
    """Take `size` entries of each run, after the first `skip`. Return how many points they are."""
    roots, left = at(members.roots, 0), registers()
    for lane in range(LANES):
        left[0, lane] = stops[lane] - starts[lane] - skip
    held, inverse, rows, squared = splat(0), inverse_square(radius), registers(), registers()
    for first in range(0, size, LANES):
        for lane in range(LANES):
            start = starts[lane] + skip + first
            listed = first_lanes(stops[lane] - start)
            rows[lane] = load_where(at(found.rows, start), listed)
            squared[lane] = load_where(at(found.squared, start), listed) if power else splat(0)
        transpose(rows)
        if power:
            transpose(squared)
        for j in range(first, min(first + LANES, size)):
            at(members.rows, j)[0] = rows[j - first]
            weight = where(left[0] > j, splat(1), 0)
            if len(copies):
                for lane in range(LANES):
                    roots[j, lane] = copies[members.rows[j, lane]]
                weight *= roots[j]
            held += weight
            if power:
                weight *= smooth_weight(squared[j - first], inverse, power)
            roots[j] = sqrt(weight) if power or len(copies) else weight
    return held


@inlined
def gather(
    target: Any, stride: int, points: Any, rows: Any, root: Any, centres: Any, start: int, stop: int
) -> None:
    """Store weighted offsets of eight rows from their centres, for some axes, `stride` apart."""
    block = registers()
    for first in range(start, stop, LANES):
        load_square(block, points, rows, first)
        for i in range(LANES):
            if first + i < stop:
                offset = where(root > 0, root * (block[i] - centres[first + i]), 0)
                target[(first - start + i) * stride] = offset


@inlined
def _add_block(sums: Any, table: Any, steps: int, width: int, a: int, b: int) -> None:
    block = part(registers(), 0)
    clear(block, _DOWN * _ACROSS)
    for step in range(steps):
        row = table + step * width
        for i in range(_DOWN):
            for j in range(_ACROSS):
                block[i * _ACROSS + j] += row[a + i] * row[b + j]
    for i in range(_DOWN):
        for j in range(_ACROSS):
            if b + j <= a + i < width:
                sums[triangle(a + i) + b + j] += block[i * _ACROSS + j]


@helper
def _add_products(sums: Any, table: Any, steps: int, width: int) -> None:
    """Add the products of the columns of a (steps, width) table to a packed triangle."""
    for a in range(0, width, _DOWN):
        for b in range(0, min(a + _DOWN, width), _ACROSS):
            for which in range(PARTS):
                _add_block(part(sums, which), part(table, which), steps, width, a, b)


@kernel
def listed_moments(
    found: Any,
    skipped: Any,
    points: Any,
    copies: Any,
    centres: Any,
    power: int,
    members: Any,
    out: Any,
) -> None:
    """Fill `out` (leaves, scales, moments, 8), but for each leaf's first `skipped` scales."""
    n_axes, table = points.shape[1], at(members.table, 0)
    for leaf in range(len(centres)):
        for scale in range(skipped[leaf], out.shape[1]):
            nested = scale > skipped[leaf] and not power
            sums, radius = at(out[leaf], scale), at(found.radii, leaf)[scale]
            for i in range(out.shape[2]):
                sums[i] = sums[i - out.shape[2]] if nested else splat(0)
            starts, stops = found.stops[leaf, scale if nested else 0], found.stops[leaf, scale + 1]
            longest = longest_run(starts, stops)
            for skip in range(0, longest, BATCH):
                size = min(BATCH, longest - skip)
                sums[0] += lay_out(members, found, starts, stops, skip, size, copies, radius, power)
                for j in range(size):
                    row = table + j * (n_axes + 1)
                    root = row[0] = at(members.roots, j)[0]
                    gather(row + 1, 1, points, members.rows[j], root, at(centres, leaf), 0, n_axes)
                _add_products(sums + 1, table, size, n_axes + 1)
