"""Fit a quadric patch to each list of neighbours in 3-D, eight lists at a time.

A patch is the height h = c₀ + c₁u + c₂v + c₃u² + c₄uv + c₅v² over the ball's principal plane,
where u and v are in standard deviations from the ball's mean. Points weigh 1 − (distance/r)².
"""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.cloud import Floats, Nearest
from msvd.kernels.balls import clear, triangle
from msvd.kernels.eigen3 import solve_3x3
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import LANES, maximum, splat, sqrt, square, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.spectra import normalise
from msvd.kernels.strips import at, registers
from msvd.kernels.tree import Integers

# The columns of a patch. The first four are vectors; U and V map an offset to u and v.
MEAN, NORMAL, U, V, COEFFICIENTS = 0, 3, 6, 9, 12
# The variance about the patch; its share of the ball's lesser variance along the patch; the
# number of distinct points, or 0 if they span no plane; the squared angle that it bends through;
# and the two curvatures.
MISFIT, THICKNESS, SIZE, BEND, MEAN_CURVATURE, GAUSSIAN_CURVATURE = range(18, 24)
COLUMNS = 24

_TERMS, _PLANE_TERMS = 6, 3
# A ball with fewer points than this gets a plane.
_FEWEST_TO_BEND = 8
# The misfit of an exact surface, as a share of the variance along it.
_LEAST_THICKNESS = 1e-7
_COLLINEAR = 1e-12
# One scan line lies in a plane too, but not in the surface's. So a ball whose two variances are
# in this ratio counts as thick.
_NARROW = 0.02
# Keeps the fit defined on two parallel lines.
_RIDGE = 1e-6


