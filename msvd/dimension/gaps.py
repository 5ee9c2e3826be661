"""Find the gap that parts tangent eigenvalues from the rest. docs/method.md gives the reasons.

`spectrum` is (scale, component) and positive, and `sizes` holds the points behind each scale.
The gap after m components is ln(λ_m / λ_m+1), less what sampling alone would open there.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from msvd.kernels.jit import helper, inlined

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
def chance_gaps(widths: Any, size: float, m: int, standard: Any) -> tuple[float, float]:
    """Return the gap that sampling opens on average, and the one that `standard` asks on top."""
    least_gap, overlap, spread = standard
    width = widths[min(int(size + 0.5), len(widths) - 1), m]
    return MEAN_SAMPLING_GAP * width, least_gap + overlap / m + spread * width


@helper
def measure_gaps(spectrum: Any, sizes: Any, widths: Any, standard: Any, gaps: Any) -> None:
    """Fill gaps[scale, m], with 0 for one that falls short of `standard`."""
    _fill_gaps(spectrum, sizes, 1.0, widths, standard, gaps)
    # Two clusters make a line and three a plane, so there each cluster counts as one point.
    cluster = _cluster_size(spectrum, sizes, gaps)
    if cluster > 0:
        _fill_gaps(spectrum, sizes, cluster, widths, standard, gaps)


@inlined
def _fill_gaps(
    spectrum: Any, sizes: Any, cluster: float, widths: Any, standard: Any, gaps: Any
) -> None:
    for s in range(len(sizes)):
        for m in range(1, spectrum.shape[1]):
            sampling, least = chance_gaps(widths, sizes[s] / cluster, m, standard)
            ratio, needed = spectrum[s, m - 1] / spectrum[s, m], sampling + least
            gaps[s, m] = 0.0
            # The first test is a cheap bound that saves most of the logarithms.
            if ratio > 1 + needed * (1 + needed / 2):
                gap = math.log(ratio)
                gaps[s, m] = gap - sampling if gap > needed else 0.0


@inlined
def _is_real(spectrum: Any, gaps: Any, s: int, m: int) -> bool:
    """Whether a gap is open, follows m comparable eigenvalues, and is not the work of an edge."""
    if gaps[s, m] == 0 or spectrum[s, m - 1] * TANGENT_SPAN < spectrum[s, 0]:
        return False
    floor = spectrum[s, m + 1] if m + 1 < spectrum.shape[1] else 0.0
    return spectrum[s, m] - floor < EDGE_SHARE * (spectrum[s, m - 1] - floor)


@inlined
def _cluster_size(spectrum: Any, sizes: Any, gaps: Any) -> float:
    """The points of the last ball without a gap, if the next ones leap over empty space, or 0.

    On a connected shape, variance grows no faster than on a curve: as the square of the count.
    """
    solid, with_gap = -1, 0
    for s in range(len(sizes)):
        if sizes[s] < FEWEST_POINTS:
            continue
        if not (with_gap or _has_gap(spectrum, gaps, s)):
            solid = s
            continue
        with_gap += 1
        if solid < 0 or with_gap > 2:
            break
        chance = math.exp(GROWTH_SCATTER / math.sqrt(sizes[solid]))
        if spectrum[s, 0] > chance * spectrum[solid, 0] * (sizes[s] / sizes[solid]) ** 2:
            return sizes[solid]
    return 0.0


@inlined
def _has_gap(spectrum: Any, gaps: Any, s: int) -> bool:
    found = False
    for m in range(1, spectrum.shape[1]):
        found = found or _is_real(spectrum, gaps, s, m)
    return found


@helper
def find_dimension(spectrum: Any, sizes: Any, gaps: Any) -> int:
    """Return the lowest dimension with a fair gap near the finest scale that has any, or 0."""
    n_scales, n_axes = spectrum.shape
    finest, strongest = 0.0, 0.0
    # Row `n_scales` of `gaps` is spare: it collects each dimension's widest gap.
    widest = gaps[n_scales]
    for m in range(n_axes):
        widest[m] = 0.0
    for s in range(n_scales):
        for m in range(1, n_axes):
            if _is_real(spectrum, gaps, s, m):
                finest = finest or sizes[s]
                if sizes[s] <= max(1.5 * finest, AMPLE_POINTS_PER_DIRECTION * (m + 1)):
                    widest[m] = max(widest[m], min(gaps[s, m], CLEAR_GAP))
                    strongest = max(strongest, widest[m])
    for m in range(1, n_axes):
        if widest[m] > strongest / 2:
            return 2 if m == 1 and n_axes == 3 and _is_scan_line(spectrum, sizes, gaps) else m
    return 0


@inlined
def _is_scan_line(spectrum: Any, sizes: Any, gaps: Any) -> bool:
    """Whether a curve shows only among a few points, and gives way to a more lasting surface."""
    curve, surface = 0, 0
    for s in range(len(sizes)):
        if _is_real(spectrum, gaps, s, 1) and surface == 0:
            if sizes[s] > LONGEST_SCAN_LINE:
                return False
            curve += 1
        elif _is_real(spectrum, gaps, s, 2):
            surface += 1
    return surface > curve


@helper
def find_range(spectrum: Any, gaps: Any, m: int) -> tuple[int, int, int]:
    """Return the first, widest and last scale of the finest run of good gaps, or three of -1."""
    n_scales = len(spectrum)
    peak = 0
    while peak < n_scales and not _is_real(spectrum, gaps, peak, m):
        peak += 1
    if peak == n_scales:
        return -1, -1, -1
    for s in range(peak + 1, n_scales):
        if gaps[s, m] == 0:
            break
        if gaps[s, m] > gaps[peak, m]:
            peak = s
    good = min(CLEAR_GAP, 0.7 * gaps[peak, m])
    first, last = peak, peak
    while first > 0 and gaps[first - 1, m] >= good:
        first -= 1
    while last + 1 < n_scales and gaps[last + 1, m] >= good:
        last += 1
    return first, peak, last
