"""Sums of products of listed neighbours, for eight balls at once: moments and Gram matrices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import clear, inverse_square, moment_count, smooth_weight, triangle
from msvd.kernels.jit import helper, inlined
from msvd.kernels.lanes import LANES, at, registers, splat, sqrt, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.tree import Floats

# Products are summed in square blocks of this side, which stay in registers.
_BLOCK = 4
# So many neighbours, or axes, are gathered at a time, to stay in the cache.
_BATCH = 32


class Members(NamedTuple):
    """A run of the neighbours of each of eight centres, laid side by side."""

    rows: NDArray[np.uint64]  # (capacity, 8), into the cloud's points
    squared: Floats  # (capacity, 8)
    roots: Floats  # (capacity, 8): square roots of the weights, and 0 past a run's end
    gathered: Floats
    moments: Floats

    @classmethod
    def allocate(cls, capacity: int, n_axes: int) -> Members:
        capacity += LANES
        gathered = empty_vectors(_BATCH * (n_axes + 1) + _BLOCK)
        gathered.fill(0)
        return cls(
            np.empty((capacity, LANES), np.uint64),
            empty_vectors(capacity),
            empty_vectors(capacity),
            gathered,
            empty_vectors(moment_count(n_axes)),
        )


@inlined
def copies_of(tree: Any, slot: int) -> Any:
    """How many points of the cloud a slot of the tree stands for."""
    return at(tree.leaves, slot >> 3)[tree.leaves.shape[1] - 1, slot & 7]


@helper
def lay_out(
    members: Any, tree: Any, lists: Any, starts: Any, stops: Any, radius: Any, power: int
) -> Any:
    """Take entries `starts` to `stops` of the lists. Return the longest run, and their counts."""
    roots, squared = at(members.roots, 0), at(members.squared, 0)
    longest = 0
    for lane in range(LANES):
        longest = max(longest, stops[lane] - starts[lane])
    for j in range(longest):
        roots[j] = splat(0)
        at(members.rows, j)[0] = splat(0)
    for lane in range(LANES):
        slots, distances = lists.slots[lane, starts[lane] :], at(lists.squared, lane)
        for j in range(stops[lane] - starts[lane]):
            slot = np.uint64(slots[j])
            members.rows[j, lane] = tree.rows[slot >> np.uint64(3), slot & np.uint64(7)]
            roots[j, lane] = copies_of(tree, slots[j])
            if power:
                squared[j, lane] = distances[0, starts[lane] + j]
    held, inverse = splat(0), inverse_square(radius)
    for j in range(longest):
        weight = roots[j]
        held += weight
        if power:
            weight *= smooth_weight(squared[j], inverse, power)
        roots[j] = sqrt(weight)
    return longest, held


@helper
def _add_products(sums: Any, table: Any, steps: int, width: int) -> None:
    """Add the products of the columns of a (steps, width) table to a packed triangle."""
    block = registers()
    for a in range(0, width, _BLOCK):
        for b in range(0, a + 1, _BLOCK):
            clear(block, _BLOCK * _BLOCK)
            for step in range(steps):
                row = table + step * width
                for i in range(_BLOCK):
                    for j in range(_BLOCK):
                        block[i * _BLOCK + j] += row[a + i] * row[b + j]
            for i in range(_BLOCK):
                for j in range(_BLOCK):
                    if b + j <= a + i < width:
                        sums[triangle(a + i) + b + j] += block[i * _BLOCK + j]


@inlined
def _gather(target: Any, stride: int, points: Any, rows: Any, start: int, stop: int) -> None:
    """Store axes `start` to `stop` of eight rows, `stride` vectors apart."""
    for axis in range(stop - start):
        for lane in range(LANES):
            target[axis * stride, lane] = at(points, rows[lane])[0, start + axis]


@helper
def add_moments(members: Any, size: int, points: Any, centres: Any) -> None:
    """Add the weighted products of the members to `members.moments`."""
    n_axes = points.shape[1]
    table, roots = at(members.gathered, 0), at(members.roots, 0)
    for first in range(0, size, _BATCH):
        steps = min(_BATCH, size - first)
        for j in range(steps):
            _gather(table + j * (n_axes + 1) + 1, 1, points, members.rows[first + j], 0, n_axes)
        for j in range(steps):
            row, root = table + j * (n_axes + 1), roots[first + j]
            row[0] = root
            for axis in range(n_axes):
                row[axis + 1] = where(root > 0, root * (row[axis + 1] - centres[axis]), 0)
        _add_products(at(members.moments, 1), table, steps, n_axes + 1)


@helper
def _gather_axes(
    members: Any, size: int, points: Any, centres: Any, about_mean: bool, start: int, stop: int
) -> Any:
    """Fill a table (axis, member) whose products sum to the covariance, for these axes.

    Return their part of the second moment about the centre.
    """
    table, roots = at(members.gathered, 0), at(members.roots, 0)
    for j in range(size):
        _gather(table + j, size, points, members.rows[j], start, stop)
    inverse = 1 / at(members.moments, 1)[0]
    scale, second_moment = sqrt(inverse), splat(0)
    for axis in range(start, stop):
        row, mean = table + (axis - start) * size, splat(0)
        for j in range(size):
            row[j] = where(roots[j] > 0, roots[j] * (row[j] - centres[axis]), 0)
            mean += roots[j] * row[j]
            second_moment += row[j] * row[j]
        mean = mean * inverse if about_mean else splat(0)
        for j in range(size):
            row[j] = (row[j] - roots[j] * mean) * scale
    return second_moment * inverse


@helper
def gram_matrix(
    matrix: Any, members: Any, size: int, points: Any, centres: Any, about_mean: bool
) -> Any:
    """Store the members' Gram matrix, which has the non-zero eigenvalues of their covariance.

    Return the second moment about the centre.
    """
    weight, second_moment = splat(0), splat(0)
    for j in range(size):
        weight += at(members.roots, j)[0] * at(members.roots, j)[0]
    at(members.moments, 1)[0] = weight
    clear(matrix, triangle(size))
    for start in range(0, points.shape[1], _BATCH):
        stop = min(start + _BATCH, points.shape[1])
        second_moment += _gather_axes(members, size, points, centres, about_mean, start, stop)
        _add_products(matrix, at(members.gathered, 0), stop - start, size)
    return second_moment


@helper
def combine_members(
    vectors: Any,
    coefficients: Any,
    n_vectors: int,
    members: Any,
    size: int,
    points: Any,
    centres: Any,
    about_mean: bool,
) -> None:
    """Turn eigenvectors of the Gram matrix into multiples of those of the covariance."""
    clear(vectors, points.shape[1] * n_vectors)
    for start in range(0, points.shape[1], _BATCH):
        stop = min(start + _BATCH, points.shape[1])
        _gather_axes(members, size, points, centres, about_mean, start, stop)
        for axis in range(start, stop):
            row, target = at(members.gathered, (axis - start) * size), vectors + axis * n_vectors
            for j in range(size):
                for c in range(min(n_vectors, size)):
                    target[c] += row[j] * coefficients[j * min(n_vectors, size) + c]
