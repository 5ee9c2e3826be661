"""Split the variance across an m-dimensional tangent space into noise and curvature."""

import math
from typing import Any, NamedTuple

from msvd.dimension.averages import RESOLUTION
from msvd.dimension.gaps import POINTS_PER_DIRECTION
from msvd.kernels.jit import helper, inlined

# However many points there are, noise strays this far from its model, and curvature this far.
NOISE_MISFIT, BEND_MISFIT = 0.05, 0.3
# Curvature tilts a tangent plane however many points it is fitted to, and most at an edge.
TILT, EDGE_TILT = 0.01, 0.2
# A ball over whose radius the surface turns by less than this angle counts as flat.
FLAT_ANGLE = 0.1


class Noise(NamedTuple):
    """The variance of the noise on each axis, and the standard error of that variance."""

    variance: float
    error: float


@inlined
def _split(profile: Any, s: int, m: int) -> tuple[float, float]:
    """The mean variance along the tangent space at scale s, and the total across it."""
    along, across = 0.0, 0.0
    for j in range(profile.spectrum.shape[1]):
        if j < m:
            along += profile.spectrum[s, j]
        else:
            across += profile.spectrum[s, j]
    return along / m, across


@inlined
def _enough(profile: Any, s: int, m: int) -> bool:
    return profile.sizes[s] >= POINTS_PER_DIRECTION * (m + 1)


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
def noise_floor(profile: Any, s: int, m: int) -> tuple[float, int]:
    """Return the mean of the eigenvalues below the Marchenko–Pastur edge, and their number."""
    size, rest = profile.sizes[s], _split(profile, s, m)[1]
    while True:
        axes, samples = profile.spectrum.shape[1] - m, size - 1 - m
        floor, top = rest * size / (axes * samples), profile.spectrum[s, m]
        if axes == 1 or samples < 3:
            return floor, axes
        if top * size <= floor * (math.sqrt(axes) + math.sqrt(samples)) ** 2:
            return floor, axes
        rest, m = rest - top, m + 1


@inlined
def is_white(profile: Any, s: int, m: int) -> bool:
    """Whether most directions beyond m hold the same variance, unlike in a decaying spectrum."""
    floor, axes = noise_floor(profile, s, m)
    return 2 * axes > profile.spectrum.shape[1] - m and 10 * floor > profile.spectrum[s, m]


@helper
def fit_noise(profile: Any, m: int, first: int, last: int, worth: float, table: Any) -> Noise:
    """Fit floor = σ² + c·r⁴ over the scales: the second term is curvature that leaks in.

    The profile is `worth` so many independent balls. `table` has a row of three for each scale
    to work in. Its lengths are in units of one ball's radius, so that no power of them overflows.
    """
    rows, unit = 0, profile.squares[last]
    for s in range(first, last + 1):
        if _enough(profile, s, m):
            size = profile.sizes[s]
            tangent, across = _split(profile, s, m)
            floor, axes = noise_floor(profile, s, m)
            if floor >= _rounding(tangent, m):
                table[rows, 0] = (profile.squares[s] / unit) ** 2 * _apex(size, m)
                table[rows, 1] = floor / unit / max(1 - floor * _rim(tangent, across, m), 0.5)
                table[rows, 2] = 2 / (worth * axes * (size - 1 - m))
                rows += 1
    if not rows:
        return Noise(0.0, 0.0)
    # Weights that came from the floors themselves would favour those that are low by chance.
    line = _fit_line(table, rows, _fit_line(table, rows, _Line(math.nan, 0.0, 0.0, 0.0)))
    return Noise(line.level * unit, line.error * unit)


class _Line(NamedTuple):
    level: float
    slope: float
    error: float  # of the level
    trust: float  # from 0 to 1: the share of the fitted slope that was kept


