"""From the moments of eight balls to their rows of the result."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.kernels.balls import triangle
from msvd.kernels.eigen import EigenScratch, solve
from msvd.kernels.eigen3 import begin_3x3, finish_3x3, solve_3x3
from msvd.kernels.jit import inlined, kernel, variable
from msvd.kernels.lanes import LANES, maximum, minimum, splat, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.strips import at, registers
from msvd.kernels.tree import Floats

# A coordinate of a unit vector that is larger than this can decide the vector's sign.
CLEARLY_NON_ZERO = 1e-6
# A variance below this share of the second moment is the rounding of a single position.
ROUNDING = 1e-14
# The middle eigenvalue of a line, over the largest, is below this.
_COLLINEAR = 1e-12
# Places in `Solver.halfway`, after what `begin_3x3` stores.
_TRACE, _VALUES, _VECTORS = 8, 9, 12


class Results(NamedTuple):
    """The arrays that kernels fill, all (point, scale, ...). Unwanted ones have no rows."""

    eigenvalues: NDArray[Any]
    n_neighbors: NDArray[np.int32]
    radius: NDArray[np.float64]
    weight: NDArray[Any]
    total_variance: NDArray[Any]
    eigenvectors: NDArray[Any]
    normal: NDArray[Any]
    plane_distance: NDArray[Any]
    leave_one_out_distance: NDArray[Any]


class Solver(NamedTuple):
    """Working memory for one leaf of eigenproblems."""

    matrix: Floats
    values: Floats
    vectors: Floats  # (axis, component, 8)
    spare: Floats  # as large as `vectors`
    scratch: EigenScratch
    halfway: Floats  # for a few leaves of 3×3 matrices

    @classmethod
    def allocate(cls, n_axes: int, size: int, results: Results) -> Solver:
        """Make room for matrices with up to `size` rows."""
        n_vectors = results.eigenvectors.shape[2] if len(results.eigenvectors) else 0
        if n_axes == 3 and (n_vectors or len(results.normal)):
            n_vectors = 3
        return cls(
            empty_vectors(triangle.py_func(size)),
            empty_vectors(n_axes),
            empty_vectors(n_axes, n_vectors),
            empty_vectors(n_axes, n_vectors),
            EigenScratch.allocate(size, n_vectors > 0),
            empty_vectors(8, _VECTORS + 9),
        )


@inlined
def normalise(matrix: Any, size: int, second_moment: Any) -> Any:
    """Scale packed matrices to trace 1, or to 0 if all is rounding. Return the former trace."""
    trace = splat(0)
    for i in range(size):
        trace += matrix[triangle(i) + i]
    spread = trace > ROUNDING * second_moment
    inverse = 1 / maximum(trace, 1e-307)
    for i in range(triangle(size)):
        matrix[i] = where(spread, matrix[i] * inverse, 0)
    return where(spread, trace, 0)


@inlined
def _covariance(moments: Any, weight: Any, n_axes: int, about_mean: bool, matrix: Any) -> Any:
    """Store the covariances, normalised, and return their traces."""
    sums = moments + 1
    inverse, second_moment = 1 / weight, splat(0)
    for a in range(n_axes):
        row = sums + triangle(a + 1)
        mean = row[0] * inverse if about_mean else splat(0)
        for b in range(a + 1):
            matrix[triangle(a) + b] = (row[b + 1] - mean * sums[triangle(b + 1)]) * inverse
        second_moment += row[a + 1] * inverse
    return normalise(matrix, n_axes, second_moment)


@inlined
def _put(array: Any, rows: Any, scale: int, strip: Any, size: int) -> None:
    """Copy `size` vectors of a strip to `array[rows, scale]`."""
    for lane in range(LANES):
        if rows[lane] >= 0:
            row = np.uint64(rows[lane])
            for i in range(size):
                array[row, np.uint64(scale), np.uint64(i)] = strip[i, lane]


@inlined
def _put_one(array: Any, rows: Any, scale: int, values: Any) -> None:
    """`_put` for one vector. Calling that on a view would compile it again for each dtype."""
    strip = registers()
    strip[0] = values
    for lane in range(LANES if len(array) else 0):
        if rows[lane] >= 0:
            array[np.uint64(rows[lane]), np.uint64(scale)] = strip[0, lane]


@inlined
def _put_vectors(
    out: Any, rows: Any, scale: int, values: Any, vectors: Any, n_vectors: int, n_axes: int
) -> None:
    for c in range(n_vectors):
        deciding = splat(1)
        for axis in range(n_axes):
            entry = vectors[axis * n_vectors + c]
            deciding = where(abs(entry) > CLEARLY_NON_ZERO, entry, deciding)
        sign = where(values[0] >= 0, where(deciding < 0, splat(-1), 1), np.nan)
        for axis in range(n_axes):
            vectors[axis * n_vectors + c] *= sign
    for lane in range(LANES if len(out.eigenvectors) else 0):
        if rows[lane] >= 0:
            target = out.eigenvectors[rows[lane], scale]
            for c in range(len(target)):
                for axis in range(n_axes):
                    target[c, axis] = vectors[axis * n_vectors + c, lane]
    if len(out.normal):
        normal = registers()
        for axis in range(3):
            spans_plane = values[1] > _COLLINEAR * values[0]
            normal[axis] = where(spans_plane, vectors[3 * axis + 2], np.nan)
        _put(out.normal, rows, scale, normal, 3)


@inlined
def put_results(
    out: Any, rows: Any, scale: int, held: Any, weight: Any, trace: Any, solver: Any, n_axes: int
) -> None:
    """Write what the solver holds, for matrices that had this trace."""
    values = at(solver.values, 0)
    ceiling = trace = where(weight > 0, trace, np.nan)
    for i in range(n_axes):
        ceiling = values[i] = minimum(maximum(values[i], 0) * trace, ceiling)
    if out.eigenvalues.shape[2] == n_axes:  # in 3-D, this unrolls
        _put(out.eigenvalues, rows, scale, values, n_axes)
    else:
        _put(out.eigenvalues, rows, scale, values, out.eigenvalues.shape[2])
    _put_one(out.n_neighbors, rows, scale, held)
    _put_one(out.weight, rows, scale, weight)
    _put_one(out.total_variance, rows, scale, trace)
    if solver.vectors.size:
        vectors, n_vectors = at(solver.vectors, 0), solver.vectors.shape[1]
        _put_vectors(out, rows, scale, values, vectors, n_vectors, n_axes)


@inlined
def _plane_distance(moments: Any, weight: Any, values: Any, vectors: Any) -> Any:
    """(centre − mean)·normal, or NaN where the points span no plane."""
    along = splat(0)
    for axis in range(3):
        along -= moments[1 + triangle(axis + 1)] * vectors[3 * axis + 2]
    return where(values[1] > _COLLINEAR * values[0], along / weight, np.nan)


@inlined
def _leave_one_out_distance(moments: Any, matrix: Any, values: Any, vectors: Any) -> Any:
    """The centre adds 1 to the weight and nothing to the other sums, so it is easily removed."""
    weight = moments[1] - 1
    _covariance(moments, weight, 3, True, matrix)
    solve_3x3(matrix, values, vectors, True)
    distance = abs(_plane_distance(moments, weight, values, vectors))
    # Without the centre, a line can be left that sums about a far origin have blurred a little.
    spans_plane = values[1] > 1000 * _COLLINEAR * values[0]
    return where((moments[0] > 3) & (weight > 0) & spans_plane, distance, np.nan)


def solve_moments(
    moments: Floats, rows: Any, skipped: Any, about_mean: bool, solver: Solver, out: Results
) -> None:
    """Write the results for moments (leaves, scales, moments, 8) to these rows (leaves, 8).

    In many axes, each leaf's first `skipped` scales are left alone.
    """
    if len(solver.values) == 3:
        _solve_3d(moments, rows, about_mean, solver, out)
    else:
        _solve_any(moments, rows, skipped, about_mean, solver, out)


@kernel
def _solve_3d(moments: Any, rows: Any, about_mean: bool, solver: Any, out: Any) -> None:
    """Each step is a chain of divisions. Taken for several balls in a row, the chains overlap."""
    matrix, values, vectors = registers(), at(solver.values, 0), at(solver.vectors, 0)
    n_balls, leaf, scale = len(moments) * moments.shape[1], variable(0), variable(0)
    size, halfway = moments.shape[2], solver.halfway
    for first in range(0, n_balls, len(halfway)):
        balls, count = at(moments, 0) + first * size, min(n_balls - first, len(halfway))
        for i in range(count):
            ball, own = balls + i * size, at(halfway, i)
            own[_TRACE] = _covariance(ball, ball[1], 3, about_mean, own)
        for i in range(count):
            begin_3x3(at(halfway, i), at(halfway, i))
        for i in range(count):
            own = at(halfway, i)
            finish_3x3(own, own + _VALUES, own + _VECTORS, solver.vectors.size > 0)
        for i in range(count):
            ball, own = balls + i * size, at(halfway, i)
            for j in range(3):
                values[j] = own[_VALUES + j]
            for j in range(9 if solver.vectors.size else 0):
                vectors[j] = own[_VECTORS + j]
            put_results(out, rows[leaf], scale, ball[0], ball[1], own[_TRACE], solver, 3)
            if len(out.plane_distance):
                distance = _plane_distance(ball, ball[1], values, vectors)
                _put_one(out.plane_distance, rows[leaf], scale, distance)
                distance = _leave_one_out_distance(ball, matrix, values, vectors)
                _put_one(out.leave_one_out_distance, rows[leaf], scale, distance)
            leaf, scale = (leaf, scale + 1) if scale + 1 < moments.shape[1] else (leaf + 1, 0)


@kernel
def _solve_any(
    moments: Any, rows: Any, skipped: Any, about_mean: bool, solver: Any, out: Any
) -> None:
    n_axes, n_vectors = solver.vectors.shape[:2]
    matrix, values, vectors = at(solver.matrix, 0), at(solver.values, 0), at(solver.vectors, 0)
    for i in range(len(moments)):
        for scale in range(skipped[i], moments.shape[1]):
            ball = at(moments[i], scale)
            trace = _covariance(ball, ball[1], n_axes, about_mean, matrix)
            solve(matrix, n_axes, values, vectors, n_vectors, solver.scratch)
            put_results(out, rows[i], scale, ball[0], ball[1], trace, solver, n_axes)


@kernel
def put_radii(radii: Any, rows: Any, out: Any) -> None:
    """Write radii (leaves, scales, 8) to these rows (leaves, 8)."""
    for i in range(len(radii)):
        for scale in range(radii.shape[1]):
            _put_one(out, rows[i], scale, at(radii, i)[scale])
