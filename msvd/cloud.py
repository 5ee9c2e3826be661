"""All that the mathematics asks of a cloud, whether it lies in memory or in tiles."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from msvd.method import Method

Floats = NDArray[np.float64]
Arrays = dict[str, NDArray[Any]]


class Nearest(NamedTuple):
    """The k nearest points of each centre, nearest first. Ties go by coordinates."""

    points: Floats  # (m, D)
    indices: NDArray[np.int64]  # (centres, k), into `points`
    distances: Floats  # (centres, k)


class Cloud(Protocol):
    """A set of points that can be asked about the balls around any centres."""

    @property
    def n_points(self) -> int:
        """The number of points with finite coordinates."""

    @property
    def n_axes(self) -> int:
        """The number of coordinates of a point."""

    @property
    def threads(self) -> int:
        """How many cores work on this cloud may use."""

    def spectra(self, centres: Floats, method: Method) -> Arrays:
        """Return the variables that are indexed by point and scale, one row per centre."""

    def nearest(self, centres: Floats, k: int) -> Nearest:
        """Return the `k` nearest points of each centre. Centres must be finite."""

    def distances(self, centres: Floats, k: int) -> Floats:
        """Return only the distances of `nearest`, which spares a tiled cloud the coordinates."""


def compact(found: Nearest) -> Nearest:
    """The same neighbours, without the points that are no one's."""
    used = np.zeros(len(found.points), bool)
    used[found.indices] = True
    if used.all():
        return found
    return Nearest(found.points[used], (np.cumsum(used) - 1)[found.indices], found.distances)
