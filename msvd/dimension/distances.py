"""Dimension from how fast the number of neighbours grows with distance: as rᵐ.

Distances need only a few points and no gap. But they count noise as dimensions, and read low
where most points lie near an edge, as they do in high dimensions.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from msvd.cloud import Floats
from msvd.dimension.fractions import Estimate
from msvd.kernels.jit import inlined

# Fewer neighbours are misled by grids and by twin points, and more by curvature.
MOST_NEIGHBOURS = 6
# Beyond this share of a dimension for each noisy axis, distances say little about the shape.
MOST_NOISE = 0.25
# Curvature and uneven density move the estimate by about this share.
MISFIT = 0.04
# Distances contradict a dimension if they read less than this share of what a solid would.
FAR_FEWER = 0.85
# By chance, under one step in 100 is this many times the mean of the later ones.
TWIN_STEP = 12
# The next neighbour may always be twice as far, and never a hundred times.
TWIN_RATIOS = 2, 100


def distance_terms(distances: Floats, n_points: int) -> Floats:
    """Return, for rows of ascending `distances` from 0, the terms that add up over a pool.

    In m dimensions the steps j·ln(r_j+1 / r_j) are independent, with mean 1/m. The terms are the
    number of steps, their sum, and their number times the geometric mean of r².
    """
    k = min(MOST_NEIGHBOURS, max(n_points // 10, 4))
    terms = np.zeros((len(distances), 3))
    if distances.shape[1] <= k:
        return terms
    rows = np.flatnonzero((distances[:, (k + 1) // 2] > 0) & np.isfinite(distances[:, k]))
    near, ranks = distances[rows, 1 : k + 1], np.arange(1, k)
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = ranks * np.log(near[:, 1:] / near[:, :-1])
    # Copies and near copies of the centre end in a step far above the later ones. They are no
    # sample of the shape, and a few of them would halve the estimate.
    used = np.ones(steps.shape, bool)
    for j in range(k // 2):
        usual = np.clip(TWIN_STEP * steps[:, j + 1 :].mean(axis=1), *ranks[j] * np.log(TWIN_RATIOS))
        used[steps[:, j] > usual, : j + 1] = False
    count = used.sum(axis=1)
    typical = np.exp(np.log(np.where(used, near[:, :-1], 1)).sum(axis=1) / count)
    terms[rows] = np.c_[count, steps.sum(axis=1, where=used), count * typical**2]
    return terms


@inlined
def from_distances(terms: Any, variance: float, n_axes: int) -> Estimate:
    """Levina and Bickel's maximum-likelihood estimate, less what noise of this variance adds."""
    count, logs, squares = terms
    if not logs > 0:
        return Estimate(math.nan, math.nan)
    seen = count / logs
    blur = variance * seen * count / squares
    # Each axis that holds only noise adds this much of a dimension.
    share = blur / (1 + blur) + blur / (1 + blur) ** 2
    if share >= MOST_NOISE:
        return Estimate(math.nan, math.nan)
    # The last term is the effect of a variance that is 6% off.
    error = math.sqrt(seen**2 * (1 / count + MISFIT**2) + (0.06 * share * n_axes) ** 2)
    return Estimate((seen - share * n_axes) / (1 - share), error / (1 - share))


@inlined
def from_counts(profile: Any, first: int) -> Estimate:
    """The slope of ln count against ln r, from scale `first` to one with 8 times the points."""
    sizes, last = profile.sizes, first
    while last + 1 < len(sizes) and 0 < sizes[last] < 8 * sizes[first]:
        last += 1
    if not sizes[last] > sizes[first] > 1:
        return Estimate(math.nan, math.nan)
    growth = math.log((sizes[last] - 1) / (sizes[first] - 1))
    slope = 2 * growth / math.log(profile.squares[last] / profile.squares[first])
    return Estimate(slope, slope * math.sqrt(1 / (sizes[first] * growth**2) + MISFIT**2))


@inlined
def from_spread(profile: Any, s: int) -> float:
    """The number of equal directions whose sample would spread as evenly as the ball at scale s.

    For n + 1 points in m such directions, Σλ² / (Σλ)² is about (n + m + 1) / (n·m).
    """
    total, squares, n = 0.0, 0.0, profile.sizes[s] - 1
    for value in profile.spectrum[s]:
        total += value / profile.spectrum[s, 0]
        squares += (value / profile.spectrum[s, 0]) ** 2
    return (n + 1) / max(n * squares / total**2 - 1, 0.0)


@inlined
def solid_reading(m: float, n_points: float) -> float:
    """What distances read in a flat solid of m dimensions.

    That is m while neighbours are close. In many dimensions all distances are nearly alike, and
    the reading grows only as √(m·ln n).
    """
    return m / math.sqrt(1 + m / (3 * math.log(max(n_points, 2.0))))


@inlined
def with_edges(estimate: Any, m: float, n_points: float) -> float:
    """The standard error, given that edges may hide some of m dimensions, or there may be none."""
    return math.sqrt(estimate.error**2 + (m - solid_reading(m, n_points)) ** 2 / 4)