@inlined
def _fit_line(table: Any, rows: int, line: Any) -> _Line:
    """Improve the line y = level + slope·x through rows of x, y and the relative variance of y.

    A level of NaN starts the fit.
    """
    total = x_sum = y_sum = xx_sum = xy_sum = 0.0
    for row in range(rows):
        x, y, chance = table[row, 0], table[row, 1], table[row, 2]
        flat, bent = (y, 0.0) if math.isnan(line.level) else (line.level, line.slope * x)
        misfit = (NOISE_MISFIT * flat) ** 2 + (BEND_MISFIT * bent) ** 2
        w = 1 / (chance * (flat + bent) ** 2 + misfit)
        total, x_sum, y_sum = total + w, x_sum + w * x, y_sum + w * y
        xx_sum, xy_sum = xx_sum + w * x * x, xy_sum + w * x * y
    x_mean, y_mean = x_sum / total, y_sum / total
    spread, rise = xx_sum - x_sum * x_mean, xy_sum - x_sum * y_mean
    # A slope counts by how far it has ever stood out from its error, 1/√spread.
    trust = max(1 - spread / rise**2, line.trust)
    if not (rise > 0 and trust > 0 and spread > 1e-3 * x_sum * x_mean):
        return _Line(y_mean, 0.0, math.sqrt(1 / total), 0.0)
    slope, error = trust * rise / spread, math.sqrt(1 / total + x_mean**2 / spread)
    # A level that is lost in its error is not 0: it lies somewhere below that error.
    return _Line(max(y_mean - slope * x_mean, min(error, y_mean) / 2), slope, error, trust)


@inlined
def bend(profile: Any, s: int, m: int, variance: float) -> float:
    """The variance across the tangent space that noise does not account for."""
    size, normals = profile.sizes[s], profile.spectrum.shape[1] - m
    tangent, across = _split(profile, s, m)
    noise = variance / (1 + variance * _rim(tangent, across, m)) + _rounding(tangent, m)
    return max(across * size / (size - 1 - m) - noise * normals, 0.0)


@helper
def curvature(profile: Any, m: int, noise: Any, first: int, last: int) -> float:
    """Return 1/R for the sphere that bends as much, or NaN if the noise could hide a real bend.

    At tangent variance λ, such a sphere bends by λ²·m/(m + 4)/R². That is read at the scale where
    it is surest, which is seldom the best one for tangents: there a bend should hardly show.
    """
    normals = profile.spectrum.shape[1] - m
    found, least, flattest = math.nan, math.inf, math.nan
    for s in range(first, last + 1):
        if not _enough(profile, s, m):
            continue
        size, tangent = profile.sizes[s], _split(profile, s, m)[0]
        bent = bend(profile, s, m, noise.variance) / tangent
        chance = noise.variance / tangent * math.sqrt(2 * normals / (size - 1 - m))
        doubt = math.sqrt(chance**2 + (normals * noise.error / tangent) ** 2)
        per_bend = (m + 4) / (m * _apex(size, m) * tangent)
        # The squared relative error: from noise, from sampling, and from a ball that is too wide.
        error = (doubt / bent) ** 2 + 4 / size + bent / 4
        if bent > 1.5 * doubt and error < least:
            found, least = math.sqrt(bent * per_bend) / (1 + bent), error
        if 2 * doubt * per_bend * profile.squares[s] < FLAT_ANGLE**2:
            flattest = math.sqrt(max(bent, doubt / 2) * per_bend)
    return flattest if math.isnan(found) else found


@helper
def best_scale(profile: Any, own_sizes: Any, m: int, variance: float, first: int, last: int) -> int:
    """Return the scale with the least predicted squared tangent error, or -1."""
    spectrum, best, least = profile.spectrum, -1, math.inf
    for s in range(last, first - 1, -1):
        if own_sizes[s] <= m or not _enough(profile, s, m):
            continue
        thinnest = spectrum[s, m - 1]
        ratio, across = spectrum[s, m] / thinnest, _split(profile, s, m)[1] / thinnest
        sampling = math.sqrt(ratio * across) / ((own_sizes[s] - m) * (1 - ratio) ** 2)
        # A ball that is flattened beyond chance sits at an edge, so its mean is off the centre.
        lopsided = max(1 - thinnest / spectrum[s, 0] - 1.5 * math.sqrt(m / profile.sizes[s]), 0)
        tilt = (TILT + EDGE_TILT * lopsided**2) * bend(profile, s, m, variance) / thinnest
        if sampling + tilt < least:
            best, least = s, sampling + tilt
    return best
