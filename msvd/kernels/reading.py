"""Read dimension, noise, curvature and the best scale from the spectra around each centre."""

import math

from msvd.kernels.gaps import (
    FEWEST_POINTS,
    POINTS_PER_DIRECTION,
    chance_gaps,
    find_dimension,
    find_range,
    is_scan_line,
    measure_gaps,
)
from msvd.kernels.jit import helper, inlined, kernel

# The rows that `read_centres` fills. The last three hold positions in the ladder of scales.
MEASURES = ("dimension", "confidence", "noise", "curvature", "gamma", "noise_limited")
FIELDS = (*MEASURES, "first", "best", "last")
DIMENSION, CONFIDENCE, NOISE, CURVATURE, GAMMA, NOISE_LIMITED, FIRST, BEST, LAST = range(9)

# Eigenvalues below this share of the total are rounding error.
RESOLUTION = 1e-8
# The least gap, and its margin in sampling widths. One ball may sit in a corner of a solid, which
# squeezes several directions; an average over many balls does not.
SINGLE_STANDARD = (0.9, 2.0)
POOLED_STANDARD = (0.35, 0.5)
FEWEST_POOLED = 8
# Curvature tilts a tangent plane however many points it is fitted to.
TILT = 0.02
# How far the floor strays from its model, however many points there are.
MODEL_ERROR = 0.1


@kernel
def weigh_balls(values, counts, radii, by_count, copies, sizes, weights):
    """Fill each ball's number of distinct points and its weight in averages; 0 if it is of no use.

    `radii` has a row for each point if the scales go `by_count`, and else a single row.
    """
    for i in range(len(values)):
        for s in range(values.shape[1]):
            total = 0.0
            for j in range(values.shape[2]):
                total += values[i, s, j]
            size = counts[i, s] / copies[i]
            # An outlier's neighbours are a speck at the rim of its ball. Even a segment seen from
            # its end has a variance of r²/12, and the centre alone gives r²/k.
            filled = not by_count or total >= radii[i, s] ** 2 * max(1 / 20, 1.2 / size)
            usable = filled and size > 1 and 0 < total < math.inf
            sizes[i, s] = size if usable else 0.0
            weights[i, s] = (size - 1) / total if usable else 0.0


@kernel
def read_centres(balls, pools, imposed, widths, scratch, out):
    """Fill a column of `out` for each centre.

    Row i of `pools` lists the balls to average for centre i: its own first, or those of probes.
    A positive `imposed[i]` is taken as the dimension. The last average is left in `scratch`.
    """
    values, ball_sizes, weights, copies, radii, own_sizes = balls
    spectrum, extents, gaps = scratch
    sizes, squares = extents[0], extents[1]
    n_axes = values.shape[2]
    for i in range(len(pools)):
        for field in range(len(out)):
            out[field, i] = math.nan
        out[CONFIDENCE, i] = 0.0
        largest = _average(values, ball_sizes, weights, radii, pools[i], spectrum, extents)
        if largest < FEWEST_POINTS or _largest(own_sizes[i]) == 0:
            continue
        pooled = pools.shape[1] >= FEWEST_POOLED * copies[pools[i, 0]]
        standard = POOLED_STANDARD if pooled else SINGLE_STANDARD
        measure_gaps(spectrum, sizes, widths, standard, gaps)
        m = imposed[i] or find_dimension(spectrum, sizes, gaps)
        if m == 1 and n_axes == 3 and not imposed[i] and is_scan_line(spectrum, sizes, gaps):
            m = 2
        if 0 < m < n_axes:
            peak = _describe(spectrum, sizes, squares, own_sizes[i], gaps, m, out[:, i])
            if peak >= 0:
                margin = gaps[peak, m] - chance_gaps(widths, sizes[peak], m, standard)[1]
                out[CONFIDENCE, i] = 1 - math.exp(-2 * margin)
        elif m == n_axes or largest >= POINTS_PER_DIRECTION * n_axes:
            out[DIMENSION, i] = n_axes
            out[BEST, i] = len(sizes) - 1


@inlined
def _largest(sizes):
    largest = 0.0
    for s in range(len(sizes)):
        largest = max(largest, sizes[s])
    return largest


@inlined
def _average(values, ball_sizes, weights, radii, members, spectrum, extents):
    """Average the members' spectra, each relative to its total. Return the largest mean size."""
    n_scales, n_axes = spectrum.shape
    sizes, squares = extents[0], extents[1]
    for s in range(n_scales):
        weight, size, square, used = 0.0, 0.0, 0.0, 0
        for j in range(n_axes):
            spectrum[s, j] = 0.0
        for i in range(len(members)):
            member = members[i]
            w = weights[member, s]
            if w > 0:
                weight, size, used = weight + w, size + ball_sizes[member, s], used + 1
                square += w * radii[min(member, len(radii) - 1), s] ** 2
                for j in range(n_axes):
                    spectrum[s, j] += w * values[member, s, j]
        sizes[s], squares[s] = size / max(used, 1), square / weight
        floor, scale = RESOLUTION * (size - used), 1 / weight
        for j in range(n_axes):
            spectrum[s, j] = max(spectrum[s, j], floor) * scale if used else 1.0
    return _largest(sizes)


