"""Tests on the shape of a whole cloud, for what eigenvalues alone leave open."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from msvd.cloud import Cloud, Floats
from msvd.dimension.averages import Profile
from msvd.dimension.gaps import AMPLE_POINTS_PER_DIRECTION
from msvd.method import Method

_FITTED_BALLS = 16
_MOST_FITTED_POINTS = 256
# In place of `credibility.LEAST_EXTENT`. Clusters in a row pass for a line more easily than for a
# curve, and a straight shape with no edges is little more than the long axes of a Gaussian.
LINE_EXTENT, BELL_EXTENT = 9.0, 20.0
# Several factors that stand out from this many axes each are a model of the data, not long axes.
_AXES_PER_FACTOR = 10


def least_extent(probes: Floats, m: int, noise: float) -> float:
    """How far a shape of m dimensions must extend beyond its `noise`, or 0.

    Only a straight shape, which is as a whole hardly thicker than its noise, has to do more.
    """
    if m > 1 and probes.shape[1] > _AXES_PER_FACTOR * m:
        return 0.0
    scores, spreads, _ = np.linalg.svd(probes - probes.mean(axis=0), full_matrices=False)
    if spreads[m] > np.sqrt(3 * len(probes)) * noise:
        return 0.0
    kurtosis = len(probes) * (scores[:, :m] ** 4).sum(axis=0).mean()  # 1.8 if uniform, 3 if normal
    return BELL_EXTENT if kurtosis > 2.6 else LINE_EXTENT if m == 1 else 0.0


def is_shell(cloud: Cloud, probes: Floats, ladder: Method, profile: Profile, m: int) -> bool:
    """Whether the last of m directions, too thick for a gap, crosses a closed surface.

    It may instead be squeezed by the edge of a solid.
    """
    values, count = profile.spectrum[-1], int(ladder.scales[-1])
    fitted = min(count, _MOST_FITTED_POINTS)
    if m < 2 or min(profile.sizes[-1], fitted) < 3 * m:
        return False
    # A few tight clusters lie on a sphere too. They show as a leap that no curve could make.
    if (np.diff(np.log(profile.spectrum[:, 0] / profile.sizes.clip(1) ** 2)) > 0.2).any():
        return False
    if m < len(values) and values[m] > values[m - 1] / 4:  # the widest balls need more than m axes
        return False
    # A ball that holds all of a closed surface is not squeezed at all.
    if values[m - 1] > values[m - 2] / 1.5 and 2 * count <= cloud.n_points:
        return False
    if _lies_on_spheres(cloud, probes[:_FITTED_BALLS], fitted, m):
        return True
    ample = profile.sizes[-1] >= AMPLE_POINTS_PER_DIRECTION * m
    if not (m == cloud.n_axes and ample and values[-1] < values[-2] / 2):
        return False
    return _scatters_evenly(cloud, probes, ladder, values[-1])


def _lies_on_spheres(cloud: Cloud, centres: Floats, count: int, m: int) -> bool:
    """Whether a sphere in the m leading axes fits each ball far better than it would a solid."""
    near, misfits = cloud.nearest(centres, count), []
    for rows in near.indices:
        ball = near.points[rows] - near.points[rows].mean(axis=0)
        scores, spreads, _ = np.linalg.svd(ball, full_matrices=False)
        points = scores[:, :m] * spreads[:m] / spreads[m - 1] * np.sqrt(count)
        # About a middle c, |x|² = 2·c·x + constant.
        twice_middle = np.linalg.lstsq(points, (points**2).sum(axis=1))[0]
        misfits.append(np.linalg.norm(points - twice_middle / 2, axis=1).var())
    # In units of the thinnest direction's variance, a solid ball leaves about 1/(m + 2).
    return bool(np.median(misfits) * (m + 2) < 0.5)


def _scatters_evenly(cloud: Cloud, probes: Floats, ladder: Method, across: float) -> bool:
    """Whether the points lie far outside the means of their balls, as on a rough shell.

    In a solid that offset is under two standard deviations, or is skewed by the points deep inside.
    """
    widest = replace(ladder, neighbors=(int(ladder.scales[-1]),), n_components=1)
    about_mean, about_centre = (
        cloud.spectra(probes, replace(widest, center=center))["total_variance"][:, 0]
        for center in ("mean", "point")
    )
    offsets = np.sqrt(np.maximum(about_centre - about_mean, 0) / across)
    scatter = offsets - offsets.mean()
    return bool(offsets.mean() > 2.5 and abs(np.mean(scatter**3)) < 0.25 * scatter.std() ** 3)
