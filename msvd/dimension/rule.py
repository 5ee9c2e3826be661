"""The rule: from spectra and distances to a dimension. Points and whole clouds share it.

1. Take the finest gap in the spectra that stands up to the distances.
2. If the distances show far fewer dimensions than that gap, or than D without one, take those.
3. With neither, the data fill their space.

docs/method.md gives the reasons.
"""

from __future__ import annotations

import math
from math import nan
from typing import Any, NamedTuple

from msvd.dimension.averages import average
from msvd.dimension.distances import (
    MISFIT,
    MOST_NEIGHBOURS,
    from_counts,
    from_distances,
    from_spread,
    solid_reading,
    with_edges,
)
from msvd.dimension.fractions import Estimate, blend, chance_of, nearer
from msvd.dimension.gaps import (
    AMPLE_POINTS_PER_DIRECTION,
    FEWEST_POINTS,
    ONE_BALL,
    GoodRange,
    chance_gaps,
    finest_gap,
    good_range,
    measure_gaps,
)
from msvd.dimension.noise import (
    Noise,
    bend,
    best_scale,
    curvature,
    fit_noise,
    is_white,
    noise_floor,
)
from msvd.kernels.jit import helper, inlined, kernel, variable

EVIDENCE = ("none", "gap", "distances", "full")
NONE, GAP, DISTANCES, FULL = range(len(EVIDENCE))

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
# The confidence of a fourfold drop.
CLEAR_CONFIDENCE = 0.87
# Distances overrule the spectra if they read less than this share of what a solid would.
FAR_FEWER = 0.85
# Fewer distinct balls than this are no safer than one.
FEWEST_POOLED = 8


class Reading(NamedTuple):
    """The answer at one centre. Unknown values are NaN, and unknown positions in the ladder -1."""

    evidence: float
    dimension: float
    fractional_dimension: float
    dimension_error: float
    confidence: float
    noise: float
    curvature: float
    gamma: float
    noise_limited: float
    first: float
    best: float
    last: float


class Centres(NamedTuple):
    """What is known of each centre besides the spectra."""

    pools: Any  # (centre, member): the rows of the spectra to average
    own_sizes: Any  # (centre, scale): the points in its own balls
    terms: Any  # (centre, 3): the pool's `distance_terms`; no rows if there are none
    copies: Any  # how often each row of the spectra occurs in the cloud


class Conditions(NamedTuple):
    """What all centres are read under."""

    n_points: float
    standard: Any  # for pools
    scatters: Any
    least_extent: float
    imposed: int  # a dimension that is known already, or 0


class _Gap(NamedTuple):
    m: int  # 0 if there is none
    scales: GoodRange
    noise: Noise
    confidence: float


_NO_GAP = _Gap(0, GoodRange(-1, -1, -1), Noise(0.0, 0.0), 0.0)
_UNKNOWN = Reading(float(NONE), nan, nan, nan, 0.0, nan, nan, nan, nan, -1.0, -1.0, -1.0)


@kernel
def read_centres(
    balls: Any, centres: Any, given: Any, scratch: Any, out: Any, start: int, stop: int
) -> None:
    """Fill a column of `out` with each centre's `Reading`. `scratch` keeps the last one's work."""
    profile, gaps, table = scratch
    for i in range(start, stop):
        average(balls, centres.pools[i], profile)
        pooled = centres.pools.shape[1] >= FEWEST_POOLED * centres.copies[centres.pools[i, 0]]
        standard = given.standard if pooled else ONE_BALL
        measure_gaps(profile, given.scatters, standard, gaps)
        terms = (0.0, 0.0, 0.0)
        if len(centres.terms):
            terms = (centres.terms[i, 0], centres.terms[i, 1], centres.terms[i, 2])
        gap = _believable_gap(profile, gaps, terms, given, standard, table)
        reading = _decide(profile, gap, terms, given, centres.own_sizes[i])
        for j in range(len(reading)):
            out[j, i] = reading[j]


