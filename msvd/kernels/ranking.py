"""Put listed neighbours in an order that does not depend on the cloud's rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from msvd.kernels.jit import inlined, kernel
from msvd.kernels.lanes import count, splat
from msvd.kernels.selection import vectors_in
from msvd.kernels.strips import at, shifted


@inlined
def _precedes(points: Any, first: int, second: int) -> bool:
    for axis in range(points.shape[1]):
        if points[first, axis] != points[second, axis]:
            return bool(points[first, axis] < points[second, axis])
    return first < second


@kernel
def rank_neighbors(found: Any, points: Any, centre_rows: Any, indices: Any, distances: Any) -> None:
    """Write each list's leading entries in order of distance, then of coordinates."""
    for place in range(centre_rows.size):
        leaf, lane = place >> 3, place & 7
        centre, start = centre_rows[leaf, lane], found.stops[leaf, 0, lane]
        if centre < 0:
            continue
        size, squared, rows = (
            found.stops[leaf, 1, lane] - start,
            at(found.squared, start),
            found.rows[start:],
        )
        for j in range(size, indices.shape[1]):  # too far off for float64
            indices[centre, j], distances[centre, j] = 0, np.inf
        following = shifted(squared, size)[0]
        shifted(squared, size)[0] = splat(np.inf)
        for j in range(size):
            rank = most = 0
            for i in range(vectors_in(size)):
                rank += count(squared[i] < squared[0, j])
                most += count(squared[i] <= squared[0, j])
            for i in range(size if most > rank + 1 else 0):
                rank += squared[0, i] == squared[0, j] and _precedes(points, rows[i], rows[j])
            if rank < indices.shape[1]:
                indices[centre, rank], distances[centre, rank] = rows[j], np.sqrt(squared[0, j])
        shifted(squared, size)[0] = following
