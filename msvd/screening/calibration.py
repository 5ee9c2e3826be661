"""Find how many cells an approximate search must visit, by comparing it with an exact one."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from msvd.cloud import Cloud, Floats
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

    count = k or min(_MOST_COMPARED, cloud.n_points)
    exact = cloud.distances(probes, count)
    limits = np.minimum(exact[:, -1:], radius or np.inf)
    wanted = _count_others(exact, limits)
    n_cells = len(cloud.source.means)
    visits = math.ceil(n_cells * visited / n_points)
    while visits <= _MOST_CELLS * n_cells:
        found = _count_others(approximate(cloud, visits).distances(probes, count), limits)
        share = found.sum() / wanted.sum() if wanted.any() else 1.0
        error = np.linalg.norm(found - share * wanted) / max(wanted.sum(), 1)
        if share - _STANDARD_ERRORS * error >= method.recall:
            return Calibration(visits, float(share))
        visits = math.ceil(_GROWTH * visits)
    return Calibration()


def approximate(cloud: Cloud, visits: int) -> Cloud:
    """The same cloud, with searches that visit only so many cells; with 0, they stay exact."""
    if visits and isinstance(cloud, ScreenedCloud):
        return replace(cloud, visits=visits, costs=None)
    return cloud


def _count_others(distances: Floats, limits: Floats) -> Floats:
    """The centre and its copies are always found, and would flatter the search."""
    return ((distances > 0) & (distances <= limits)).sum(axis=1)
