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
def mean(values: Any, start: int, stop: int) -> float:
    total = 0.0
    for j in range(start, stop):
        total += values[j]
    return total / (stop - start)


@inlined
def _rounding(values: Any, m: int) -> float:
    """The variance that cannot be told from none."""
    return 4 * RESOLUTION * m * mean(values, 0, m)


@inlined
def _rim(values: Any, m: int) -> float:
    """The precision that a ball adds to the noise, because its rim cuts off the far points."""
    total, tangent = mean(values, 0, len(values)) * len(values), mean(values, 0, m)
    return total / (total + 2 * tangent) / tangent


@inlined
def _apex(size: float, m: int) -> float:
    """The factor by which the centre, at the very top of a bend, adds to its variance."""
    return 1 + m * (m + 4) / (4 * size)


@inlined
def noise_floor(values: Any, size: float, m: int) -> tuple[float, int]:
    """Return the mean of the eigenvalues below the Marchenko–Pastur edge, and their number."""
    rest = mean(values, m, len(values)) * (len(values) - m)
    while True:
        axes, samples = len(values) - m, size - 1 - m
        floor = rest * size / (axes * samples)
        edge = floor * (math.sqrt(axes) + math.sqrt(samples)) ** 2 / size
        if axes == 1 or samples < 3 or values[m] <= edge:
            return floor, axes
        rest, m = rest - values[m], m + 1


@helper
def noise_variance(spectrum: Any, sizes: Any, squares: Any, m: int, first: int, last: int) -> float:
    """Fit floor = σ² + c·r⁴ over the scales: the second term is curvature that leaks in."""
    total, x_sum, y_sum, xx_sum, xy_sum, unit = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for s in range(first, last + 1):
        if sizes[s] < POINTS_PER_DIRECTION * (m + 1):
            continue
        floor, axes = noise_floor(spectrum[s], sizes[s], m)
        if floor < _rounding(spectrum[s], m):
            continue
        unit = unit or squares[s]
        x = (squares[s] / unit) ** 2 * _apex(sizes[s], m)
        y = floor / max(1 - floor * _rim(spectrum[s], m), 0.5) / unit
        w = 1 / (y**2 * (2 / (axes * (sizes[s] - 1 - m)) + MODEL_ERROR**2))
        total, x_sum, y_sum = total + w, x_sum + w * x, y_sum + w * y
        xx_sum, xy_sum = xx_sum + w * x * x, xy_sum + w * x * y
        # Once curvature dominates, wider balls only add its departures from r⁴.
        if y > 2 * y_sum / total:
            break
    if total == 0:
        return 0.0
    scatter = xx_sum * total - x_sum**2
    slope = (xy_sum * total - x_sum * y_sum) / scatter if scatter > 1e-3 * x_sum**2 else 0.0
    return max(y_sum - max(slope, 0.0) * x_sum, 0.0) / total * unit


@inlined
def bend(values: Any, size: float, m: int, variance: float) -> float:
    """The variance across the tangent space that noise does not account for."""
    noise = variance / (1 + variance * _rim(values, m))
    across = mean(values, m, len(values)) * size / (size - 1 - m)
    excess = across - noise - _rounding(values, m)
    return max(excess, 0.0) * (len(values) - m)


@inlined
def curvature(values: Any, size: float, m: int, bent: float) -> float:
    """Return 1/R for the sphere that bends as much: by λ²·m/(m + 4)/R², at tangent variance λ."""
    return math.sqrt(bent / _apex(size, m) * (m + 4) / m) / (mean(values, 0, m) + bent)


@helper
def best_scale(
    spectrum: Any, sizes: Any, own_sizes: Any, m: int, variance: float, first: int, last: int
) -> int:
    """Return the scale with the least predicted squared tangent error, or -1."""
    best, least = -1, math.inf
    for s in range(first, last + 1):
        if own_sizes[s] <= m or sizes[s] < POINTS_PER_DIRECTION * (m + 1):
            continue
        values = spectrum[s]
        thinnest = values[m - 1]
        ratio, across = values[m] / thinnest, mean(values, m, len(values)) * (len(values) - m)
        sampling = math.sqrt(ratio * across / thinnest) / ((own_sizes[s] - m) * (1 - ratio) ** 2)
        # A ball that is flattened beyond chance sits at an edge, so its mean is off the centre.
        lopsided = max(1 - thinnest / values[0] - 1.5 * math.sqrt(m / sizes[s]), 0.0)
        tilt = (TILT + EDGE_TILT * lopsided**2) * bend(values, sizes[s], m, variance) / thinnest
        if sampling + tilt < least:
            best, least = s, sampling + tilt
    return best
