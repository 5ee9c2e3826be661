"""The Cloud of an array, with whichever search suits it."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msvd.cloud import Cloud
from msvd.index import Index
from msvd.kernels.hashing import hash_rows
from msvd.kernels.parallel import available_cores
from msvd.kernels.tree import MAX_KEYS
from msvd.method import positive_integer
from msvd.screening.choice import SearchCosts
from msvd.screening.cloud import ScreenedCloud
from msvd.screening.sources import ArraySource


def open_cloud(points: NDArray[Any], threads: int | None = None) -> Cloud:
    """Return the cloud of float32 or float64 points (n, D), which must not change."""
    if points.shape[1] <= MAX_KEYS or not (finite := hash_rows(points)[1]).any():
        return Index(points, threads)
    threads = available_cores() if threads is None else positive_integer("threads", threads)
    points = np.ascontiguousarray(points)
    source, n_points = ArraySource(points, finite, threads), int(finite.sum())
    costs, tree = SearchCosts(source.sample, n_points), cache(partial(Index, points, threads))
    return ScreenedCloud(source, tree, n_points, points.shape[1], threads, costs)
