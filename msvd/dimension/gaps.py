"""Find the gap that parts tangent eigenvalues from the rest. docs/method.md gives the reasons.

Eight centres are read at a time, so dimensions and positions in the ladder are vectors too.
`spectrum` is (scale, component, 8) and positive, and the strip `sizes` holds the points behind
each scale. The gap after m components is ln(λ_m / λ_m+1), less what sampling alone would open.
`gaps` is (2, scale, m, 8): those that are OPEN, and those of them that are REAL. Others are 0.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from msvd.kernels.balls import clear
from msvd.kernels.jit import helper, inlined
from msvd.kernels.lanes import (
    binade,
    bits,
    exponent,
    floor,
    from_bits,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)
from msvd.kernels.strips import at, look_up, pick

OPEN, REAL = range(2)
FEWEST_POINTS = 8
POINTS_PER_DIRECTION = 2
# A slight gap may need this many points for each direction before it shows.
AMPLE_POINTS_PER_DIRECTION = 16
# Gaps wider than this are equally good.
CLEAR_GAP = 1.0
# An edge cuts the variance across it to about this share: that of a half-normal distribution.
EDGE_SHARE = 1 - 2 / math.pi
# The mean last gap of white noise, in Tracy–Widom widths.
MEAN_SAMPLING_GAP = 2.2
# A ball is round, so its tangent eigenvalues lie within this factor of each other.
TANGENT_SPAN = 100
LONGEST_SCAN_LINE = 50
# On a curve, ln λ₁ of the k nearest points strays by 2/√k. Chance is granted three times that.
GROWTH_SCATTER = 6


@cache
def sampling_widths(n_axes: int) -> np.ndarray:
    """Tabulate how far ln λ strays at the low end of a white spectrum, by [points, dimension].

    This is the Tracy–Widom width for that many samples in dimension + 1 axes, and infinite where
    they are too few to judge a gap. Larger balls use the last row.
    """
    points, axes = np.ogrid[:2049, 1 : n_axes + 1]
    enough = points >= np.maximum(FEWEST_POINTS, POINTS_PER_DIRECTION * axes)
    k, p = np.sqrt(np.where(enough, points, 4 * axes) - 1.5), np.sqrt(axes - 0.5)
    return np.where(enough, np.cbrt(1 / p - 1 / k) / (k - p), np.inf)


@inlined
def chance_gaps(widths: Any, size: Any, m: Any, standard: Any) -> tuple[Any, Any]:
    """Return the gap that sampling opens on average, and the one that `standard` asks on top."""
    least_gap, overlap, spread = standard[0], standard[1], standard[2]
    row = minimum(floor(size + 0.5), len(widths) - 1)
    width = look_up(at(widths, 0), row * widths.shape[1] + m)
    return MEAN_SAMPLING_GAP * width, least_gap + overlap / m + spread * width


@inlined
def _log(ratio: Any) -> Any:
    """The logarithm of a number above 1, as 2·artanh. LLVM would take it lane by lane."""
    ratio = minimum(ratio, 1e300)
    power = binade(ratio * math.sqrt(2))
    z, series = (ratio - power) / (ratio + power), splat(0)
    for odd in range(19, 0, -2):
        series = series * (z * z) + 2 / odd
    return exponent(power) * math.log(2) + z * series


@inlined
def measure_gaps(spectrum: Any, sizes: Any, widths: Any, standard: Any, gaps: Any) -> None:
    """Fill `gaps`. One that falls short of `standard` is not open."""
    _fill_gaps(spectrum, sizes, splat(1), widths, standard, gaps)
    # Two clusters make a line and three a plane, so there each cluster counts as one point.
    cluster = _cluster_size(spectrum, sizes, gaps[REAL])
    if bits(cluster > 1):
        _fill_gaps(spectrum, sizes, cluster, widths, standard, gaps)


@helper
def _fill_gaps(
    spectrum: Any, sizes: Any, cluster: Any, widths: Any, standard: Any, gaps: Any
) -> None:
    n_scales, n_axes, _ = spectrum.shape
    for s in range(n_scales):
        values, size = at(spectrum, s), sizes[s] / cluster
        for m in range(1, n_axes):
            sampling, least = chance_gaps(widths, size, splat(m), standard)
            ratio, gap = values[m - 1] / values[m], splat(0)
            # A cheap bound saves most of the logarithms.
            wide = ratio > 1 + sampling + least
            if bits(wide):
                gap = _log(ratio) - sampling
                gap = where(wide & (gap > least), gap, 0)
            at(gaps[OPEN], s)[m] = gap
            at(gaps[REAL], s)[m] = where(_may_be_real(values, m, n_axes), gap, 0)


@inlined
def _may_be_real(values: Any, m: int, n_axes: int) -> Any:
    """Whether a gap follows m comparable eigenvalues, and is not the work of an edge."""
    below = values[m + 1] if m + 1 < n_axes else splat(0)
    comparable = values[m - 1] * TANGENT_SPAN >= values[0]
    return comparable & (values[m] - below < EDGE_SHARE * (values[m - 1] - below))


@inlined
def _cluster_size(spectrum: Any, sizes: Any, real: Any) -> Any:
    """The points of the last ball without a gap, if the next two leap over empty space, or 1.

    On a connected shape, variance grows no faster than on a curve: as the square of the count.
    """
    cluster, solid_size, solid_variance, since_gap = splat(1), splat(0), splat(0), splat(0)
    for s in range(len(spectrum)):
        variance, counted, gapped = at(spectrum, s)[0], sizes[s] >= FEWEST_POINTS, since_gap > 0
        for m in range(1, spectrum.shape[1]):
            gapped = gapped | (at(real, s)[m] > 0)
        solid_size = where(counted & ~gapped, sizes[s], solid_size)
        solid_variance = where(counted & ~gapped, variance, solid_variance)
        since_gap += where(counted & gapped, 1, 0)
        next_two = counted & gapped & (since_gap <= 2) & (solid_size > 0)
        if bits(next_two):
            growth = sizes[s] / solid_size
            leap = maximum(variance / (solid_variance * growth * growth), 1)
            leaps = next_two & (_log(leap) * sqrt(solid_size) > GROWTH_SCATTER)
            cluster = where(leaps, solid_size, cluster)
    return cluster


@inlined
def find_dimension(sizes: Any, real: Any, widest: Any) -> Any:
    """Return the lowest dimension with a fair gap near the finest scale that has any, or 0."""
    n_scales, n_axes, _ = real.shape
    finest, strongest, found = splat(0), splat(0), splat(0)
    clear(widest, n_axes)
    for s in range(n_scales):
        for m in range(1, n_axes):
            gap = minimum(at(real, s)[m], CLEAR_GAP)
            finest = where((finest == 0) & (gap > 0), sizes[s], finest)
            near = sizes[s] <= maximum(1.5 * finest, AMPLE_POINTS_PER_DIRECTION * (m + 1))
            widest[m] = maximum(where(near, gap, 0), widest[m])
            strongest = maximum(strongest, widest[m])
    for m in range(n_axes - 1, 0, -1):
        found = where(widest[m] > strongest / 2, m, found)
    return where((found == 1) & _is_scan_line(sizes, real), 2, found) if n_axes == 3 else found


@inlined
def _is_scan_line(sizes: Any, real: Any) -> Any:
    """Whether a curve shows only among a few points, and gives way to a more lasting surface."""
    curves, surfaces, too_long = splat(0), splat(0), from_bits(0)
    for s in range(len(real)):
        curve = (at(real, s)[1] > 0) & (surfaces == 0)
        too_long = too_long | (curve & (sizes[s] > LONGEST_SCAN_LINE))
        curves += where(curve, 1, 0)
        surfaces += where(~curve & (at(real, s)[2] > 0), 1, 0)
    return ~too_long & (surfaces > curves)


@inlined
def find_range(gaps: Any, m: Any, own: Any) -> tuple[Any, Any, Any, Any]:
    """Return the first, widest and last scale of the finest run of good gaps, and its widest gap.

    Without such a run, the scales are -1. `own` is a spare strip with a vector for each scale.
    """
    n_scales = gaps.shape[1]
    peak, widest, running = splat(-1), splat(0), from_bits(0)
    for s in range(n_scales):
        own[s] = pick(at(gaps[OPEN], s), m)
        running = running & (own[s] > 0)
        if bits(peak < 0):
            running = running | ((peak < 0) & (pick(at(gaps[REAL], s), m) > 0))
        wider = running & (own[s] > widest)
        peak, widest = where(wider, s, peak), where(wider, own[s], widest)
    first, last, good = peak, peak, minimum(0.7 * widest, CLEAR_GAP)
    for up in range(1, n_scales):
        down = n_scales - 1 - up
        first = where((first == down + 1) & (own[down] >= good), down, first)
        last = where((last == up - 1) & (own[up] >= good), up, last)
    return first, peak, last, widest
