"""Read dimension, noise, curvature and the best scale from the spectra around each centre."""

import math
from typing import Any

from msvd.dimension.gaps import (
    AMPLE_POINTS_PER_DIRECTION,
    FEWEST_POINTS,
    POINTS_PER_DIRECTION,
    chance_gaps,
    find_dimension,
    find_range,
    measure_gaps,
)
from msvd.dimension.noise import (
    RESOLUTION,
    bend,
    best_scale,
    curvature,
    noise_floor,
    noise_variance,
)
from msvd.kernels.jit import inlined, kernel

# The rows of the two arrays that `read_centres` fills. Positions are in the ladder of scales.
MEASURES = ("dimension", "confidence", "noise", "curvature", "gamma", "noise_limited")
DIMENSION, CONFIDENCE, NOISE, CURVATURE, GAMMA, NOISE_LIMITED = range(len(MEASURES))
POSITIONS = ("first", "best", "last")
FIRST, BEST, LAST = range(len(POSITIONS))

# A gap must exceed a + b/m + c sampling widths. One ball may sit in a corner of a solid, which
# squeezes several directions. An average over scattered points evens that out. So does one over
# neighbours, but less in low dimensions, where their balls nearly coincide.
SINGLE_STANDARD = (0.9, 0.0, 2.0)
NEIGHBOURS_STANDARD = (0.25, 0.7, 0.5)
SCATTERED_STANDARD = (0.35, 0.0, 0.5)
FEWEST_POOLED = 8


@kernel
def weigh_balls(balls: Any, counts: Any, by_count: bool, start: int, stop: int) -> None:
    """Fill each ball's number of distinct points and its weight in averages; 0 if it is of no use.

    `radii` has a row for each point if the scales go `by_count`, and else a single row.
    """
    values, sizes, weights, copies, radii = balls
    for i in range(start, stop):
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
def read_centres(
    balls: Any, centres: Any, widths: Any, scratch: Any, out: Any, start: int, stop: int
) -> None:
    """Fill a column of `out` for each centre. The last average is left in `scratch`."""
    pools, own_sizes, imposed, pooled_standard = centres
    spectrum, extents, gaps = scratch
    sizes, copies, n_axes = extents[0], balls[3], spectrum.shape[1]
    for i in range(start, stop):
        measures, positions = out[0][:, i], out[1][:, i]
        for j in range(len(MEASURES)):
            measures[j] = 0.0 if j == CONFIDENCE else math.nan
        positions[FIRST] = positions[BEST] = positions[LAST] = -1
        _average(balls, pools[i], spectrum, extents)
        if _largest(sizes) < FEWEST_POINTS or _largest(own_sizes[i]) == 0:
            continue
        pooled = pools.shape[1] >= FEWEST_POOLED * copies[pools[i, 0]]
        standard = pooled_standard if pooled else SINGLE_STANDARD
        measure_gaps(spectrum, sizes, widths, standard, gaps)
        m = imposed[i] or find_dimension(spectrum, sizes, gaps)
        if 0 < m < n_axes:
            measures[DIMENSION] = m
            positions[FIRST], peak, positions[LAST] = find_range(spectrum, gaps, m)
            _describe(spectrum, extents, own_sizes[i], m, peak, measures, positions)
            if peak >= 0:
                margin = gaps[peak, m] - chance_gaps(widths, sizes[peak], m, standard)[1]
                # Small balls cannot rule out a slighter gap at a lower dimension.
                ample = min(_largest(sizes) / (AMPLE_POINTS_PER_DIRECTION * m), 1.0)
                measures[CONFIDENCE] = ample * (1 - math.exp(-2 * margin))
        elif m == n_axes or _largest(sizes) >= POINTS_PER_DIRECTION * n_axes:
            measures[DIMENSION], positions[BEST] = n_axes, len(sizes) - 1


@inlined
def _largest(sizes: Any) -> float:
    largest = 0.0
    for s in range(len(sizes)):
        largest = max(largest, sizes[s])
    return largest


@inlined
def _average(balls: Any, members: Any, spectrum: Any, extents: Any) -> None:
    """Average the members' spectra, each relative to its total, and their sizes and r²."""
    values, ball_sizes, weights, _, radii = balls
    n_scales, n_axes = spectrum.shape
    sizes, squares = extents[0], extents[1]
    for s in range(n_scales):
        if len(members) == 1 and weights[members[0], s] > 0:  # the same, with less arithmetic
            member = members[0]
            sizes[s], squares[s] = ball_sizes[member, s], radii[min(member, len(radii) - 1), s] ** 2
            floor = RESOLUTION * (sizes[s] - 1) / weights[member, s]
            for j in range(n_axes):
                spectrum[s, j] = max(values[member, s, j], floor)
            continue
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


@inlined
def _describe(
    spectrum: Any, extents: Any, own_sizes: Any, m: int, peak: int, measures: Any, positions: Any
) -> None:
    """Fill in noise, curvature and the best scale: from the good range, or else from all scales."""
    sizes, squares = extents[0], extents[1]
    first, last = (positions[FIRST], positions[LAST]) if peak >= 0 else (0, len(sizes) - 1)
    # Past the widest gap, curvature swamps the noise.
    fitted = max(peak, min(last, first + 1)) if peak >= 0 else last
    variance = noise_variance(spectrum, sizes, squares, m, first, fitted)
    # But it may also rise out of the floor, and leave that purer than before.
    variance = min(variance, noise_variance(spectrum, sizes, squares, m, last, last))
    positions[BEST] = best = best_scale(spectrum, sizes, own_sizes, m, variance, first, last)
    # Without a good range, only a broad, flat floor vouches for the noise.
    broad = max(2, (spectrum.shape[1] - m) / 2)
    if peak >= 0 or (best >= 0 and noise_floor(spectrum[last], sizes[last], m)[1] >= broad):
        measures[NOISE] = math.sqrt(variance)
    if best >= 0:
        bent = bend(spectrum[best], sizes[best], m, variance)
        measures[CURVATURE] = curvature(spectrum[best], sizes[best], m, bent)
        measures[GAMMA] = measures[NOISE] / (measures[CURVATURE] * squares[best])
        if not math.isnan(measures[GAMMA]):
            measures[NOISE_LIMITED] = variance > bent
