"""Spectra of balls with fewer points than axes, through their smaller Gram matrices.

The products of the largest ball's points are computed once. Each smaller ball is a prefix of its
list, so its matrix is a corner of that one, weighted and moved to the ball's mean.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.balls import clear, triangle
from msvd.kernels.eigen import solve
from msvd.kernels.jit import helper, inlined, kernel
from msvd.kernels.lanes import LANES, maximum, splat, sqrt, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.products import BATCH, gather, lay_out, longest_run
from msvd.kernels.rows import coordinate, load_square
from msvd.kernels.spectra import normalise, put_results
from msvd.kernels.strips import PARTS, at, registers, shifted
from msvd.kernels.tree import Floats

# Below this many axes, the covariance is the cheaper matrix whatever the ball.
MIN_AXES = 16
# An eigenvalue below this share of the trace gives no direction.
_NULL = 1e-13
# So many axes of a ball's points are multiplied at a time, to stay in the cache.
_AXES = 256
# The products of so many points with so many vectors of points stay in registers.
_DOWN, _ACROSS = (8, 2) if PARTS == 1 else (4, 1)


class GramScratch(NamedTuple):
    """Working memory for balls up to some size."""

    origin: Floats  # (_AXES,)
    panels: Floats  # (vectors of points, _AXES, 8): one ball's offsets from its origin
    square: Floats  # (points, vectors of points, 8): their products
    products: Floats  # a packed triangle, with those of one ball in each lane
    means: Floats  # each point's product with the ball's mean

    @classmethod
    def allocate(cls, size: int) -> GramScratch:
        vectors = size // LANES + 1 + _ACROSS
        panels = empty_vectors(vectors, _AXES)
        panels.fill(0)
        size = (vectors - _ACROSS) * LANES
        square, products = empty_vectors(size, vectors), empty_vectors(triangle.py_func(size))
        return cls(np.zeros(_AXES), panels, square, products, empty_vectors(size))


def small_balls(stops: Any, n_axes: int, most_rows: int) -> tuple[Any, int]:
    """Return how many of each leaf's scales suit a Gram matrix, and the largest such matrix."""
    if n_axes < MIN_AXES:
        return np.zeros(len(stops), np.int64), 0
    sizes = (stops[:, 1:] - stops[:, :1]).max(axis=2)
    small = sizes <= min(n_axes - 1, most_rows)
    return small.sum(axis=1), int(sizes[small].max(initial=0))


@inlined
def _multiply_panels(scratch: Any, size: int, steps: int) -> None:
    """Add the panels' products to the lower half of the square."""
    block = registers()
    for a in range(0, size, _DOWN):
        left = shifted(at(scratch.panels, a >> 3), a & 7)
        for b in range(0, (a >> 3) + 1, _ACROSS):
            right = at(scratch.panels, b)
            clear(block, _DOWN * _ACROSS)
            for step in range(steps):
                for i in range(_DOWN):
                    for j in range(_ACROSS):
                        block[i * _ACROSS + j] += left[step, i] * right[j * _AXES + step]
            for i in range(_DOWN):
                for j in range(_ACROSS):
                    at(scratch.square, a + i)[b + j] += block[i * _ACROSS + j]


@helper
def _multiply(
    scratch: Any, points: Any, rows: Any, centres: Any, lane: int, about_mean: bool
) -> None:
    """Store the products of some rows' offsets in one lane.

    A covariance is taken from offsets to the first row, so that copies of it give exactly 0.
    """
    size, n_axes, block = len(rows), points.shape[1], registers()
    for i in range(size):
        clear(at(scratch.square, i), (i >> 3) + 1)
    for start in range(0, n_axes if size else 0, _AXES):
        steps = min(_AXES, n_axes - start)
        for step in range(steps):
            axis = start + step
            first_row = coordinate(points, rows[0], axis)
            scratch.origin[step] = first_row if about_mean else centres[axis, lane]
        for first in range(0, size, LANES):
            panel, eight = at(scratch.panels, first >> 3), rows[first:]
            for step in range(0, steps, LANES):
                load_square(block, points, eight, start + step)
                for i in range(LANES):
                    panel[step + i] = block[i] - scratch.origin[step + i]
        _multiply_panels(scratch, size, steps)
    for i in range(size):
        source, target = at(scratch.square, i), at(scratch.products, triangle(i))
        for j in range(i + 1):
            target[j, lane] = source[0, j]


