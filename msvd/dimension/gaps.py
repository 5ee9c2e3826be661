"""Find the gap that parts tangent eigenvalues from the rest. docs/method.md gives the reasons.

The gap after m components is ln(λ_m / λ_m+1), less what sampling alone would open.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from msvd.kernels.jit import inlined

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


class Standard(NamedTuple):
    """A gap after m components is open if it exceeds least + overlap/m + spread·(its scatter)."""

    least: float
    overlap: float
    spread: float
    worth: float  # how many independent balls such an average is worth, at least


# One ball may sit in a corner of a solid, which squeezes several directions. An average over
# scattered points evens that out. So does one over neighbours, but less in low dimensions, where
# their balls nearly coincide.
ONE_BALL = Standard(0.9, 0.0, 2.0, 1.0)
NEIGHBOURING_BALLS = Standard(0.25, 0.7, 0.5, 1.0)
SCATTERED_BALLS = Standard(0.35, 0.0, 0.5, 16.0)


class Gaps(NamedTuple):
    """The gaps of a profile, by scale and m."""

    width: Any  # 0 unless the gap is open
    tangent: Any  # whether it is open, and may follow a tangent space

    @classmethod
    def allocate(cls, n_scales: int, n_axes: int) -> Gaps:
        return cls(np.zeros((n_scales, n_axes)), np.zeros((n_scales, n_axes), bool))


class GoodRange(NamedTuple):
    """The scales that show a gap well, and the one where it is widest. All are -1 if none does."""

    first: int
    peak: int
    last: int


@cache
def sampling_scatter(n_axes: int) -> np.ndarray:
    """Tabulate how far ln λ strays at the low end of a white spectrum, by [points, m].

    This is the Tracy–Widom width for that many samples in m + 1 axes, and infinite where they are
    too few to judge a gap. Larger balls use the last row.
    """
    points, axes = np.ogrid[:2049, 1 : min(n_axes, 1025) + 1]
    enough = points >= np.maximum(FEWEST_POINTS, POINTS_PER_DIRECTION * axes)
    k, p = np.sqrt(np.where(enough, points, 4 * axes) - 1.5), np.sqrt(axes - 0.5)
    return np.where(enough, np.cbrt(1 / p - 1 / k) / (k - p), np.inf)


@inlined
def chance_gaps(scatters: Any, size: float, m: int, standard: Any) -> tuple[float, float]:
    """Return the gap that sampling opens on average, and the one that `standard` asks on top."""
    scatter = scatters[min(int(size + 0.5), len(scatters) - 1), min(m, scatters.shape[1] - 1)]
    asked = standard.least + standard.overlap / m + standard.spread * scatter
    return MEAN_SAMPLING_GAP * scatter, asked


@inlined
def measure_gaps(profile: Any, scatters: Any, standard: Any, gaps: Any) -> None:
    """Fill `gaps`."""
    spectrum, sizes, _ = profile
    n_scales, n_axes = spectrum.shape
    for s in range(n_scales):
        for m in range(1, n_axes):
            _measure(spectrum, s, m, sizes[s], scatters, standard, gaps)
    # Two clusters make a line and three a plane. So where the distance between clusters has opened
    # a gap, by raising the eigenvalue above it, each cluster counts as one point.
    cluster = _scale_of_clusters(profile, gaps)
    if cluster >= 0:
        for s in range(cluster + 1, n_scales):
            for m in range(1, n_axes):
                rise = spectrum[s, m - 1] / spectrum[cluster, m - 1]
                if gaps.width[s, m] and math.log(rise) > gaps.width[s, m] / 2:
                    _measure(spectrum, s, m, sizes[s] / sizes[cluster], scatters, standard, gaps)


@inlined
def _measure(
    spectrum: Any, s: int, m: int, size: float, scatters: Any, standard: Any, gaps: Any
) -> None:
    above, below = spectrum[s, m - 1], spectrum[s, m]
    sampling, asked = chance_gaps(scatters, size, m, standard)
    # Since ln x < x − 1, most logarithms can be saved.
    gap = math.log(above / below) - sampling if above > below * (1 + asked + sampling) else 0.0
    rest = spectrum[s, m + 1] if m + 1 < spectrum.shape[1] else 0.0
    comparable = above * TANGENT_SPAN >= spectrum[s, 0]
    beyond_an_edge = below - rest < EDGE_SHARE * (above - rest)
    gaps.width[s, m] = gap if gap > asked else 0.0
    gaps.tangent[s, m] = gap > asked and comparable and beyond_an_edge


@inlined
def _has_gap(gaps: Any, s: int) -> bool:
    found = False
    for m in range(1, gaps.tangent.shape[1]):
        found |= gaps.tangent[s, m]
    return found


@inlined
def _scale_of_clusters(profile: Any, gaps: Any) -> int:
    """The last scale without a gap, if the next two leap over empty space, or else -1.

    On a connected shape, variance grows no faster than on a curve: as the square of the count.
    """
    spectrum, sizes, _ = profile
    solid = -1
    for s in range(len(sizes)):
        if _has_gap(gaps, s):
            break
        if sizes[s] >= FEWEST_POINTS:
            solid = s
    if solid >= 0:
        for s in range(solid + 1, min(solid + 3, len(sizes))):
            leap = spectrum[s, 0] / spectrum[solid, 0] * (sizes[solid] / sizes[s]) ** 2
            if sizes[s] > 0 and math.log(leap) * math.sqrt(sizes[solid]) > GROWTH_SCATTER:
                return solid
    return -1


@inlined
def finest_gap(sizes: Any, gaps: Any, lowest: int) -> int:
    """Return the least m from `lowest` with a fair gap near the finest scale that has any, or 0."""
    n_scales, n_axes = gaps.width.shape
    finest = math.inf
    for s in range(n_scales):
        for m in range(lowest, n_axes):
            if gaps.tangent[s, m]:
                finest = min(finest, sizes[s])
    strongest = 0.0
    for m in range(lowest, n_axes):
        strongest = max(strongest, _early_width(sizes, gaps, m, finest))
    for m in range(lowest, n_axes):
        if _early_width(sizes, gaps, m, finest) > strongest / 2:
            return 2 if m == 1 and n_axes == 3 and _is_scan_line(sizes, gaps) else m
    return 0


@inlined
def _early_width(sizes: Any, gaps: Any, m: int, finest: float) -> float:
    """The widest gap after m components in balls not much larger than `finest` points."""
    widest, largest = 0.0, max(1.5 * finest, AMPLE_POINTS_PER_DIRECTION * (m + 1))
    for s in range(len(sizes)):
        if gaps.tangent[s, m] and sizes[s] <= largest:
            widest = max(widest, gaps.width[s, m])
    return min(widest, CLEAR_GAP)


@inlined
def _is_scan_line(sizes: Any, gaps: Any) -> bool:
    """Whether a curve shows only among a few points, and gives way to a more lasting surface."""
    curves, surfaces = 0, 0
    for s in range(len(sizes)):
        if gaps.tangent[s, 1] and not surfaces:
            if sizes[s] > LONGEST_SCAN_LINE:
                return False
            curves += 1
        elif gaps.tangent[s, 2]:
            surfaces += 1
    return surfaces > curves


@inlined
def good_range(gaps: Any, m: int) -> GoodRange:
    """Return the finest run of scales in which the gap after m components is near its widest."""
    width, n_scales = gaps.width, len(gaps.width)
    peak = -1
    for s in range(n_scales):
        if peak >= 0 and width[s, m] == 0:
            break
        if gaps.tangent[s, m] if peak < 0 else width[s, m] > width[peak, m]:
            peak = s
    first = last = peak
    if peak >= 0:
        good = min(0.7 * width[peak, m], CLEAR_GAP)
        while first > 0 and width[first - 1, m] >= good:
            first -= 1
        while last + 1 < n_scales and width[last + 1, m] >= good:
            last += 1
    return GoodRange(first, peak, last)


@inlined
def largest_size(sizes: Any) -> float:
    """The points in the largest usable ball."""
    largest = 0.0
    for size in sizes:
        largest = max(size, largest)
    return largest


@inlined
def finest_scale(sizes: Any) -> int:
    """The first scale whose balls can be read. There must be one."""
    s = 0
    while sizes[s] < FEWEST_POINTS:
        s += 1
    return s