@helper
def _describe(spectrum, sizes, squares, own_sizes, gaps, m, out):
    """Fill in all that follows from the dimension. Return the scale of the widest gap, or -1."""
    out[DIMENSION] = m
    first, peak, last = find_range(spectrum, gaps, m)
    if peak >= 0:
        out[FIRST], out[LAST] = first, last
        variance = _noise_variance(
            spectrum, sizes, squares, m, first, max(peak, min(last, first + 1))
        )
    else:
        first, last = 0, len(sizes) - 1
        variance = _noise_variance(spectrum, sizes, squares, m, first, last)
    out[NOISE] = math.sqrt(variance)
    best = _best_scale(spectrum, sizes, own_sizes, m, variance, first, last)
    if best >= 0:
        tangent = _mean(spectrum[best], 0, m)
        bend = _bend(spectrum[best], sizes[best], m, variance)
        out[BEST] = best
        # On a sphere of radius R the bend is λ²·m/(m + 4)/R².
        out[CURVATURE] = math.sqrt(bend * (m + 4) / m) / tangent
        out[GAMMA] = out[NOISE] / (out[CURVATURE] * squares[best])
        out[NOISE_LIMITED] = variance > bend if variance + bend > 0 else math.nan
    return peak


@inlined
def _mean(values, start, stop):
    total = 0.0
    for j in range(start, stop):
        total += values[j]
    return total / (stop - start)


@inlined
def _rim(values, m):
    """The precision that a ball adds to the noise, because its rim cuts off the far points."""
    total, tangent = _mean(values, 0, len(values)) * len(values), _mean(values, 0, m)
    return total / (total + 2 * tangent) / tangent


@inlined
def _floor(values, size, m):
    """Return the mean eigenvalue below the Marchenko–Pastur edge, and its degrees of freedom."""
    rest = _mean(values, m, len(values)) * (len(values) - m)
    while True:
        axes, samples = len(values) - m, size - 1 - m
        floor = rest * size / (axes * samples)
        if axes == 1 or samples < 3:
            return floor, axes * samples
        if values[m] * size <= floor * (math.sqrt(axes) + math.sqrt(samples)) ** 2:
            return floor, axes * samples
        rest, m = rest - values[m], m + 1


@helper
def _noise_variance(spectrum, sizes, squares, m, first, last):
    """Fit floor = σ² + c·r⁴ over the scales: the second term is curvature that leaks in."""
    total, x_sum, y_sum, xx_sum, xy_sum, unit = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for s in range(first, last + 1):
        if sizes[s] < POINTS_PER_DIRECTION * (m + 1):
            continue
        tangent = _mean(spectrum[s], 0, m)
        floor, freedom = _floor(spectrum[s], sizes[s], m)
        if floor < 4 * RESOLUTION * m * tangent:
            continue
        unit = unit or tangent
        # The centre, at the top of the bend, adds more than its share.
        x = (squares[s] / unit) ** 2 * (1 + m * (m + 4) / (4 * sizes[s]))
        y = floor / max(1 - floor * _rim(spectrum[s], m), 0.5) / unit
        w = 1 / (y**2 * (2 / freedom + MODEL_ERROR**2))
        total, x_sum, y_sum = total + w, x_sum + w * x, y_sum + w * y
        xx_sum, xy_sum = xx_sum + w * x * x, xy_sum + w * x * y
    if total == 0:
        return 0.0
    scatter = xx_sum * total - x_sum**2
    slope = (xy_sum * total - x_sum * y_sum) / scatter if scatter > 1e-3 * x_sum**2 else 0.0
    return max(y_sum - max(slope, 0.0) * x_sum, 0.0) / total * unit


@inlined
def _bend(values, size, m, variance):
    """The variance across the tangent space that noise does not account for."""
    noise = variance / (1 + variance * _rim(values, m))
    across = _mean(values, m, len(values)) * size / (size - 1 - m)
    bend = across - noise - 4 * RESOLUTION * m * _mean(values, 0, m)
    return max(bend, 0.0) * (len(values) - m)


@helper
def _best_scale(spectrum, sizes, own_sizes, m, variance, first, last):
    """Return the scale whose tangents should be the most accurate, or -1."""
    best, least = -1, math.inf
    for s in range(first, last + 1):
        if own_sizes[s] <= m or sizes[s] < POINTS_PER_DIRECTION * (m + 1):
            continue
        ratio = spectrum[s, m] / spectrum[s, m - 1]
        tilt = TILT * _bend(spectrum[s], sizes[s], m, variance) / spectrum[s, m - 1]
        error = ratio / ((own_sizes[s] - m) * (1 - ratio) ** 2) + tilt
        if error < least:
            best, least = s, error
    return best
