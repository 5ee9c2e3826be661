"""Eigenvalues and leading eigenvectors of eight symmetric matrices at once, one per lane.

Householder reflections make the matrices tridiagonal, and QL sweeps make them diagonal. If
eigenvectors are wanted, both are recorded, and played backwards on only those. Matrices are packed
lower triangles of trace 1 or 0, so thresholds are relative.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from msvd.kernels.balls import clear, triangle
from msvd.kernels.jit import helper, inlined
from msvd.kernels.lanes import bits, splat, sqrt, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.strips import PARTS, at, part
from msvd.kernels.tree import Floats

# Wilkinson's shift converges cubically: three sweeps for an eigenvalue are usual.
_MAX_SWEEPS = 30
_CONVERGED = 1e-15
_NEGLIGIBLE = 1e-30
# A pivot is at least `_NUDGE` times the last cosine. The floor acts only where that is negligible.
_NUDGE, _LEAST_PIVOT_SQUARED = 1e-20, 1e-90


class EigenScratch(NamedTuple):
    """Working memory for matrices up to some size."""

    strips: Floats  # four of the matrices' size
    rotations: Floats  # the cosine and sine of each

    @classmethod
    def allocate(cls, size: int, with_vectors: bool) -> EigenScratch:
        rotations = _MAX_SWEEPS * triangle.py_func(size) if with_vectors else 0
        return cls(empty_vectors(4, size + 1), empty_vectors(rotations + size, 2))


@inlined
def _with_sign(value: Any, sign: Any) -> Any:
    return where(sign < 0, -value, value)


@inlined
def _reflected(entry: Any, u: Any, q: Any, j: int, k: int) -> Any:
    return entry - u[j] * q[k] - q[j] * u[k]


@inlined
def _reflect_two_rows(matrix: Any, j: int, u: Any, q: Any, vector: Any, product: Any) -> None:
    """Rows j and j + 1. Two at a time overlap their sums."""
    upper, lower = matrix + triangle(j), matrix + triangle(j + 1)
    u0, u1, q0, q1, v0, v1 = u[j], u[j + 1], q[j], q[j + 1], vector[j], vector[j + 1]
    upper[j] = _reflected(upper[j], u, q, j, j)
    lower[j] = _reflected(lower[j], u, q, j + 1, j)
    lower[j + 1] = _reflected(lower[j + 1], u, q, j + 1, j + 1)
    first, second = upper[j] * v0 + lower[j] * v1, lower[j] * v0 + lower[j + 1] * v1
    for k in range(j):
        uk, qk, vk = u[k], q[k], vector[k]
        a, b = upper[k] - u0 * qk - q0 * uk, lower[k] - u1 * qk - q1 * uk
        upper[k], lower[k] = a, b
        first += a * vk
        second += b * vk
        product[k] = product[k] + a * v0 + b * v1
    product[j], product[j + 1] = first, second


@inlined
def _reflect_and_multiply(
    matrix: Any, size: int, u: Any, q: Any, vector: Any, product: Any
) -> None:
    """Subtract u·qᵀ + q·uᵀ from the leading rows, and multiply them by `vector`.

    Large matrices are bound by memory, so it is one pass.
    """
    if size & 1:
        matrix[0] = _reflected(matrix[0], u, q, 0, 0)
        product[0] = matrix[0] * vector[0]
    for j in range(size & 1, size, 2):
        for i in range(PARTS):
            strips = part(u, i), part(q, i), part(vector, i), part(product, i)
            _reflect_two_rows(part(matrix, i), j, *strips)


@helper
def _tridiagonalise(
    matrix: Any, size: int, diagonal: Any, beside: Any, q: Any, product: Any
) -> None:
    """Leave each reflection I − v·vᵀ in the row that it cleared.

    The rows above have each reflection applied one step late, as the pair `u` and `q`.
    """
    clear(q, size)
    u = q
    for i in range(size - 1, 0, -1):
        v, squared = matrix + triangle(i), splat(0)
        for k in range(i):
            v[k] = _reflected(v[k], u, q, i, k)
            squared += v[k] * v[k]
        diagonal[i] = _reflected(v[i], u, q, i, i)
        beside[i - 1] = -_with_sign(sqrt(squared), v[i - 1])
        scale = where(squared > _NEGLIGIBLE**2, 1 / sqrt(squared - v[i - 1] * beside[i - 1]), 0)
        v[i - 1] -= beside[i - 1]
        for k in range(i):
            v[k] *= scale
        _reflect_and_multiply(matrix, i, u, q, v, product)
        along = splat(0)
        for k in range(i):
            along += v[k] * product[k]
        for k in range(i):
            q[k] = product[k] - 0.5 * along * v[k]
        u = v
    diagonal[0] = _reflected(matrix[0], u, q, 0, 0)


@inlined
def _shift(diagonal: Any, coupling: Any, top: int) -> Any:
    """Wilkinson's: the eigenvalue of the top 2×2 block that is nearer to its first entry."""
    half = 0.5 * (diagonal[top + 1] - diagonal[top])
    root = _with_sign(sqrt(half * half + coupling + _NEGLIGIBLE**2), half)
    return diagonal[top] - coupling / (half + root)


@inlined
def _off_zero(value: Any, least: Any) -> Any:
    return where(abs(value) > least, value, least)


