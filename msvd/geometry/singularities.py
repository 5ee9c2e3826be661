"""Tell the points on crossings and creases from those where the cloud is smooth.

A ball across a crease is thicker than the balls around it, whose thickness is only noise and
curvature. Each point is judged in the smallest ball in which a slight crease would stand out.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Floats
from msvd.index import Index, spatial_order
from msvd.kernels.parallel import spans
from msvd.method import Method

Table = NDArray[np.int32]

COUNTS = (16, 32, 64, 128)
NEAREST = 16
_SAMPLE = 32
_BATCH = 2**13
_POINTS_PER_DIRECTION = 5
# Thickness is the variance across the tangent space over the least along it. Surroundings that are
# thinner than the first let a crease show, and those thicker than the second are no manifold.
_CLEAR, _THICKEST = 0.01, 0.15
# A smooth point's ball of k points is thicker than is usual by at most a share _BY_CHANCE/√k, and
# by what a crease of 10° gives.
_BY_CHANCE, _SLIGHT = 5.0, 0.002


class Smoothness(NamedTuple):
    """One row a point."""

    nearest: Table  # (n, NEAREST), itself first
    sample: Table  # (n, ·): evenly from the largest ball
    least_radius: Floats  # of its smallest ball
    radius: Floats  # of the ball that it was judged in
    wobble: Floats  # that ball's thickness over its count: the variance of a tangent's angle
    singularity: Floats
    is_smooth: NDArray[np.bool_]


@np.errstate(divide="ignore", invalid="ignore")
def judge(cloud: Index, points: Floats, dimension: Floats) -> Smoothness:
    """Judge every point of a cloud of distinct `points`."""
    n_points, n_axes = points.shape
    counts = np.unique(np.minimum(COUNTS, n_points))
    nearest, sample = _neighbors(cloud, points, int(counts[-1]))
    highest = int(dimension.max(initial=0, where=dimension < n_axes))
    method = Method(neighbors=tuple(counts), n_components=highest + 1, dtype="float64")
    balls = cloud.spectra(points, method)

    # Where parts meet, points read a higher dimension than those around them.
    known = np.nan_to_num(dimension, nan=n_axes).astype(np.int32)
    usual = _around(_around(known, sample, 1 / 2), sample, 1 / 8)
    # In a wide band of them, counts still grow with the radius as they do on each part.
    spread = np.log(balls["radius"][:, -1] / balls["radius"][:, 0])
    growth = _around(np.log(counts[-1] / counts[0]) / spread, sample, 1 / 2)
    lowest = _around(_around(known, sample, 1 / 16), sample, 1 / 16)
    m = np.minimum(known, np.where(growth < lowest + 1 / 2, lowest, usual))
    is_solid, rows = m == n_axes, np.arange(n_points)
    along, across = (balls["eigenvalues"][rows, :, m.clip(max=highest) + i] for i in (-1, 0))
    across[is_solid] = np.inf
    usual = _around(_around(across, sample, 1 / 4), sample, 1 / 8) / along

    filled = counts >= np.minimum(_POINTS_PER_DIRECTION * (m[:, None] + 1), counts[-1])
    level = np.where(filled & (along > 0), np.maximum(usual, _CLEAR), np.inf).argmin(axis=1)
    level[is_solid] = 0
    own, usual, count = (across / along)[rows, level], usual[rows, level], counts[level]
    excess = np.where(
        is_solid, 0, ((own - _SLIGHT) / np.maximum(usual, 1e-30) - 1) * np.sqrt(count)
    )
    is_usual = (m == dimension) & (is_solid | (usual < _THICKEST)) & (excess < _BY_CHANCE)
    # The very middle of a crossing can look thin, but most of the points about it do not.
    is_smooth = is_usual & _around(is_usual, nearest, 1 / 4) & _around(is_usual, sample, 1 / 2)
    singularity = np.where(is_solid, 0 * dimension, np.maximum(own - usual, 0))
    radii = balls["radius"][:, 0].copy(), balls["radius"][rows, level]
    return Smoothness(nearest, sample, *radii, own / count, singularity, is_smooth)


def _neighbors(cloud: Index, points: Floats, count: int) -> tuple[Table, Table]:
    """Each point's nearest, and a sample of its `count` nearest."""
    sampled = np.unique(np.linspace(0, count - 1, _SAMPLE).astype(int))
    nearest = np.empty((len(points), min(NEAREST, count)), np.int32)
    sample = np.empty((len(points), len(sampled)), np.int32)
    order = spatial_order(points, cloud.threads)
    for span in spans(len(points), _BATCH):
        rows = order[slice(*span)]
        near = cloud.nearest(points[rows], count).indices
        nearest[rows], sample[rows] = near[:, :NEAREST], near[:, sampled]
    return nearest, sample


def _around(values: NDArray[Any], sample: Table, share: float) -> NDArray[Any]:
    """The quantile of `values` (n, ...) over each point's sample."""
    place, found = int(share * sample.shape[1]), np.empty_like(values)
    for start, stop in spans(len(values), _BATCH):
        for column, out in zip(np.atleast_2d(values.T), np.atleast_2d(found.T), strict=True):
            out[start:stop] = np.sort(column[sample[start:stop]], axis=1)[:, place]
    return found