@inlined
def _weigh(scratch: Any, size: int, roots: Any, weight: Any, about_mean: bool, matrix: Any) -> Any:
    """Store the Gram matrices of the first points, and return the second moment of the offsets."""
    means, inverse = at(scratch.means, 0), 1 / weight
    second_moment = squared_mean = splat(0)
    for i in range(size):
        source, row, mean = at(scratch.products, triangle(i)), matrix + triangle(i), splat(0)
        for j in range(i + 1):
            factor = roots[i] * roots[j] * inverse
            row[j] = where(factor > 0, factor * source[j], 0)
        for j in range(i):
            mean += row[j] * roots[j]
            means[j] += row[j] * roots[i]
        means[i] = mean + row[i] * roots[i]
        second_moment += row[i]
    for i in range(size if about_mean else 0):
        means[i] *= inverse
        squared_mean += means[i] * roots[i]
    for i in range(size if about_mean else 0):
        row = matrix + triangle(i)
        means[i] -= 0.5 * squared_mean * inverse * roots[i]
        for j in range(i + 1):
            row[j] -= means[i] * roots[j] + means[j] * roots[i]
    return second_moment


@helper
def _tabulate(
    members: Any, size: int, points: Any, centres: Any, weight: Any, about_mean: bool, start: int
) -> int:
    """Fill a table (axis, member) of weighted offsets for a batch of axes. Return their number."""
    table, roots = at(members.table, 0), at(members.roots, 0)
    stop = min(start + BATCH, points.shape[1])
    for j in range(size):
        gather(table + j, size, points, members.rows[j], roots[j], centres, start, stop)
    for axis in range(stop - start if about_mean else 0):
        row, mean = table + axis * size, splat(0)
        for j in range(size):
            mean += roots[j] * row[j]
        mean /= weight
        for j in range(size):
            row[j] -= roots[j] * mean
    return stop - start


@inlined
def _combine(target: Any, n_vectors: int, row: Any, size: int, coefficients: Any) -> None:
    """Store one axis of the members' combinations: multiples of the covariance's eigenvectors."""
    clear(target, n_vectors)
    found = min(n_vectors, size)
    for j in range(size):
        for c in range(found):
            target[c] += row[j] * coefficients[j * found + c]


@helper
def _orthonormalise(vectors: Any, values: Any, n_vectors: int, n_axes: int) -> None:
    """Make unit vectors. Those of zero eigenvalues complete the others to a basis."""
    for c in range(n_vectors):
        vector = vectors + c
        for axis in range(n_axes):
            arbitrary = np.sin((axis + 1.0) * (c + 1.0) * (axis + c + 2.5))
            vector[axis * n_vectors] = where(values[c] > _NULL, vector[axis * n_vectors], arbitrary)
        for other in range(2 * c):  # one Gram-Schmidt pass is inaccurate after cancellation
            earlier, along = vectors + other % c, splat(0)
            for axis in range(n_axes):
                along += earlier[axis * n_vectors] * vector[axis * n_vectors]
            for axis in range(n_axes):
                vector[axis * n_vectors] -= along * earlier[axis * n_vectors]
        top, squared = splat(0), splat(0)
        for axis in range(n_axes):
            top = maximum(top, abs(vector[axis * n_vectors]))
        for axis in range(n_axes):
            vector[axis * n_vectors] /= top
            squared += vector[axis * n_vectors] * vector[axis * n_vectors]
        for axis in range(n_axes):
            vector[axis * n_vectors] /= sqrt(squared)


@kernel
def gram_spectra(
    found: Any,
    small: Any,
    points: Any,
    copies: Any,
    centres: Any,
    rows: Any,
    power: int,
    about_mean: bool,
    members: Any,
    scratch: Any,
    solver: Any,
    out: Any,
) -> None:
    """Write the results of each leaf's first `small` scales to its `rows`."""
    n_axes, n_vectors = solver.vectors.shape[:2]
    matrix, values, vectors = at(solver.matrix, 0), at(solver.values, 0), at(solver.vectors, 0)
    table, roots, coefficients = at(members.table, 0), at(members.roots, 0), at(solver.spare, 0)
    for leaf in range(len(centres)):
        starts, own = found.stops[leaf, 0], at(centres, leaf)
        for lane in range(LANES):
            listed = found.rows[starts[lane] : found.stops[leaf, small[leaf], lane]]
            _multiply(scratch, points, listed, own, lane, about_mean)
        for scale in range(small[leaf]):
            stops = found.stops[leaf, scale + 1]
            size, radius = max(longest_run(starts, stops), 1), at(found.radii, leaf)[scale]
            held = lay_out(members, found, starts, stops, 0, size, copies, radius, power)
            weight = splat(0)
            for j in range(size):
                weight += roots[j] * roots[j]
            second_moment = _weigh(scratch, size, roots, weight, about_mean, matrix)
            trace = normalise(matrix, size, second_moment)
            clear(values, n_axes)
            solve(matrix, size, values, coefficients, min(n_vectors, size), solver.scratch)
            for start in range(0, n_axes if n_vectors else 0, BATCH):
                for axis in range(_tabulate(members, size, points, own, weight, about_mean, start)):
                    target = vectors + (start + axis) * n_vectors
                    _combine(target, n_vectors, table + axis * size, size, coefficients)
            _orthonormalise(vectors, values, n_vectors, n_axes)
            put_results(out, rows[leaf], scale, held, weight, trace, solver, n_axes)
