"""Spectra from neighbour lists: for neighbour counts, and for radii in many dimensions.

Each list is partitioned so that every ball is a prefix of it, and nested balls share their sums.
A ball with fewer points than axes is solved through its smaller Gram matrix.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import clear, magnitude, squared_reach
from msvd.kernels.eigen import solve
from msvd.kernels.jit import helper, inlined, kernel
from msvd.kernels.lanes import LANES, at, maximum, registers, splat, sqrt, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.products import (
    Members,
    add_moments,
    combine_members,
    copies_of,
    gram_matrix,
    lay_out,
)
from msvd.kernels.search import Lists, keep_within, kth_squared, nearest_bound, search
from msvd.kernels.spectra import (
    Results,
    Solver,
    finish,
    finish_3d,
    normalise,
    put_radius,
    put_results,
)
from msvd.kernels.tree import Floats

# An eigenvalue of the Gram matrix below this share of the trace gives no direction.
_NULL = 1e-13
# Up to this many axes, the covariance is the cheaper matrix whatever the ball.
_SMALL = 8


class Balls(NamedTuple):
    """What to compute about each centre."""

    radii: Floats  # (leaves or 1, scales, 8); not read if there are `counts`
    counts: NDArray[np.int64]  # the k of each scale, or empty
    power: int
    about_mean: bool
    has_copies: bool


class Workspace(NamedTuple):
    """One thread's memory."""

    lists: Lists
    members: Members
    solver: Solver
    coefficients: Floats
    radii: Floats  # (scales, 8)
    stops: NDArray[np.int64]  # (1 + scales, 8): 0, then where each ball ends in its list

    @classmethod
    def allocate(cls, capacity: int, n_axes: int, n_scales: int, results: Results) -> Workspace:
        solver = Solver.allocate(n_axes, min(n_axes, capacity), results)
        return cls(
            Lists.allocate(capacity),
            Members.allocate(capacity, n_axes),
            solver,
            empty_vectors(*solver.vectors.shape[:2]),
            empty_vectors(n_scales),
            np.zeros((1 + n_scales, LANES), np.int64),
        )


@helper
def _kth_with_copies(tree: Any, lists: Any, lane: int, size: int, k: int) -> Any:
    """The least squared distance that holds k points, counting every copy."""
    low, high = 0, min(k, size)
    while high - low > 1:
        middle = (low + high) // 2
        limit, held = kth_squared(lists, lane, size, middle), 0.0
        for j in range(size):
            if at(lists.squared, lane)[0, j] <= limit:
                held += copies_of(tree, lists.slots[lane, j])
        low, high = (low, middle) if held >= k else (middle, high)
    return kth_squared(lists, lane, size, high)


@inlined
def _kth_distances(tree: Any, balls: Any, lists: Any, sizes: Any, k: int) -> Any:
    """The distance to each centre's k-th neighbour; infinite if its list is too short."""
    squared = registers()
    for lane in range(LANES):
        size = sizes[lane]
        held = size
        for j in range(size if balls.has_copies else 0):
            held += int(copies_of(tree, lists.slots[lane, j])) - 1
        if held < k:
            squared[0, lane] = np.inf
        elif held > size:
            squared[0, lane] = _kth_with_copies(tree, lists, lane, size, k)
        else:
            squared[0, lane] = kth_squared(lists, lane, size, k)
    return sqrt(squared[0])


@helper
def _cut_balls(tree: Any, balls: Any, space: Any, radii: Any, magnitudes: Any) -> None:
    """Find each ball's radius, and partition the lists from the largest ball down."""
    sizes, reach = space.lists.sizes, registers()
    for scale in range(len(space.radii) - 1, -1, -1):
        radius = radii[scale]
        if len(balls.counts):
            radius = _kth_distances(tree, balls, space.lists, sizes, balls.counts[scale])
        at(space.radii, scale)[0] = where(magnitudes >= 0, radius, np.nan)
        reach[0] = squared_reach(radius, magnitudes)
        for lane in range(LANES):
            sizes[lane] = keep_within(space.lists, lane, sizes[lane], reach[0, lane])
            space.stops[scale + 1, lane] = sizes[lane]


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