def fit_quadrics(near: Nearest, centres: Floats, rows: Integers, k: int) -> Floats:
    """Return the patches (len(rows), COLUMNS) through the k nearest of these rows of centres."""
    patches = empty_vectors(len(rows), COLUMNS // LANES).reshape(-1, COLUMNS)
    members = empty_vectors(k, 4)
    _fit(near.points, near.indices, near.distances, centres, rows, members, patches)
    return patches


@kernel
def _fit(
    points: Any, indices: Any, distances: Any, centres: Any, rows: Any, members: Any, out: Any
) -> None:
    k, patch, sizes = len(members), registers(), registers()
    for first in range(0, len(rows), LANES):
        for lane in range(LANES):
            row = rows[min(first + lane, len(rows) - 1)]
            radius = distances[row, k - 1] * (1 + 1 / k)
            sizes[0, lane], sizes[1, lane] = radius, 0.0
            for axis in range(3):
                patch[MEAN + axis, lane] = centres[row, axis]
            for j in range(k):
                member = at(members, j)
                member[3, lane] = distances[row, j]
                for axis in range(3):
                    member[axis, lane] = points[np.uint64(indices[row, j]), axis]
        patch[SIZE] = _weigh(at(members, 0), k, patch + MEAN, sizes[0])
        _fit_patch(at(members, 0), k, sizes[0], patch)
        for lane in range(min(LANES, len(rows) - first)):
            for column in range(COLUMNS):
                out[first + lane, column] = patch[column, lane]


@inlined
def _weigh(members: Any, k: int, centre: Any, radius: Any) -> Any:
    """Turn positions into offsets in radii, and distances into weights. Count distinct points."""
    inverse, size = 1 / radius, splat(0)
    x = y = z = splat(np.nan)
    for j in range(k):
        member = members + 4 * j
        copy = (member[0] == x) & (member[1] == y) & (member[2] == z)
        x, y, z, reach = member[0], member[1], member[2], member[3] * inverse
        for axis in range(3):
            member[axis] = (member[axis] - centre[axis]) * inverse
        member[3] = where(copy, 0, 1 - reach * reach)
        size += where(copy, 0.0, 1.0)
    return size


@inlined
def _principal_axes(members: Any, k: int, mean: Any, values: Any, vectors: Any) -> Any:
    """Store the weighted mean and the eigenpairs about it, and return the sum of the weights."""
    matrix, weight = registers(), splat(0)
    clear(mean, 3)
    clear(matrix, 6)
    for j in range(k):
        member = members + 4 * j
        weight += member[3]
        for a in range(3):
            weighted = member[3] * member[a]
            mean[a] += weighted
            for b in range(a + 1):
                matrix[triangle(a) + b] += weighted * member[b]
    inverse = 1 / weight
    for a in range(3):
        mean[a] *= inverse
        for b in range(a + 1):
            matrix[triangle(a) + b] = matrix[triangle(a) + b] * inverse - mean[a] * mean[b]
    trace = normalise(matrix, 3, splat(1))
    solve_3x3(matrix, values, vectors, True)
    for a in range(3):
        values[a] = maximum(values[a], 0) * trace
    return weight


@inlined
def _regress(members: Any, k: int, weight: Any, mean: Any, bends: Any, patch: Any) -> Any:
    """Store the coefficients, and return the variance of the height that they explain.

    u and v are uncorrelated with each other and with the height, so only the three quadratic
    terms are solved for, once their parts along 1, u and v are taken out.
    """
    linear, gram, heights, terms = registers(), registers(), registers(), registers()
    clear(linear, 6)
    clear(gram, 6)
    clear(heights, 3)
    inverse = 1 / weight
    for j in range(k):
        member = members + 4 * j
        x, y, z = member[0] - mean[0], member[1] - mean[1], member[2] - mean[2]
        h, u, v = dot(patch + NORMAL, x, y, z), dot(patch + U, x, y, z), dot(patch + V, x, y, z)
        terms[0], terms[1], terms[2] = u * u - 1, u * v, v * v - 1
        for a in range(3):
            weighted = member[3] * inverse * terms[a]
            heights[a] += weighted * h
            linear[a] += weighted * u
            linear[3 + a] += weighted * v
            for b in range(a + 1):
                gram[triangle(a) + b] += weighted * terms[b]
    for a in range(3):
        for b in range(a + 1):
            gram[triangle(a) + b] -= linear[a] * linear[b] + linear[3 + a] * linear[3 + b]
        gram[triangle(a) + a] += _RIDGE
    c, quadratic = patch + COEFFICIENTS, patch + COEFFICIENTS + 3
    _solve_symmetric(gram, heights, quadratic)
    for a in range(3):
        quadratic[a] = where(bends, quadratic[a], 0)
    c[0] = -c[3] - c[5]
    c[1], c[2] = -dot(linear, c[3], c[4], c[5]), -dot(linear + 3, c[3], c[4], c[5])
    return dot(heights, c[3], c[4], c[5])


@inlined
def _solve_symmetric(matrix: Any, right: Any, out: Any) -> None:
    """Solve a packed positive definite 3×3 system by elimination."""
    first, second = matrix[1] / matrix[0], matrix[3] / matrix[0]
    pivot, coupling = matrix[2] - first * matrix[1], matrix[4] - second * matrix[1]
    third, middle = coupling / pivot, right[1] - first * right[0]
    last = matrix[5] - second * matrix[3] - third * coupling
    out[2] = (right[2] - second * right[0] - third * middle) / last
    out[1] = middle / pivot - third * out[2]
    out[0] = right[0] / matrix[0] - first * out[1] - second * out[2]


@inlined
def dot(vector: Any, x: Any, y: Any, z: Any) -> Any:
    return vector[0] * x + vector[1] * y + vector[2] * z


@inlined
def _fit_patch(members: Any, k: int, radius: Any, patch: Any) -> None:
    """Fill the patch, whose MEAN holds the ball's centre so far, and whose SIZE is known."""
    mean, values, vectors, size = registers(), registers(), registers(), patch[SIZE]
    weight = _principal_axes(members, k, mean, values, vectors)
    per_u, per_v = 1 / sqrt(values[0]), 1 / sqrt(values[1])
    for axis in range(3):
        patch[U + axis] = vectors[3 * axis] * per_u
        patch[V + axis] = vectors[3 * axis + 1] * per_v
        patch[NORMAL + axis] = vectors[3 * axis + 2]
    bends = size >= _FEWEST_TO_BEND
    misfit = maximum(values[2] - _regress(members, k, weight, mean, bends, patch), 0)
    misfit *= size / maximum(size - where(bends, _TERMS, _PLANE_TERMS), 1)
    # Three points always fit, which says nothing.
    misfit = where(size > _PLANE_TERMS, misfit, values[1]) + _LEAST_THICKNESS * values[1]
    narrow = square(square(square(_NARROW * values[0] / values[1])))
    patch[THICKNESS] = misfit / values[1] + narrow
    patch[SIZE] = where(values[1] > _COLLINEAR * values[0], size, 0)

    c, inverse = patch + COEFFICIENTS, 1 / radius
    uu, uv, vv = 2 * c[3] * per_u * per_u, c[4] * per_u * per_v, 2 * c[5] * per_v * per_v
    patch[BEND] = 0.25 * (uu * uu + 2 * uv * uv + vv * vv)
    patch[MEAN_CURVATURE] = -0.5 * (uu + vv) * inverse
    patch[GAUSSIAN_CURVATURE] = (uu * vv - uv * uv) * inverse * inverse
    # The weights fall off across the patch too, which narrows the noise.
    patch[MISFIT] = misfit * radius * radius / maximum(1 - patch[THICKNESS] * (2 / 3), 0.2)
    for axis in range(3):
        patch[MEAN + axis] += mean[axis] * radius
        patch[U + axis] *= inverse
        patch[V + axis] *= inverse
    for term in range(_TERMS):
        c[term] *= radius
    for column in range(COLUMNS):
        patch[column] = where(patch[SIZE] > 0, patch[column], 0)
