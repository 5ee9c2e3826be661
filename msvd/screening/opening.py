"""The Cloud of an array, with whichever search suits it."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Cloud
from msvd.index import Index
from msvd.kernels.parallel import available_cores
from msvd.kernels.tree import MAX_KEYS
from msvd.method import positive_integer
from msvd.points import Points, UnitRows, batches
from msvd.screening.choice import SearchCosts
from msvd.screening.cloud import ScreenedCloud
from msvd.screening.sources import ArraySource


def open_cloud(points: Points, threads: int | None = None) -> Cloud:
    """Return the cloud of points (n, D), which must not change."""
    given: Any = points  # the tree converts any of them to float64
    if points.shape[1] <= MAX_KEYS or not (finite := _finite_rows(points)).any():
        return Index(given, threads)
    threads = available_cores() if threads is None else positive_integer("threads", threads)
    points = points if isinstance(points, UnitRows) else np.ascontiguousarray(points)
    source, n_points = ArraySource(points, finite, threads), int(finite.sum())
    costs, tree = SearchCosts(source.sample, n_points), cache(partial(Index, given, threads))
    return ScreenedCloud(source, tree, n_points, points.shape[1], threads, costs)


def _finite_rows(points: Points) -> NDArray[np.bool_]:
    values = points.factors if isinstance(points, UnitRows) else points
    return np.concatenate([np.isfinite(values[rows]).all(axis=1) for rows in batches(values)])