@inlined
def _root_free_sweep(diagonal: Any, squares: Any, top: int, size: int) -> None:
    """The QL step of Pal, Walker and Kahan, on the `squares` of the entries beside the diagonal.

    It takes one division an entry, and gives no rotations. Where LAPACK branches on a pivot of 0,
    it changes the matrix by far less than a rounding.
    """
    shift, sine_squared = _shift(diagonal, squares[top], top), splat(0)
    gamma = _off_zero(diagonal[size - 1] - shift, splat(_NUDGE))
    pivot_squared = gamma * gamma
    for i in range(size - 2, top - 1, -1):
        coupling = where(squares[i] > _NEGLIGIBLE**2, squares[i], 0)
        length_squared = pivot_squared + coupling
        inverse = 1 / (length_squared * pivot_squared)
        turned = pivot_squared * (diagonal[i] - shift) - coupling * gamma
        turned = _off_zero(turned, _NUDGE * pivot_squared)
        squares[i + 1] = sine_squared * length_squared
        sine_squared = coupling * pivot_squared * inverse
        before, gamma = gamma, turned * pivot_squared * inverse
        diagonal[i + 1] = before + (diagonal[i] - gamma)
        pivot_squared = turned * turned * inverse + _LEAST_PIVOT_SQUARED
    squares[top], diagonal[top] = sine_squared * pivot_squared, gamma + shift


@inlined
def _sweep(diagonal: Any, beside: Any, top: int, size: int, record: Any) -> None:
    """One QL step. Its shift is explicit, so it passes the zeros that only some lanes have."""
    shift = _shift(diagonal, beside[top] * beside[top], top)
    pivot, cosine, sine = diagonal[size - 1] - shift, splat(1), splat(0)
    for i in range(size - 2, top - 1, -1):
        coupled = abs(beside[i]) > _NEGLIGIBLE
        off, entry = where(coupled, beside[i], 0), diagonal[i] - shift
        turned_off, turned_pivot = cosine * off, cosine * pivot
        # Each step needs the previous pivot. Overlap the square root and division to save latency.
        squared = pivot * pivot + off * off
        length, inverse = sqrt(squared), 1 / squared
        beside[i + 1] = sine * where(coupled, length, pivot)
        cosine = where(coupled, pivot * inverse * length, 1)
        sine = where(coupled, off * inverse * length, 0)
        pivot = where(coupled, (pivot * entry - off * turned_off) * inverse * length, entry)
        diagonal[i + 1] = turned_pivot + sine * (cosine * turned_off + sine * entry) + shift
        record[2 * (i - top)], record[2 * (i - top) + 1] = cosine, sine
    beside[top], diagonal[top] = sine * pivot, cosine * pivot + shift


@inlined
def _sort_descending(values: Any, places: Any, size: int) -> None:
    """Sort each lane, and note the place that each value came from."""
    for i in range(size):
        value, place = values[i], splat(i)
        moving = splat(0) > 0
        for j in range(i):
            moving = moving | (value > values[j])
            value, values[j] = where(moving, values[j], value), where(moving, value, values[j])
            place, places[j] = where(moving, places[j], place), where(moving, place, places[j])
        values[i], places[i] = value, place


@helper
def _unwind(
    matrix: Any, size: int, sweeps: Any, record: Any, vectors: Any, n_vectors: int, spare: Any
) -> None:
    """Turn eigenvectors of the diagonal matrices into those of the given ones."""
    for top in range(size - 2, -1, -1):
        for _ in range(int(sweeps[top, 0])):
            record = record + -2 * (size - 1 - top)
            for i in range(top, size - 1):
                cosine, sine = record[2 * (i - top)], record[2 * (i - top) + 1]
                upper, lower = vectors + i * n_vectors, vectors + (i + 1) * n_vectors
                for c in range(n_vectors):
                    a, b = upper[c], lower[c]
                    upper[c], lower[c] = cosine * a + sine * b, cosine * b - sine * a
    for i in range(1, size):
        u = matrix + triangle(i)
        clear(spare, n_vectors)
        for k in range(i):
            for c in range(n_vectors):
                spare[c] += u[k] * vectors[k * n_vectors + c]
        for k in range(i):
            for c in range(n_vectors):
                vectors[k * n_vectors + c] -= u[k] * spare[c]


@helper
def solve(matrix: Any, size: int, values: Any, vectors: Any, n_vectors: int, scratch: Any) -> None:
    """Store descending values, and leading vectors as (axis, component). Overwrites `matrix`."""
    beside, spare = at(scratch.strips, 0), at(scratch.strips, 1)
    places, sweeps = at(scratch.strips, 2), at(scratch.strips, 3)
    record = at(scratch.rotations, 0)
    _tridiagonalise(matrix, size, values, beside, spare, places)
    for i in range(0 if n_vectors else size - 1):
        beside[i] *= beside[i]
    converged = _CONVERGED if n_vectors else _CONVERGED**2
    for top in range(size - 1):
        done = 0
        while done < _MAX_SWEEPS and bits(abs(beside[top]) > converged):
            done += 1
            if n_vectors:
                _sweep(values, beside, top, size, record)
                record = record + 2 * (size - 1 - top)
            else:
                _root_free_sweep(values, beside, top, size)
        sweeps[top, 0] = done
    _sort_descending(values, places, size)
    if n_vectors:
        for i in range(size):
            for c in range(n_vectors):
                vectors[i * n_vectors + c] = where(places[c] == i, splat(1), 0)
        _unwind(matrix, size, sweeps, record, vectors, n_vectors, spare)
