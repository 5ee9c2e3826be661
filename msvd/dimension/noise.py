"""Split the variance across an m-dimensional tangent space into noise and curvature.

Each lane is one centre. `values` (component, 8) is a descending spectrum of `size` points, and
`variance` is that of the noise.
"""

import math
from typing import Any

from msvd.dimension.gaps import POINTS_PER_DIRECTION
from msvd.kernels.jit import helper, inlined
from msvd.kernels.lanes import add_where, bits, maximum, splat, sqrt, square, where
from msvd.kernels.strips import at, pick

# Eigenvalues below this share of the total are rounding error.
RESOLUTION = 1e-8
# How far the noise floor strays from its model, however many points there are.
MODEL_ERROR = 0.1
# Curvature tilts a tangent plane however many points it is fitted to, and most at an edge.
TILT, EDGE_TILT = 0.01, 0.2


@inlined
def _split(values: Any, m: Any) -> tuple[Any, Any]:
    """The mean variance along the tangent space, and the total across it."""
    along, across = splat(0), splat(0)
    for j in range(len(values)):
        along = add_where(m > j, along, at(values, j)[0])
        across = add_where(m <= j, across, at(values, j)[0])
    return along / m, across


@inlined
def _rounding(tangent: Any, m: Any) -> Any:
    """The variance that cannot be told from none."""
    return 4 * RESOLUTION * m * tangent


@inlined
def _rim(tangent: Any, across: Any, m: Any) -> Any:
    """The precision that a ball adds to the noise, because its rim cuts off the far points."""
    total = m * tangent + across
    return total / (total + 2 * tangent) / tangent


@inlined
def _apex(size: Any, m: Any) -> Any:
    """The factor by which the centre, at the very top of a bend, adds to its variance."""
    return 1 + m * (m + 4) / (4 * size)


@inlined
def noise_floor(values: Any, size: Any, m: Any) -> tuple[Any, Any]:
    """Return the mean of the eigenvalues below the Marchenko–Pastur edge, and their number."""
    rest = _split(values, m)[1]
    while True:
        axes, samples = len(values) - m, size - 1 - m
        floor = rest * size / (axes * samples)
        more = (axes > 1) & (samples >= 3)
        if not bits(more):
            return floor, axes
        top = pick(at(values, 0), m)
        above = more & (top * size > floor * square(sqrt(axes) + sqrt(samples)))
        if not bits(above):
            return floor, axes
        rest, m = where(above, rest - top, rest), where(above, m + 1, m)


@helper
def noise_variance(spectrum: Any, sizes: Any, squares: Any, m: Any, first: Any, last: Any) -> Any:
    """Fit floor = σ² + c·r⁴ over the scales: the second term is curvature that leaks in."""
    total = x_sum = y_sum = xx_sum = xy_sum = per_unit = splat(0)
    for s in range(len(spectrum)):
        size = sizes[s]
        used = (first <= s) & (last >= s) & (size >= POINTS_PER_DIRECTION * (m + 1))
        if not bits(used):
            continue
        tangent, across = _split(spectrum[s], m)
        floor, axes = noise_floor(spectrum[s], size, m)
        used = used & (floor >= _rounding(tangent, m))
        per_unit = where(used & (per_unit == 0), 1 / squares[s], per_unit)
        x = square(squares[s] * per_unit) * _apex(size, m)
        y = floor * per_unit / maximum(1 - floor * _rim(tangent, across, m), 0.5)
        freedom = axes * (size - 1 - m)
        w = freedom / (y * y * (2 + freedom * MODEL_ERROR**2))
        total = add_where(used, total, w)
        x_sum, xx_sum = add_where(used, x_sum, w, x), add_where(used, xx_sum, w * x, x)
        y_sum, xy_sum = add_where(used, y_sum, w, y), add_where(used, xy_sum, w * x, y)
        # Once curvature dominates, wider balls only add its departures from r⁴.
        last = where(used & (y * total > 2 * y_sum), s, last)
    scatter = xx_sum * total - square(x_sum)
    slope = where(scatter > 1e-3 * square(x_sum), (xy_sum * total - x_sum * y_sum) / scatter, 0)
    variance = maximum(y_sum - maximum(slope, 0) * x_sum, 0) / (total * per_unit)
    return where(total == 0, 0, variance)


@inlined
def bend(values: Any, size: Any, m: Any, variance: Any) -> Any:
    """The variance across the tangent space that noise does not account for."""
    tangent, across = _split(values, m)
    noise = variance / (1 + variance * _rim(tangent, across, m)) + _rounding(tangent, m)
    return maximum(across * size / (size - 1 - m) - noise * (len(values) - m), 0)


@inlined
def curvature(values: Any, size: Any, m: Any, bent: Any) -> Any:
    """Return 1/R for the sphere that bends as much: by λ²·m/(m + 4)/R², at tangent variance λ."""
    return sqrt(bent * (m + 4) / (m * _apex(size, m))) / (_split(values, m)[0] + bent)


@inlined
def best_scale(
    spectrum: Any, sizes: Any, own_sizes: Any, m: Any, variance: Any, first: Any, last: Any
) -> Any:
    """Return the scale with the least predicted squared tangent error, or -1."""
    best, least = splat(-1), splat(math.inf)
    for s in range(len(spectrum) - 1, -1, -1):
        enough = (own_sizes[s] > m) & (sizes[s] >= POINTS_PER_DIRECTION * (m + 1))
        usable = enough & (first <= s) & (last >= s)
        if not bits(usable):
            continue
        values, thinnest = at(spectrum, s), pick(at(spectrum, s), m - 1)
        ratio, across = pick(values, m) / thinnest, _split(spectrum[s], m)[1] / thinnest
        sampling = sqrt(ratio * across) / ((own_sizes[s] - m) * square(1 - ratio))
        # A ball that is flattened beyond chance sits at an edge, so its mean is off the centre.
        lopsided = maximum(1 - thinnest / values[0] - 1.5 * sqrt(m / sizes[s]), 0)
        tilt = (TILT + EDGE_TILT * square(lopsided)) * bend(spectrum[s], sizes[s], m, variance)
        error = sampling + tilt / thinnest
        better = usable & (error < least)
        best, least = where(better, s, best), where(better, error, least)
    return best
