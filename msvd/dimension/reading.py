"""The answer at a centre, and all that follows once its dimension is chosen."""

from __future__ import annotations

import math
from math import nan
from typing import Any, NamedTuple

from msvd.dimension.distances import (
    from_counts,
    solid_reading,
    with_edges,
)
from msvd.dimension.fractions import Estimate, blend, chance_of
from msvd.dimension.gaps import (
    finest_scale,
)
from msvd.dimension.noise import (
    bend,
    best_scale,
    curvature,
)
from msvd.kernels.jit import helper, inlined

EVIDENCE = ("none", "gap", "distances", "full")
NONE, GAP, DISTANCES, FULL = range(len(EVIDENCE))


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


UNKNOWN = Reading(float(NONE), nan, nan, nan, 0.0, nan, nan, nan, nan, -1.0, -1.0, -1.0)


@helper
def describe(profile: Any, own_sizes: Any, evidence: int, fraction: Any, found: Any) -> Reading:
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
def describe_full(profile: Any, near: Any, n_points: float) -> Reading:
    """The reading of data that fill their space. Without distances, nothing vouches for it."""
    n_scales, n_axes = profile.spectrum.shape
    growth = near if near.value > 0 else from_counts(profile, finest_scale(profile.sizes))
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


@inlined
def fraction_at_gap(profile: Any, gap: Any, growth: Any, n_points: float) -> Estimate:
    # Noise speeds growth up by about m times its share of r².
    noise = gap.noise.variance * (profile.spectrum.shape[1] - gap.m)
    blur = gap.m * noise / profile.squares[gap.scales.first]
    error = math.sqrt(with_edges(growth, gap.m, n_points) ** 2 + blur**2)
    return blend(gap.m, gap.confidence, Estimate(growth.value, error))
