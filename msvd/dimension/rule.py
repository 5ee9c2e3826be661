"""The rule: from spectra and distances to a dimension. Points and whole clouds share it.

1. Take the finest gap in the spectra that stands up to the distances (`credibility`).
2. If the distances show far fewer dimensions than that gap, or than D without one, take those.
3. With neither, the data fill their space.

docs/method.md gives the reasons.
"""

from __future__ import annotations

from math import nan
from typing import Any, NamedTuple

from msvd.dimension.averages import average
from msvd.dimension.credibility import NO_GAP, Finding, believable_gap
from msvd.dimension.distances import (
    FAR_FEWER,
    MISFIT,
    from_counts,
    from_distances,
    from_spread,
    solid_reading,
    with_edges,
)
from msvd.dimension.fractions import Estimate, chance_of, nearer
from msvd.dimension.gaps import (
    FEWEST_POINTS,
    ONE_BALL,
    finest_scale,
    largest_size,
    measure_gaps,
)
from msvd.dimension.noise import (
    Noise,
    bend,
    noise_floor,
)
from msvd.dimension.reading import (
    DISTANCES,
    GAP,
    UNKNOWN,
    Reading,
    describe,
    describe_full,
    fraction_at_gap,
)
from msvd.kernels.jit import inlined, kernel, variable

# The confidence of a fourfold drop.
CLEAR_CONFIDENCE = 0.87
# Fewer distinct balls than this are no safer than one.
FEWEST_POOLED = 8


class Centres(NamedTuple):
    """What is known of each centre besides the spectra."""

    pools: Any  # (centre, member): the rows of the spectra to average
    own_sizes: Any  # (centre, scale): the points in its own balls
    terms: Any  # (centre, 3): the pool's `distance_terms`; no rows if there are none
    copies: Any  # how often each row of the spectra occurs in the cloud


class Conditions(NamedTuple):
    """What all centres are read under."""

    n_points: float
    widest_local: float  # the most points in a ball that shows a local shape
    standard: Any  # for pools
    scatters: Any
    least_extent: float
    imposed: int  # a dimension that is known already, or 0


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
        gap = believable_gap(profile, gaps, terms, given, standard, table)
        reading = _decide(profile, gap, terms, given, centres.own_sizes[i])
        for j in range(len(reading)):
            out[j, i] = reading[j]


@inlined
def _decide(profile: Any, gap: Any, terms: Any, given: Any, own_sizes: Any) -> Reading:
    """Choose between the gap, the distances and the full space."""
    n_axes, largest = profile.spectrum.shape[1], largest_size(profile.sizes)
    if largest < FEWEST_POINTS or largest_size(own_sizes) == 0:
        return UNKNOWN
    # If the gap turns out to be the wrong one, only a floor of several axes is sure to be noise.
    white = gap.m > 0 and n_axes > gap.m + 1 and noise_floor(profile, gap.scales.peak, gap.m)[1] > 1
    near = _growth(profile, terms, gap.noise.variance if white else 0.0)
    if given.imposed:
        far_fewer = not gap.m and given.imposed < n_axes
    else:
        far_fewer = _far_fewer(profile, gap, near, given.n_points)

    if gap.m and not far_fewer:
        growth = nearer(gap.m, near, from_counts(profile, gap.scales.first))
        fraction = fraction_at_gap(profile, gap, growth, given.n_points)
        return describe(profile, own_sizes, variable(GAP), fraction, gap)

    if far_fewer:
        # A shape that bends enough to hide its gap reads high: its chords are shorter than arcs.
        value = min(near.value * (1 - MISFIT) if gap.m else near.value, n_axes - 1.0)
        fraction = Estimate(value, with_edges(near, value, given.n_points))
        m = given.imposed or int(value + 0.5)
        noise = gap.noise if white else Noise(nan, nan)
        # Distances cannot tell dimensions from noise, so they are never more than half sure.
        found = Finding(m, NO_GAP.scales, noise, chance_of(m, fraction) / 2)
        return describe(profile, own_sizes, variable(DISTANCES), fraction, found)

    if largest > n_axes or given.imposed:
        return describe_full(profile, near, given.n_points)
    return UNKNOWN


@inlined
def _growth(profile: Any, terms: Any, variance: float) -> Estimate:
    """The dimension that the distances show, without noise of this variance."""
    n_axes = profile.spectrum.shape[1]
    seen = from_distances(terms, 0.0, n_axes)
    if not seen.value > 0:
        return seen
    # Scan lines, and groups of near copies, hide dimensions from the nearest points.
    wider = from_counts(profile, finest_scale(profile.sizes))
    return wider if wider.value > 1.5 * seen.value else from_distances(terms, variance, n_axes)


@inlined
def _far_fewer(profile: Any, gap: Any, near: Any, n_points: float) -> bool:
    """Whether the distances show far fewer dimensions than the gap does, or than D without one."""
    n_axes = profile.spectrum.shape[1]
    if not near.value + near.error < FAR_FEWER * solid_reading(gap.m or n_axes, n_points):
        return False
    if gap.m:
        # A curve cannot hide behind a later gap, so there the distances see scan lines.
        return near.value > 1.7 and not _is_curved(profile, gap)
    if near.value > 4:
        # In many dimensions, distances read low in small solid clusters too. Their balls are round.
        return from_spread(profile, finest_scale(profile.sizes)) < FAR_FEWER * n_axes
    return n_axes > 1 and near.value > 0.5


@inlined
def _is_curved(profile: Any, gap: Any) -> bool:
    """Whether a clear gap has curvature behind it. The flat space that holds a shape has none."""
    bent = bend(profile, gap.scales.peak, gap.m, gap.noise.variance)
    normals = profile.spectrum.shape[1] - gap.m
    return gap.confidence > CLEAR_CONFIDENCE and bent > gap.noise.variance * max(1, normals / 10)
