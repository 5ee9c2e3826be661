"""Read dimension, noise, curvature and the best scale from the spectra around each centre."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from msvd.dimension.averages import average
from msvd.dimension.gaps import (
    AMPLE_POINTS_PER_DIRECTION,
    FEWEST_POINTS,
    POINTS_PER_DIRECTION,
    REAL,
    chance_gaps,
    find_dimension,
    find_range,
    measure_gaps,
)
from msvd.dimension.noise import bend, best_scale, curvature, noise_floor, noise_variance
from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import LANES, bits, exp, maximum, minimum, splat, sqrt, where
from msvd.kernels.parallel import empty_vectors
from msvd.kernels.strips import at, pick, registers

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


class Scratch(NamedTuple):
    """The memory in which eight centres are read, one in each lane."""

    spectrum: Any  # (scales, D, 8): the average over each centre's pool
    ladder: Any  # (4, scales, 8): its points and r², the centre's own points, and its gap
    gaps: Any
    spare: Any  # (D, 8)

    @classmethod
    def allocate(cls, n_scales: int, n_axes: int) -> Scratch:
        shapes = (n_scales, n_axes), (4, n_scales), (2, n_scales, n_axes), (n_axes,)
        return cls(*(empty_vectors(*shape) for shape in shapes))


_SIZES, _SQUARES, _OWN_SIZES, _OWN_GAPS = range(4)


@kernel
def read_centres(
    balls: Any, centres: Any, widths: Any, scratch: Any, out: Any, start: int, stop: int
) -> None:
    """Fill a column of `out` for each centre. The last averages are left in `scratch`."""
    pools, own_sizes, imposed, pooled_standard = centres
    spectrum, ladder, _, spare = scratch
    sizes, squares, copies = at(ladder, _SIZES), at(ladder, _SQUARES), balls[3]
    measures, positions, standard = registers(), registers(), registers()
    for first in range(start, stop, LANES):
        for lane in range(LANES):
            i = min(first + lane, stop - 1)
            members = pools[i, : pools.shape[1] if first + lane < stop else 0]
            average(balls, members, spectrum, sizes, squares, at(spare, 0), lane)
            for s in range(len(spectrum)):
                ladder[_OWN_SIZES, s, lane] = own_sizes[i, s]
            pooled = pools.shape[1] >= FEWEST_POOLED * copies[pools[i, 0]]
            for j in range(len(SINGLE_STANDARD)):
                standard[j, lane] = pooled_standard[j] if pooled else SINGLE_STANDARD[j]
            measures[DIMENSION, lane] = imposed[i]
        _read(scratch, widths, standard, measures, positions)
        for lane in range(min(LANES, stop - first)):
            for j in range(len(MEASURES)):
                out[0][j, first + lane] = measures[j, lane]
            for j in range(len(POSITIONS)):
                out[1][j, first + lane] = positions[j, lane]


@inlined
def _largest(sizes: Any, n_scales: int) -> Any:
    largest = splat(0)
    for s in range(n_scales):
        largest = maximum(sizes[s], largest)
    return largest


@inlined
def _read(scratch: Any, widths: Any, standard: Any, measures: Any, positions: Any) -> None:
    """Fill the two strips. A dimension that `measures` holds already is imposed."""
    spectrum, ladder, gaps, spare = scratch
    (n_scales, n_axes, _), sizes = spectrum.shape, at(ladder, _SIZES)
    largest = _largest(sizes, n_scales)
    readable = (largest >= FEWEST_POINTS) & (_largest(at(ladder, _OWN_SIZES), n_scales) > 0)
    measure_gaps(spectrum, sizes, widths, standard, gaps)
    m = measures[DIMENSION]
    m = where(m > 0, m, find_dimension(sizes, gaps[REAL], at(spare, 0)))
    thin = readable & (m > 0) & (m < n_axes)
    full = readable & ((m == n_axes) | (largest >= POINTS_PER_DIRECTION * n_axes))
    if bits(thin):
        # The other lanes are read as curves, and their readings are dropped.
        _describe(scratch, widths, standard, where(thin, m, 1), measures, positions)
    for j in range(len(MEASURES)):
        measures[j] = where(thin, measures[j], 0.0 if j == CONFIDENCE else math.nan)
    for j in range(len(POSITIONS)):
        positions[j] = where(thin, positions[j], -1)
    measures[DIMENSION] = where(thin, m, where(full, n_axes, math.nan))
    positions[BEST] = where(full & ~thin, n_scales - 1, positions[BEST])


@inlined
def _spectrum_at(spectrum: Any, position: Any, out: Any) -> Any:
    for j in range(len(out)):
        at(out, j)[0] = pick(at(spectrum, 0), position * len(out) + j)
    return out


@inlined
def _describe(
    scratch: Any, widths: Any, standard: Any, m: Any, measures: Any, positions: Any
) -> None:
    """Fill in all but the dimension: from the good range, or else from all scales."""
    spectrum, ladder, gaps, spare = scratch
    n_scales, n_axes, _ = spectrum.shape
    sizes, squares, own_sizes = at(ladder, _SIZES), at(ladder, _SQUARES), at(ladder, _OWN_SIZES)
    positions[FIRST], peak, positions[LAST], widest = find_range(gaps, m, at(ladder, _OWN_GAPS))
    ranged, peak = peak >= 0, maximum(peak, 0)
    margin = widest - chance_gaps(widths, pick(sizes, peak), m, standard)[1]
    # Small balls cannot rule out a slighter gap at a lower dimension.
    ample = minimum(_largest(sizes, n_scales) / (AMPLE_POINTS_PER_DIRECTION * m), 1)
    measures[CONFIDENCE] = where(ranged, ample * (1 - exp(-2 * margin)), 0)

    first, last = where(ranged, positions[FIRST], 0), where(ranged, positions[LAST], n_scales - 1)
    # Past the widest gap, curvature swamps the noise.
    fitted = where(ranged, maximum(peak, minimum(last, first + 1)), last)
    variance = noise_variance(spectrum, sizes, squares, m, first, fitted)
    # But it may also rise out of the floor, and leave that purer than before.
    variance = minimum(noise_variance(spectrum, sizes, squares, m, last, last), variance)
    positions[BEST] = best_scale(spectrum, sizes, own_sizes, m, variance, first, last)
    found, best = positions[BEST] >= 0, maximum(positions[BEST], 0)
    # Without a good range, only a broad, flat floor vouches for the noise.
    flat_axes = noise_floor(spectrum[n_scales - 1], sizes[n_scales - 1], m)[1]
    vouched = ranged | (found & (flat_axes >= maximum((n_axes - m) / 2, 2)))
    measures[NOISE] = where(vouched, sqrt(variance), math.nan)

    values, size = _spectrum_at(spectrum, best, spare), pick(sizes, best)
    bent = bend(values, size, m, variance)
    measures[CURVATURE] = where(found, curvature(values, size, m, bent), math.nan)
    measures[GAMMA] = measures[NOISE] / (measures[CURVATURE] * pick(squares, best))
    measures[NOISE_LIMITED] = where(measures[GAMMA] >= 0, where(variance > bent, 1, 0), math.nan)
