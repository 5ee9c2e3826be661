"""Split the variance across an m-dimensional tangent space into noise and curvature.

`values` is one descending spectrum of `size` points, and `variance` is that of the noise.
"""

import math
from typing import Any

from msvd.dimension.gaps import POINTS_PER_DIRECTION
from msvd.kernels.jit import helper, inlined

# Eigenvalues below this share of the total are rounding error.
RESOLUTION = 1e-8
# How far the noise floor strays from its model, however many points there are.
MODEL_ERROR = 0.1
# Curvature tilts a tangent plane however many points it is fitted to, and most at an edge.
TILT, EDGE_TILT = 0.01, 0.2


@inlined
def _split(values: Any, m: int) -> tuple[float, float]:
    """The mean variance along the tangent space, and the total across it."""
    along, across = 0.0, 0.0
    for j in range(len(values)):
        along += values[j] if j < m else 0.0
        across += 0.0 if j < m else values[j]
    return along / m, across


@inlined
def _rounding(tangent: float, m: int) -> float:
    """The variance that cannot be told from none."""
    return 4 * RESOLUTION * m * tangent


@inlined
def _rim(tangent: float, across: float, m: int) -> float:
    """The precision that a ball adds to the noise, because its rim cuts off the far points."""
    total = m * tangent + across
    return total / (total + 2 * tangent) / tangent


@inlined
def _apex(size: float, m: int) -> float:
    """The factor by which the centre, at the very top of a bend, adds to its variance."""
    return 1 + m * (m + 4) / (4 * size)


@inlined
def noise_floor(values: Any, size: float, m: int) -> tuple[float, int]:
    """Return the mean of the eigenvalues below the Marchenko–Pastur edge, and their number."""
    rest = _split(values, m)[1]
    while True:
        axes, samples = len(values) - m, size - 1 - m
        floor = rest * size / (axes * samples)
        if axes == 1 or samples < 3:
            return floor, axes
        if values[m] * size <= floor * (math.sqrt(axes) + math.sqrt(samples)) ** 2:
            return floor, axes
        rest, m = rest - values[m], m + 1


@helper
def noise_variance(spectrum: Any, sizes: Any, squares: Any, m: int, first: int, last: int) -> float:
    """Fit floor = σ² + c·r⁴ over the scales: the second term is curvature that leaks in."""
    total, x_sum, y_sum, xx_sum, xy_sum, per_unit = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for s in range(first, last + 1):
        if sizes[s] < POINTS_PER_DIRECTION * (m + 1):
            continue
        tangent, across = _split(spectrum[s], m)
        floor, axes = noise_floor(spectrum[s], sizes[s], m)
        if floor < _rounding(tangent, m):
            continue
        per_unit = per_unit or 1 / squares[s]
        x = (squares[s] * per_unit) ** 2 * _apex(sizes[s], m)
        y = floor * per_unit / max(1 - floor * _rim(tangent, across, m), 0.5)
        freedom = axes * (sizes[s] - 1 - m)
        w = freedom / (y * y * (2 + freedom * MODEL_ERROR**2))
        total, x_sum, y_sum = total + w, x_sum + w * x, y_sum + w * y
        xx_sum, xy_sum = xx_sum + w * x * x, xy_sum + w * x * y
        # Once curvature dominates, wider balls only add its departures from r⁴.
        if y * total > 2 * y_sum:
            break
    if total == 0:
        return 0.0
    scatter = xx_sum * total - x_sum**2
    slope = (xy_sum * total - x_sum * y_sum) / scatter if scatter > 1e-3 * x_sum**2 else 0.0
    return max(y_sum - max(slope, 0.0) * x_sum, 0.0) / (total * per_unit)


@inlined
def bend(values: Any, size: float, m: int, variance: float) -> float:
    """The variance across the tangent space that noise does not account for."""
    tangent, across = _split(values, m)
    noise = variance / (1 + variance * _rim(tangent, across, m)) + _rounding(tangent, m)
    return max(across * size / (size - 1 - m) - noise * (len(values) - m), 0.0)


@inlined
def curvature(values: Any, size: float, m: int, bent: float) -> float:
    """Return 1/R for the sphere that bends as much: by λ²·m/(m + 4)/R², at tangent variance λ."""
    return math.sqrt(bent * (m + 4) / (m * _apex(size, m))) / (_split(values, m)[0] + bent)


@helper
def best_scale(
    spectrum: Any, sizes: Any, own_sizes: Any, m: int, variance: float, first: int, last: int
) -> int:
    """Return the scale with the least predicted squared tangent error, or -1."""
    best, least = -1, math.inf
    for s in range(last, first - 1, -1):
        if own_sizes[s] <= m or sizes[s] < POINTS_PER_DIRECTION * (m + 1):
            continue
        values = spectrum[s]
        per_thinnest = 1 / values[m - 1]
        ratio, across = values[m] * per_thinnest, _split(values, m)[1] * per_thinnest
        sampling = math.sqrt(ratio * across) / ((own_sizes[s] - m) * (1 - ratio) ** 2)
        if sampling >= least:
            continue
        # A ball that is flattened beyond chance sits at an edge, so its mean is off the centre.
        lopsided = max(1 - values[m - 1] / values[0] - 1.5 * math.sqrt(m / sizes[s]), 0.0)
        tilt = (TILT + EDGE_TILT * lopsided**2) * bend(values, sizes[s], m, variance) * per_thinnest
        if sampling + tilt < least:
            best, least = s, sampling + tilt
    return best