@helper
def _finish_gram(
    out: Any, rows: Any, scale: int, space: Any, size: int, points: Any, centres: Any, mean: bool
) -> None:
    solver, members = space.solver, space.members
    n_axes, n_vectors = solver.vectors.shape[:2]
    matrix, values, vectors = at(solver.matrix, 0), at(solver.values, 0), at(solver.vectors, 0)
    trace = normalise(matrix, size, gram_matrix(matrix, members, size, points, centres, mean))
    clear(values, n_axes)
    coefficients = at(space.coefficients, 0)
    if size:
        solve(matrix, size, values, coefficients, min(n_vectors, size), solver.scratch)
    if n_vectors:
        combine_members(vectors, coefficients, n_vectors, members, size, points, centres, mean)
        _orthonormalise(vectors, values, n_vectors, n_axes)
    put_results(out, rows, scale, at(members.moments, 0), trace, solver, n_axes)


@helper
def _solve_balls(
    tree: Any, points: Any, balls: Any, space: Any, centres: Any, rows: Any, out: Any, kept: Any
) -> None:
    """Write the results of one leaf of centres, or only their moments if `kept` has room."""
    members, n_axes = space.members, points.shape[1]
    moments, summed = at(members.moments, 0), 0
    for scale in range(len(space.radii)):
        radius, stops = at(space.radii, scale)[0], space.stops[scale + 1]
        size, held = lay_out(
            members, tree, space.lists, space.stops[summed], stops, radius, balls.power
        )
        if not summed and not kept.size and n_axes > max(size, _SMALL):
            moments[0] = held
            _finish_gram(out, rows, scale, space, size, points, centres, balls.about_mean)
        else:
            if not summed:
                clear(moments, len(members.moments))
            moments[0] += held
            add_moments(members, size, points, centres)
            summed = 0 if balls.power else scale + 1
            if kept.size:
                for i in range(len(members.moments)):
                    at(kept, scale)[i] = moments[i]
            elif n_axes == 3:
                finish_3d(out, rows, scale, moments, balls.about_mean, space.solver)
            else:
                finish(out, rows, scale, moments, balls.about_mean, space.solver)
        put_radius(out, rows, scale, radius)


@kernel
def listed_spectra(
    tree: Any,
    frame: Any,
    points: Any,
    centres: Any,
    balls: Any,
    space: Any,
    widest: Any,
    out: Any,
    kept: Any,
    start: int,
    stop: int,
) -> int:
    """Compute these leaves of the tree of centres, and return how far it came.

    Results go to `out`, unless `kept` (leaves, scales, moments, 8) has room for the moments.
    `widest` carries the largest radii from one leaf to the next, and starts as infinite.
    """
    n_axes, last = points.shape[1], len(space.radii) - 1
    k = balls.counts[last] if len(balls.counts) else 0
    for leaf in range(start, stop):
        own, radii = at(centres.leaves, leaf), at(balls.radii, min(leaf, len(balls.radii) - 1))
        magnitudes = magnitude(own, n_axes)
        if k:
            bound = nearest_bound(own, at(centres.leaves, max(leaf - 1, 0)), at(widest, 0), n_axes)
        else:
            bound = squared_reach(radii[last], magnitudes)
        if not search(tree, frame, own, bound, k, space.lists):
            return leaf
        _cut_balls(tree, balls, space, radii, magnitudes)
        at(widest, 0)[0] = at(space.radii, last)[0]
        own_kept = kept[min(leaf, len(kept) - 1)]
        _solve_balls(tree, points, balls, space, own, centres.rows[leaf], out, own_kept)
    return stop