@inlined
def _decide(profile: Any, gap: Any, terms: Any, given: Any, own_sizes: Any) -> Reading:
    """Choose between the gap, the distances and the full space."""
    n_axes, largest = profile.spectrum.shape[1], _largest(profile.sizes)
    if largest < FEWEST_POINTS or _largest(own_sizes) == 0:
        return _UNKNOWN
    # If the gap turns out to be the wrong one, only a floor of several axes is sure to be noise.
    white = gap.m > 0 and n_axes > gap.m + 1 and noise_floor(profile, gap.scales.peak, gap.m)[1] > 1
    near = _growth(profile, terms, gap.noise.variance if white else 0.0)
    solid = solid_reading(gap.m or n_axes, given.n_points)
    # A curve cannot hide behind a later gap, so there the distances see scan lines.
    plausible = n_axes > 1 and near.value > (1.5 if gap.m else 0.5)
    far_fewer = plausible and near.value + near.error < FAR_FEWER * solid
    if far_fewer and not gap.m and near.value > 4:
        # In many dimensions, distances read low in small solid clusters too. Their balls are round.
        far_fewer = from_spread(profile, _finest(profile.sizes)) < FAR_FEWER * n_axes
    if given.imposed:
        far_fewer = not gap.m and given.imposed < n_axes

    if gap.m and (not far_fewer or _is_curved(profile, gap)):
        growth = nearer(gap.m, near, from_counts(profile, gap.scales.first))
        fraction = _fraction_at_gap(profile, gap, growth, given.n_points)
        return _describe(profile, own_sizes, variable(GAP), fraction, gap)

    if far_fewer:
        # A shape that bends enough to hide its gap reads high: its chords are shorter than arcs.
        value = min(near.value * (1 - MISFIT) if gap.m else near.value, n_axes - 1.0)
        fraction = Estimate(value, with_edges(near, value, given.n_points))
        m = given.imposed or int(value + 0.5)
        noise = gap.noise if white else Noise(nan, nan)
        # Distances cannot tell dimensions from noise, so they are never more than half sure.
        found = _Gap(m, _NO_GAP.scales, noise, chance_of(m, fraction) / 2)
        return _describe(profile, own_sizes, variable(DISTANCES), fraction, found)

    if largest > n_axes or given.imposed:
        return _full(profile, near, given.n_points)
    return _UNKNOWN


@inlined
def _growth(profile: Any, terms: Any, variance: float) -> Estimate:
    """The dimension that the distances show, without noise of this variance."""
    n_axes = profile.spectrum.shape[1]
    seen = from_distances(terms, 0.0, n_axes)
    if not seen.value > 0:
        return seen
    # Scan lines, and groups of near copies, hide dimensions from the nearest points.
    wider = from_counts(profile, _finest(profile.sizes))
    return wider if wider.value > 1.5 * seen.value else from_distances(terms, variance, n_axes)


@inlined
def _believable_gap(
    profile: Any, gaps: Any, terms: Any, given: Any, standard: Any, table: Any
) -> _Gap:
    """The finest gap for which the distances see no more dimensions, or only those of noise.

    Clusters, a dominant axis, heavy tails and a decaying spectrum all open slight gaps as well.
    """
    n_axes = profile.spectrum.shape[1]
    seen = from_distances(terms, 0.0, n_axes).value
    m = given.imposed or finest_gap(profile.sizes, gaps, variable(1))
    while 0 < m < n_axes:
        scales = good_range(gaps, m)
        if scales.peak < 0:
            break
        width, size = gaps.width[scales.peak, m], profile.sizes[scales.peak]
        noise = _noise(profile, m, scales, standard.worth, table)
        margin = width - chance_gaps(given.scatters, size, m, standard)[1]
        doubtful = seen > 0 and margin < SLIGHT_MARGIN and not is_white(profile, scales.first, m)
        if not seen < m + 0.5:  # the gap claims that the other dimensions are noise
            margin = min(margin, _extent_margin(profile, gaps, m, scales, given))
            rest = from_distances(terms, noise.variance, n_axes)
            doubtful |= rest.value - 2 * rest.error > MOST_UNEXPLAINED * m
            doubtful |= seen > 0 and _opens_over_a_void(profile, gaps, m, given.n_points)
        if doubtful:
            margin = min(margin, _lasting_width(gaps, m, scales.peak) - SURE_GAP)
        if margin > 0 or given.imposed:
            # Small balls cannot rule out a slighter gap at a lower dimension.
            ample = min(_largest(profile.sizes) / (AMPLE_POINTS_PER_DIRECTION * m), 1.0)
            return _Gap(m, scales, noise, ample * (1 - math.exp(-2 * max(margin, 0.0))))
        m = finest_gap(profile.sizes, gaps, m + 1)
    return _NO_GAP


