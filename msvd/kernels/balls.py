"""The definition of a ball and of its moments, for eight balls at a time.

The moments of a ball are a strip: the number of points, then the packed lower triangle of
Σ w·(1, y)·(1, y)ᵀ, where y is a point less the centre. They add across parts of a cloud.
"""

from __future__ import annotations

from typing import Any

from msvd.kernels.jit import inlined
from msvd.kernels.lanes import binade, maximum, minimum, splat, sqrt, where

# A distance this many roundings past the radius still counts as a tie.
_TIE_ULPS = 8
_EPSILON = 2.0**-52
# A distance to a box rounds differently from one to a point, by less than this relative error.
BOX_MARGIN = 1e-14


@inlined
def triangle(row: int) -> int:
    """Where a row of a packed lower triangle starts; also the size of one with so many rows."""
    return row * (row + 1) >> 1


def moment_count(n_axes: int) -> int:
    """The number of vectors in a strip of moments."""
    return 1 + int(triangle.py_func(n_axes + 1))


@inlined
def clear(strip: Any, size: int) -> None:
    for i in range(size):
        strip[i] = 0


@inlined
def magnitude(centres: Any, n_axes: int) -> Any:
    """The largest absolute coordinate of each centre; NaN for an empty place."""
    greatest = splat(0)
    for axis in range(n_axes):
        greatest = maximum(greatest, abs(centres[axis]))
    return greatest


@inlined
def squared_reach(radius: Any, centre_magnitude: Any) -> Any:
    """The largest squared distance inside a ball. It is finite, and negative for no ball."""
    reach = radius + _TIE_ULPS * _EPSILON * binade(centre_magnitude + radius)
    # We want the largest float whose rounded square root is within reach: this or the one below.
    squared = reach * reach + reach * (_EPSILON * binade(reach))
    squared = where(sqrt(squared) > reach, squared * (1 - _EPSILON / 2), squared)
    return where(radius + centre_magnitude >= 0, minimum(squared, 1e308), -1)


@inlined
def smooth_weight(squared_distance: Any, inverse_squared_radius: Any, power: int) -> Any:
    """(1 − u²) to the power 1 or 2. Within rounding of the rim it is exactly 0."""
    weight = 1 - squared_distance * inverse_squared_radius
    weight = where(weight > 4 * _EPSILON, weight, 0)
    return weight * weight if power == 2 else weight


@inlined
def inverse_square(radius: Any) -> Any:
    """1/r², or 0 where r = 0, since u is 0 there."""
    return where(radius > 0, 1 / (radius * radius), 0)
