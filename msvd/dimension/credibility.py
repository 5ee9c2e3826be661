"""Test whether a gap marks a tangent space.

Clusters, a dominant axis, heavy tails and a decaying spectrum all open slight gaps as well.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from msvd.dimension.distances import (
    FAR_FEWER,
    MOST_NEIGHBOURS,
    from_distances,
    solid_reading,
)
from msvd.dimension.gaps import (
    AMPLE_POINTS_PER_DIRECTION,
    CLEAR_GAP,
    GoodRange,
    chance_gaps,
    finest_gap,
    good_range,
    largest_size,
)
from msvd.dimension.noise import (
    Noise,
    fit_noise,
    is_white,
)
from msvd.kernels.jit import inlined, variable

# To pass off the other directions as noise, a shape must extend well beyond it: (λ_m / λ_m+1)ᵐ
# must reach this. One common factor in ten axes reaches 2.3 at m = 1, and three clusters that
# overlap reach about 5 at m = 2.
LEAST_EXTENT, LEAST_SHEET_EXTENT = 3.5, 6.0
# A ball with more than this share of the cloud shows its outline, not its local shape.
LOCAL_SHARE = 1 / 4
# So wide a gap, a sevenfold drop, holds even if what lies behind it is not white noise.
SURE_GAP = 2.0
# A gap that clears its standard by less than this needs white noise behind it.
SLIGHT_MARGIN = 0.2
# Noise explains the distances if, without it, they read at most this many times m.
MOST_UNEXPLAINED = 1.25


class Finding(NamedTuple):
    """A dimension, with the scales that show it and the noise behind it."""

    m: int
    scales: GoodRange
    noise: Noise
    confidence: float


NO_GAP = Finding(0, GoodRange(-1, -1, -1), Noise(0.0, 0.0), 0.0)


@inlined
def believable_gap(
    profile: Any, gaps: Any, terms: Any, given: Any, standard: Any, table: Any
) -> Finding:
    """The finest gap for which the distances see no more dimensions, or only those of noise.

    `terms` are the `distance_terms`, or zeros. `margin` is by how much a gap exceeds all that is
    asked of it, and sets the confidence.
    """
    n_axes = profile.spectrum.shape[1]
    seen = from_distances(terms, 0.0, n_axes).value
    m = given.imposed or finest_gap(profile.sizes, gaps, variable(1))
    while 0 < m < n_axes:
        scales = good_range(gaps, m)
        if scales.peak < 0:
            break
        width, size = gaps.width[scales.peak, m], profile.sizes[scales.peak]
        noise = _noise(profile, m, scales, width, standard.worth, table)
        margin = width - chance_gaps(given.scatters, size, m, standard)[1]
        doubtful = seen > 0 and margin < SLIGHT_MARGIN and not is_white(profile, scales.first, m)
        if not seen < m + 0.5:  # the gap claims that the other dimensions are noise
            margin = min(margin, _extent_margin(profile, gaps, m, scales, given))
            rest = from_distances(terms, noise.variance, n_axes)
            doubtful |= rest.value - 2 * rest.error > MOST_UNEXPLAINED * m
            if seen > 0:
                doubtful |= _opens_over_a_void(profile, gaps, m, given.n_points)
                doubtful |= scales.last == 0  # noise hides a shape most in the smallest balls
        if doubtful:
            margin = min(margin, _lasting_width(gaps, m, scales.peak) - SURE_GAP)
        if margin > 0 or given.imposed:
            # Small balls cannot rule out a slighter gap at a lower dimension.
            ample = min(largest_size(profile.sizes) / (AMPLE_POINTS_PER_DIRECTION * m), 1.0)
            return Finding(m, scales, noise, ample * (1 - math.exp(-2 * max(margin, 0.0))))
        m = finest_gap(profile.sizes, gaps, m + 1)
    return NO_GAP


@inlined
def _extent_margin(profile: Any, gaps: Any, m: int, scales: Any, given: Any) -> float:
    """By how much the gap exceeds that of a shape which barely extends beyond its noise."""
    widest = 0.0
    for s in range(scales.first, scales.last + 1):
        excess = profile.sizes[s] / given.widest_local
        # Tangent variance grows as the count to the power 2/m.
        widest = max(widest, gaps.width[s, m] - (2 / m * math.log(excess) if excess > 1 else 0))
    usual = LEAST_SHEET_EXTENT if m == 2 else LEAST_EXTENT
    return widest - math.log(max(given.least_extent, usual)) / m


@inlined
def _opens_over_a_void(profile: Any, gaps: Any, m: int, n_points: float) -> bool:
    """Whether λ_m leaps before its gap opens, as when a ball reaches the next cluster.

    Along a tangent space, variance grows only as the count to the power 2/m.
    """
    spectrum, sizes, _ = profile
    for s in range(len(sizes) - 1):
        if gaps.tangent[s, m]:
            break
        if sizes[s] >= AMPLE_POINTS_PER_DIRECTION * m / 2 and sizes[s + 1] > 0:
            # Sampling lowers the least of m equal eigenvalues, and most in the smaller ball.
            sampling = (1 - math.sqrt((m - 1) / sizes[s])) / (1 - math.sqrt((m - 1) / sizes[s + 1]))
            rise = spectrum[s + 1, m - 1] / spectrum[s, m - 1] * sampling**2
            least = FAR_FEWER * solid_reading(m, n_points * MOST_NEIGHBOURS / sizes[s])
            if rise > (sizes[s + 1] / sizes[s]) ** (2 / least):
                return True
    return False


@inlined
def _lasting_width(gaps: Any, m: int, peak: int) -> float:
    """The widest gap, unless it is clear at one scale only, as among a few pairs of near copies."""
    before = gaps.width[peak - 1, m] if peak > 0 else 0.0
    after = gaps.width[peak + 1, m] if peak + 1 < len(gaps.width) else CLEAR_GAP
    return gaps.width[peak, m] if max(before, after) >= CLEAR_GAP else 0.0


@inlined
def _noise(profile: Any, m: int, scales: Any, width: float, worth: float, table: Any) -> Noise:
    # Past the widest gap, curvature swamps the noise. Where the noise is slight that happens in
    # balls of a few points, and it takes more scales to tell the two apart.
    fitted = max(scales.peak, min(scales.last, scales.first + (3 if width > SURE_GAP else 1)))
    noise = fit_noise(profile, m, scales.first, fitted, worth, table)
    # With several normals it may instead rise out of the floor, and leave that purer than before.
    if profile.spectrum.shape[1] > m + 1:
        coarsest = fit_noise(profile, m, scales.last, scales.last, worth, table)
        if coarsest.variance < noise.variance:
            return coarsest
    return noise