@inlined
def _lasting_width(gaps: Any, m: int, peak: int) -> float:
    """The widest gap, unless it shows at one scale only, as among a few pairs of near copies."""
    fleeting = peak + 1 < len(gaps.width) and gaps.width[peak + 1, m] == 0
    return 0.0 if fleeting and (peak == 0 or gaps.width[peak - 1, m] == 0) else gaps.width[peak, m]


@inlined
def _extent_margin(profile: Any, gaps: Any, m: int, scales: Any, given: Any) -> float:
    """By how much the gap exceeds that of a shape which barely extends beyond its noise."""
    widest = 0.0
    for s in range(scales.first, scales.last + 1):
        excess = profile.sizes[s] / (LOCAL_SHARE * given.n_points)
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
def _noise(profile: Any, m: int, scales: Any, worth: float, table: Any) -> Noise:
    # Past the widest gap, curvature swamps the noise.
    fitted = max(scales.peak, min(scales.last, scales.first + 1))
    noise = fit_noise(profile, m, scales.first, fitted, worth, table)
    # With several normals it may instead rise out of the floor, and leave that purer than before.
    if profile.spectrum.shape[1] > m + 1:
        coarsest = fit_noise(profile, m, scales.last, scales.last, worth, table)
        if coarsest.variance < noise.variance:
            return coarsest
    return noise


@inlined
def _is_curved(profile: Any, gap: Any) -> bool:
    """Whether a clear gap has curvature behind it. The flat space that holds a shape has none."""
    bent = bend(profile, gap.scales.peak, gap.m, gap.noise.variance)
    normals = profile.spectrum.shape[1] - gap.m
    return gap.confidence > CLEAR_CONFIDENCE and bent > gap.noise.variance * max(1, normals / 10)


@inlined
def _fraction_at_gap(profile: Any, gap: Any, growth: Any, n_points: float) -> Estimate:
    # Noise speeds growth up by about m times its share of r².
    noise = gap.noise.variance * (profile.spectrum.shape[1] - gap.m)
    blur = gap.m * noise / profile.squares[gap.scales.first]
    error = math.sqrt(with_edges(growth, gap.m, n_points) ** 2 + blur**2)
    return blend(gap.m, gap.confidence, Estimate(growth.value, error))


@inlined
def _full(profile: Any, near: Any, n_points: float) -> Reading:
    """The reading of data that fill their space. Without distances, nothing vouches for it."""
    n_scales, n_axes = profile.spectrum.shape
    growth = near if near.value > 0 else from_counts(profile, _finest(profile.sizes))
    if not growth.value > 0:
        growth = Estimate(float(n_axes), 0.5)
    value = min(growth.value * n_axes / solid_reading(n_axes, n_points), n_axes)
    error = with_edges(growth, n_axes, n_points)
    confidence = chance_of(n_axes, Estimate(value, error)) if near.value > 0 else 0.0
    return Reading(
        float(FULL), float(n_axes), max(value, n_axes - 0.49), error, confidence,
        nan, nan, nan, nan,
        -1.0, n_scales - 1.0, -1.0,
    )  # fmt: skip


@helper
def _describe(profile: Any, own_sizes: Any, evidence: int, fraction: Any, found: Any) -> Reading:
    """Add noise, curvature and the best scale: from the good range, or else from all scales."""
    m, scales, noise, confidence = found
    first, last = (scales.first, scales.last) if scales.first >= 0 else (0, len(own_sizes) - 1)
    known = noise.variance >= 0
    best = best_scale(profile, own_sizes, m, noise.variance if known else 0.0, first, last)
    bending = gamma = noise_limited = nan
    if known and best >= 0:
        bending = curvature(profile, m, noise, first, last)
        gamma = math.sqrt(noise.variance) / (bending * profile.squares[best])
        noise_limited = 1.0 if noise.variance > bend(profile, best, m, noise.variance) else 0.0
    return Reading(
        float(evidence), float(m), fraction.value, fraction.error, confidence,
        math.sqrt(noise.variance), bending, gamma, noise_limited,
        float(scales.first), float(best), float(scales.last),
    )  # fmt: skip


@inlined
def _largest(sizes: Any) -> float:
    largest = 0.0
    for size in sizes:
        largest = max(size, largest)
    return largest


@inlined
def _finest(sizes: Any) -> int:
    """The first scale whose balls can be read. There must be one."""
    s = 0
    while sizes[s] < FEWEST_POINTS:
        s += 1
    return s
