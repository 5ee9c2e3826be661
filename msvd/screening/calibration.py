"""Find how many cells an approximate search must visit, by comparing it with an exact one."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from msvd.cloud import Cloud, Floats
from msvd.dimension.points import POOL
from msvd.method import Method
from msvd.screening.cloud import ScreenedCloud, largest_ball

# To screen this many points takes less time than one centre's spectra, so fewer would gain little.
_FEWEST_POINTS, _POINTS_PER_NEIGHBOUR = 8192, 16
_GROWTH = 1.3
# Beyond this share of the cells, an exact search is about as fast.
_MOST_CELLS = 0.6
# The recall of a ball with a fixed radius is measured on at most so many of its nearest points.
_MOST_COMPARED = 1024
_STANDARD_ERRORS = 2


class Calibration(NamedTuple):
    """The cells to visit, or 0 for an exact search, and the share of true neighbours found."""

    visits: int = 0
    measured_recall: float = 1.0


class _Goal(NamedTuple):
    """To find a share of the `exact` distances (probes, k) that are within each probe's limit."""

    exact: Floats
    limits: Floats
    least: float

    def share(self, found: Floats) -> float:
        wanted = self._count(self.exact).sum()
        return float(self._count(found).sum() / wanted) if wanted else 1.0

    def is_met(self, found: Floats) -> bool:
        """With a margin, since the probes are only a sample."""
        share, wanted = self.share(found), self._count(self.exact)
        error = np.linalg.norm(self._count(found) - share * wanted) / max(wanted.sum(), 1)
        return bool(share - _STANDARD_ERRORS * error >= self.least)

    def _count(self, distances: Floats) -> Floats:
        """The centre and its copies are always found, and would flatter the search."""
        within = (distances > 0) & (distances <= self.limits)
        return np.asarray(within.sum(axis=1))


def fewest_visited(n_points: int, method: Method) -> int:
    """The least number of points that a search for this method compares each centre with."""
    if method.recall in (None, 1):
        return n_points
    count = method.neighbors[-1] if method.neighbors else 0
    return min(max(_FEWEST_POINTS, _POINTS_PER_NEIGHBOUR * count), n_points)


def calibrate(cloud: Cloud, probes: Floats, method: Method, n_centres: int) -> Calibration:
    """Widen the search until it finds `method.recall` of the neighbours of the `probes`."""
    if method.recall is None or not isinstance(cloud, ScreenedCloud) or not len(probes):
        return Calibration()
    n_points, (k, radius) = cloud.source.n_distinct, largest_ball(method)
    visited = fewest_visited(n_points, method)
    if visited > _MOST_CELLS * n_points or not cloud.screens(k, radius, n_centres, visited):
        return Calibration()

    count = min(max(k or _MOST_COMPARED, POOL * method.estimate), cloud.n_points)
    exact = cloud.distances(probes, count)
    in_balls = _Goal(exact, np.minimum(exact[:, k - 1, None], radius or np.inf), method.recall)
    goals = [in_balls]
    if method.estimate:
        # A dimension rests on the nearest points of a whole pool, and one miss can change it.
        # The share of changed dimensions stays below about the square root of the share missed.
        goals.append(_Goal(exact, exact[:, POOL - 1, None], 1 - (1 - method.recall) ** 2))
    n_cells = len(cloud.source.means)
    visits = math.ceil(n_cells * visited / n_points)
    while visits <= _MOST_CELLS * n_cells:
        found = approximate(cloud, visits).distances(probes, count)
        if all(goal.is_met(found) for goal in goals):
            return Calibration(visits, in_balls.share(found))
        visits = math.ceil(_GROWTH * visits)
    return Calibration()


def approximate(cloud: Cloud, visits: int) -> Cloud:
    """The same cloud, with searches that visit only so many cells; with 0, they stay exact."""
    if visits and isinstance(cloud, ScreenedCloud):
        return replace(cloud, visits=visits, costs=None)
    return cloud
