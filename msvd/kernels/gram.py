"""Spectra of balls with fewer points than axes, through their smaller Gram matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.balls import clear, triangle
from msvd.kernels.eigen import solve
from msvd.kernels.jit import helper, inlined, kernel
from msvd.kernels.lanes import maximum, splat, sqrt, where
from msvd.kernels.products import BATCH, add_products, gather, lay_out, longest_run
from msvd.kernels.spectra import normalise, put_results
from msvd.kernels.strips import at

# Below this many axes, the covariance is the cheaper matrix whatever the ball.
MIN_AXES = 16
# An eigenvalue below this share of the trace gives no direction.
_NULL = 1e-13


def small_balls(stops: Any, n_axes: int) -> tuple[Any, int]:
    """Return how many of each leaf's scales suit a Gram matrix, and the largest such matrix."""
    if n_axes < MIN_AXES:
        return np.zeros(len(stops), np.int64), 0
    sizes = (stops[:, 1:] - stops[:, :1]).max(axis=2)
    return (sizes < n_axes).sum(axis=1), int(sizes[sizes < n_axes].max(initial=0))


@helper
def _tabulate(
    members: Any, size: int, points: Any, centres: Any, weight: Any, about_mean: bool, start: int
) -> Any:
    """Fill a table (axis, member) whose products sum to the covariance, for a batch of axes.

    Return how many axes they are, and their part of the second moment about the centre.
    """
    table, roots = at(members.table, 0), at(members.roots, 0)
    stop = min(start + BATCH, points.shape[1])
    for j in range(size):
        gather(table + j, size, points, members.rows[j], roots[j], centres, start, stop)
    scale, second_moment = sqrt(1 / weight), splat(0)
    for axis in range(stop - start):
        row, mean = table + axis * size, splat(0)
        for j in range(size):
            mean += roots[j] * row[j]
            second_moment += row[j] * row[j]
        mean = mean / weight if about_mean else splat(0)
        for j in range(size):
            row[j] = (row[j] - roots[j] * mean) * scale
    return stop - start, second_moment / weight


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
        for other in range(2 * c):  # twice, as once leaves too much after a cancellation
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
    solver: Any,
    out: Any,
) -> None:
    """Write the results of each leaf's first `small` scales to its `rows`."""
    n_axes, n_vectors = solver.vectors.shape[:2]
    matrix, values, vectors = at(solver.matrix, 0), at(solver.values, 0), at(solver.vectors, 0)
    table, roots, coefficients = at(members.table, 0), at(members.roots, 0), at(solver.spare, 0)
    for leaf in range(len(centres)):
        for scale in range(small[leaf]):
            starts, stops, own = (
                found.stops[leaf, 0],
                found.stops[leaf, scale + 1],
                at(centres, leaf),
            )
            size, radius = max(longest_run(starts, stops), 1), at(found.radii, leaf)[scale]
            held = lay_out(members, found, starts, stops, 0, size, copies, radius, power)
            weight, second_moment = splat(0), splat(0)
            for j in range(size):
                weight += roots[j] * roots[j]
            clear(matrix, triangle(size))
            for start in range(0, n_axes, BATCH):
                steps, part = _tabulate(members, size, points, own, weight, about_mean, start)
                add_products(matrix, table, steps, size)
                second_moment += part
            trace = normalise(matrix, size, second_moment)
            clear(values, n_axes)
            solve(matrix, size, values, coefficients, min(n_vectors, size), solver.scratch)
            for start in range(0, n_axes if n_vectors else 0, BATCH):
                for axis in range(
                    _tabulate(members, size, points, own, weight, about_mean, start)[0]
                ):
                    target = vectors + (start + axis) * n_vectors
                    _combine(target, n_vectors, table + axis * size, size, coefficients)
            _orthonormalise(vectors, values, n_vectors, n_axes)
            put_results(out, rows[leaf], scale, held, weight, trace, solver, n_axes)
