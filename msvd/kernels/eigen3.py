"""Eigenvalues and eigenvectors of eight symmetric 3×3 matrices at once, in closed form.

The textbook cubic loses half the digits of two close eigenvalues, as on lines and planes. So it
gives only the eigenvalue that stands apart, which it gets right. The gap between the other two
is then a sum of squares, taken from the matrix with that eigenvalue's part removed.
"""

from __future__ import annotations

from typing import Any

from msvd.kernels.jit import inlined
from msvd.kernels.lanes import maximum, splat, sqrt, where
from msvd.kernels.strips import registers

_ROOT_3 = 3**0.5


@inlined
def _apart(half_determinant: Any) -> Any:
    """The root of x³ − 3x = 2h that lies farthest from the others, for |h| ≤ 1."""
    h = abs(half_determinant)
    # A least-squares polynomial, within 4e-9. One step of Newton's method squares that.
    x = 0.01884033398 + h * (-0.00994530167 + h * (0.00358199633 - h * 0.00061865354))
    x = -0.09621005049 + h * (0.04921770315 + h * (-0.03024964063 + h * x))
    x = 1.73205081072 + h * (0.33333279981 + h * x)
    x = 2 * (x * x * x + h) / (3 * x * x - 3)
    return where(half_determinant < 0, -x, x)


@inlined
def _widest_column(xx: Any, xy: Any, yy: Any, xz: Any, yz: Any, zz: Any) -> Any:
    """The column with the largest diagonal entry: the range of a matrix of rank one."""
    second = yy > xx
    third = zz > maximum(xx, yy)
    return (
        where(third, xz, where(second, xy, xx)),
        where(third, yz, where(second, yy, xy)),
        where(third, zz, where(second, yz, xz)),
    )


@inlined
def _unit(x: Any, y: Any, z: Any) -> Any:
    inverse = 1 / sqrt(x * x + y * y + z * z)
    return x * inverse, y * inverse, z * inverse


@inlined
def solve_3x3(matrix: Any, values: Any, vectors: Any, with_vectors: bool) -> None:
    """Solve packed matrices of trace 1 or 0. Values descend; vectors go (axis, component)."""
    halfway = registers()
    begin_3x3(matrix, halfway)
    finish_3x3(halfway, values, vectors, with_vectors)


@inlined
def begin_3x3(matrix: Any, halfway: Any) -> None:
    """Half of `solve_3x3`. It fills eight vectors of `halfway`, which may be `matrix` itself."""
    mean = (matrix[0] + matrix[2] + matrix[5]) * (1 / 3)
    xx, xy, yy, xz, yz = matrix[0] - mean, matrix[1], matrix[2] - mean, matrix[3], matrix[4]
    spread = sqrt((xx * xx + yy * yy + xx * yy + xy * xy + xz * xz + yz * yz) * (1 / 3))
    # Any basis suits a multiple of the identity, so take the axes.
    distinct = spread > 1e-14
    inverse = where(distinct, 1 / spread, 0)
    xx = where(distinct, xx * inverse, _ROOT_3)
    xy, yy, xz, yz = xy * inverse, yy * inverse, xz * inverse, yz * inverse
    zz = -xx - yy
    determinant = xx * (yy * zz - yz * yz) + xy * (2 * xz * yz - xy * zz) - xz * xz * yy
    halfway[0], halfway[1], halfway[2], halfway[3], halfway[4] = xx, xy, yy, xz, yz
    halfway[5], halfway[6], halfway[7] = mean, spread, _apart(0.5 * determinant)


@inlined
def finish_3x3(halfway: Any, values: Any, vectors: Any, with_vectors: bool) -> None:
    xx, xy, yy, xz, yz = halfway[0], halfway[1], halfway[2], halfway[3], halfway[4]
    zz, mean, spread, apart = -xx - yy, halfway[5], halfway[6], halfway[7]
    # The adjugate of the matrix less that eigenvalue is a multiple of the projector on its vector.
    a, b, c = xx - apart, yy - apart, zz - apart
    pxx, pxy, pyy = b * c - yz * yz, xz * yz - xy * c, a * c - xz * xz
    pxz, pyz, pzz = xy * yz - xz * b, xy * xz - a * yz, a * b - xy * xy
    norm = 1 / (pxx + pyy + pzz)
    share, centre = 1.5 * apart * norm, -0.5 * apart
    xx, yy, zz = xx - centre - share * pxx, yy - centre - share * pyy, zz - centre - share * pzz
    xy, xz, yz = xy - share * pxy, xz - share * pxz, yz - share * pyz
    half_gap = sqrt(0.5 * (xx * xx + yy * yy + zz * zz) + xy * xy + xz * xz + yz * yz)

    first = apart > 0
    upper, lower = centre + half_gap, centre - half_gap
    values[0] = mean + spread * where(first, apart, upper)
    values[1] = mean + spread * where(first, upper, lower)
    values[2] = mean + spread * where(first, lower, apart)
    if not with_vectors:
        return

    # If the other two eigenvalues are equal, the floor still yields a vector in their plane.
    gap = half_gap + splat(1e-13)
    share = gap * norm
    ux, uy, uz = _unit(*_widest_column(pxx, pxy, pyy, pxz, pyz, pzz))
    vx, vy, vz = _widest_column(
        xx + gap - share * pxx,
        xy - share * pxy,
        yy + gap - share * pyy,
        xz - share * pxz,
        yz - share * pyz,
        zz + gap - share * pzz,
    )
    along = ux * vx + uy * vy + uz * vz
    vx, vy, vz = _unit(vx - along * ux, vy - along * uy, vz - along * uz)
    _store_axis(vectors, first, ux, vx, uy * vz - uz * vy)
    _store_axis(vectors + 3, first, uy, vy, uz * vx - ux * vz)
    _store_axis(vectors + 6, first, uz, vz, ux * vy - uy * vx)


@inlined
def _store_axis(row: Any, first: Any, apart: Any, upper: Any, lower: Any) -> None:
    row[0] = where(first, apart, upper)
    row[1] = where(first, upper, lower)
    row[2] = where(first, lower, apart)
